/* SPDX-License-Identifier: BSD-3-Clause */
/* The clock, the rails, and what stands in for the core's use of the system. */
#include <errno.h>

#include "device.h"

enum { CONTROL_PORT = 1024, PRIVATE_NETWORK = 10 };

network_config_t network;
void (*network_yield_hook)(void);
_Thread_local unsigned network_caller;

static _Atomic uint64_t now;
static atomic_uint silences[RAILS_MAX][NETWORK_CUT_RANKS][NETWORK_CUT_RANKS];
static atomic_bool *exited;

void network_begin(const network_config_t *config)
{
    network = *config;
    now = 1000 * SECOND;
    memset(silences, 0, sizeof(silences));
    exited = test_alloc(world.size * sizeof(*exited));
    world.host_for_each = true;
    tri_settings_set_defaults(&world.settings);
    world.settings.probe_timeout_ms = 0;
    world.settings.contexts = 1;
}

void network_end(void)
{
    devices_free();
    free(exited);
    network_step_hook = NULL;
    network_yield_hook = NULL;
}

uint64_t network_now(void)
{
    return now;
}

void network_advance(uint64_t ns)
{
    now += ns;
    devices_advance();
}

void network_silence(unsigned rail, unsigned from, unsigned to)
{
    silences[rail][from][to]++;
}

void network_mend(unsigned rail, unsigned from, unsigned to)
{
    CHECK(silences[rail][from][to]-- > 0);
}

bool path_works(unsigned rail, unsigned from, unsigned to)
{
    return from >= NETWORK_CUT_RANKS || to >= NETWORK_CUT_RANKS || 0 == silences[rail][from][to];
}

bool has_exited(unsigned rank)
{
    return exited[rank];
}

static void reset_towards(end_t *end, const void *argument)
{
    const unsigned *rail_and_peer = argument;

    if (rail_and_peer[0] == end->port->rail && rail_and_peer[1] == end->remote->rank) {
        kind()->reset(end);
    }
}

void network_reset(unsigned rail, unsigned rank, unsigned peer)
{
    visit_ends(rank, reset_towards, (unsigned[]){rail, peer});
}

static void close_at_exit(end_t *end, TRI_UNUSED const void *argument)
{
    if (QUEUE_PAIRS == network.kind) {
        queue_pairs.reset(end);
    } else {
        socket_shut_down(end);
    }
}

void network_exit(unsigned rank)
{
    exited[rank] = true;
    visit_ends(rank, close_at_exit, NULL);
}

static void count_on_first_rail(end_t *end, const void *count)
{
    *(size_t *) count += 0 == end->port->rail;
}

size_t network_connections(unsigned rank)
{
    size_t count = 0;

    visit_ends(rank, count_on_first_rail, &count);
    return count;
}

tri_ip_t network_address(unsigned rail, unsigned rank)
{
    return (tri_ip_t){4, 8, {PRIVATE_NETWORK + rail, rank >> 16, rank >> 8 & 0xff, rank & 0xff}};
}

static unsigned rail_of(const tri_ip_t *ip)
{
    return ip->bytes[0] - PRIVATE_NETWORK;
}

static unsigned rank_of(const tri_ip_t *ip)
{
    return (unsigned) ip->bytes[1] << 16 | (unsigned) ip->bytes[2] << 8 | ip->bytes[3];
}

/* ---- The linker sends the core's calls here; see local.am ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(function) __typeof__(function) __wrap_##function

WRAP(clock_gettime);
int __wrap_clock_gettime(TRI_UNUSED clockid_t clock, struct timespec *time)
{
    const uint64_t ns = now;

    *time = (struct timespec){(time_t) (ns / SECOND), (long) (ns % SECOND)};
    return 0;
}

WRAP(sched_yield);
int __wrap_sched_yield(void)
{
    if (NULL != network_yield_hook) {
        network_yield_hook();
    }
    return 0;
}

/* The core only sleeps in it. */
int __wrap_poll(void *descriptors, unsigned long count, int timeout_ms);
int __wrap_poll(TRI_UNUSED void *descriptors, TRI_UNUSED unsigned long count, int timeout_ms)
{
    now += (uint64_t) timeout_ms * MS;
    return 0;
}

/* No thread runs these events, so the service thread acts only when a test has it act. */
WRAP(tri_event_thread_retain);
opal_event_base_t *__wrap_tri_event_thread_retain(TRI_UNUSED const char *name)
{
    return event_base_new();
}

