/* Writing a file so that a failure leaves the old one as it was. Both calls return false with
 * errno set. */
#ifndef SW_PERF_OUTPUT_FILE_H
#define SW_PERF_OUTPUT_FILE_H

#include <stdbool.h>
#include <stddef.h>

/* Find out before a long run whether output_file_write will work. Changes nothing. */
bool output_file_probe(const char *path);

bool output_file_write(const char *path, const char *bytes, size_t size);

#endif
