/* SPDX-License-Identifier: BSD-3-Clause */
#include "startup.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/check.h"
#include "../support/rlimits.h"
#include "opal/mca/common/trident/util/threads.h"

enum { EXIT_DECLINED = 3, DESCRIPTORS_MAX = 64 };

typedef struct resource {
    const char *cause;  /* what a refusal calls it */
    const char *remedy; /* the limit that it must name */
    void (*leave)(rlim_t amount);
    rlim_t step;
    rlim_t enough;
} resource_t;

const char *remedy_in(const char *message)
{
    const char *remedy = strstr(message, "Remedy:");

    CHECK(NULL != remedy);
    return remedy;
}

static _Noreturn void start_with(const resource_t *resource, rlim_t amount,
                                 open_modules_fn_t open_modules, const void *config)
{
    resource->leave(amount);
    if (world_start(0, open_modules, config)) {
        _exit(EXIT_SUCCESS);
    }
    const char *message = world.ranks[0].component.skip_message;
    fprintf(stderr, "with %zu free: %s", (size_t) amount, message);
    CHECK(NULL != strstr(message, resource->cause));
    CHECK(NULL != strstr(remedy_in(message), resource->remedy));
    _exit(EXIT_DECLINED);
}

/* Each further step lets the start-up reach a later call. */
static void check_lack_is_named(const resource_t *resource, open_modules_fn_t open_modules,
                                const void *config)
{
    rlim_t amount = 0;

    for (int status = -1; 0 != status; amount += resource->step) {
        const pid_t child = fork();

        if (0 == child) {
            start_with(resource, amount, open_modules, config);
        }
        CHECK(amount < resource->enough && child == waitpid(child, &status, 0));
        CHECK(0 == status || (WIFEXITED(status) && EXIT_DECLINED == WEXITSTATUS(status)));
    }
    CHECK(amount > resource->step);
}

void check_lack_of_address_space_is_named(open_modules_fn_t open_modules, const void *config)
{
    static const resource_t address_space = {"address space left", "ulimit -v", leave_address_space,
                                             2 * TRI_MIB, 512 * TRI_MIB};

    check_lack_is_named(&address_space, open_modules, config);
}

static void leave_room_beside_pools(rlim_t bytes)
{
    leave_address_space(64 * TRI_MIB + bytes);
}

void check_large_stack_is_named(open_modules_fn_t open_modules, const void *config)
{
    static const resource_t stack = {"address space left", "ulimit -s", leave_room_beside_pools,
                                     2 * TRI_MIB, 1024 * TRI_MIB};

    set_thread_stack(128 * TRI_MIB);
    check_lack_is_named(&stack, open_modules, config);
}

void leave_no_room_for_a_thread(void)
{
    CHECK(NULL != tri_event_thread_retain(NULL));
    set_thread_stack(2048 * TRI_MIB);
    leave_address_space(1024 * TRI_MIB);
}

static void leave_descriptors(rlim_t count)
{
    const int last = leave_no_descriptors(2 * (rlim_t) DESCRIPTORS_MAX);

    for (int i = 0; i < (int) count; i++) {
        close(last - i);
    }
}

void check_lack_of_descriptors_is_named(open_modules_fn_t open_modules, const void *config)
{
    static const resource_t descriptors = {"file descriptors", "ulimit -n", leave_descriptors, 1,
                                           DESCRIPTORS_MAX};

    check_lack_is_named(&descriptors, open_modules, config);
}
