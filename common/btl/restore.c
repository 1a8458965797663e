/* SPDX-License-Identifier: BSD-3-Clause */
/* Undoing what the transports' libraries do to the program's signals, limits and environment. */
#include <pthread.h>
#include <unistd.h>

#include "btl.h"
#include "opal/util/argv.h"

void tri_program_state_save(tri_program_state_t *saved)
{
    memset(saved, 0, sizeof(*saved));
    for (int number = 1; number < NSIG; number++) {
        (void) sigaction(number, NULL, &saved->actions[number]);
    }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        (void) getrlimit(resource, &saved->limits[resource]);
    }
    saved->environment = opal_argv_copy(environ);
    (void) sigaltstack(NULL, &saved->signal_stack);
    (void) pthread_sigmask(SIG_SETMASK, NULL, &saved->blocked);
    (void) sched_getaffinity(0, sizeof(saved->cores), &saved->cores);
}

static void restore_signals(const tri_program_state_t *saved)
{
    stack_t stack;

    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *before = &saved->actions[number];
        struct sigaction now;

        if (0 == sigaction(number, NULL, &now)
            && (now.sa_handler != before->sa_handler || now.sa_flags != before->sa_flags)) {
            (void) sigaction(number, before, NULL);
        }
    }
    if (0 == sigaltstack(NULL, &stack) && stack.ss_sp != saved->signal_stack.ss_sp) {
        (void) sigaltstack(&saved->signal_stack, NULL);
    }
    (void) pthread_sigmask(SIG_SETMASK, &saved->blocked, NULL);
}

static void restore_limits(const tri_program_state_t *saved)
{
    cpu_set_t cores;

    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        const struct rlimit *before = &saved->limits[resource];
        struct rlimit now;

        if (0 == getrlimit(resource, &now)
            && (now.rlim_cur != before->rlim_cur || now.rlim_max != before->rlim_max)) {
            (void) setrlimit(resource, before);
        }
    }
    if (0 == sched_getaffinity(0, sizeof(cores), &cores) && !CPU_EQUAL(&cores, &saved->cores)) {
        (void) sched_setaffinity(0, sizeof(saved->cores), &saved->cores);
    }
}

static bool has_entry(char *const *environment, const char *entry)
{
    for (; NULL != environment && NULL != *environment; environment++) {
        if (0 == strcmp(*environment, entry)) {
            return true;
        }
    }
    return false;
}

/* Cuts "name=value" down to the name, and returns the value. */
static const char *split_entry(char *entry)
{
    char *equals = strchr(entry, '=');

    if (NULL == equals) {
        return "";
    }
    *equals = '\0';
    return equals + 1;
}

static void restore_environment(char **before)
{
    /* unsetenv moves the entries of environ, so the loop runs over a copy. */
    char **now = opal_argv_copy(environ);

    for (char **entry = now; NULL != entry && NULL != *entry; entry++) {
        if (!has_entry(before, *entry)) {
            (void) split_entry(*entry);
            (void) unsetenv(*entry);
        }
    }
    opal_argv_free(now);
    for (char **entry = before; NULL != *entry; entry++) {
        if (!has_entry(environ, *entry)) {
            const char *value = split_entry(*entry);
            (void) setenv(*entry, value, 1);
        }
    }
}

void tri_program_state_restore(tri_program_state_t *saved)
{
    restore_signals(saved);
    restore_limits(saved);
    if (NULL != saved->environment) {
        restore_environment(saved->environment);
    }
    opal_argv_free(saved->environment);
    saved->environment = NULL;
}
