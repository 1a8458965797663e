/* SPDX-License-Identifier: BSD-3-Clause */
#include "beacon.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "../core/instance.h"
#include "../core/module.h"
#include "../core/report.h"
#include "../route/ip.h"
#include "../route/tcp_filter.h"

enum { BACKLOG = 4096, VISITORS_PER_EVENT = 64, DEFER_SECONDS = 60, INTERFACES_MAX = 64 };

/* Their places in the queue would otherwise run out. */
static void turn_visitors_away(int socket, TRI_UNUSED short events, void *argument)
{
    const tri_beacon_t *beacon = argument;

    for (int i = 0; i < VISITORS_PER_EVENT; i++) {
        const int visitor = accept4(socket, NULL, NULL, SOCK_CLOEXEC);

        if (visitor < 0) {
            /* Darkened, or out of descriptors: the socket would stay readable for ever. */
            if (EINVAL == errno || EMFILE == errno || ENFILE == errno) {
                (void) opal_event_del(beacon->listener.event);
            }
            return;
        }
        close(visitor);
    }
}

static int listen_at(const tri_ip_t *ip)
{
    const int socket = tri_tcp_socket(ip);

    if (socket < 0) {
        return -1;
    }
    /* A knock sends no data, so with this it neither wakes us nor enters the queue. */
    (void) setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){DEFER_SECONDS}, sizeof(int));
    if (0 != listen(socket, BACKLOG)) {
        close(socket);
        return -1;
    }
    return socket;
}

/* The first IPv4 address that leads off this host and that the site lets MPI use for TCP. */
static tri_ip_t host_address(void)
{
    tri_interface_t interfaces[INTERFACES_MAX];
    const size_t count = tri_interfaces_list(interfaces, INTERFACES_MAX);

    for (const tri_interface_t *each = interfaces; each < interfaces + count; each++) {
        if (4 == each->ip.version && each->has_carrier && !each->is_loopback
            && NULL == tri_tcp_filter_objection(each->name)) {
            return each->ip;
        }
    }
    return TRI_LOOPBACK;
}

/* On the device's own network where it has an address, so that a dead link hides the beacon too. */
static tri_ip_t place_for(const tri_caps_t *caps)
{
    if (0 != caps->ip.version) {
        return caps->ip;
    }
    return caps->host_only ? TRI_LOOPBACK : host_address();
}

void tri_beacon_light(tri_module_t *module)
{
    tri_beacon_t *beacon = &module->beacon;

    if (0 == module->instance->settings.peer_timeout_ms) {
        return;
    }
    beacon->address.ip = place_for(&module->caps);
    tri_listener_start(&beacon->listener, listen_at(&beacon->address.ip), turn_visitors_away,
                       beacon);
    beacon->address.port = beacon->listener.port;
    if (0 == beacon->address.port) {
        tri_verbose(module->instance, TRI_VERBOSE_DEVICES,
                    "%s has no beacon, so peers will not notice if we die: %s", module->caps.device,
                    strerror(errno));
    }
}

void tri_beacon_darken(const tri_beacon_t *beacon)
{
    if (0 != beacon->address.port) {
        (void) shutdown(beacon->listener.socket, SHUT_RDWR);
    }
}

void tri_beacon_close(tri_beacon_t *beacon)
{
    tri_listener_stop(&beacon->listener);
    beacon->address.port = 0;
}

int tri_knock_start(const tri_ip_t *from, const tri_beacon_address_t *to)
{
    struct sockaddr_storage address;
    const socklen_t length = tri_ip_to_socket(&to->ip, to->port, &address);
    const int socket = tri_tcp_socket(from);

    if (socket < 0) {
        return -1;
    }
    /* Closing then resets it, and leaves neither host any state. */
    (void) setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    if (0 != connect(socket, (struct sockaddr *) &address, length) && EINPROGRESS != errno) {
        const int error = errno;
        close(socket);
        errno = error;
        return -1;
    }
    return socket;
}

int tri_knock_result(int socket)
{
    int error = 0;

    if (poll(&(struct pollfd){socket, POLLOUT, 0}, 1, 0) <= 0) {
        return EINPROGRESS;
    }
    (void) getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    /* Only a connection that was made can be reset. */
    return ECONNRESET == error || EPIPE == error ? 0 : error;
}
