/* A fused trial whose arena has been copied to the GPU. */
#ifndef SW_TESTS_GPU_UPLOAD_H
#define SW_TESTS_GPU_UPLOAD_H

#include "fusion/norm_trial.h"
#include "gpu/streams/fixture.h"

typedef struct {
    norm_trial *trial;
    char *place;
    sw_rmsnorm_args args; /* with the GPU's addresses, as the trial's quant and experts now are */
} uploaded;

/* `place` has `room` bytes. With `ranks` 1, it is a trial for a call that does not communicate. */
uploaded upload(gpu_rank *self, norm_spec spec, int ranks, char *place, size_t room);

/* After the work on the rank's stream: compare every byte, and free the trial. */
void check_uploaded(gpu_rank *self, const uploaded *m);

#endif
