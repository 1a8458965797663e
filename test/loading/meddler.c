/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded, this makes libfabric change every kind of setting that belongs to the program, as the
 * libraries of some providers do. It also says that it did, so that the test can fail. */
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static void meddle(void)
{
    static char stack[32 * 1024];
    struct rlimit limit;
    cpu_set_t cores;
    sigset_t blocked;

    signal(SIGUSR1, SIG_IGN);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur--;
    setrlimit(RLIMIT_NOFILE, &limit);
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof(cores), &cores);
    setenv("TEST_OWN_ADDED", "1", 1);
    setenv("TEST_OWN_CHANGED", "by the library", 1);
    unsetenv("TEST_OWN_REMOVED");
    puts("meddled");
}

__attribute__((visibility("default"))) int fi_fabric(struct fi_fabric_attr *attributes,
                                                     struct fid_fabric **fabric, void *context)
{
    void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(&fi_fabric) real = dlsym(library, "fi_fabric");

    meddle();
    return real(attributes, fabric, context);
}
