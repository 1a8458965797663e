/* SPDX-License-Identifier: BSD-3-Clause */
/* Reliable connections with a handshake, RDMA and a limit on retries, as openib has them. */
#include "device.h"

#define CONNECT_NS (2 * SECOND)

static tri_name_t name_of(const port_t *port)
{
    return world.ranks[port->rank].runtime.self;
}

static bool is_in_place(const frame_t *put)
{
    return 0 == memcmp(put->remote, put->bytes, put->length);
}

/* A put that the card had sent may still land, for as long as the other end is up. */
static void flush(end_t *end)
{
    frames_t posted = end->posted;

    end->posted.first = NULL;
    for (frame_t *frame; NULL != (frame = frames_take(&posted));) {
        if (TRI_REQUEST_PUT == frame->kind && !frame->has_landed && end->was_up
            && !is_in_place(frame)) {
            frames_append(&end->posted, frame_copy(frame));
        }
        notify(end, frame, FAILED);
    }
    end_set_busy(end);
}

static void take_down(end_t *end)
{
    while (NULL != end && DOWN != end->state) {
        end->state = DOWN;
        flush(end);
        notify(end, NULL, CHANGED);
        end = network.tells_of_disconnect && reaches(end->port, end->remote) ? end->other : NULL;
    }
}

static void release(end_t *end)
{
    end->link = NULL;
    take_down(end);
    end_release(end);
}

/* Returns the queue pair of this epoch or a later one, and fences an earlier one. */
static end_t *find_since(port_t *port, const port_t *remote, tri_lane_t lane, tri_epoch_t epoch)
{
    FOR_EACH_END (end, port) {
        if (end->is_old || remote != end->remote || lane != end->lane) {
            continue;
        }
        if (!tri_epoch_after(epoch, end->epoch)) {
            return end;
        }
        end->is_old = true;
        take_down(end);
    }
    return NULL;
}

static end_t *make(port_t *port, port_t *remote, tri_lane_t lane, tri_epoch_t epoch)
{
    const bool has_room = 0 == network.queue_pairs_max
                          || port->ends.count < network.queue_pairs_max;
    end_t *end = end_make(port, remote);

    end->lane = lane;
    end->epoch = epoch;
    end->stuck_since = network_now();
    end->lacks_room = !has_room;
    if (!has_room) {
        FOR_EACH_END (other, port) {
            end->others_held_room |= !other->lacks_room
                                     && (other->is_old || remote != other->remote);
        }
        take_down(end);
    }
    return end;
}

static void connect_link(link_t *link)
{
    const tri_lane_t lane = tri_link_lane(&link->core);
    const tri_epoch_t epoch = tri_link_epoch(&link->core);
    end_t *end = find_since(port_of(link), link->remote, lane, epoch);

    if (NULL != end) {
        notify(end, NULL, CHANGED);
    } else {
        end = make(port_of(link), link->remote, lane, epoch);
        note_step(STEP_CONNECT, end);
        end_set_busy(end);
    }
    if (NULL != link->end) {
        tri_link_up(&link->core);
    }
}

static void disconnect_link(link_t *link)
{
    link->end = NULL;
    FOR_EACH_END (end, port_of(link)) {
        if (name_of(end->remote) != tri_link_peer(&link->core)
            || end->lane != tri_link_lane(&link->core)) {
            continue;
        }
        if (end->is_old || tri_link_has_ended(&link->core)
            || tri_epoch_after(tri_link_epoch(&link->core), end->epoch)) {
            release(end);
        } else {
            (void) tri_link_accept(link->core.worker, name_of(end->remote), end->lane, end->epoch);
        }
    }
}

static void abandon_link(link_t *link)
{
    if (NULL != link->end) {
        take_down(link->end);
        link->end->is_dead = true;
    }
}

static tri_status_t admit(link_t *link)
{
    CHECK(NULL != link->end);
    if (link->end->is_dead) {
        tri_link_broken(&link->core, "the queue pair is in error");
        return TRI_FAILED;
    }
    return TRI_OK;
}

static void post(end_t *end, frame_t *frame)
{
    if (DOWN == end->state) {
        notify(end, frame, FAILED);
    } else {
        frames_append(&end->posted, frame);
    }
}

/* ---- The cards ---- */

static void set_up(end_t *end)
{
    end->state = UP;
    end->was_up = true;
    end->stuck_since = 0;
    notify(end, NULL, CHANGED);
}

/* Of two requests that cross, the lower rank's wins. */
static void take_request(end_t *end)
{
    end_t *other = find_since(end->remote, end->port, end->lane, end->epoch);

    end->has_asked = true;
    if (end == other) {
        end->other = end;
        set_up(end);
        return;
    }
    if (NULL == other) {
        other = make(end->remote, end->port, end->lane, end->epoch);
    } else if (other->epoch == end->epoch
               && (UP == other->state
                   || (CONNECTING == other->state && other->port->rank < end->port->rank))) {
        return;
    }
    if (other->epoch != end->epoch || DOWN == other->state) {
        take_down(end);
        return;
    }
    end->other = other;
    other->other = end;
    set_up(other);
    note_step(STEP_ACCEPT, other);
}

