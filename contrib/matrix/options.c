/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "file.h"

#define DEFAULT_PORT "18700"
#define DEFAULT_LISTEN "127.0.0.1"

const char usage[] =
    "Usage: trident-matrix [options]                   test this host against itself\n"
    "       trident-matrix --server --listen ADDRESS   on one host, and on another:\n"
    "       trident-matrix --connect HOST [options]\n"
    "Tests each usable component, transport and device with checked payloads, without mpirun.\n"
    "\n"
    "Narrowing (a LIST has commas between its items):\n"
    "  --component LIST      " TRI_TRANSPORT_LIST "\n"
    "  --transport LIST      such as roce, rc_verbs or tcp; all adds those that are excluded\n"
    "  --device LIST         such as mlx5_0 or eth0; all adds those that are excluded\n"
    "  --server-device NAME  the server's device, or any (default: the same name, or else any)\n"
    "  --operation LIST      connect, send, inject, put, get, atomic,\n"
    "                        open-queues, open-contexts, open-endpoints\n"
    "  --size LIST           bytes, such as 8,4k,1m; 1-64k is 1, 2, 4 and so on\n"
    "  --form LIST           plain, scalable, shared-tx, shared-rx, shared, endpoints\n"
    "  --contexts LIST       for each form but plain, from 2 to 16 (default: 4)\n"
    "  --timeout SECONDS     for each case (default: 60)\n"
    "  --cap N               the most objects that an open-* case opens (default: 64)\n"
    "  --file FILE           \"format = 1\", then the above as \"key = values\"; flags win\n"
    "  --exact               tcp does not match tcp;ofi_rxm, nor mlx5_0 its ports\n"
    "Output:\n"
    "  --list                print the cases, and run none\n"
    "  --json                print one JSON object, and the progress on standard error\n"
    "  --junit FILE          write JUnit XML\n"
    "Two hosts:\n"
    "  --server              serve one client after another\n"
    "  --listen ADDRESS      (default: " DEFAULT_LISTEN ")\n"
    "  --once                exit after the first client\n"
    "  --connect HOST\n"
    "  --port N              (default: " DEFAULT_PORT "; 0 lets a server choose)\n"
    "\n"
    "Exit status: 0 passed, 1 a case failed or timed out, 2 bad input, 3 could not run.\n";

/* The selection's keys come first, under their own numbers. */
typedef enum flag {
    FLAG_FILE = KEY_COUNT,
    FLAG_EXACT,
    FLAG_LIST,
    FLAG_JSON,
    FLAG_JUNIT,
    FLAG_CONNECT,
    FLAG_SERVER,
    FLAG_LISTEN,
    FLAG_ONCE,
    FLAG_PORT,
    FLAG_HELP,
    FLAG_COUNT,
} flag_t;

typedef struct parser {
    options_t *options;
    struct option flags[FLAG_COUNT + 1];
    const char *given[FLAG_COUNT]; /* its last value, "" if it takes none, or NULL */
    problem_t *problem;
} parser_t;

static void describe_flags(struct option *flags)
{
    static const char *const names[FLAG_COUNT] = {
        [FLAG_FILE] = "file",     [FLAG_EXACT] = "exact",   [FLAG_LIST] = "list",
        [FLAG_JSON] = "json",     [FLAG_JUNIT] = "junit",   [FLAG_CONNECT] = "connect",
        [FLAG_SERVER] = "server", [FLAG_LISTEN] = "listen", [FLAG_ONCE] = "once",
        [FLAG_PORT] = "port",     [FLAG_HELP] = "help"};

    for (int i = 0; i < FLAG_COUNT; i++) {
        const bool has_value = i <= FLAG_FILE || FLAG_JUNIT == i || FLAG_CONNECT == i
                               || FLAG_LISTEN == i || FLAG_PORT == i;

        flags[i] = (struct option){i < KEY_COUNT ? key_names[i] : names[i],
                                   has_value ? required_argument : no_argument, NULL, i};
    }
}

