/* The thread's last error, status names, and reading of size-prefixed structs. */
#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[SW_MESSAGE_SIZE];

int sw_version(void)
{
    return SW_VERSION;
}

const char *sw_status_name(sw_status status)
{
    static const char *const names[] = {
        [SW_OK] = "success",
        [SW_ERR_ARGUMENT] = "invalid argument",
        [SW_ERR_USAGE] = "invalid usage",
        [SW_ERR_SYSTEM] = "system error",
        [SW_ERR_REMOTE] = "a peer has failed",
        [SW_ERR_TIMEOUT] = "timed out",
        [SW_ERR_ABORTED] = "aborted",
        [SW_ERR_UNSUPPORTED] = "not supported",
        [SW_ERR_INTERNAL] = "internal error",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

const char *sw_last_error(void)
{
    return last_error;
}

void sw_set_error(const char *format, ...)
{
    char text[SW_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(last_error, text, strlen(text) + 1);
}

void sw_set_error_errno(const char *remedy, const char *what, ...)
{
    char text[SW_MESSAGE_SIZE], buffer[128];
    int error = errno;
    va_list args;

    va_start(args, what);
    vsnprintf(text, sizeof text, what, args);
    va_end(args);
    if (error == EMFILE)
        remedy = "raise ulimit -n";
    sw_set_error("%s (%s)%s%s", text, strerror_r(error, buffer, sizeof buffer), remedy ? "; " : "",
                 remedy ? remedy : "");
}

static sw_status read_size(const void *theirs, const char *name, size_t *size)
{
    enum { LARGEST_PLAUSIBLE_SIZE = 4096 };

    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size || *size > LARGEST_PLAUSIBLE_SIZE || *size % sizeof *size)
        return sw_fail(SW_ERR_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", name, *size, name);
    return SW_OK;
}

sw_status sw_read_options(void *ours, size_t our_size, const void *theirs, const char *name)
{
    size_t size;

    memset(ours, 0, our_size);
    if (!theirs)
        return SW_OK;
    sw_status status = read_size(theirs, name, &size);
    if (status)
        return status;
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return sw_fail(SW_ERR_UNSUPPORTED, "%s sets a field that is newer than this library",
                           name);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return SW_OK;
}

sw_status sw_write_results(void *theirs, const void *ours, size_t our_size, const char *name)
{
    size_t size;
    sw_status status = read_size(theirs, name, &size);

    if (status)
        return status;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return SW_OK;
}
