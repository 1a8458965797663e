/* SPDX-License-Identifier: BSD-3-Clause */
#include "outbox.h"

#include "../transport.h"

void tri_outbox_take_offer(tri_conn_t *conn, const tri_inbox_offer_t *offer)
{
    tri_rings_t *rings = tri_rings_of(conn);

    if (NULL == rings->outbox && NULL != (rings->outbox = calloc(1, sizeof(tri_outbox_t)))) {
        rings->outbox->offer = *offer;
        conn->has_outbox = true;
        conn->context->counters.memory += sizeof(tri_outbox_t);
    }
}

static TRI_COLD bool attach(tri_conn_t *conn)
{
    tri_outbox_t *outbox = tri_rings_of(conn)->outbox;
    const bool is_mapped = conn->context->module->transport->attach(conn->context, &outbox->offer,
                                                                    &outbox->shared);
    tri_inbox_memory_t *memory = outbox->shared.base;

    /* A key names a file or a segment by a number, which may have been reused. */
    if (!is_mapped || memory->token != conn->token) {
        tri_outbox_destroy(conn);
        return false;
    }
    outbox->cells = memory->cells;
    return true;
}

bool tri_outbox_find_room(tri_conn_t *conn, uint32_t span)
{
    tri_outbox_t *outbox = tri_rings_of(conn)->outbox;

    if (tri_unlikely(NULL == outbox->cells) && !attach(conn)) {
        return false;
    }
    const tri_inbox_memory_t *memory = outbox->shared.base;
    outbox->limit = atomic_load_explicit(&memory->taken, memory_order_acquire) + TRI_INBOX_SIZE;
    return tri_outbox_has_room(outbox, span);
}

void tri_outbox_destroy(tri_conn_t *conn)
{
    tri_outbox_t *outbox = tri_rings_of(conn)->outbox;

    if (NULL == outbox) {
        return;
    }
    if (NULL != outbox->shared.base) {
        conn->context->module->transport->detach(conn->context, &outbox->shared);
    }
    conn->context->counters.memory -= sizeof(*outbox);
    free(outbox);
    tri_rings_of(conn)->outbox = NULL;
    conn->has_outbox = false;
}
