/* Writing sw-info's JSON. */
#include "json.h"

#include "base/json.h"

#include <inttypes.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

static int depth;
static bool is_first; /* in its object or array */

static void begin_value(const char *key)
{
    if (depth)
        printf("%s\n%*s", is_first ? "" : ",", depth, "");
    is_first = false;
    if (key) {
        sw_json_put_string(stdout, key, strlen(key));
        fputs(": ", stdout);
    }
}

void json_begin(void)
{
    json_open(NULL, '{');
    json_text("format", "sw-info");
    json_number("version", FORMAT_VERSION);
}

void json_open(const char *key, char bracket)
{
    begin_value(key);
    putchar(bracket);
    depth++;
    is_first = true;
}

void json_close(char bracket)
{
    depth--;
    if (!is_first)
        printf("\n%*s", depth, "");
    printf("%c%s", bracket, depth ? "" : "\n");
    is_first = false;
}

void json_text(const char *key, const char *text)
{
    begin_value(key);
    if (text && *text)
        sw_json_put_string(stdout, text, strlen(text));
    else
        fputs("null", stdout);
}

void json_number(const char *key, uint64_t number)
{
    begin_value(key);
    printf("%" PRIu64, number);
}

void json_bool(const char *key, bool value)
{
    begin_value(key);
    fputs(value ? "true" : "false", stdout);
}
