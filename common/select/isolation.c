/* SPDX-License-Identifier: BSD-3-Clause */
/* What containers separate between two processes of one host. */
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "../util/text.h"
#include "select.h"

static uint32_t fold(uint64_t hash)
{
    return (uint32_t) (hash ^ hash >> 32);
}

static uint32_t file_identity(const char *path)
{
    struct stat status;

    if (0 != stat(path, &status)) {
        return 0;
    }
    const uint64_t identity[] = {status.st_dev, status.st_ino};
    return fold(tri_hash(TRI_HASH_SEED, identity, sizeof(identity)));
}

/* Rootless containers of one user may each call that user something else. */
static uint32_t user_outside_namespace(void)
{
    const uid_t user = geteuid();
    uint32_t outside = user;
    FILE *map = fopen("/proc/self/uid_map", "re");
    char line[128];

    if (NULL == map) {
        return outside;
    }
    while (NULL != fgets(line, sizeof(line), map)) {
        char *next = line;
        const unsigned long first_inside = strtoul(next, &next, 10);
        const unsigned long first_outside = strtoul(next, &next, 10);
        const unsigned long count = strtoul(next, &next, 10);

        if (user >= first_inside && user - first_inside < count) {
            outside = (uint32_t) (first_outside + user - first_inside);
        }
    }
    fclose(map);
    return outside;
}

/* A new PID namespace keeps the old one's /proc until another is mounted. */
static bool proc_knows_our_pid(void)
{
    char name[32] = "";

    return readlink("/proc/self", name, sizeof(name) - 1) > 0 && strtol(name, NULL, 10) == getpid();
}

/* A seccomp filter may refuse the call. */
static bool can_read_processes(void)
{
    char byte = 0;
    const struct iovec iov = {&byte, 1};

    return 1 == process_vm_readv(getpid(), &iov, 1, &iov, 1, 0);
}

/* Hashes the rest of what ptrace(2) lists under "Ptrace access mode checking". */
static uint32_t ptrace_identity(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    char security_label[256] = "";

    (void) syscall(SYS_capget, &header, sets);
    (void) tri_read_line("/proc/self/attr/current", security_label, sizeof(security_label));
    const bool is_dumpable = 1 == prctl(PR_GET_DUMPABLE);
    const bool traces_any = sets[0].effective & CAP_TO_MASK(CAP_SYS_PTRACE);
    const bool is_open = (is_dumpable || traces_any) && proc_knows_our_pid();
    /* With its process id in the hash, a closed process differs even from one like it. */
    const uint32_t facts[] = {is_open ? 0 : (uint32_t) getpid(),
                              getegid(),
                              can_read_processes(),
                              sets[0].permitted,
                              sets[0].effective,
                              sets[1].permitted,
                              sets[1].effective};
    const uint64_t hash = tri_hash(TRI_HASH_SEED, facts, sizeof(facts));

    return fold(tri_hash(hash, security_label, strlen(security_label)));
}

void tri_isolation_read(uint32_t isolation[TRI_ISOLATION_KINDS])
{
    isolation[TRI_ISOLATION_USER_NAMESPACE] = file_identity("/proc/self/ns/user");
    isolation[TRI_ISOLATION_PID_NAMESPACE] = file_identity("/proc/self/ns/pid");
    isolation[TRI_ISOLATION_IPC_NAMESPACE] = file_identity("/proc/self/ns/ipc");
    isolation[TRI_ISOLATION_DEV_SHM] = file_identity("/dev/shm");
    isolation[TRI_ISOLATION_USER] = user_outside_namespace();
    isolation[TRI_ISOLATION_PTRACE] = ptrace_identity();
}

unsigned tri_isolation_between(const tri_address_header_t *a, const tri_address_header_t *b)
{
    unsigned kinds = 0;

    for (unsigned kind = 0; kind < TRI_ISOLATION_KINDS; kind++) {
        if (a->isolation[kind] != b->isolation[kind]) {
            kinds |= 1U << kind;
        }
    }
    return kinds;
}

const char *tri_isolation_describe(unsigned kinds)
{
    static const char *const descriptions[TRI_ISOLATION_KINDS] = {
        [TRI_ISOLATION_USER_NAMESPACE] = "are in different user namespaces",
        [TRI_ISOLATION_PID_NAMESPACE] = "are in different PID namespaces",
        [TRI_ISOLATION_IPC_NAMESPACE] = "are in different IPC namespaces",
        [TRI_ISOLATION_DEV_SHM] = "have different file systems at /dev/shm",
        [TRI_ISOLATION_USER] = "run as different users",
        [TRI_ISOLATION_PTRACE] =
            ("may not ptrace each other: one is not dumpable or lacks its own "
             "/proc, or their groups, capabilities or security profiles differ"),
    };

    tri_assert(0 != kinds && kinds < 1U << TRI_ISOLATION_KINDS);
    return descriptions[__builtin_ctz(kinds)];
}
