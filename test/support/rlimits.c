/* SPDX-License-Identifier: BSD-3-Clause */
#include "rlimits.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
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
    struct rlimit limit;

    CHECK(NULL != file && NULL != fgets(pages, sizeof(pages), file));
    fclose(file);
    set_limit(RLIMIT_AS, strtoul(pages, NULL, 10) * (rlim_t) getpagesize() + bytes);
    CHECK_EQUAL(getrlimit(RLIMIT_AS, &limit), 0);
    if (RLIM_INFINITY == limit.rlim_cur) {
        test_skip("this system ignores a limit on address space, as QEMU's user mode does");
    }
}

void set_thread_stack(size_t bytes)
{
    pthread_attr_t attributes;

    CHECK_EQUAL(pthread_attr_init(&attributes), 0);
    CHECK_EQUAL(pthread_attr_setstacksize(&attributes, bytes), 0);
    CHECK_EQUAL(pthread_setattr_default_np(&attributes), 0);
    pthread_attr_destroy(&attributes);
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

void deny_membarrier(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};

    CHECK_EQUAL(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQUAL(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}
