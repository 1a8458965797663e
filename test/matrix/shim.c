/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded under trident-matrix, beneath the TCP transports. TEST_SHIM says what befalls a large
 * write to a network socket:
 *   crash, exit, hang   the process that writes
 *   corrupt             one bit of it; and of any write that holds the operand of the atomic xor
 *   kill-parent         the trident-matrix that started the writer
 * With small-host, the host seems to have 16 MiB of memory.
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define NEXT(name) ((__typeof__(name) *) dlsym(RTLD_NEXT, #name))

enum { LARGE = 4000, DAMAGED_BYTE = 3000, PIECES_MAX = 64, SMALL_HOST = 16 << 20, EXIT_CODE = 7 };

static bool is_asked(const char *fault)
{
    const char *asked = getenv("TEST_SHIM");

    return NULL != asked && 0 == strcmp(asked, fault);
}

static bool is_network(int socket)
{
    int domain = AF_UNIX;
    socklen_t length = sizeof(domain);

    (void) getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &length);
    return AF_INET == domain || AF_INET6 == domain;
}

static void strike(void)
{
    if (is_asked("crash")) {
        (void) prctl(PR_SET_DUMPABLE, 0);
        raise(SIGSEGV);
    }
    if (is_asked("exit")) {
        _exit(EXIT_CODE);
    }
    if (is_asked("kill-parent")) {
        kill(getppid(), SIGKILL);
    }
    if (is_asked("hang")) {
        signal(SIGTERM, SIG_IGN);
    }
    while (is_asked("hang") || is_asked("kill-parent")) {
        pause();
    }
}

/* Returns a damaged copy for the caller to free, or NULL. */
static void *damage(const struct iovec *piece)
{
    const uint64_t operand = UINT64_C(0x5555aaaa5555aaaa);
    const char *start = piece->iov_base;
    const char *target = piece->iov_len >= LARGE ? start + DAMAGED_BYTE
                         : piece->iov_len > 0
                             ? memmem(start, piece->iov_len, &operand, sizeof(operand))
                             : NULL;
    char *copy = NULL != target ? malloc(piece->iov_len) : NULL;

    if (NULL != copy) {
        memcpy(copy, start, piece->iov_len);
        copy[target - start] ^= 1;
    }
    return copy;
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct iovec pieces[PIECES_MAX];
    struct msghdr changed = *message;
    void *copy = NULL;

    if (message->msg_iovlen > PIECES_MAX || !is_network(fd)) {
        return NEXT(sendmsg)(fd, message, flags);
    }
    changed.msg_iov = pieces;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        pieces[i] = message->msg_iov[i];
        if (pieces[i].iov_len >= LARGE) {
            strike();
        }
        if (is_asked("corrupt") && NULL == copy && NULL != (copy = damage(&pieces[i]))) {
            pieces[i].iov_base = copy;
        }
    }
    const ssize_t sent = NEXT(sendmsg)(fd, &changed, flags);

    free(copy);
    return sent;
}

EXPORTED ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    struct iovec piece = {(void *) buf, n};

    return sendmsg(fd, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, flags);
}

EXPORTED long sysconf(int name)
{
    return _SC_PHYS_PAGES == name && is_asked("small-host") ? SMALL_HOST / getpagesize()
                                                            : NEXT(sysconf)(name);
}
