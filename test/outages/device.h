/* SPDX-License-Identifier: BSD-3-Clause */
/* What the two kinds of simulated transport share. One lock guards it all. */
#ifndef TEST_DEVICE_H
#define TEST_DEVICE_H

#include "network.h"

typedef struct port port_t;
typedef struct end end_t;

/* A packet, put, get or atomic under way, and later the notice of it that waits for a poll. */
typedef struct frame {
    struct frame *next;
    end_t *end;
    enum { POSTED, ARRIVED, COMPLETED, FAILED, CHANGED } state;
    tri_request_t *request; /* NULL for an inject, and once it has been ended */
    tri_request_kind_t kind;
    tri_atomic_step_t *step;
    void *local;
    void *remote;
    bool has_landed;
    size_t length;
    uint64_t bytes[];
} frame_t;

typedef struct frames {
    frame_t *first;
    frame_t *last;
} frames_t;

/* A queue pair, or a socket. */
struct end {
    end_t *next_made;
    end_t *next_busy;
    tri_list_node_t in_port;
    port_t *port;
    port_t *remote;
    end_t *other;
    tri_link_t *link;
    enum { CONNECTING, UP, DOWN } state;
    frames_t posted;
    frames_t answers; /* to gets, on a socket */
    uint64_t stuck_since;
    uint64_t next_try;
    tri_lane_t lane;
    tri_epoch_t epoch;
    bool is_busy;
    bool was_up;
    bool was_accepted;
    bool has_asked; /* its connect request has arrived */
    bool is_old;    /* no new work takes it */
    bool is_released;
    bool is_dead; /* the core has heard that it is down */
    bool lacks_room;
    bool others_held_room;
};

/* A worker's address. It outlives the worker. */
struct port {
    port_t *next_made;
    unsigned rank;
    unsigned rail;
    uint16_t number;
    tri_linked_list_t ends;
    frames_t notices;
};

typedef struct worker {
    tri_worker_t core;
    port_t *port;
} worker_t;

typedef struct link {
    tri_link_t core;
    port_t *remote;
    end_t *end;
} link_t;

/* Each is called with the lock held. */
typedef struct device_kind {
    void (*connect)(link_t *link);
    void (*disconnect)(link_t *link);
    void (*abandon)(link_t *link);
    /* Leaves link->end ready for a frame, or says why not. */
    tri_status_t (*admit)(link_t *link);
    void (*post)(end_t *end, frame_t *frame);
    /* Returns whether there is more to do. */
    bool (*advance)(end_t *end);
    /* Reports a notice to the core, but for a packet. Returns whether a packet is to be passed up.
     */
    bool (*notice)(worker_t *worker, frame_t *frame);
    void (*reset)(end_t *end);
} device_kind_t;

extern const device_kind_t queue_pairs;
extern const device_kind_t sockets;
extern network_config_t network;

static inline const device_kind_t *kind(void)
{
    return QUEUE_PAIRS == network.kind ? &queue_pairs : &sockets;
}

#define FOR_EACH_END(end, port)                                                          \
    for (tri_list_node_t *at_ = (port)->ends.first, *next_; NULL != at_; at_ = next_)    \
        for (end_t * (end) = (next_ = at_->next, tri_container_of(at_, end_t, in_port)); \
             NULL != (end); (end) = NULL)

static inline port_t *port_of(const link_t *link)
{
    return ((worker_t *) link->core.worker)->port;
}

/* ---- device.c ---- */

void frames_append(frames_t *frames, frame_t *frame);
frame_t *frames_take(frames_t *frames);
frame_t *frame_copy(const frame_t *frame);

/* Leaves the frame for the next poll of that end's worker. Without a frame it makes an empty one.
 */
void notify(end_t *end, frame_t *frame, int state);

end_t *end_make(port_t *port, port_t *remote);
void end_release(end_t *end);
void end_set_busy(end_t *end);

bool chance(unsigned percent);
void note_step(protocol_step_t step, const end_t *end);

/* Calls `visit` for each end of the rank, with the lock held. */
void visit_ends(unsigned rank, void (*visit)(end_t *end, const void *argument),
                const void *argument);
void devices_advance(void);
void devices_free(void);

/* ---- network.c ---- */

tri_ip_t network_address(unsigned rail, unsigned rank);
bool has_exited(unsigned rank);
bool path_works(unsigned rail, unsigned from, unsigned to);

static inline bool reaches(const port_t *from, const port_t *to)
{
    return path_works(from->rail, from->rank, to->rank);
}

/* ---- sockets.c ---- */

/* As shutdown does. */
void socket_shut_down(end_t *end);

/* As TCP's keepalive does. */
void socket_test(end_t *end);

#endif
