/* SPDX-License-Identifier: BSD-3-Clause */
/* The verdicts on a parameter file, as text and as JSON. */
#include "../toolkit/escape.h"
#include "check.h"

enum { JSON_FORMAT = 1 };

static const char *const verdict_names[VERDICTS] = {[VERDICT_RIGHT] = "right",
                                                    [VERDICT_UNCHECKED] = "not checked",
                                                    [VERDICT_NO_EFFECT] = "no effect",
                                                    [VERDICT_WRONG] = "wrong"};

size_t count_lines(const parameter_file_t *file, verdict_t verdict)
{
    size_t count = 0;

    for (size_t i = 0; i < file->line_count; i++) {
        count += verdict == file->lines[i].verdict;
    }
    return count;
}

static void write_line(const char *label, const char *text, FILE *out)
{
    fputs(label, out);
    write_escaped(out, FOR_TERMINAL, text);
    fputc('\n', out);
}

void write_check_as_text(const parameter_file_t *file, FILE *out)
{
    for (const line_t *line = file->lines; line < file->lines + file->line_count; line++) {
        if (line->verdict >= VERDICT_NO_EFFECT) {
            write_escaped(out, FOR_TERMINAL, file->path);
            fprintf(out, ":%zu: %s", line->number, verdict_names[line->verdict]);
            write_line(": ", line->text, out);
            write_line("  Cause:  ", line->cause, out);
            write_line("  Remedy: ", line->remedy, out);
        }
    }
    fprintf(out, "%zu wrong, %zu with no effect, %zu right, %zu not checked\n",
            count_lines(file, VERDICT_WRONG), count_lines(file, VERDICT_NO_EFFECT),
            count_lines(file, VERDICT_RIGHT), count_lines(file, VERDICT_UNCHECKED));
}

void write_check_as_json(const parameter_file_t *file, FILE *out)
{
    fprintf(out, "{\n  \"format\": %d", JSON_FORMAT);
    write_member(out, ",\n  ", "file", file->path);
    fputs(",\n  \"lines\": [", out);
    for (const line_t *line = file->lines; line < file->lines + file->line_count; line++) {
        fprintf(out, "%s\n    {\"line\": %zu", line == file->lines ? "" : ",", line->number);
        write_member(out, ", ", "text", line->text);
        write_member(out, ", ", "verdict", verdict_names[line->verdict]);
        write_member(out, ", ", "cause", NULL != line->cause ? line->cause : "");
        write_member(out, ", ", "remedy", NULL != line->remedy ? line->remedy : "");
        fputc('}', out);
    }
    fputs("]\n}\n", out);
}
