/* SPDX-License-Identifier: BSD-3-Clause */
#include "startup.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/check.h"
#include "../support/rlimits.h"

enum { EXIT_DECLINED = 3, STEP = 2 * TRI_MIB, ROOM_MAX = 512 * TRI_MIB };

static _Noreturn void start_with_room(size_t room, open_modules_fn_t open_modules,
                                      const void *config)
{
    leave_address_space(room);
    if (world_start(0, open_modules, config)) {
        _exit(EXIT_SUCCESS);
    }
    const char *message = world.ranks[0].component.skip_message;
    fprintf(stderr, "with %zu KiB free: %s", room / TRI_KIB, message);
    CHECK(NULL != strstr(message, "address space left") && NULL != strstr(message, "ulimit -v"));
    _exit(EXIT_DECLINED);
}

void check_lack_of_address_space_is_named(open_modules_fn_t open_modules, const void *config)
{
    size_t room = 0;

    for (int status = -1; 0 != status; room += STEP) {
        const pid_t child = fork();

        if (0 == child) {
            start_with_room(room, open_modules, config);
        }
        CHECK(room < ROOM_MAX && child == waitpid(child, &status, 0));
        CHECK(0 == status || (WIFEXITED(status) && EXIT_DECLINED == WEXITSTATUS(status)));
    }
    CHECK(room > STEP);
}
