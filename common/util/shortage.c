/* SPDX-License-Identifier: BSD-3-Clause */
#include "shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "text.h"

/* This opens none, so it takes none from another thread. The highest are the last to be used. */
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
