/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIZE_LIMIT ((size_t) 1 << 30)
#define DEFAULT_SIZES "8,64,512,4k,32k,256k,1m"
#define WORD_SIZE "8"

enum { WINDOW_LIMIT = 65536, SECONDS_LIMIT = 3600 };

const char usage[] =
    "Usage: mpirun -np 2 [MPI options] trident-bench [options] [TEST[:SIZES]]...\n"
    "Measures between the first rank and the last, or among all, and checks the payloads.\n"
    "\n"
    "  TEST            latency, rate or bandwidth (default: these three); thread-rate;\n"
    "                  put-latency, get-latency, atomic-latency; put-rate, get-rate, atomic-rate;\n"
    "                  accumulate-latency (of doubles); lock-latency (lock, put and unlock);\n"
    "                  exchange (both ways at once); overlap (of that with computing);\n"
    "                  busy-sender (a receive while the sender computes);\n"
    "                  fresh-latency, fresh-bandwidth (each buffer is newly mapped);\n"
    "                  strided-latency, strided-bandwidth (64-byte blocks with gaps);\n"
    "                  among all ranks: halo, many-to-one, all-to-all, farm, and start-up,\n"
    "                  which is start-up-time (of MPI_Init) and start-up-memory\n"
    "  SIZES           a list such as 8,4k,1m; 1-64k is every power of two between\n"
    "                  (atomics take 4 or 8, and 8 if they name none; start-up takes 8)\n"
    "  --sizes SIZES   for tests that name none (default: " DEFAULT_SIZES ")\n"
    "  --seconds S     time for each figure (default: 0.25)\n"
    "  --window N      messages or operations in flight for rates and bandwidth (default: 64)\n"
    "  --threads N     threads in each rank for thread-rate, 1 to 64 (default: 2)\n"
    "  --json          print one JSON object in place of the table\n"
    "  --list          print each test's kind, unit and better direction, as JSON\n"
    "  --help          print this text\n";

static bool parse_size(const char **cursor, size_t *size)
{
    char *end;

    *cursor += strspn(*cursor, " ");
    if (!isdigit((unsigned char) **cursor)) {
        return false;
    }
    const unsigned long long number = strtoull(*cursor, &end, 10);
    const char *unit = '\0' != *end ? strchr("kmg", tolower((unsigned char) *end)) : NULL;
    const int shift = NULL == unit ? 0 : 'k' == *unit ? 10 : 'm' == *unit ? 20 : 30;

    *cursor = end + (NULL != unit);
    *cursor += strspn(*cursor, " ");
    *size = (size_t) number << shift;
    return number <= SIZE_LIMIT >> shift;
}

static bool add_sizes(options_t *options, const test_t *test, const char *cursor)
{
    do {
        size_t size;
        size_t last;

        if (!parse_size(&cursor, &size)) {
            return false;
        }
        last = size;
        if ('-' == *cursor && (cursor++, !parse_size(&cursor, &last) || last < size)) {
            return false;
        }
        for (; size <= last; size = size > 0 ? 2 * size : 1) {
            if (CASES_MAX == options->case_count) {
                return false;
            }
            options->cases[options->case_count++] = (bench_case_t){test, size};
        }
    } while (',' == *cursor && '\0' != *++cursor);
    return '\0' == *cursor;
}

static void add_cases(options_t *options, const test_t *test, const char *sizes)
{
    const int first = options->case_count;

    if (!add_sizes(options, test, sizes)) {
        snprintf(options->error, sizeof(options->error),
                 "bad sizes \"%s\"; give up to %d sizes of at most 1g, such as 8,4k,1m", sizes,
                 CASES_MAX);
    }
    for (int i = first; i < options->case_count; i++) {
        const size_t size = options->cases[i].size;
        if (FIRST_EXCHANGE == test->traffic && 8 != size) {
            snprintf(options->error, sizeof(options->error),
                     "bad sizes \"%s\"; start-up always exchanges 8 bytes, so name no size", sizes);
        } else if (ATOMICS == test->traffic && 4 != size && 8 != size) {
            snprintf(options->error, sizeof(options->error),
                     "bad sizes \"%s\"; %s works on integers of 4 or 8 bytes", sizes, test->name);
        } else if (ACCUMULATES == test->traffic && (0 == size || 0 != size % sizeof(double))) {
            snprintf(options->error, sizeof(options->error),
                     "bad sizes \"%s\"; %s adds doubles, so give multiples of 8", sizes,
                     test->name);
        }
    }
}

static bool names(const char *argument, const char *name)
{
    const size_t length = strcspn(argument, ":");

    return strlen(name) == length && 0 == strncmp(argument, name, length);
}

static void add_test(options_t *options, const char *argument, const char *default_sizes)
{
    const char *colon = strchr(argument, ':');
    bool is_known = false;

    for (const test_t *test = tests; test < tests + TEST_COUNT; test++) {
        const bool is_start_up = FIRST_EXCHANGE == test->traffic;
        if (names(argument, test->name) || (is_start_up && names(argument, START_UP))) {
            const char *unnamed = is_start_up || ATOMICS == test->traffic ? WORD_SIZE
                                                                          : default_sizes;
            add_cases(options, test, NULL != colon ? colon + 1 : unnamed);
            is_known = true;
        }
    }
    if (!is_known) {
        snprintf(
            options->error, sizeof(options->error),
            "unknown test \"%s\"; choose latency, rate or bandwidth, or another that --help lists",
            argument);
    }
}

static double parse_amount(options_t *options, const char *name, double least, double most)
{
    char *end;
    const double value = strtod(optarg, &end);

    if ('\0' != *end || !(value >= least && value <= most)) {
        snprintf(options->error, sizeof(options->error),
                 "--%s is \"%s\"; give a number from %g to %g", name, optarg, least, most);
        return least;
    }
    return value;
}

void options_parse(options_t *options, int argc, char **argv)
{
    static const struct option known[] = {
        {"sizes", required_argument, NULL, 's'},   {"seconds", required_argument, NULL, 't'},
        {"window", required_argument, NULL, 'w'},  {"json", no_argument, NULL, 'j'},
        {"threads", required_argument, NULL, 'n'}, {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},          {NULL, 0, NULL, 0},
    };
    const char *sizes = DEFAULT_SIZES;

    *options = (options_t){.window = 64, .threads = 2, .seconds = 0.25};
    opterr = 0;
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) >= 0;) {
        if ('s' == letter) {
            sizes = optarg;
        } else if ('t' == letter) {
            options->seconds = parse_amount(options, "seconds", 0.001, SECONDS_LIMIT);
        } else if ('w' == letter) {
            options->window = (int) parse_amount(options, "window", 1, WINDOW_LIMIT);
        } else if ('n' == letter) {
            options->threads = (int) parse_amount(options, "threads", 1, THREADS_MAX);
        } else if ('?' == letter) {
            snprintf(options->error, sizeof(options->error),
                     "unknown or incomplete option \"%s\"; see --help", argv[optind - 1]);
        }
        options->json |= 'j' == letter;
        options->list |= 'l' == letter;
        options->help |= 'h' == letter;
    }
    for (int i = optind; i < argc; i++) {
        add_test(options, argv[i], sizes);
    }
    for (int i = 0; optind == argc && i < TEST_COUNT; i++) {
        if (SENDS == tests[i].traffic) {
            add_cases(options, &tests[i], sizes);
        }
    }
}

bool options_include(const options_t *options, traffic_t traffic)
{
    for (int i = 0; i < options->case_count; i++) {
        if (traffic == options->cases[i].test->traffic) {
            return true;
        }
    }
    return false;
}
