/* SPDX-License-Identifier: BSD-3-Clause */
/* Probes: connections to a peer's control port, for keepalive and for trying paths. */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "oob.h"

/* More than any jumbo frame holds. */
enum { PADDING_MAX = 10000 };

static void fail_probe(tri_probe_t *probe, int error)
{
    tri_probe_close(probe);
    probe->state = TRI_PROBE_FAILED;
    probe->error = error;
}

void tri_probe_start(tri_probe_t *probe, const tri_ip_t *from, const tri_socket_address_t *to)
{
    probe->state = TRI_PROBE_CONNECTING;
    probe->socket = tri_socket_connect(from, to);
    if (probe->socket < 0) {
        fail_probe(probe, errno);
    } else if (TRI_OOB_PING == probe->header.endpoint) {
        /* Closing then resets the connection, and leaves neither host any state. */
        (void) setsockopt(probe->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                          sizeof(struct linger));
    }
}

static tri_status_t send_request(const tri_probe_t *probe)
{
    static const uint8_t padding[PADDING_MAX];
    int segment = 0;

    if (TRI_OOB_PING != probe->header.endpoint) {
        return tri_socket_send(probe->socket, &probe->header, probe->body, probe->header.length);
    }
    (void) getsockopt(probe->socket, IPPROTO_TCP, TCP_MAXSEG, &segment,
                      &(socklen_t){sizeof(segment)});
    const size_t length = tri_max((size_t) segment, sizeof(probe->header)) - sizeof(probe->header);
    return tri_socket_send(probe->socket, &probe->header, padding,
                           tri_min(length, sizeof(padding)));
}

static void finish_connecting(tri_probe_t *probe)
{
    const int error = tri_socket_connect_result(probe->socket);

    if (EINPROGRESS == error) {
        return;
    }
    if (0 != error) {
        fail_probe(probe, error);
    } else if (tri_probe_has_request(probe) && TRI_OK != send_request(probe)) {
        fail_probe(probe, errno);
    } else {
        probe->state = TRI_PROBE_CONNECTED;
    }
}

/* A process that does not know the token closes the connection without a reply. */
static void await_reply(tri_probe_t *probe)
{
    uint8_t byte;
    int unacknowledged = 1;
    const ssize_t length = recv(probe->socket, &byte, sizeof(byte), MSG_PEEK);

    if (length > 0) {
        probe->state = TRI_PROBE_ANSWERED;
    } else if (0 == length) {
        fail_probe(probe, ECONNRESET);
    } else if (EAGAIN != errno && EINTR != errno) {
        fail_probe(probe, errno);
    } else if (0 == ioctl(probe->socket, SIOCOUTQ, &unacknowledged) && 0 == unacknowledged) {
        probe->state = TRI_PROBE_ACKNOWLEDGED;
    }
}

tri_probe_state_t tri_probe_advance(tri_probe_t *probe)
{
    if (TRI_PROBE_CONNECTING == probe->state) {
        finish_connecting(probe);
    }
    if (tri_probe_has_request(probe)
        && (TRI_PROBE_CONNECTED == probe->state || TRI_PROBE_ACKNOWLEDGED == probe->state)) {
        await_reply(probe);
    }
    return probe->state;
}

void tri_probe_close(tri_probe_t *probe)
{
    if (TRI_PROBE_FAILED != probe->state && probe->socket >= 0) {
        close(probe->socket);
    }
    probe->socket = -1;
}
