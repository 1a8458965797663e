/* SPDX-License-Identifier: BSD-3-Clause */
/* Ending the TCP connections that a transport's library has made. */
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "oob.h"

/* At TCP's shortest timeout, the fifth retransmission leaves after 6 s. */
enum { RETRANSMISSIONS_OF_SILENCE = 5 };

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

/* Returns -1 at the end. */
static int next_descriptor(DIR *descriptors)
{
    for (const struct dirent *entry; NULL != (entry = readdir(descriptors));) {
        if ('.' != entry->d_name[0]) {
            return (int) strtol(entry->d_name, NULL, 10);
        }
    }
    return -1;
}

static void sever_selected(const selection_t *selection, void (*end)(int socket))
{
    DIR *descriptors = 0 != selection->listener.port ? opendir("/proc/self/fd") : NULL;

    if (NULL == descriptors) {
        return;
    }
    for (int descriptor; (descriptor = next_descriptor(descriptors)) >= 0;) {
        sever_if_selected(descriptor, selection, end);
    }
    closedir(descriptors);
}

/* A receiver that does not read closes its window, which causes no retransmission. One whose buffer
 * overflows still acks. */
static bool is_silent(int socket)
{
    struct tcp_info info;

    return 0 == getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)})
           && TCP_ESTABLISHED == info.tcpi_state
           && info.tcpi_retransmits >= RETRANSMISSIONS_OF_SILENCE
           && info.tcpi_last_ack_recv > info.tcpi_last_data_sent;
}

/* The selection may be NULL for all sockets. */
static bool has_silent(const selection_t *selection)
{
    DIR *descriptors = opendir("/proc/self/fd");
    bool found = false;

    if (NULL == descriptors) {
        return false;
    }
    for (int descriptor; !found && (descriptor = next_descriptor(descriptors)) >= 0;) {
        found = is_silent(descriptor) && (NULL == selection || is_selected(descriptor, selection));
    }
    closedir(descriptors);
    return found;
}

bool tri_sever_has_any_silent(void)
{
    return has_silent(NULL);
}

bool tri_sever_has_silent(const tri_socket_address_t *listener, uint16_t own_port)
{
    return 0 != listener->port && has_silent(&(selection_t){*listener, own_port});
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
