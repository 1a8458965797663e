/* SPDX-License-Identifier: BSD-3-Clause */
#include "escape.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

/* Returns the character's length, or 0 if it is no UTF-8 or XML forbids it everywhere. The C
 * library's decoder would depend on the locale. */
static size_t decode(const uint8_t *bytes, uint32_t *code)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;

    *code = bytes[0];
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) {
        return bytes[0] < 0x80;
    }
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (0x80 != (bytes[i] & 0xc0)) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    const bool is_reserved = (*code >= 0xd800 && *code <= 0xdfff) || 0xfffe == *code
                             || 0xffff == *code;
    return *code >= least[length] && *code <= 0x10ffff && !is_reserved ? length : 0;
}

static void write_character(FILE *out, syntax_t syntax, uint32_t code, const char *bytes,
                            size_t length)
{
    const bool is_control = code < ' ' || (code >= 0x7f && code < 0xa0);
    const bool is_space = '\t' == code || '\n' == code || '\r' == code;

    if (FOR_JSON == syntax && is_control) {
        fprintf(out, "\\u%04x", code);
    } else if (FOR_JSON == syntax && ('"' == code || '\\' == code)) {
        fprintf(out, "\\%c", bytes[0]);
    } else if (FOR_XML == syntax && (is_space || NULL != strchr("<>&\"", bytes[0]))) {
        fprintf(out, "&#%u;", code);
    } else if (is_control) {
        fputs(is_space ? " " : REPLACEMENT, out);
    } else {
        fwrite(bytes, 1, length, out);
    }
}

void write_escaped(FILE *out, syntax_t syntax, const char *text)
{
    while ('\0' != *text) {
        uint32_t code;
        const size_t length = decode((const uint8_t *) text, &code);

        if (0 == length) {
            fputs(REPLACEMENT, out);
        } else {
            write_character(out, syntax, code, text, length);
        }
        text += length > 0 ? length : 1;
    }
}

void write_member(FILE *out, const char *before, const char *name, const char *text)
{
    fprintf(out, "%s\"%s\": ", before, name);
    if (NULL == text || '\0' == text[0]) {
        fputs("null", out);
        return;
    }
    fputc('"', out);
    write_escaped(out, FOR_JSON, text);
    fputc('"', out);
}
