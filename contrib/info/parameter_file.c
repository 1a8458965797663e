/* SPDX-License-Identifier: BSD-3-Clause */
/* Has Open MPI's own parser read a parameter file, one line at a time. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "check.h"
#include "opal/util/keyval_parse.h"

/* Open MPI's parser ends the process at a word that overflows its buffer. */
#define LINE_MAX_LENGTH (8 * TRI_KIB)

enum { SHOWN_OF_A_LONG_LINE = 60 };

/* The parser gives its callback no argument, so parse() leaves the line here. */
static line_t *current;

static char *copy_of(const char *text)
{
    char *copy = strdup(text);

    if (NULL == copy) {
        perror("trident-info");
        exit(STATUS_CANNOT_RUN);
    }
    return copy;
}

void line_judge(line_t *line, verdict_t verdict, const char *remedy, const char *cause, ...)
{
    char text[TEXT_MAX];
    va_list arguments;

    if (line->verdict >= verdict) {
        return;
    }
    va_start(arguments, cause);
    vsnprintf(text, sizeof(text), cause, arguments);
    va_end(arguments);
    free(line->cause);
    free(line->remedy);
    line->verdict = verdict;
    line->cause = copy_of(text);
    line->remedy = copy_of(remedy);
}

static void take_setting(const char *name, const char *value)
{
    if (NULL == current->name) {
        current->name = copy_of(name);
        current->value = copy_of(NULL != value ? value : "");
    } else {
        line_judge(current, VERDICT_UNCHECKED, "give each setting a line of its own",
                   "only the line's first setting was checked");
    }
}

/* The parser takes only a file's name, and complains on standard error. Returns whether it has. */
static bool parse(line_t *line, const char *text)
{
    const int input = memfd_create("line", MFD_CLOEXEC);
    const int complaints = memfd_create("complaints", MFD_CLOEXEC);
    const int errors = dup(STDERR_FILENO);
    char path[32];

    if (input < 0 || complaints < 0 || errors < 0 || dprintf(input, "%s\n", text) < 0) {
        perror("trident-info");
        exit(STATUS_CANNOT_RUN);
    }
    snprintf(path, sizeof(path), "/proc/self/fd/%d", input);
    current = line;
    (void) dup2(complaints, STDERR_FILENO);
    (void) opal_util_keyval_parse(path, take_setting);
    (void) dup2(errors, STDERR_FILENO);
    current = NULL;

    const bool has_complained = lseek(complaints, 0, SEEK_END) > 0;
    close(errors);
    close(complaints);
    close(input);
    return has_complained;
}

static void add_line(parameter_file_t *file, size_t number, char *text)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const bool has_mark = 0 == strncmp(text, byte_order_mark, strlen(byte_order_mark));
    line_t line = {.number = number};

    if (strlen(text) > LINE_MAX_LENGTH) {
        text[SHOWN_OF_A_LONG_LINE] = '\0';
        line.text = copy_of(text);
        line_judge(&line, VERDICT_WRONG, "shorten it", "the line is over %zu KiB",
                   LINE_MAX_LENGTH / TRI_KIB);
        file->lines[file->line_count++] = line;
        return;
    }
    const bool has_complained = parse(&line, text);
    text += has_mark ? strlen(byte_order_mark) : 0;
    text[strcspn(text, "\r")] = '\0';
    /* "-x NAME" exports a variable. */
    const bool is_export = 0 == strncmp(text + strspn(text, " \t-"), "x ", 2);
    if (NULL == line.name && !has_complained && !is_export) {
        return;
    }
    line.text = copy_of(text);
    if (has_complained && has_mark) {
        line_judge(&line, VERDICT_WRONG, "save the file as UTF-8 without a byte order mark",
                   "Open MPI cannot read the byte order mark that starts the file");
    } else if (has_complained && '\0' == text[strspn(text, " \t")]) {
        line_judge(&line, VERDICT_WRONG, "save the file with Unix line ends",
                   "Open MPI cannot read the carriage return that ends the line");
    } else if (has_complained) {
        line_judge(&line, VERDICT_WRONG, "write it as \"name = value\", or start it with #",
                   "Open MPI cannot read this line");
    } else if (NULL == line.name) {
        line.verdict = VERDICT_UNCHECKED;
    }
    file->lines[file->line_count++] = line;
}

/* A comment in C's form may span lines, which the parser gets one at a time. So one that starts a
 * line becomes spaces. */
static void blank_block_comments(char *text)
{
    for (char *at = text; '\0' != *at;) {
        at += strspn(at, " \t\n");
        if (0 != strncmp(at, "/*", 2)) {
            at += strcspn(at, "\n");
            continue;
        }
        const char *close = strstr(at + 2, "*/");
        for (const char *end = NULL != close ? close + 2 : at + strlen(at); at < end; at++) {
            *at = '\n' == *at ? '\n' : ' ';
        }
    }
}

static int split_lines(parameter_file_t *file, char *text, size_t length)
{
    size_t count = 1;

    if (strlen(text) != length) {
        return EILSEQ;
    }
    for (const char *at = text; NULL != (at = strchr(at, '\n')); at++) {
        count++;
    }
    file->lines = calloc(count, sizeof(line_t));
    if (NULL == file->lines) {
        return ENOMEM;
    }
    blank_block_comments(text);
    for (size_t number = 1; NULL != text; number++) {
        char *line = strsep(&text, "\n");

        if ('\0' != line[0]) {
            add_line(file, number, line);
        }
    }
    return 0;
}

int parameter_file_read(parameter_file_t *file, const char *path)
{
    static char text[PARAMETER_FILE_MAX + 2];
    FILE *in = fopen(path, "re");

    *file = (parameter_file_t){.path = path};
    if (NULL == in) {
        return errno;
    }
    const size_t length = fread(text, 1, PARAMETER_FILE_MAX + 1, in);
    const int error = ferror(in) ? errno : 0;

    (void) fclose(in);
    text[length] = '\0';
    if (0 != error) {
        return error;
    }
    return length > PARAMETER_FILE_MAX ? EFBIG : split_lines(file, text, length);
}

void parameter_file_free(parameter_file_t *file)
{
    for (line_t *line = file->lines; line < file->lines + file->line_count; line++) {
        free(line->text);
        free(line->name);
        free(line->value);
        free(line->cause);
        free(line->remedy);
    }
    free(file->lines);
}
