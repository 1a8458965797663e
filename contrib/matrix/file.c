/* SPDX-License-Identifier: BSD-3-Clause */
#include "file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum { LINE_LENGTH_MAX = 2048 };

#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct reader {
    selection_t *selection;
    problem_t *problem;
    bool has_format;
} reader_t;

static bool read_format(reader_t *reader, tri_word_t key, const char *value)
{
    uint64_t format;

    if (!tri_word_is(key, "format")) {
        return REFUSE(reader->problem,
                      "the format is not stated; begin the file with \"format = %d\"", FILE_FORMAT);
    }
    if (!tri_parse_number(tri_word_of(value), &format) || FILE_FORMAT != format) {
        return REFUSE(reader->problem,
                      "the format is \"%.*s\", and this release reads format %d; use the release "
                      "that the file was written for",
                      (int) tri_word_of(value).length, tri_word_of(value).start, FILE_FORMAT);
    }
    reader->has_format = true;
    return true;
}

static bool read_setting(reader_t *reader, tri_word_t text)
{
    char line[LINE_LENGTH_MAX + 1];

    if (text.length > LINE_LENGTH_MAX) {
        return REFUSE(reader->problem,
                      "it is longer than %d bytes; repeat the key on further lines",
                      LINE_LENGTH_MAX);
    }
    snprintf(line, sizeof(line), "%.*s", (int) text.length, text.start);
    /* Text pasted from a web page has these. */
    for (char *space; NULL != (space = strstr(line, NO_BREAK_SPACE));) {
        memset(space, ' ', strlen(NO_BREAK_SPACE));
    }
    if (0 == tri_word_of(line).length) {
        return true;
    }

    const char *equals = strchr(line, '=');
    if (NULL == equals) {
        return REFUSE(
            reader->problem,
            "\"%.64s\" has no \"=\"; write \"key = values\", or begin a comment with \"#\"", line);
    }
    const tri_word_t name = tri_word_trim(line, (size_t) (equals - line));
    if (!reader->has_format || tri_word_is(name, "format")) {
        return read_format(reader, name, equals + 1);
    }
    const int key = choose_name(key_names, "key", name, reader->problem);
    return key >= 0
           && selection_add(reader->selection, (selection_key_t) key, equals + 1, reader->problem);
}

static bool read_line(reader_t *reader, const char *start, size_t length)
{
    const char *comment = memchr(start, '#', length);
    const tri_word_t text = tri_word_trim(start,
                                          NULL != comment ? (size_t) (comment - start) : length);

    return read_setting(reader, text);
}

bool file_parse(const char *bytes, size_t length, selection_t *selection, problem_t *problem)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    reader_t reader = {selection, problem, false};
    size_t at = length >= mark && 0 == memcmp(bytes, BYTE_ORDER_MARK, mark) ? mark : 0;

    *selection = (selection_t){0};
    if (length > FILE_SIZE_MAX) {
        return REFUSE(problem, "it is larger than %zu KiB; name a matrix file",
                      FILE_SIZE_MAX / TRI_KIB);
    }
    if (length > 0 && NULL != memchr(bytes, '\0', length)) {
        return REFUSE(problem, "it is UTF-16, or not text; save it as UTF-8");
    }
    for (selection->line = 1; at < length; selection->line++) {
        size_t end = at;

        while (end < length && '\n' != bytes[end] && '\r' != bytes[end]) {
            end++;
        }
        if (!read_line(&reader, bytes + at, end - at)) {
            return REFUSE(problem, "line %" PRIu32 ": %s", selection->line, problem->text);
        }
        at = end + 1 + (end + 1 < length && '\r' == bytes[end] && '\n' == bytes[end + 1]);
    }
    return reader.has_format
           || REFUSE(problem, "it is empty; begin it with \"format = %d\"", FILE_FORMAT);
}

bool file_read(const char *path, selection_t *selection, problem_t *problem)
{
    char bytes[FILE_SIZE_MAX + 1];
    FILE *file = fopen(path, "re");
    const size_t length = NULL != file ? fread(bytes, 1, sizeof(bytes), file) : 0;
    const char *cause = NULL == file || ferror(file) ? strerror(errno) : NULL;

    if (NULL != file) {
        fclose(file);
    }
    if (NULL != cause) {
        return REFUSE(problem, "cannot read %s: %s; check the name given to --file", path, cause);
    }
    return file_parse(bytes, length, selection, problem)
           || REFUSE(problem, "%s: %s", path, problem->text);
}
