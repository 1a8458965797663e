/* SPDX-License-Identifier: BSD-3-Clause */
/* What a run has found, and the forms in which that is told. */
#ifndef MATRIX_REPORT_H
#define MATRIX_REPORT_H

#include "../plan.h"

enum { JSON_FORMAT = 1, COMMAND_MAX = 8192 };

typedef struct result {
    const entry_t *entry;
    outcome_t outcome; /* never STOPPED */
    verdict_t verdicts[SIDE_COUNT];
    double seconds;
} result_t;

typedef struct report {
    const options_t *options;
    host_t hosts[SIDE_COUNT];
    plan_t plan;
    size_t count;
    result_t *results; /* with room for the whole plan */
    size_t tally[OUTCOME_COUNT];
    const char *interruption; /* why the run ended early, or NULL */
} report_t;

static inline bool is_failure(outcome_t outcome)
{
    return FAILED == outcome || TIMED_OUT == outcome;
}

static inline size_t result_not_run(const result_t *result)
{
    return PASSED != result->outcome ? result->entry->dependents : 0;
}

/* The command that runs the entry again, quoted for a shell. */
void repeat_command(const options_t *options, const entry_t *entry, char command[COMMAND_MAX]);

void console_plan(FILE *out, const report_t *report);
void console_begin(FILE *out, const report_t *report, const entry_t *entry);
void console_result(FILE *out, const report_t *report, const result_t *result);
void console_summary(FILE *out, const report_t *report);

void json_plan(FILE *out, const report_t *report);
void json_report(FILE *out, const report_t *report);

void junit_report(FILE *out, const report_t *report);

/* In its place, for a run that could not begin. */
void junit_refusal(FILE *out, const char *cause);

#endif
