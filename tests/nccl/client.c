/* A user's program, in C and in C++: two ranks in one process sum their numbers. */
#include <nccl.h>
#include <stdio.h>

#ifndef NCCL_SWITCHYARD
#error "another nccl.h was found first"
#endif

int main(void)
{
    ncclComm_t comms[2];
    cudaStream_t stream = NULL;
    float values[2] = { 1.5f, 2.25f };
    ncclResult_t result = ncclCommInitAll(comms, 2, NULL);

    if (result == ncclSuccess) {
        ncclGroupStart();
        for (int i = 0; i < 2; i++)
            ncclAllReduce(&values[i], &values[i], 1, ncclFloat, ncclSum, comms[i], stream);
        result = ncclGroupEnd();
        for (int i = 0; i < 2; i++)
            ncclCommDestroy(comms[i]);
    }
    if (result != ncclSuccess) {
        fprintf(stderr, "%s\n", ncclGetLastError(NULL));
        return 1;
    }
    printf("%g %g\n", values[0], values[1]);
    return 0;
}
