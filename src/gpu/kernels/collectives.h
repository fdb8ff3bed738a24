/* Parts of the hand-written collectives, for kernels that move their data in the same way. */
#ifndef SW_GPU_KERNELS_COLLECTIVES_H
#define SW_GPU_KERNELS_COLLECTIVES_H

#include "gpu/kernels/select.h"

uint64_t sw_oneshot_cost_ps(const sw_gpu_machine *machine, const sw_call *call);
uint64_t sw_twoshot_cost_ps(const sw_gpu_machine *machine, const sw_call *call);

/* Whether one kernel can send call->size bytes to each peer in packets. */
bool sw_fits_packets(const sw_gpu_machine *machine, const sw_call *call);

/* Launch such a kernel, job->functions[0], with an sw_tuned_call and a thread for each unit. */
sw_status sw_launch_one_shot(sw_gpu_executor *executor, const sw_gpu_job *job);

#endif