static bool read_flags(parser_t *parser, int argc, char **argv)
{
    for (int flag, at = optind; (flag = getopt_long(argc, argv, "+:", parser->flags, NULL)) >= 0;
         at = optind) {
        if (':' == flag) {
            return REFUSE(parser->problem, "%s has no value; give one, or leave it out", argv[at]);
        }
        if (flag >= FLAG_COUNT) {
            return REFUSE(parser->problem, "unknown option \"%s\"; see --help", argv[at]);
        }
        if (FLAG_FILE == flag && NULL != parser->given[flag]) {
            return REFUSE(parser->problem, "--file is given twice; join the files into one");
        }
        parser->given[flag] = NULL != optarg ? optarg : "";
        if (flag < KEY_COUNT
            && !selection_add(&parser->options->selection, (selection_key_t) flag,
                              parser->given[flag], parser->problem)) {
            return false;
        }
    }
    return optind == argc
           || REFUSE(parser->problem,
                     "unexpected \"%s\"; name a server with --connect, a file with --file, and put "
                     "commas within a list",
                     argv[optind]);
}

static bool check_role(const parser_t *parser)
{
    const role_t role = parser->options->role;

    for (int flag = 0; flag < FLAG_PORT; flag++) {
        if (NULL == parser->given[flag] || (AS_SERVER == role) == (flag >= FLAG_SERVER)) {
            continue;
        }
        return REFUSE(parser->problem, "--%s is for a %s", parser->flags[flag].name,
                      AS_SERVER == role ? "client; give it on the other host"
                                        : "server; add --server");
    }
    if (AS_BOTH == role && NULL != parser->given[FLAG_PORT]) {
        return REFUSE(parser->problem,
                      "one host needs no --port; add --server or --connect, or leave it out");
    }
    return NULL == parser->given[FLAG_LIST] || NULL == parser->given[FLAG_JUNIT]
           || REFUSE(parser->problem, "--list runs nothing for --junit to report; leave one out");
}

static bool read_address(const parser_t *parser)
{
    address_t *address = &parser->options->address;
    const bool is_server = AS_SERVER == parser->options->role;
    const char *named = parser->given[is_server ? FLAG_LISTEN : FLAG_CONNECT];
    const char *port = NULL != parser->given[FLAG_PORT] ? parser->given[FLAG_PORT] : DEFAULT_PORT;
    const tri_word_t host = tri_word_of(NULL != named ? named : DEFAULT_LISTEN);
    uint64_t number;

    if (0 == host.length || host.length >= sizeof(address->host)) {
        return REFUSE(parser->problem, "bad host \"%.64s\"; give a name or an IP address",
                      host.start);
    }
    if (!tri_parse_number(tri_word_of(port), &number) || number > UINT16_MAX
        || (0 == number && !is_server)) {
        return REFUSE(parser->problem, "bad port \"%.64s\"; give a number from 1 to 65535", port);
    }
    snprintf(address->host, sizeof(address->host), "%.*s", (int) host.length, host.start);
    snprintf(address->port, sizeof(address->port), "%" PRIu16, (uint16_t) number);
    return true;
}

static bool read_file(const parser_t *parser)
{
    selection_t saved = {0};

    if (NULL != parser->given[FLAG_FILE]
        && !file_read(parser->given[FLAG_FILE], &saved, parser->problem)) {
        return false;
    }
    selection_inherit(&parser->options->selection, &saved);
    selection_complete(&parser->options->selection);
    return true;
}

bool options_parse(options_t *options, int argc, char **argv, problem_t *problem)
{
    parser_t parser = {.options = options, .problem = problem};
    const char *const *given = parser.given;

    *options = (options_t){.program = argv[0]};
    describe_flags(parser.flags);
    if (!read_flags(&parser, argc, argv)) {
        return false;
    }
    options->role = NULL != given[FLAG_SERVER]    ? AS_SERVER
                    : NULL != given[FLAG_CONNECT] ? AS_CLIENT
                                                  : AS_BOTH;
    options->file = given[FLAG_FILE];
    options->junit = given[FLAG_JUNIT];
    options->json = NULL != given[FLAG_JSON];
    options->list = NULL != given[FLAG_LIST];
    options->exact = NULL != given[FLAG_EXACT];
    options->once = NULL != given[FLAG_ONCE];
    options->help = NULL != given[FLAG_HELP];
    return options->help || (check_role(&parser) && read_address(&parser) && read_file(&parser));
}
