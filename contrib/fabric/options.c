/* SPDX-License-Identifier: BSD-3-Clause */
#include <getopt.h>

#include "fabric.h"

const char usage[] =
    "Usage: mpirun --map-by ppr:1:node --bind-to none trident-fabric [options]\n"
    "       srun --mpi=pmix --ntasks-per-node=1 --cpu-bind=none trident-fabric [options]\n"
    "Measures latency and bandwidth on each rail between all pairs of hosts, both ways,\n"
    "and names the links and hosts that are much worse than the rest.\n"
    "\n"
    "  --seconds S      for each latency and each bandwidth (default: 0.1)\n"
    "  --timeout S      after which a link counts as dead (default: 10)\n"
    "  --tolerance N    a link is an outlier if it is over N times worse than is typical of\n"
    "                   its rail (default: 1.5)\n"
    "  --rails N        two hosts that fewer than N rails join are an outlier (default: 1)\n"
    "  --heat-map FILE  also draw every link, as SVG\n"
    "  --json           print one JSON object\n"
    "\n"
    "Exit status: 0 no outlier, 1 some, 2 bad input, 3 could not run.\n";

static bool read_number(const char *flag, double least, double most, double *value, char *problem,
                        size_t size)
{
    char *end;

    *value = strtod(optarg, &end);
    if (end != optarg && '\0' == *end && *value >= least && *value <= most) {
        return true;
    }
    snprintf(problem, size, "%s is \"%.64s\"; give a number from %g to %g", flag, optarg, least,
             most);
    return false;
}

static bool read_flag(options_t *options, int flag, const char *text, char *problem, size_t size)
{
    switch (flag) {
    case 's':
        return read_number("--seconds", 0.001, 60, &options->seconds, problem, size);
    case 't':
        return read_number("--timeout", 1, 3600, &options->timeout, problem, size);
    case 'o':
        return read_number("--tolerance", 1.01, 1000, &options->tolerance, problem, size);
    case 'r':
        return read_number("--rails", 1, DEVICES_MAX - 1, &options->rails, problem, size);
    case 'm':
        options->heat_map = optarg;
        return true;
    case 'j':
        options->json = true;
        return true;
    case 'h':
        options->help = true;
        return true;
    case ':':
        snprintf(problem, size, "%s has no value; give one", text);
        return false;
    default:
        snprintf(problem, size, "unknown option \"%s\"; see --help", text);
        return false;
    }
}

bool options_read(options_t *options, int argc, char **argv, char *problem, size_t size)
{
    static const struct option flags[] = {{"seconds", required_argument, NULL, 's'},
                                          {"timeout", required_argument, NULL, 't'},
                                          {"tolerance", required_argument, NULL, 'o'},
                                          {"rails", required_argument, NULL, 'r'},
                                          {"heat-map", required_argument, NULL, 'm'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};

    *options = (options_t){.seconds = 0.1, .timeout = 10, .tolerance = 1.5, .rails = 1};
    for (int flag, at = optind; (flag = getopt_long(argc, argv, "+:h", flags, NULL)) >= 0;
         at = optind) {
        if (!read_flag(options, flag, argv[at], problem, size)) {
            return false;
        }
    }
    if (optind < argc) {
        snprintf(problem, size, "unexpected \"%s\"; see --help", argv[optind]);
        return false;
    }
    return true;
}