WRAP(tri_event_thread_release);
void __wrap_tri_event_thread_release(TRI_UNUSED const char *name, opal_event_base_t *events)
{
    event_base_free(events);
}

WRAP(tri_oob_start);
tri_status_t __wrap_tri_oob_start(const tri_component_t *component, TRI_UNUSED bool is_for_rdma)
{
    component->oob->port = CONTROL_PORT;
    return TRI_OK;
}

WRAP(tri_oob_is_local);
bool __wrap_tri_oob_is_local(TRI_UNUSED const tri_oob_t *oob, TRI_UNUSED const tri_ip_t *ip)
{
    return false;
}

WRAP(tri_oob_is_closed_to_tcp);
bool __wrap_tri_oob_is_closed_to_tcp(TRI_UNUSED const tri_oob_t *oob, TRI_UNUSED const tri_ip_t *ip)
{
    return false;
}

/* A probe keeps its path in place of a body, and the time of its next attempt in place of a socket.
 */
typedef struct probe_path {
    uint32_t from : 28;
    uint32_t rail : 4;
    uint32_t to;
} probe_path_t;

static void attempt(tri_probe_t *probe)
{
    probe_path_t path;

    memcpy(&path, (const void *) &probe->body, sizeof(path));
    probe->socket = (int) (now / MS) + 1000;
    if (path_works(path.rail, path.from, path.to) && path_works(path.rail, path.to, path.from)) {
        probe->error = has_exited(path.to) ? ECONNREFUSED : 0;
        probe->socket = 0;
    }
}

WRAP(tri_probe_start);
void __wrap_tri_probe_start(tri_probe_t *probe, const tri_ip_t *from,
                            const tri_socket_address_t *to)
{
    const probe_path_t path = {rank_of(from), rail_of(from), rank_of(&to->ip)};

    CHECK(rail_of(from) == rail_of(&to->ip) && CONTROL_PORT == to->port);
    memcpy((void *) &probe->body, &path, sizeof(path));
    probe->state = TRI_PROBE_CONNECTING;
    attempt(probe);
}

WRAP(tri_probe_advance);
tri_probe_state_t __wrap_tri_probe_advance(tri_probe_t *probe)
{
    if (TRI_PROBE_CONNECTING != probe->state) {
        return probe->state;
    }
    if (0 != probe->socket && now / MS >= (uint64_t) probe->socket) {
        attempt(probe);
    }
    if (0 == probe->socket && 0 != probe->error) {
        probe->state = TRI_PROBE_FAILED;
    } else if (0 == probe->socket) {
        probe->state = tri_probe_has_request(probe) ? TRI_PROBE_ACKNOWLEDGED : TRI_PROBE_CONNECTED;
    }
    return probe->state;
}

WRAP(tri_probe_close);
void __wrap_tri_probe_close(TRI_UNUSED tri_probe_t *probe)
{
}

typedef struct severance {
    tri_socket_address_t listener;
    uint16_t own_port; /* 0 to leave accepted ones alone */
    void (*act)(end_t *end);
} severance_t;

static void sever(end_t *end, const void *argument)
{
    const severance_t *severance = argument;
    const tri_ip_t peer = network_address(end->remote->rail, end->remote->rank);
    const bool is_selected = end->was_accepted ? end->port->number == severance->own_port
                                               : end->remote->number == severance->listener.port;

    if (is_selected && tri_ip_equal(&peer, &severance->listener.ip)) {
        severance->act(end);
    }
}

WRAP(tri_sever_outgoing);
void __wrap_tri_sever_outgoing(const tri_socket_address_t *listener)
{
    visit_ends(network_caller, sever, &(severance_t){*listener, 0, socket_shut_down});
}

WRAP(tri_sever_host);
void __wrap_tri_sever_host(const tri_socket_address_t *listener, uint16_t own_port)
{
    if (0 != listener->port) {
        visit_ends(network_caller, sever, &(severance_t){*listener, own_port, sockets.reset});
    }
}

WRAP(tri_oob_notify);
void __wrap_tri_oob_notify(TRI_UNUSED tri_oob_t *oob, const tri_oob_address_t *to,
                           TRI_UNUSED uint64_t token, const void *request, size_t length)
{
    const tri_socket_test_t *test = request;

    CHECK(TRI_OOB_TEST_SOCKETS == to->endpoint && sizeof(*test) == length);
    visit_ends(rank_of(to->hosts), sever, &(severance_t){test->source, test->port, socket_test});
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
