/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TCP under a library that makes its own connections. A socket outlives its link, keeps its data
 * through any silence, and learns of the other end's reset only if that arrives or it sends.
 */
#include "device.h"

#define RETRANSMIT_NS (200 * MS)

static void fail_gets(end_t *end)
{
    for (frame_t *frame; NULL != (frame = frames_take(&end->answers));) {
        notify(end, frame, FAILED);
    }
}

static void take_down(end_t *end)
{
    if (DOWN == end->state) {
        return;
    }
    end->state = DOWN;
    while (NULL != end->posted.first) {
        free(frames_take(&end->posted));
    }
    fail_gets(end);
    notify(end, NULL, CHANGED);
    end_release(end);
}

static void reset(end_t *end)
{
    take_down(end);
    if (NULL != end->other && reaches(end->port, end->remote)) {
        take_down(end->other);
    }
}

/* What it holds still leaves, and the other end then closes. */
void socket_shut_down(end_t *end)
{
    if (UP != end->state) {
        take_down(end);
        return;
    }
    end->is_dead = true;
    fail_gets(end);
    notify(end, NULL, CHANGED);
    end_release(end);
    end_set_busy(end);
}

static void choose_socket(link_t *link)
{
    link->end = NULL;
    FOR_EACH_END (end, port_of(link)) {
        if (link->remote == end->remote && !end->is_old && NULL == end->link
            && (!end->was_accepted || network.shares_sockets)) {
            link->end = end;
        }
    }
    if (NULL == link->end) {
        link->end = end_make(port_of(link), link->remote);
        note_step(STEP_CONNECT, link->end);
        end_set_busy(link->end);
    }
    link->end->link = &link->core;
}

static void connect_link(link_t *link)
{
    if (TCP_THAT_TELLS == network.kind) {
        choose_socket(link);
    }
    tri_link_up(&link->core);
}

static void disconnect_link(link_t *link)
{
    if (NULL != link->end) {
        link->end->link = NULL;
        link->end->is_old |= TCP_THAT_TELLS == network.kind;
        link->end = NULL;
    }
}

static void abandon_link(TRI_UNUSED link_t *link)
{
}

static tri_status_t admit(link_t *link)
{
    if (TCP_THAT_HIDES == network.kind && (NULL == link->end || link->end->is_released)) {
        disconnect_link(link);
        choose_socket(link);
    }
    if (link->end->is_released) {
        tri_link_broken(&link->core, "the socket is closed");
        return TRI_FAILED;
    }
    return UP == link->end->state ? TRI_OK : TRI_AGAIN;
}

/* A send completes once the kernel has it. A get waits among the answers. */
static void post(end_t *end, frame_t *frame)
{
    frame_t *own = NULL != frame->request ? frame_copy(frame) : NULL;

    frames_append(&end->posted, frame);
    if (TRI_REQUEST_GET == frame->kind) {
        frames_append(&end->answers, own);
    } else if (NULL != own) {
        notify(end, own, COMPLETED);
    }
}

/* ---- The kernels ---- */

static bool is_stale(const end_t *end)
{
    return UP == end->state && DOWN == end->other->state;
}

void socket_test(end_t *end)
{
    if (is_stale(end)) {
        end_set_busy(end);
    }
}

static bool is_refused(const end_t *end)
{
    FOR_EACH_END (other, end->remote) {
        if (network.refuses_second_socket && end->port == other->remote && is_stale(other)) {
            return true;
        }
    }
    return has_exited(end->remote->rank);
}

static void finish_connect(end_t *end)
{
    if (is_refused(end)) {
        take_down(end);
        return;
    }
    end->other = end_make(end->remote, end->port);
    end->other->other = end;
    end->other->was_accepted = true;
    end->other->state = UP;
    end->state = UP;
    note_step(STEP_ACCEPT, end->other);
}

static void deliver(end_t *end)
{
    for (frame_t *frame = end->posted.first; NULL != frame; frame = frame->next) {
        if (!frame->has_landed && !end->other->is_released) {
            frame->has_landed = true;
            notify(end->other, frame_copy(frame), ARRIVED);
        }
    }
}

static bool advance(end_t *end)
{
    if (DOWN == end->state) {
        return false;
    }
    if (network_now() < end->next_try || chance(network.delay_percent)) {
        return true;
    }
    if (UP == end->state && reaches(end->port, end->remote)) {
        deliver(end);
    }
    if (!reaches(end->port, end->remote) || !reaches(end->remote, end->port)) {
        end->stuck_since = 0 != end->stuck_since ? end->stuck_since : network_now();
        end->next_try = 2 * network_now() - end->stuck_since + RETRANSMIT_NS;
        return true;
    }
    end->stuck_since = 0;
    if (CONNECTING == end->state) {
        finish_connect(end);
    } else if (end->other->is_released || end->is_dead) {
        /* What has arrived before an orderly close can still be read. */
        end->other->was_up = end->is_dead && !end->other->is_released;
        reset(end);
    }
    while (NULL != end->posted.first) {
        free(frames_take(&end->posted));
    }
    return false;
}

/* ---- A poll ---- */

/* The target's library reads the memory, and the origin's writes it. */
static void take_get(end_t *end, const frame_t *frame)
{
    if (NULL != frame->request) {
        frame_t *answer = frame_copy(frame);

        memcpy(answer->bytes, frame->remote, frame->length);
        answer->request = NULL;
        answer->has_landed = false;
        frames_append(&end->posted, answer);
        end_set_busy(end);
        return;
    }
    frame_t *get = frames_take(&end->answers);

    memcpy(get->local, frame->bytes, frame->length);
    tri_request_complete(get->request, OPAL_SUCCESS);
    free(get);
}

static bool notice(TRI_UNUSED worker_t *worker, frame_t *frame)
{
    end_t *end = frame->end;

    if (ARRIVED == frame->state && TRI_REQUEST_SEND == frame->kind) {
        return !end->is_released || end->was_up;
    }
    if (ARRIVED == frame->state && !end->is_released) {
        take_get(end, frame);
    } else if (COMPLETED == frame->state) {
        tri_request_complete(frame->request, OPAL_SUCCESS);
    } else if (FAILED == frame->state) {
        tri_link_broken(frame->request->link, "a get was cancelled");
        tri_request_complete(frame->request, OPAL_ERR_UNREACH);
    } else if (CHANGED == frame->state && TCP_THAT_TELLS == network.kind && NULL != end->link) {
        tri_link_lost_packets(end->link, "the socket was reset");
        tri_link_closed(end->link, "the socket was reset");
    }
    return false;
}

const device_kind_t sockets = {connect_link, disconnect_link, abandon_link, admit,
                               post,         advance,         notice,       reset};
