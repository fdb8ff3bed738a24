/* A kernel that ends only if all its blocks are resident at once. */
#include <switchyard/hardware.cuh>

SW_KERNEL(1024) meet(uint32_t *const arrived)
{
    if (sw_thread_index() == 0) {
        sw_atomic_add<SW_SCOPE_GPU>(arrived, 1);
        while (sw_load_relaxed(arrived) < sw_block_count())
            sw_backoff(1000);
    }
    sw_block_sync();
}
