/* SPDX-License-Identifier: BSD-3-Clause */
/* The JSON report. Within a format, members are only ever added. */
#include "../../toolkit/escape.h"
#include "report.h"

static void begin_report(FILE *out, const report_t *report)
{
    fprintf(out, "{\n  \"format\": %d", JSON_FORMAT);
    write_member(out, ",\n  ", "client_host", report->hosts[CLIENT].name);
    write_member(out, ",\n  ", "server_host", report->hosts[SERVER].name);
    fputs(",\n  \"cases\": [", out);
}

static void begin_case(FILE *out, const entry_t *entry, bool is_first)
{
    const trial_t *trial = &entry->order.trial;
    char match_name[CASE_NAME_MAX];
    char trial_name[CASE_NAME_MAX];
    char name[2 * CASE_NAME_MAX];

    entry_names(entry, match_name, trial_name);
    snprintf(name, sizeof(name), "%s/%s", match_name, trial_name);
    write_member(out, is_first ? "\n    {" : ",\n    {", "name", name);
    write_member(out, ", ", "component", component_names[entry->match.component]);
    write_member(out, ", ", "transport", entry->match.transport);
    write_member(out, ", ", "device", entry->match.device);
    write_member(out, ", ", "server_device", entry->server_device);
    write_member(out, ", ", "form", form_names[trial->form]);
    fprintf(out, ", \"contexts\": %zu", trial->contexts);
    write_member(out, ", ", "operation",
                 is_component_entry(entry) ? trial_name : operation_names[trial->operation]);
    if (has_size(trial->operation)) {
        fprintf(out, ", \"size\": %zu", trial->size);
    }
    if (is_resource(trial->operation)) {
        fprintf(out, ", \"cap\": %zu", trial->cap);
    }
}

static void write_verdict(FILE *out, const result_t *result, side_t side)
{
    const verdict_t *verdict = &result->verdicts[side];

    fprintf(out, ", \"%s\": ", side_names[side]);
    write_member(out, "{", "outcome", outcome_names[verdict->outcome]);
    write_member(out, ", ", "detail", verdict->detail);
    if (is_resource(result->entry->order.trial.operation)) {
        fprintf(out, ", \"claimed\": %zu, \"opened\": %zu", verdict->claimed, verdict->opened);
    }
    fputc('}', out);
}

void json_plan(FILE *out, const report_t *report)
{
    begin_report(out, report);
    for (size_t i = 0; i < report->plan.count; i++) {
        begin_case(out, &report->plan.entries[i], 0 == i);
        fputc('}', out);
    }
    fputs("\n  ]\n}\n", out);
}

void json_report(FILE *out, const report_t *report)
{
    const size_t *tally = report->tally;
    char command[COMMAND_MAX];

    begin_report(out, report);
    for (const result_t *result = report->results; result < report->results + report->count;
         result++) {
        begin_case(out, result->entry, result == report->results);
        write_member(out, ", ", "outcome", outcome_names[result->outcome]);
        fprintf(out, ", \"seconds\": %.3f, \"not_run\": %zu", result->seconds,
                result_not_run(result));
        write_verdict(out, result, CLIENT);
        write_verdict(out, result, SERVER);
        repeat_command(report->options, result->entry, command);
        write_member(out, ", ", "repeat", command);
        fputc('}', out);
    }
    fprintf(out,
            "\n  ],\n  \"tally\": {\"passed\": %zu, \"failed\": %zu, \"unsupported\": %zu, "
            "\"timed_out\": %zu, \"not_run\": %zu}",
            tally[PASSED], tally[FAILED], tally[UNSUPPORTED], tally[TIMED_OUT],
            report->plan.count - report->count);
    write_member(out, ",\n  ", "interruption", report->interruption);
    fputs("\n}\n", out);
}
