/* SPDX-License-Identifier: BSD-3-Clause */
/* Ending the TCP connections that a transport's library has made. */
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "oob.h"

typedef struct selection {
    tri_socket_address_t listener;
    uint16_t own_port; /* 0 to leave accepted connections alone */
} selection_t;

/* Unlike getpeername, SO_PEERNAME also answers for a socket that is still connecting. It refuses a
 * buffer that is longer than the address. */
static bool is_selected(int socket, const selection_t *selection)
{
    struct sockaddr_storage wanted;
    struct sockaddr_storage peer = {0};
    socklen_t length = tri_ip_to_socket(&selection->listener.ip, 0, &wanted);
    int protocol = 0;

    if (0 != getsockopt(socket, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)})
        || IPPROTO_TCP != protocol
        || 0 != getsockopt(socket, SOL_SOCKET, SO_PEERNAME, &peer, &length)) {
        return false;
    }
    /* Both families have the port in the same place. */
    in_port_t *port = &((struct sockaddr_in *) &peer)->sin_port;
    const bool is_outgoing = selection->listener.port == ntohs(*port);

    *port = 0;
    return 0 == memcmp(&peer, &wanted, length)
           && (is_outgoing
               || (0 != selection->own_port && selection->own_port == tri_socket_port(socket)));
}

static void shut_down(int socket)
{
    (void) shutdown(socket, SHUT_RDWR);
}

/* The connect discards what is queued, and waits for nothing. The shutdown makes the socket
 * readable, without which libfabric's tcp never notices. */
static void reset(int socket)
{
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

    (void) connect(socket, &nowhere, sizeof(nowhere));
    shut_down(socket);
}

/* The kernel sends the first probe once the connection has been idle for a second. */
static void keep_alive(int socket)
{
    (void) setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    (void) setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &(int){1}, sizeof(int));
}

/* Another thread may close a descriptor and open a new one at any time. So the test is repeated on
 * a copy, which stays the same socket. */
static void sever_if_selected(int descriptor, const selection_t *selection, void (*end)(int socket))
{
    const int copy = is_selected(descriptor, selection) ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0)
                                                        : -1;

    if (copy < 0) {
        return;
    }
    if (is_selected(copy, selection)) {
        end(copy);
    }
    close(copy);
}

static void sever_selected(const selection_t *selection, void (*end)(int socket))
{
    DIR *descriptors = 0 != selection->listener.port ? opendir("/proc/self/fd") : NULL;

    if (NULL == descriptors) {
        return;
    }
    for (const struct dirent *entry; NULL != (entry = readdir(descriptors));) {
        if ('.' != entry->d_name[0]) {
            sever_if_selected((int) strtol(entry->d_name, NULL, 10), selection, end);
        }
    }
    closedir(descriptors);
}

void tri_sever_outgoing(const tri_socket_address_t *listener)
{
    sever_selected(&(selection_t){*listener, 0}, shut_down);
}

void tri_sever_host(const tri_socket_address_t *listener, uint16_t own_port)
{
    sever_selected(&(selection_t){*listener, own_port}, reset);
}

tri_status_t tri_sever_dead(const tri_oob_body_t *request)
{
    tri_socket_test_t test;

    if (sizeof(test) != request->length) {
        return TRI_FAILED;
    }
    memcpy(&test, request->bytes, sizeof(test));
    sever_selected(&(selection_t){test.source, test.port}, keep_alive);
    return TRI_OK;
}
