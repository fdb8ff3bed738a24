/* The GPUs' thread. It runs operations as soon as those before them are done, in a seeded order. */
#ifndef GPUSIM_ENGINE_H
#define GPUSIM_ENGINE_H

#include "gpusim/races/model.h"
#include "sim.h"

typedef enum {
    IDLE, /* it waits for something else */
    BUSY, /* it got further */
    FINISHED,
} progress;

typedef struct operation operation;

/* What to do. Graphs keep these, and copy them for each launch. */
typedef struct {
    progress (*step)(operation *op); /* called until it returns FINISHED; NULL does nothing */
    CUgraphNodeType type;
    void *data; /* owned */
    size_t data_size;
    union {
        struct {
            CUdeviceptr to, from; /* `from` is 0 where the bytes are in `data` */
            size_t size;
            bool to_known, from_known; /* to the driver, when the call was made */
        } copy;
        struct {
            CUdeviceptr address;
            uint64_t value;
            size_t width, count;
            unsigned flags;
        } word;
        struct {
            CUfunction function;
            unsigned blocks, threads, shared_size;
            unsigned domain; /* its memory sync domain, 0 or 1 */
        } kernel;
        struct {
            CUhostFn function;
            void *argument;
        } host;
        CUevent event;
    };
} work;

struct operation {
    work work;
    CUcontext context;
    unsigned references, unmet, delay;
    list successors;
    bool done, watched;
    uint64_t done_ns;
    struct counter *counter; /* NULL unless its costs are counted */
    void *state;             /* the step's own; it is called after a fault only if this is set */
    agent order;             /* once it is done, `before` includes it */
    vector_clock *ended_threads;
};

/* Takes over what `work` owns. The caller gets one reference, and must submit the operation. */
operation *operation_new(CUcontext context, work what);
void operation_after(operation *op, operation *earlier); /* which may be NULL */
void operation_submit(operation *op);
void operation_wait(operation *op);  /* which may be NULL */
bool operation_query(operation *op); /* whether that would return at once */

/* Make `place` refer to `op`, which may be NULL, and drop what it referred to. */
void operation_hold(operation **place, operation *op);

/* Wait for all the context's work. If `hidden_in` names a call, a long wait is reported. */
void context_wait(CUcontext context, const char *hidden_in);
void context_wait_for_kernels(CUcontext context, const char *hidden_in);

/* Spoil the context, and drop its work. */
void context_fail(CUcontext context, CUresult failure);

/* Have the thread for callbacks run a function; then it sets `*done`, unless that is NULL. */
void callback_post(CUhostFn function, void *argument, bool *done);

/* Whether a step may pass its turn by chance. Not when all seem to wait: then each must look. */
bool may_dawdle(void);

#endif
