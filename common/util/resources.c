/* SPDX-License-Identifier: BSD-3-Clause */
#include "resources.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "text.h"

/* Libraries allocate and pin their buffers in pools of up to this size. */
#define LARGEST_POOL (32 * TRI_MIB)

#define RAISE_ADDRESS_SPACE \
    "raise \"ulimit -v\" where the ranks start, or the batch system's limit on virtual memory"

/* This check opens no descriptor, so it takes none from another thread. It starts at the highest
 * numbers, which the kernel assigns last. */
static bool has_free_descriptors(int limit, unsigned count)
{
    for (int descriptor = limit - 1; descriptor >= 0 && count > 0; descriptor--) {
        if (fcntl(descriptor, F_GETFD) < 0) {
            count--;
        }
    }
    return 0 == count;
}

static bool file_table_is_full(void)
{
    const int descriptor = open("/", O_PATH | O_CLOEXEC);

    if (descriptor < 0) {
        return ENFILE == errno;
    }
    close(descriptor);
    return false;
}

bool tri_lacks_descriptors(unsigned count, tri_shortage_t *shortage)
{
    const int error = errno;
    struct rlimit limit;
    bool lacks = true;

    if (0 == getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur <= INT_MAX
        && !has_free_descriptors((int) limit.rlim_cur, count)) {
        snprintf(shortage->cause, sizeof(shortage->cause),
                 "the process has run out of file descriptors, of which it may have %d",
                 (int) limit.rlim_cur);
        shortage->remedy = "raise the limit with \"ulimit -n\" where the ranks start: nofile in "
                           "/etc/security/limits.conf, or LimitNOFILE for the batch system's "
                           "service";
    } else if (file_table_is_full()) {
        snprintf(shortage->cause, sizeof(shortage->cause),
                 "the host has run out of file descriptors");
        shortage->remedy = "raise the sysctl fs.file-max";
    } else {
        lacks = false;
    }
    errno = error;
    return lacks;
}

bool tri_lacks_dev_shm(size_t bytes, tri_shortage_t *shortage)
{
    const int error = errno;
    char left[TRI_SIZE_TEXT_MAX];
    char needed[TRI_SIZE_TEXT_MAX];
    struct statvfs space;
    bool lacks = true;

    shortage->remedy = "give the ranks a larger, writable /dev/shm (--shm-size for a container), "
                       "or remove old files from it";
    if (0 != statvfs("/dev/shm", &space) || 0 != access("/dev/shm", W_OK)) {
        snprintf(shortage->cause, sizeof(shortage->cause), "/dev/shm cannot be written: %s",
                 strerror(errno));
    } else if (0 != space.f_blocks && space.f_bavail * space.f_frsize < bytes) {
        /* A tmpfs without a limit reports no blocks at all. */
        snprintf(shortage->cause, sizeof(shortage->cause),
                 "/dev/shm has %s free, and shared memory needs %s",
                 tri_format_size(space.f_bavail * space.f_frsize, left),
                 tri_format_size(bytes, needed));
    } else {
        lacks = false;
    }
    errno = error;
    return lacks;
}

/* It maps memory to find out, since reading the process's size would take a malloc. */
static bool has_address_space(size_t bytes)
{
    const int error = errno;
    void *room = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (MAP_FAILED != room) {
        munmap(room, bytes);
    }
    errno = error;
    return MAP_FAILED != room;
}

static bool lacks_address_space(size_t bytes, tri_shortage_t *shortage)
{
    struct rlimit limit;

    if (0 != getrlimit(RLIMIT_AS, &limit) || RLIM_INFINITY == limit.rlim_cur
        || has_address_space(bytes)) {
        return false;
    }
    snprintf(shortage->cause, sizeof(shortage->cause),
             "this process has less than %zu MiB of address space left, of a limit of %zu KiB",
             bytes / TRI_MIB, (size_t) limit.rlim_cur / TRI_KIB);
    shortage->remedy = RAISE_ADDRESS_SPACE;
    return true;
}

bool tri_lacks_address_space(tri_shortage_t *shortage)
{
    return lacks_address_space(LARGEST_POOL, shortage);
}

bool tri_lacks_thread_stack(tri_shortage_t *shortage)
{
    const size_t for_modules = 24 * TRI_MIB;
    pthread_attr_t defaults;
    size_t stack = 0;

    if (0 == pthread_attr_init(&defaults)) {
        (void) pthread_attr_getstacksize(&defaults, &stack);
        pthread_attr_destroy(&defaults);
    }
    if (!lacks_address_space(stack + for_modules, shortage)) {
        return false;
    }
    shortage->remedy = RAISE_ADDRESS_SPACE ", or lower \"ulimit -s\", which sizes a thread's stack";
    return true;
}

/* The limit does not bind a process with CAP_IPC_LOCK, which root in a container may lack. */
static bool may_exceed_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};

    return 0 == syscall(SYS_capget, &header, sets)
           && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

size_t tri_memlock_limit(void)
{
    struct rlimit limit;

    return 0 == getrlimit(RLIMIT_MEMLOCK, &limit) && RLIM_INFINITY != limit.rlim_cur
                   && !may_exceed_limit()
               ? limit.rlim_cur
               : SIZE_MAX;
}

size_t tri_memlock_budget(size_t devices, size_t deferred)
{
    const size_t share = tri_memlock_limit() / devices;
    return share > deferred ? share - deferred : 0;
}

size_t tri_memlock_contexts(size_t devices, size_t deferred, size_t wanted)
{
    return tri_max(1, tri_min(wanted, tri_memlock_limit() / devices / 2 / deferred));
}

size_t tri_pinned_memory(void)
{
    static const char label[] = "VmPin:";
    FILE *status = fopen("/proc/self/status", "re");
    size_t pinned = 0;
    char line[128];

    if (NULL == status) {
        return 0;
    }
    while (NULL != fgets(line, sizeof(line), status)) {
        if (0 == strncmp(line, label, strlen(label))) {
            pinned = strtoul(line + strlen(label), NULL, 10) * TRI_KIB;
        }
    }
    fclose(status);
    return pinned;
}

/* UCX's words start with a capital. Ours, which tell of a failed malloc, do not. */
bool tri_quotes_enomem(const char *text)
{
    return NULL != strstr(text, strerror(ENOMEM)) || NULL != strstr(text, "Out of memory");
}

bool tri_lacks_locked_memory(tri_shortage_t *shortage)
{
    const size_t limit = tri_memlock_limit();
    const size_t pinned = SIZE_MAX != limit ? tri_pinned_memory() : 0;

    snprintf(shortage->cause, sizeof(shortage->cause),
             "the locked-memory limit is %zu KiB, of which %zu KiB is in use", limit / TRI_KIB,
             pinned / TRI_KIB);
    shortage->remedy = TRI_RAISE_MEMLOCK;
    return pinned + LARGEST_POOL > limit;
}
