/* sw-info --json: one object on standard output. Keys may be added within a version of the format;
 * any other change raises it. A `key` is NULL for an element of an array. */
#ifndef SW_TOOLS_JSON_H
#define SW_TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* Open the outermost object, with the format's name and version. */
void json_begin(void);

/* `bracket` is '{' or '[', and then '}' or ']'. */
void json_open(const char *key, char bracket);
void json_close(char bracket);

/* NULL and "" give null. */
void json_text(const char *key, const char *text);
void json_number(const char *key, uint64_t number);
void json_bool(const char *key, bool value);

#endif
