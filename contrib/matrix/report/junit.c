/* SPDX-License-Identifier: BSD-3-Clause */
/* The JUnit report: one suite, in which a match is a class. */
#include "../../toolkit/escape.h"
#include "report.h"

#define OPENING_TAGS                                                          \
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite " \
    "name=\"trident-matrix\""

static const char *const elements[OUTCOME_COUNT] = {[PASSED] = "system-out",
                                                    [UNSUPPORTED] = "skipped",
                                                    [TIMED_OUT] = "error",
                                                    [FAILED] = "failure"};

static void write_attribute(FILE *out, const char *name, const char *text)
{
    fprintf(out, " %s=\"", name);
    write_escaped(out, FOR_XML, text);
    fputc('"', out);
}

static void write_details(FILE *out, const report_t *report, const result_t *result)
{
    char command[COMMAND_MAX];

    for (side_t side = CLIENT; side < SIDE_COUNT; side++) {
        const verdict_t *verdict = &result->verdicts[side];

        fprintf(out, "%s on ", side_names[side]);
        write_escaped(out, FOR_XML, report->hosts[side].name);
        fputs(": ", out);
        write_escaped(out, FOR_XML,
                      '\0' != verdict->detail[0] ? verdict->detail
                                                 : outcome_names[verdict->outcome]);
        fputc('\n', out);
    }
    if (is_failure(result->outcome)) {
        repeat_command(report->options, result->entry, command);
        fputs("repeat: ", out);
        write_escaped(out, FOR_XML, command);
    }
}

static void write_case(FILE *out, const report_t *report, const result_t *result)
{
    const side_t decisive = result->outcome == result->verdicts[CLIENT].outcome ? CLIENT : SERVER;
    char match[CASE_NAME_MAX];
    char trial[CASE_NAME_MAX];

    entry_names(result->entry, match, trial);
    fputs("    <testcase", out);
    write_attribute(out, "classname", match);
    write_attribute(out, "name", trial);
    fprintf(out, " time=\"%.3f\">\n      <%s", result->seconds, elements[result->outcome]);
    if (PASSED != result->outcome) {
        write_attribute(out, "message", result->verdicts[decisive].detail);
    }
    fputc('>', out);
    write_details(out, report, result);
    fprintf(out, "</%s>\n    </testcase>\n", elements[result->outcome]);
}

/* A run that did not reach its end counts as one more error. */
static void write_end(FILE *out, const char *interruption)
{
    if (NULL != interruption) {
        fputs("    <testcase classname=\"trident-matrix\" name=\"run\">\n      <error", out);
        write_attribute(out, "message", interruption);
        fputs("/>\n    </testcase>\n", out);
    }
    fputs("  </testsuite>\n</testsuites>\n", out);
}

void junit_refusal(FILE *out, const char *cause)
{
    fputs(OPENING_TAGS " tests=\"1\" errors=\"1\">\n", out);
    write_end(out, cause);
}

void junit_report(FILE *out, const report_t *report)
{
    const size_t interruptions = NULL != report->interruption;
    double seconds = 0;

    for (size_t i = 0; i < report->count; i++) {
        seconds += report->results[i].seconds;
    }
    fputs(OPENING_TAGS, out);
    write_attribute(out, "hostname", report->hosts[CLIENT].name);
    fprintf(out, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
            report->count + interruptions, report->tally[FAILED],
            report->tally[TIMED_OUT] + interruptions, report->tally[UNSUPPORTED], seconds);
    for (size_t i = 0; i < report->count; i++) {
        write_case(out, report, &report->results[i]);
    }
    write_end(out, report->interruption);
}
