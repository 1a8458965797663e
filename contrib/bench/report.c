/* SPDX-License-Identifier: BSD-3-Clause */
#include "report.h"

#include <stdio.h>

#include "counters.h"

enum { JSON_FORMAT = 1 };

static int decimals_of(figure_t figure)
{
    return RATE == figure || RESIDENT_MEMORY == figure ? 0 : BANDWIDTH == figure ? 1 : 2;
}

void print_row(const options_t *options, int index, result_t result)
{
    const bench_case_t *c = &options->cases[index];

    if (options->json) {
        printf("%s\n    {\"test\": \"%s\", \"size\": %zu, \"value\": %.6g, \"unit\": \"%s\", "
               "\"better\": \"%s\", \"messages\": %ld, \"intact\": %s",
               index > 0 ? "," : "", c->test->name, c->size, result.value, c->test->unit,
               test_better(c->test), result.messages, result.intact ? "true" : "false");
        if (result.has_costs) {
            printf(", \"per_message\": {\"packets\": %.6g, \"registrations\": %.6g}",
                   result.packets_per_message, result.registrations_per_message);
        }
        putchar('}');
    } else {
        printf("%-17s %10zu %14.*f %-6s %s\n", c->test->name, c->size, decimals_of(c->test->figure),
               result.value, c->test->unit, result.intact ? "ok" : "CORRUPT");
    }
    fflush(stdout);
}

void print_head(const options_t *options)
{
    if (options->json) {
        printf("{\n  \"format\": %d,\n  \"results\": [", JSON_FORMAT);
    } else {
        printf("%-17s %10s %14s %-6s %s\n", "test", "bytes", "result", "unit", "payload");
    }
}

static void print_one_sided_counters(const options_t *options)
{
    static const char *const names[] = {"puts", "gets", "atomics"};

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        const unsigned long long count = counter_read(names[i]);
        if (count > 0 && options->json) {
            printf(",\n  \"%s\": %llu", names[i], count);
        } else if (count > 0) {
            printf(" It started %llu %s.", count, names[i]);
        }
    }
}

static void print_costs(const options_t *options, const result_t *results)
{
    for (int i = 0; i < options->case_count; i++) {
        if (results[i].has_costs) {
            printf("Each message of %s:%zu took %.3f packets and %.3f registrations.\n",
                   options->cases[i].test->name, options->cases[i].size,
                   results[i].packets_per_message, results[i].registrations_per_message);
        }
    }
}

void print_foot(const options_t *options, const result_t *results)
{
    const char *carrier = counters_carrier();
    const unsigned long long messages = counter_read("messages_sent");
    const unsigned long long packets = counter_read("packets_sent");

    if (options->json) {
        printf("\n  ],\n  \"component\": %s%s%s,\n  \"messages_sent\": %llu,\n  \"packets_sent\": "
               "%llu",
               NULL != carrier ? "\"" : "", NULL != carrier ? carrier : "null",
               NULL != carrier ? "\"" : "", messages, packets);
    } else if (NULL != carrier) {
        print_costs(options, results);
        printf("Carried by Trident's %s: rank 0 sent %llu messages in %llu packets.", carrier,
               messages, packets);
    } else {
        printf("Not carried by Trident.");
    }
    print_one_sided_counters(options);
    puts(options->json ? "\n}" : "");
}

void print_tests(void)
{
    printf("{\n  \"format\": %d,\n  \"tests\": [", JSON_FORMAT);
    for (int i = 0; i < TEST_COUNT; i++) {
        printf("%s\n    {\"test\": \"%s\", \"kind\": \"%s\", \"unit\": \"%s\", \"better\": \"%s\"}",
               i > 0 ? "," : "", tests[i].name, test_kind(&tests[i]), tests[i].unit,
               test_better(&tests[i]));
    }
    puts("\n  ]\n}");
}
