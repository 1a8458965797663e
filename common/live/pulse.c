/* SPDX-License-Identifier: BSD-3-Clause */
#include "pulse.h"

#include <errno.h>
#include <unistd.h>

#include "../core/conn.h"

/* Time for TCP to try twice. A new knock then spares us its ever longer pauses. */
#define KNOCK_NS (2500 * TRI_NS_PER_MS)

/* These say nothing about the peer. */
static bool is_our_shortage(int error)
{
    return EMFILE == error || ENFILE == error || ENOMEM == error || ENOBUFS == error
           || EADDRINUSE == error || EAGAIN == error;
}

static void note_result(const tri_knock_t *knock, int error)
{
    tri_pulse_t *pulse = tri_conn_pulse(knock->conn);

    pulse->stage = TRI_KNOCK_NONE;
    pulse->error = (int16_t) (is_our_shortage(error) ? 0 : error);
    pulse->misses = 0 != pulse->error ? (uint8_t) tri_min(pulse->misses + 1, UINT8_MAX) : 0;
    pulse->refusals = ECONNREFUSED == error ? (uint8_t) tri_min(pulse->refusals + 1, UINT8_MAX) : 0;
    pulse->had_ended |= knock->is_first && ECONNREFUSED == error;
    if (0 == error) {
        tri_pulse_revive(pulse);
        pulse->is_trusted = true;
        pulse->vouched = knock->sent;
    }
}

static void make(tri_knocks_t *knocks, tri_conn_t *conn)
{
    const tri_knock_t knock = {.conn = conn,
                               .is_first = TRI_CONN_IDLE == conn->state,
                               .sent = tri_conn_sent_on_both_lanes(conn),
                               .deadline = tri_now_ns() + KNOCK_NS,
                               .socket = tri_knock_start(&conn->context->module->beacon.address.ip,
                                                         &tri_conn_pulse(conn)->beacon)};

    if (knock.socket < 0) {
        note_result(&knock, errno);
    } else {
        tri_conn_pulse(conn)->stage = TRI_KNOCK_MADE;
        knocks->made[knocks->count++] = knock;
    }
}

void tri_pulse_take(tri_conn_t *conn)
{
    tri_knocks_t *knocks = &conn->context->vigil.knocks;
    tri_pulse_t *pulse = tri_conn_pulse(conn);

    if (TRI_KNOCK_NONE != pulse->stage) {
        return;
    }
    if (knocks->count < TRI_KNOCKS_MAX) {
        make(knocks, conn);
        return;
    }
    pulse->stage = TRI_KNOCK_QUEUED;
    /* One miss proves little, and the peer ages while it waits. */
    if (1 == pulse->misses && NULL != knocks->first_queued) {
        pulse->next_queued = knocks->first_queued;
        knocks->first_queued = conn;
        return;
    }
    pulse->next_queued = NULL;
    *(NULL != knocks->first_queued ? &tri_conn_pulse(knocks->last_queued)->next_queued
                                   : &knocks->first_queued) = conn;
    knocks->last_queued = conn;
}

void tri_knocks_advance(tri_knocks_t *knocks)
{
    for (size_t i = knocks->count; i-- > 0;) {
        tri_knock_t *knock = &knocks->made[i];
        const int result = tri_knock_result(knock->socket);

        if (EINPROGRESS != result || tri_now_ns() > knock->deadline
            || knock->conn->state >= TRI_CONN_LEFT) {
            note_result(knock, EINPROGRESS == result ? ETIMEDOUT : result);
            close(knock->socket);
            *knock = knocks->made[--knocks->count];
        }
    }
    while (NULL != knocks->first_queued && knocks->count < TRI_KNOCKS_MAX) {
        tri_conn_t *conn = knocks->first_queued;

        knocks->first_queued = tri_conn_pulse(conn)->next_queued;
        if (conn->state < TRI_CONN_LEFT) {
            make(knocks, conn);
        }
    }
}

void tri_knocks_destroy(tri_knocks_t *knocks)
{
    while (knocks->count > 0) {
        close(knocks->made[--knocks->count].socket);
    }
}
