/* SPDX-License-Identifier: BSD-3-Clause */
/* Published addresses, and the choice of the devices that carry each peer. */
#ifndef TRI_SELECT_H
#define TRI_SELECT_H

#include <pthread.h>

#include "../oob/oob.h"

/* ---- device.c; transport.h has the rest ---- */

/* Whether the device should offer to leave its messages to btl/tcp. */
bool tri_device_yields_to_tcp(const tri_device_t *device);

/* ---- address.c: what one component of one process publishes about its devices ---- */

typedef struct tri_address_list {
    void *bytes; /* owned */
    size_t length;
    tri_address_header_t header;
    const tri_address_entry_t
        *entries[TRI_MAX_MODULES]; /* each is followed by its worker's address */
} tri_address_list_t;

/* Builds component->addresses and publishes them. */
tri_status_t tri_addresses_publish(tri_component_t *component);
void tri_addresses_destroy(tri_component_t *component);

/* Takes over malloc'ed bytes, valid or not. Release the list either way. */
TRI_API tri_status_t tri_address_list_parse(tri_address_list_t *addresses, void *bytes,
                                            size_t length);
TRI_API void tri_address_list_release(tri_address_list_t *addresses);

/*
 * ---- isolation.c: what containers separate between two processes of one host ----
 *
 * A rank can try only its own access to a peer, and the peer's to it may differ. So each publishes
 * what decides both, and the two compare the same numbers.
 */

void tri_isolation_read(uint32_t isolation[TRI_ISOLATION_KINDS]);

/* A bit for each kind that separates the two. */
unsigned tri_isolation_between(const tri_address_header_t *a, const tri_address_header_t *b);

/* The first kind among the bits, in words that follow "two ranks which". */
const char *tri_isolation_describe(unsigned kinds);

/*
 * ---- paths.c: the pairs of devices that could talk, and the choice among them ----
 *
 * Both processes run this on the same two lists in the same order, so they agree without a message.
 */

typedef struct tri_path {
    uint8_t lower; /* module of the process with the lower name */
    uint8_t higher;
    bool over_ip; /* between two hosts, so a probe can try it */
    bool in_subnet;
    bool works; /* true until probes say otherwise */
    bool is_standby;
    bool may_stripe;      /* it adds bandwidth to another path */
    uint8_t spares;       /* how many of its two modules are */
    uint8_t max_rails;    /* the lower of the two processes' */
    uint32_t exclusivity; /* the lower of the two modules' */
    uint64_t score;
} tri_path_t;

typedef struct tri_paths {
    size_t count;
    bool same_host;
    unsigned isolation;           /* a bit for each tri_isolation_t that separates the two */
    unsigned barriers;            /* those of them that ruled out a path */
    uint32_t clashing_packets[2]; /* lower's and higher's, of a pair that differed only in that */
    tri_path_t all[TRI_MAX_MODULES * TRI_MAX_MODULES];
} tri_paths_t;

TRI_API void tri_paths_list(tri_paths_t *paths, const tri_address_list_t *lower,
                            const tri_address_list_t *higher);

/* The highest score among the paths, or among those that work. 0 if there is none. */
uint64_t tri_paths_best(const tri_paths_t *paths, bool working_only);

/* Whether the addresses alone leave doubt about the best path. */
TRI_API bool tri_paths_need_probes(const tri_paths_t *paths);

/* The best working path, and those as good that join further cards of the two ranks' own. ob1
 * spreads large messages over them. */
TRI_API tri_rail_map_t tri_paths_choose(const tri_paths_t *paths);

/* Pairs the modules that the paths in use leave free, best first, and marks those paths. */
void tri_paths_choose_standby(tri_paths_t *paths);

/* ---- probe.c: which of several IP paths to a peer really connect ---- */

/* A component's rail maps, for the peers that it has probed or that have probed it. */
typedef struct tri_rail_maps {
    tri_oob_endpoint_t endpoint;
    tri_oob_address_t address;
    atomic_bool was_silent[TRI_MAX_MODULES]; /* when we last probed over this device */

    pthread_mutex_t lock; /* guards the rest; OPAL's locks ignore the event thread */
    pthread_cond_t probing_has_ended;
    tri_map_t by_peer;
    bool has_lacked_memory;
} tri_rail_maps_t;

bool tri_device_answers_probes(const tri_device_t *device);

/* Sets component->rail_maps if any device answers probes. Says why if it fails. Close it either
 * way. */
tri_status_t tri_rail_maps_open(tri_component_t *component);
void tri_rail_maps_close(tri_component_t *component);

/*
 * Returns the rail map that both processes will use. It is empty if no path connects.
 *
 * This waits for the network, because r2 takes add_procs's answer as final. That is a few round
 * trips to the peer's kernel, once for a peer whose best path the addresses leave in doubt. It
 * waits for the peer's process only if both are probing at once and choose differently.
 */
tri_rail_map_t tri_rail_map_find(tri_component_t *component, tri_name_t peer,
                                 const tri_address_list_t *peer_addresses, tri_paths_t *paths);

/* ---- route.c ---- */

