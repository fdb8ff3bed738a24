/* A stand-in for the CUDA driver's pointer query. Its one device allocation faults when touched. */
#include <stdint.h>
#include <sys/mman.h>

enum { REGION = 2 << 20, MEMORY_TYPE = 2, DEVICE_MEMORY = 2, INVALID_VALUE = 1, OUT_OF_MEMORY = 2 };

#pragma GCC visibility push(default)
int cuMemAlloc_v2(void **pointer, size_t size);
int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, uint64_t pointer);
int cuCtxGetDevice(int *device);
#pragma GCC visibility pop

static uintptr_t start, end;

/* Like the driver, it reserves whole aligned regions. */
int cuMemAlloc_v2(void **pointer, size_t size)
{
    char *memory = mmap(0, size + 2 * REGION, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return OUT_OF_MEMORY;
    *pointer = memory + -(uintptr_t)memory % REGION;
    start = (uintptr_t)*pointer;
    end = start + size;
    return 0;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, uint64_t pointer)
{
    if (count != 1 || attributes[0] != MEMORY_TYPE)
        return INVALID_VALUE;
    *(unsigned *)values[0] = pointer >= start && pointer < end ? DEVICE_MEMORY : 0;
    return 0;
}

int cuCtxGetDevice(int *device)
{
    *device = 3;
    return 0;
}
