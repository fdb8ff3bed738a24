/* A program written for NVIDIA's NCCL, which knows nothing of Switchyard. One thread drives two
 * ranks, on two GPUs if there are two. It prints NCCL's version and each rank's results. */
#include <cuda.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef NCCL_SWITCHYARD
#error "Switchyard's nccl.h was found first"
#endif

enum { RANKS = 2, SIZE = 4096 };

#define MUST(call) must((int)(call), #call)

static void must(int result, const char *call)
{
    if (result != 0) {
        fprintf(stderr, "%s gave %d: %s\n", call, result, ncclGetLastError(NULL));
        exit(1);
    }
}

typedef struct {
    CUcontext context;
    CUstream stream;
    ncclComm_t comm;
    float *data; /* two inputs, their sums, and what the all-to-all brings */
    ncclWindow_t window;
    void *registration;
} rank;

static void open_gpu(rank *self, int index, int device)
{
    const float inputs[] = { 1.5f + (float)index, 10.0f * (float)(index + 1) };

    MUST(cuDevicePrimaryCtxRetain(&self->context, device));
    MUST(cuCtxSetCurrent(self->context));
    MUST(cuStreamCreate(&self->stream, CU_STREAM_DEFAULT));
    MUST(ncclMemAlloc((void **)&self->data, SIZE));
    MUST(cuMemcpyHtoD((CUdeviceptr)self->data, inputs, sizeof inputs));
}

static void start(rank *ranks)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;

    config.maxCTAs = 2;
    MUST(ncclGetUniqueId(&id));
    MUST(ncclGroupStart());
    for (rank *r = ranks; r < ranks + RANKS; r++) {
        MUST(cuCtxSetCurrent(r->context));
        MUST(ncclCommInitRankConfig(&r->comm, RANKS, id, (int)(r - ranks), &config));
    }
    MUST(ncclGroupEnd());
    MUST(ncclGroupStart());
    for (rank *r = ranks; r < ranks + RANKS; r++) {
        MUST(ncclCommRegister(r->comm, r->data, SIZE, &r->registration));
        MUST(ncclCommWindowRegister(r->comm, r->data, SIZE, &r->window, NCCL_WIN_COLL_SYMMETRIC));
    }
    MUST(ncclGroupEnd());
}

static void communicate(const rank *ranks)
{
    MUST(ncclGroupStart());
    for (const rank *r = ranks; r < ranks + RANKS; r++) {
        MUST(ncclAllReduce(r->data, r->data + 2, 2, ncclFloat, ncclSum, r->comm, r->stream));
        for (int peer = 0; peer < RANKS; peer++) {
            MUST(ncclSend(r->data + peer, 1, ncclFloat, peer, r->comm, r->stream));
            MUST(ncclRecv(r->data + 4 + peer, 1, ncclFloat, peer, r->comm, r->stream));
        }
    }
    MUST(ncclGroupEnd());
}

static void report(const rank *self)
{
    float results[4];

    MUST(cuCtxSetCurrent(self->context));
    MUST(cuStreamSynchronize(self->stream));
    MUST(cuMemcpyDtoH(results, (CUdeviceptr)(self->data + 2), sizeof results));
    printf("; %g %g %g %g", results[0], results[1], results[2], results[3]);
}

int main(void)
{
    rank ranks[RANKS];
    int version, gpus;

    if (cuInit(0) != CUDA_SUCCESS) {
        puts("skipped: there is no GPU");
        return 77;
    }
    MUST(cuDeviceGetCount(&gpus));
    for (int i = 0; i < RANKS; i++)
        open_gpu(&ranks[i], i, i % gpus);
    start(ranks);
    communicate(ranks);
    MUST(ncclGetVersion(&version));
    printf("%d", version);
    for (int i = 0; i < RANKS; i++)
        report(&ranks[i]);
    putchar('\n');
    for (rank *r = ranks; r < ranks + RANKS; r++) {
        MUST(ncclCommWindowDeregister(r->comm, r->window));
        MUST(ncclCommDeregister(r->comm, r->registration));
        MUST(ncclMemFree(r->data));
        MUST(ncclCommFinalize(r->comm));
        MUST(ncclCommDestroy(r->comm));
    }
    return 0;
}
