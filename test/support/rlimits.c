/* SPDX-License-Identifier: BSD-3-Clause */
#include "rlimits.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

void set_limit(int resource, rlim_t value)
{
    CHECK_EQUAL(setrlimit(resource, &(struct rlimit){value, value}), 0);
}

int leave_no_descriptors(rlim_t limit)
{
    int last = -1;

    set_limit(RLIMIT_NOFILE, limit);
    for (int descriptor; (descriptor = dup(STDERR_FILENO)) >= 0;) {
        last = descriptor;
    }
    CHECK_EQUAL(errno, EMFILE);
    return last;
}

void leave_address_space(rlim_t bytes)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char pages[64];

    CHECK(NULL != file && NULL != fgets(pages, sizeof(pages), file));
    fclose(file);
    set_limit(RLIMIT_AS, strtoul(pages, NULL, 10) * (rlim_t) getpagesize() + bytes);
}

void obey_memlock_limit(rlim_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    set_limit(RLIMIT_MEMLOCK, bytes);
    CHECK_EQUAL(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    CHECK_EQUAL(syscall(SYS_capset, &header, sets), 0);
}
