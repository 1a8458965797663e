/* SPDX-License-Identifier: BSD-3-Clause */
/* Progress and tallies, for people. */
#include <unistd.h>

#include "../../toolkit/escape.h"
#include "report.h"

static void write_text(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    write_escaped(out, FOR_TERMINAL, text);
    fputs(after, out);
}

static void write_name(FILE *out, const entry_t *entry)
{
    char match[CASE_NAME_MAX];
    char trial[CASE_NAME_MAX];

    entry_names(entry, match, trial);
    write_text(out, "", match, "/");
    fputs(trial, out);
}

static void write_heading(FILE *out, const report_t *report, const entry_t *entry,
                          const char *state)
{
    const int width = snprintf(NULL, 0, "%zu", report->plan.count);

    fprintf(out, "[%*td/%zu] %-11s ", width, entry - report->plan.entries + 1, report->plan.count,
            state);
    write_name(out, entry);
}

void console_plan(FILE *out, const report_t *report)
{
    for (size_t i = 0; i < report->plan.count; i++) {
        write_name(out, &report->plan.entries[i]);
        fputc('\n', out);
    }
}

/* On a terminal, the result takes this line's place. */
void console_begin(FILE *out, const report_t *report, const entry_t *entry)
{
    if (isatty(fileno(out))) {
        write_heading(out, report, entry, "running");
        fputc('\r', out);
        fflush(out);
    }
}

static bool has_say(const result_t *result, side_t side)
{
    const verdict_t *verdict = &result->verdicts[side];

    return is_failure(result->outcome)
           || (result->outcome == verdict->outcome && '\0' != verdict->detail[0]);
}

static void write_details(FILE *out, const report_t *report, const result_t *result)
{
    const verdict_t *verdicts = result->verdicts;

    if (!is_failure(result->outcome)
        && 0 == strcmp(verdicts[CLIENT].detail, verdicts[SERVER].detail)) {
        write_text(out, has_say(result, CLIENT) ? ": " : "", verdicts[CLIENT].detail, "\n");
        return;
    }
    fputc('\n', out);
    for (side_t side = CLIENT; side < SIDE_COUNT; side++) {
        if (has_say(result, side)) {
            fprintf(out, "    %s", side_names[side]);
            write_text(out, " on ", report->hosts[side].name, ": ");
            write_text(out, "",
                       PASSED == verdicts[side].outcome && is_failure(result->outcome)
                           ? "passed"
                           : verdicts[side].detail,
                       "\n");
        }
    }
}

void console_result(FILE *out, const report_t *report, const result_t *result)
{
    char command[COMMAND_MAX];

    write_heading(out, report, result->entry, outcome_names[result->outcome]);
    write_details(out, report, result);
    if (is_failure(result->outcome)) {
        if (result_not_run(result) > 0) {
            fprintf(out, "    not run, for want of this connection: %zu more\n",
                    result_not_run(result));
        }
        repeat_command(report->options, result->entry, command);
        write_text(out, "    repeat: ", command, "\n");
    }
}

void console_summary(FILE *out, const report_t *report)
{
    const size_t *tally = report->tally;

    for (const result_t *result = report->results; result < report->results + report->count;
         result++) {
        if (is_failure(result->outcome)) {
            fprintf(out, "%s: ", outcome_names[result->outcome]);
            write_name(out, result->entry);
            fputc('\n', out);
        }
    }
    fprintf(out, "%zu passed, %zu failed, %zu unsupported, %zu timed out", tally[PASSED],
            tally[FAILED], tally[UNSUPPORTED], tally[TIMED_OUT]);
    if (report->count < report->plan.count) {
        fprintf(out, "; %zu not run", report->plan.count - report->count);
    }
    fputc('\n', out);
}
