/* Errors: the message is written where the cause is known, and callers pass the status up. */
#ifndef SW_BASE_STATUS_H
#define SW_BASE_STATUS_H

#include <switchyard/core.h>

#define SW_MESSAGE_SIZE 768
#define SW_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define SW_LIKELY(x) __builtin_expect(!!(x), 1)
#define SW_UNLIKELY(x) __builtin_expect(!!(x), 0)

/* Set this thread's sw_last_error. An argument may be sw_last_error() itself. */
void sw_set_error(const char *format, ...) SW_PRINTF(1) __attribute__((cold));

/* The same, as "<what> (<errno's text>); <remedy>". `remedy` may be NULL. */
void sw_set_error_errno(const char *remedy, const char *what, ...) SW_PRINTF(2)
    __attribute__((cold));

/* Set the message and yield the status. Macros, so that analysers see which status it is. */
#define sw_fail(status, ...) (sw_set_error(__VA_ARGS__), (sw_status)(status))
#define sw_fail_errno(remedy, ...) (sw_set_error_errno(remedy, __VA_ARGS__), SW_ERR_SYSTEM)
#define sw_fail_memory(what) sw_fail(SW_ERR_SYSTEM, "out of memory for %s", what)

/* Copy a caller's options struct, which starts with its size, into our version of it. Fields that
 * the caller's version lacks become 0, as does everything for NULL. A larger struct is accepted
 * if the fields that we do not know are 0. */
sw_status sw_read_options(void *ours, size_t our_size, const void *theirs, const char *name);

/* The reverse: fill in as much of a caller's struct as its size says. Fields that we do not know
 * become 0. */
sw_status sw_write_results(void *theirs, const void *ours, size_t our_size, const char *name);

#endif
