/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into a launcher whose topology is synthetic, so that it can bind ranks to processors
 * that this host lacks. A process reads back the binding that TEST_CORE names.
 */
#include <sched.h>
#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))

enum { CORES = 16 };

EXPORTED int sched_setaffinity(UNUSED pid_t pid, UNUSED size_t size, UNUSED const cpu_set_t *set)
{
    return 0;
}

EXPORTED int sched_getaffinity(UNUSED pid_t pid, size_t size, cpu_set_t *set)
{
    const char *own = getenv("TEST_CORE");

    CPU_ZERO_S(size, set);
    for (size_t core = 0; core < CORES; core++) {
        if (NULL == own || core == strtoul(own, NULL, 10)) {
            CPU_SET_S(core, size, set);
        }
    }
    return 0;
}
