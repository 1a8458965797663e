/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Bursts. The first eager message goes at once. Those that follow it closely are held, so that they
 * share a packet at the next progress call, or at the service thread's if the sender has left MPI.
 *
 * Holding saves packets and delays messages. Each connection keeps a balance of the two, and posts
 * at once while that is negative. It still watches its bursts then, to see when holding would pay
 * again.
 */
#ifndef TRI_BURST_H
#define TRI_BURST_H

#include "../core/conn.h"

/* Modulo 2^32. */
TRI_INLINE uint32_t tri_burst_clock_us(void)
{
    return (uint32_t) (tri_now_ns() / TRI_NS_PER_US);
}

/* Messages that follow this one closely may now be held. */
TRI_INLINE void tri_burst_begin(tri_conn_t *conn)
{
    conn->in_burst = true;
    conn->room = 0;
    conn->held = 0;
    conn->burst_time_us = tri_burst_clock_us();
    tri_conn_activate(conn);
}

TRI_INLINE bool tri_burst_holding_pays(const tri_conn_t *conn)
{
    return conn->hold_balance_us >= 0;
}

/* Reads the clock, and returns whether the sender has gone on without a pause. */
bool tri_burst_is_alive(tri_conn_t *conn, uint64_t gap_us);

/* Enters the messages held since the burst began in the balance, and forgets them. */
void tri_burst_weigh(tri_conn_t *conn, uint32_t now_us);

/* Whether one more operation may be held. The clock is read at the 1st, 2nd, 4th and so on. */
TRI_INLINE bool tri_burst_holds(tri_conn_t *conn, uint64_t gap_us)
{
    const uint16_t held = (uint16_t) (conn->held + 1);

    if (0 == (held & (held - 1))
        && !(tri_burst_is_alive(conn, gap_us) && tri_conn_request_service(conn))) {
        return false;
    }
    conn->held = held;
    return true;
}

#endif
