/* What the programs that write JSON share. */
#ifndef SW_BASE_JSON_H
#define SW_BASE_JSON_H

#include <stdio.h>

/* Bytes outside ASCII are escaped one by one, so the file is valid whatever their encoding. */
static inline void sw_json_put_string(FILE *out, const char *text, size_t length)
{
    fputc('"', out);
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];

        if (c < ' ' || c > '~' || c == '"' || c == '\\')
            fprintf(out, "\\u%04x", c);
        else
            fputc(c, out);
    }
    fputc('"', out);
}

#endif
