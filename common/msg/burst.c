/* SPDX-License-Identifier: BSD-3-Clause */
#include "burst.h"

#include "../core/instance.h"

enum {
    /* This much either way, so that one or two late bursts turn holding off. */
    BALANCE_LIMIT_US = 1500,
    /* To set the service thread's timer and have it expire. Bursts that come close share that. */
    TIMER_COST_NS = 10000,
};

bool tri_burst_is_alive(tri_conn_t *conn, uint64_t gap_us)
{
    const uint32_t now_us = tri_burst_clock_us();

    if (now_us - conn->burst_time_us > gap_us * (1 + conn->held / 64)) {
        return false;
    }
    conn->burst_time_us = now_us;
    return true;
}

/* The held messages need one packet between them. */
static int64_t time_saved_us(tri_context_t *context, int64_t held, uint32_t now_us)
{
    const size_t since_us = tri_min(now_us - context->last_burst_us, TRI_HOLD_LIMIT_US);
    const int64_t timer_ns = (int64_t) (TIMER_COST_NS * since_us / TRI_HOLD_LIMIT_US);

    context->last_burst_us = now_us;
    return ((held - 1) * context->packet_cost_ns - timer_ns) / (int64_t) TRI_NS_PER_US;
}

void tri_burst_weigh(tri_conn_t *conn, uint32_t now_us)
{
    tri_context_t *context = conn->context;
    const size_t gap_us = context->module->instance->settings.coalesce_gap_us;
    const int64_t held = conn->held;

    conn->held = 0;
    if (gap_us >= TRI_HOLD_LIMIT_US) {
        return;
    }
    /* A sender may take half a gap to come back, for instance to post to its other peers. */
    const size_t waited_us = tri_min(now_us - conn->burst_time_us, TRI_HOLD_LIMIT_US);
    const int64_t lost_us = (int64_t) (waited_us - tri_min(waited_us, gap_us / 2));
    const int64_t saved_us = time_saved_us(context, held, now_us);
    int64_t balance = conn->hold_balance_us + saved_us - lost_us;

    if (tri_burst_holding_pays(conn) && lost_us > saved_us && lost_us > 0) {
        context->counters.late_bursts++;
    }
    if (balance > BALANCE_LIMIT_US) {
        balance = BALANCE_LIMIT_US;
    } else if (balance < -BALANCE_LIMIT_US) {
        balance = -BALANCE_LIMIT_US;
    }
    conn->hold_balance_us = (int16_t) balance;
}