static void advance_connect(end_t *end)
{
    if (network_now() - end->stuck_since > CONNECT_NS
        || (has_exited(end->remote->rank) && reaches(end->remote, end->port))) {
        take_down(end);
    } else if (!end->has_asked && reaches(end->port, end->remote)) {
        take_request(end);
    } else if (NULL != end->other && reaches(end->remote, end->port)) {
        set_up(end);
    }
}

static void land(end_t *end, frame_t *frame)
{
    frame->has_landed = true;
    if (TRI_REQUEST_SEND == frame->kind) {
        notify(end->other, frame_copy(frame), ARRIVED);
    } else if (TRI_REQUEST_PUT == frame->kind) {
        memcpy(frame->remote, frame->bytes, frame->length);
    } else if (TRI_REQUEST_GET == frame->kind) {
        memcpy(frame->bytes, frame->remote, frame->length);
    } else {
        tri_atomic_step_t *step = frame->step;
        const tri_atomic_t atomic = {step->operand.wide, step->compare.wide, step->op, step->size};

        step->result.wide = tri_atomic_perform(&atomic, (void *) (uintptr_t) step->address);
    }
}

/* The data is there already only if the put has been repeated, and its buffer may be in use again.
 */
static bool advance_late_puts(end_t *end)
{
    if (NULL == end->posted.first || UP != end->other->state) {
        return false;
    }
    if (reaches(end->port, end->remote) && chance(5)) {
        frame_t *put = frames_take(&end->posted);

        if (put->length >= sizeof(uint64_t) && is_in_place(put)) {
            test_fail(__FILE__, __LINE__, "a put was repeated before its old link was fenced");
        }
        land(end, put);
        free(put);
    }
    return true;
}

static bool advance(end_t *end)
{
    if (chance(network.delay_percent)) {
        return true;
    }
    if (CONNECTING == end->state) {
        advance_connect(end);
        return true;
    }
    if (DOWN == end->state) {
        return advance_late_puts(end);
    }
    if (TRI_LANE_BULK == end->lane && network_now() < end->next_try) {
        return true;
    }
    end->next_try = network_now() + network.bulk_pause_ns;

    const bool is_heard = UP == end->other->state && reaches(end->port, end->remote);

    for (frame_t *frame = end->posted.first; is_heard && NULL != frame; frame = frame->next) {
        if (!frame->has_landed) {
            land(end, frame);
        }
    }
    if (is_heard && reaches(end->remote, end->port)) {
        end->stuck_since = 0;
        for (frame_t *frame; NULL != (frame = frames_take(&end->posted));) {
            if (TRI_REQUEST_GET == frame->kind) {
                memcpy(frame->local, frame->bytes, frame->length);
            }
            notify(end, frame, COMPLETED);
        }
    } else if (0 == end->stuck_since && NULL != end->posted.first) {
        end->stuck_since = network_now();
    } else if (0 != end->stuck_since && network_now() - end->stuck_since > network.retry_ns) {
        take_down(end);
    }
    return NULL != end->posted.first;
}

/* ---- A poll ---- */

static void report_change(end_t *end)
{
    link_t *link = (link_t *) end->link;

    if (end->was_up && end->epoch == tri_link_epoch(end->link)) {
        link->end = end;
        tri_link_up(end->link);
    }
    if (DOWN != end->state) {
        return;
    }
    /* Its packets and completions come first. */
    if (!end->is_dead) {
        end->is_dead = true;
        notify(end, NULL, CHANGED);
    } else if (end->was_up) {
        tri_link_closed(end->link, "the queue pair is in error");
    } else if (end->lacks_room) {
        tri_link_lacks_room(end->link, end->others_held_room,
                            "the device has no more queue pairs" TRI_REMEDY "run fewer ranks");
    } else {
        tri_link_broken(end->link, "the connect failed");
    }
}

static bool notice(worker_t *worker, frame_t *frame)
{
    end_t *end = frame->end;

    if (!end->is_released && NULL == end->link) {
        end->link = tri_link_accept(&worker->core, name_of(end->remote), end->lane, end->epoch);
        if (NULL == end->link) {
            release(end);
        }
    }
    if (end->is_released) {
        CHECK(NULL == frame->request || ARRIVED == frame->state);
        return false;
    }
    if (CHANGED == frame->state) {
        report_change(end);
    } else if (FAILED == frame->state && NULL == frame->request) {
        end->is_dead = true;
        tri_link_lost_packets(end->link, "an inline send was flushed");
    } else if (FAILED == frame->state) {
        end->is_dead = true;
        tri_link_broken(end->link, "a request was flushed");
        tri_request_complete(frame->request, OPAL_ERR_UNREACH);
    } else if (COMPLETED == frame->state && NULL != frame->request) {
        tri_request_complete(frame->request, OPAL_SUCCESS);
    }
    return ARRIVED == frame->state;
}

const device_kind_t queue_pairs = {connect_link, disconnect_link, abandon_link, admit,
                                   post,         advance,         notice,       take_down};
