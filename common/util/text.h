/* SPDX-License-Identifier: BSD-3-Clause */
/* Text as people type it: spaces, quotes, letter case and line ends carry no meaning. */
#ifndef TRI_TEXT_H
#define TRI_TEXT_H

#include "base.h"

/* A piece of a longer string. */
typedef struct tri_word {
    const char *start;
    size_t length;
} tri_word_t;

#define TRI_HASH_SEED UINT64_C(0xcbf29ce484222325)

TRI_API tri_word_t tri_word_trim(const char *start, size_t length);
TRI_API bool tri_word_is(tri_word_t word, const char *text);

/* Whether the word is the name, or its part before a separator: "rc" names "rc_verbs". */
TRI_API bool tri_word_names(tri_word_t word, const char *name, const char *separators);

/* Steps *cursor through a list, skipping empty items. A NULL list is empty. */
TRI_API bool tri_list_next(const char **cursor, char separator, tri_word_t *item);
TRI_API bool tri_list_is_empty(const char *list);
TRI_API bool tri_list_has(const char *list, char separator, tri_word_t wanted);

/* The position of the first comma-separated item that names it in that way, or SIZE_MAX. */
TRI_API size_t tri_list_position(const char *list, const char *name, const char *separators);

/* Whether a framework's parameter, such as "self,tcp" or "^openib", lets a component run. */
TRI_API bool tri_selection_allows(const char *selection, const char *component);

/* Adds an item to a list for people, unless it is there. Truncates. */
TRI_API void tri_list_add(char *list, size_t size, const char *item);

/* Decimal or hexadecimal, with an optional k, m or g that multiplies by a power of 1024. */
TRI_API bool tri_parse_number(tri_word_t word, uint64_t *value);

enum { TRI_SIZE_TEXT_MAX = 24 };

/* Writes bytes for people, such as "1.5 MiB", and returns the text. */
TRI_API const char *tri_format_size(uint64_t bytes, char text[TRI_SIZE_TEXT_MAX]);

/* The first line of a file, such as one in /sys. */
TRI_API bool tri_read_line(const char *path, char *line, int size);

TRI_API uint64_t tri_hash(uint64_t seed, const void *bytes, size_t length);

TRI_INLINE tri_word_t tri_word_of(const char *text)
{
    return tri_word_trim(text, strlen(text));
}

TRI_INLINE bool tri_list_names(const char *list, const char *name, const char *separators)
{
    return SIZE_MAX != tri_list_position(list, name, separators);
}

#endif