/* How one of our devices reaches a peer. */
typedef struct tri_rail {
    _Alignas(uint32_t)
        uint8_t reach;     /* tri_reach_t; TRI_REACH_NONE if the device is not used for the peer */
    uint8_t remote_module; /* the index of the peer's device */
    uint8_t contexts : 7;  /* that both may open */
    bool is_further : 1;   /* another rail is the first, and takes the small messages */
    bool same_host : 1;
    bool is_for_atomics_only : 1; /* within a host, where shared memory carries the messages */
    bool remote_has_atomics : 1;
    bool remote_offers_windows : 1;
    bool peer_prefers_tcp : 1; /* it sends its messages by btl/tcp, so we must too */
    bool remote_resumes : 1;
    bool is_standby : 1; /* it only relays for a rail that has failed */
    bool was_probed : 1; /* so no firewall keeps probes from the peer */
} tri_rail_t;

/* A component's rails to a peer, by the index of our device. The peer computes their mirror image.
 */
typedef struct tri_route {
    tri_component_t *component;
    tri_rail_t rails[TRI_MAX_MODULES];
} tri_route_t;

/* What it takes to connect over a rail. */
typedef struct tri_rail_address {
    uint64_t token;
    tri_socket_address_t keepalive; /* no port if the peer cannot be probed */
    bool keepalive_is_reachable;    /* what stops a probe would stop the transport too */
    bool keepalive_is_on_data_path; /* so silence there means that the transport is cut off too */
    bool keepalive_may_ping;
    size_t length;
    _Alignas(TRI_WIRE_ALIGN) uint8_t bytes[TRI_ADDRESS_MAX];
} tri_rail_address_t;

/* Finds the route of the component that carries the peer, among those linked from `first`. If none
 * can, `asking` says why, provided that the user named it. */
tri_status_t tri_route_select(tri_component_t *first, tri_component_t *asking, tri_name_t peer,
                              tri_route_t *route);

/* Returns one device's rail, whether or not its component carries the peer. */
tri_rail_t tri_rail_find(const tri_device_t *device, tri_name_t peer);

tri_status_t tri_rail_look_up(const tri_device_t *device, tri_name_t peer, tri_rail_t rail,
                              tri_rail_address_t *address);

/* All of a component's rails to a peer, and the peer's addresses. It is kept while there are links
 * that may have to be replaced, because neither the service thread nor finalize can ask the
 * runtime. It does not change. */
typedef struct tri_kept_route {
    tri_map_node_t node;
    unsigned users; /* under the component's rails_lock */
    tri_address_list_t addresses;
    tri_rail_t rails[TRI_MAX_MODULES];
} tri_kept_route_t;

/* Returns NULL if the route is not kept yet, and cannot or may not be looked up. */
tri_kept_route_t *tri_kept_route_retain(tri_component_t *component, tri_name_t peer,
                                        bool may_look_up);
void tri_kept_route_release(tri_component_t *component, tri_kept_route_t *route);

/* For a device that has a rail in the route. */
void tri_kept_route_address(const tri_kept_route_t *route, const tri_device_t *device,
                            tri_rail_address_t *address);

/*
 * ---- health.c: whether a device still reaches a host ----
 *
 * Only the answers of that host's kernel count, so a peer that computes or is stopped looks well.
 */

typedef struct tri_health tri_health_t;

/* Recovery counts its time in ticks of this length, which is 100 ms by default. */
uint64_t tri_tick_ns(const tri_component_t *component);

typedef struct tri_health_view {
    uint64_t answered_at; /* 0 if it never has */
    uint64_t silent_ns;   /* spent probing in vain since then */
    int error;            /* of the last probe, or 0 */
    bool is_held_down;    /* it has failed, and has not answered for long enough since */
    bool is_broken;       /* links on it cannot be made, whatever the probes say */
} tri_health_view_t;

typedef enum tri_rail_event {
    TRI_RAIL_RESET,  /* a link broke, and has been made again */
    TRI_RAIL_SILENT, /* its traffic waits */
    TRI_RAIL_LEFT,   /* its traffic has moved to another rail */
    TRI_RAIL_EVENTS,
} tri_rail_event_t;

/* Returns NULL without memory. The result lasts as long as the component. */
tri_health_t *tri_health_find(const tri_device_t *device, const tri_ip_t *host);

/* Call this in each tick for as long as the answer matters. It probes this control port of the
 * host's, unless that is 0. */
tri_health_view_t tri_health_check(tri_health_t *health, uint16_t port, uint64_t now_ns);

/* Ends the probes that nobody has asked about lately. Returns whether any are left. */
bool tri_health_expire_probes(tri_component_t *component, uint64_t now_ns);

void tri_health_set_broken(tri_health_t *health, bool is_broken);

/* The rail has refused for a peer that lives. Refusals count as silence until a probe connects. */
void tri_health_doubt_refusals(tri_health_t *health);

/* Records an event for the user. A rail that has been left is held down. */
void tri_health_note(tri_health_t *health, tri_rail_event_t event, tri_name_t peer,
                     const char *cause);

/* Warns of the events so far. It is for a thread in MPI that holds no lock. */
void tri_health_tell_news(tri_component_t *component);

/* Writes a line of the job's report for each event. */
void tri_health_write_lines(tri_component_t *component, FILE *out);
void tri_health_destroy(tri_component_t *component);

#endif
