/* SPDX-License-Identifier: BSD-3-Clause */
#include "net.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/time.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 15 };

static const int on = 1;

static void describe(const struct sockaddr_storage *found, socklen_t length, address_t *address)
{
    (void) getnameinfo((const struct sockaddr *) found, length, address->host,
                       sizeof(address->host), address->port, sizeof(address->port),
                       NI_NUMERICHOST | NI_NUMERICSERV);
}

static bool start_listening(int made, const struct addrinfo *info)
{
    return 0 == setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))
           && 0 == bind(made, info->ai_addr, info->ai_addrlen) && 0 == listen(made, SOMAXCONN);
}

static bool make_connection(int made, const struct addrinfo *info)
{
    const struct timeval limit = {.tv_sec = CONNECT_SECONDS};

    if (0 == setsockopt(made, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit))
        && 0 == connect(made, info->ai_addr, info->ai_addrlen)) {
        return true;
    }
    errno = EINPROGRESS == errno ? ETIMEDOUT : errno;
    return false;
}

/* Tries each of the name's addresses. Sets *cause if none serves. */
static int open_socket(const address_t *address, bool (*use)(int, const struct addrinfo *),
                       const char **cause)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    const int rc = getaddrinfo(address->host, address->port, &hints, &found);
    int made = -1;

    *cause = gai_strerror(rc);
    if (0 != rc) {
        return -1;
    }
    for (const struct addrinfo *info = found; made < 0 && NULL != info; info = info->ai_next) {
        made = socket(info->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (made < 0) {
            *cause = strerror(errno);
        } else if (0 != setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on))
                   || !use(made, info)) {
            *cause = strerror(errno);
            close(made);
            made = -1;
        }
    }
    freeaddrinfo(found);
    return made;
}

int net_listen(address_t *address, problem_t *problem)
{
    struct sockaddr_storage bound;
    socklen_t length = sizeof(bound);
    const char *cause;
    const int listener = open_socket(address, start_listening, &cause);

    if (listener < 0) {
        problem_set(problem,
                    "cannot listen on %s port %s: %s; give --listen an address of this host, and "
                    "--port a free port",
                    address->host, address->port, cause);
    } else if (0 == getsockname(listener, (struct sockaddr *) &bound, &length)) {
        describe(&bound, length, address);
    }
    return listener;
}

int net_connect(const address_t *address, problem_t *problem)
{
    const char *cause;
    const int connection = open_socket(address, make_connection, &cause);

    if (connection < 0) {
        problem_set(problem,
                    "cannot connect to %s port %s: %s; check the name, and run \"trident-matrix "
                    "--server --listen ADDRESS\" there",
                    address->host, address->port, cause);
    }
    return connection;
}

int net_accept(int listener, address_t *peer)
{
    struct sockaddr_storage found;
    socklen_t length = sizeof(found);
    const int connection = accept4(listener, (struct sockaddr *) &found, &length, SOCK_CLOEXEC);

    *peer = (address_t){"unknown", ""};
    if (connection >= 0) {
        describe(&found, length, peer);
    }
    return connection;
}
