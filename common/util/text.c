/* SPDX-License-Identifier: BSD-3-Clause */
#include "text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static bool is_padding(char c)
{
    return isspace((unsigned char) c) || '"' == c || '\'' == c;
}

tri_word_t tri_word_trim(const char *start, size_t length)
{
    for (; length > 0 && is_padding(*start); length--) {
        start++;
    }
    while (length > 0 && is_padding(start[length - 1])) {
        length--;
    }
    return (tri_word_t){start, length};
}

static bool words_equal(tri_word_t a, tri_word_t b)
{
    return a.length == b.length && 0 == strncasecmp(a.start, b.start, a.length);
}

bool tri_word_is(tri_word_t word, const char *text)
{
    return words_equal(word, (tri_word_t){text, strlen(text)});
}

bool tri_word_names(tri_word_t word, const char *name, const char *separators)
{
    return tri_word_is(word, name)
           || words_equal(word, (tri_word_t){name, strcspn(name, separators)});
}

bool tri_list_next(const char **cursor, char separator, tri_word_t *item)
{
    while (NULL != *cursor) {
        const char *start = *cursor;
        const char *end = strchr(start, separator);

        *cursor = NULL != end ? end + 1 : NULL;
        *item = tri_word_trim(start, NULL != end ? (size_t) (end - start) : strlen(start));
        if (item->length > 0) {
            return true;
        }
    }
    return false;
}

bool tri_list_is_empty(const char *list)
{
    tri_word_t item;
    return !tri_list_next(&list, ',', &item);
}

bool tri_list_has(const char *list, char separator, tri_word_t wanted)
{
    for (tri_word_t item; tri_list_next(&list, separator, &item);) {
        if (words_equal(item, wanted)) {
            return true;
        }
    }
    return false;
}

void tri_list_add(char *list, size_t size, const char *item)
{
    const size_t used = strlen(list);
    if (!tri_list_has(list, ',', tri_word_of(item))) {
        snprintf(list + used, size - used, "%s%s", used > 0 ? ", " : "", item);
    }
}

static bool parse_unit(const char *text, unsigned *shift)
{
    static const char *const units[] = {",b", "k,kb,kib", "m,mb,mib", "g,gb,gib"};
    const tri_word_t unit = tri_word_of(text);

    for (unsigned i = 0; i < tri_count_of(units); i++) {
        if (0 == unit.length || tri_list_has(units[i], ',', unit)) {
            *shift = 10 * i;
            return true;
        }
    }
    return false;
}

bool tri_parse_number(tri_word_t word, uint64_t *value)
{
    char text[40];
    char *unit;
    unsigned shift;

    if (0 == word.length || word.length >= sizeof(text) || !isdigit((unsigned char) *word.start)) {
        return false;
    }
    memcpy(text, word.start, word.length);
    text[word.length] = '\0';

    errno = 0;
    const uint64_t number = strtoull(text, &unit, 0 == strncasecmp(text, "0x", 2) ? 16 : 10);
    if (0 != errno || !parse_unit(unit, &shift) || number > UINT64_MAX >> shift) {
        return false;
    }
    *value = number << shift;
    return true;
}

/* FNV-1a. */
uint64_t tri_hash(uint64_t seed, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        seed = (seed ^ ((const uint8_t *) bytes)[i]) * UINT64_C(0x100000001b3);
    }
    return seed;
}

const char *tri_format_size(uint64_t bytes, char text[TRI_SIZE_TEXT_MAX])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double) bytes;
    size_t unit = 0;

    while (amount >= TRI_KIB) {
        amount /= TRI_KIB;
        unit++;
    }
    snprintf(text, TRI_SIZE_TEXT_MAX, "%.*f %s", unit > 0, amount, units[unit]);
    return text;
}

size_t tri_list_position(const char *list, const char *name, const char *separators)
{
    size_t position = 0;

    for (tri_word_t item; tri_list_next(&list, ',', &item); position++) {
        if (tri_word_names(item, name, separators)) {
            return position;
        }
    }
    return SIZE_MAX;
}

bool tri_selection_allows(const char *selection, const char *component)
{
    if (NULL == selection || tri_list_is_empty(selection)) {
        return true;
    }
    const char *excluded = strchr(selection, '^');
    return NULL != excluded ? !tri_list_has(excluded + 1, ',', tri_word_of(component))
                            : tri_list_has(selection, ',', tri_word_of(component));
}

bool tri_read_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");
    if (NULL == file) {
        return false;
    }
    const bool found = NULL != fgets(line, size, file);
    fclose(file);
    return found;
}
