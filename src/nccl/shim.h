/* What every file of the NCCL library uses: the two interfaces, and the reporting of errors.
 * A parameter named `caller` is the NCCL function with which a message starts. */
#ifndef SW_NCCL_SHIM_H
#define SW_NCCL_SHIM_H

#include "switchyard.h"
#include "switchyard/nccl/nccl.h"

#include <stdbool.h>

enum { SHIM_MESSAGE_SIZE = 1024 };

/* Export the function pncclX as another name for ncclX. */
#define TWIN(name) \
    extern __typeof__(name) p##name __attribute__((alias(#name), visibility("default")))

/* Set what ncclGetLastError returns. */
__attribute__((cold, format(printf, 2, 3))) void shim_set_error(const char *caller,
                                                                const char *format, ...);

/* These set the message and give the result. Macros, so that analysers see which. */
#define shim_fail(result, caller, ...) (shim_set_error(caller, __VA_ARGS__), (result))
#define shim_invalid(caller, ...) shim_fail(ncclInvalidArgument, caller, __VA_ARGS__)
#define shim_null(caller, name) shim_invalid(caller, "%s is NULL", name)
#define shim_no_memory(caller) shim_fail(ncclSystemError, caller, "out of memory")
#define shim_unsupported(caller, what) \
    shim_fail(ncclInvalidUsage, caller, "%s is not supported yet by Switchyard", what)

/* The result for a failed native call, whose message is `message`. */
__attribute__((cold)) ncclResult_t shim_translate(const char *caller, sw_status status,
                                                  const char *message);

/* The result for the native call that this thread has just made. */
static inline ncclResult_t shim_result(const char *caller, sw_status status)
{
    return status == SW_OK ? ncclSuccess : shim_translate(caller, status, sw_last_error());
}

/* The native interface has more types than NCCL, so it cannot be left to refuse them. */
static inline ncclResult_t shim_check_type(const char *caller, ncclDataType_t type)
{
    if ((unsigned)type >= ncclNumTypes)
        return shim_invalid(caller, "datatype %d is not an ncclDataType_t", (int)type);
    return ncclSuccess;
}

/* For calls whose native form counts bytes. */
static inline ncclResult_t shim_check_size(const char *caller, size_t count, ncclDataType_t type)
{
    ncclResult_t result = shim_check_type(caller, type);

    if (result == ncclSuccess && count > SIZE_MAX / sw_type_size((sw_type)type))
        return shim_invalid(caller, "count %zu overflows the size in bytes", count);
    return result;
}

#endif
