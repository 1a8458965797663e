/* SPDX-License-Identifier: BSD-3-Clause */
#include "inbox.h"

#include "backlog.h"
#include "deliver.h"
#include "packet.h"

enum { PACKETS_BEFORE_OFFER = 8 };

static bool take_quota(tri_module_t *module)
{
    const size_t most = module->instance->settings.max_inboxes;

    return atomic_load(&module->inboxes) < most && atomic_fetch_add(&module->inboxes, 1) < most;
}

/* Without memory there is no inbox, and packets go on serving. */
static TRI_COLD void offer(tri_conn_t *conn)
{
    tri_context_t *context = conn->context;
    tri_module_t *module = context->module;
    tri_inbox_t *inbox = calloc(1, sizeof(*inbox));
    tri_op_t *op = tri_op_take(&context->pools, sizeof(tri_inbox_offer_t),
                               MCA_BTL_DES_FLAGS_BTL_OWNERSHIP, TRI_NEED_OPTIONAL);
    tri_inbox_offer_t body = {0};

    if (NULL == inbox || NULL == op
        || !module->transport->share(context, sizeof(tri_inbox_memory_t), &inbox->shared,
                                     body.key)) {
        free(inbox);
        if (NULL != op) {
            tri_op_release(op);
        }
        return;
    }
    tri_inbox_memory_t *memory = memset(inbox->shared.base, 0, sizeof(*memory));
    memory->token = module->instance->token;
    inbox->next = (const _Atomic uint64_t *) memory->cells;
    inbox->conn = conn;
    tri_rings_of(conn)->inbox = inbox;
    tri_rota_add(&context->inboxes, &inbox->member, context->polls);
    context->counters.memory += sizeof(*inbox) + sizeof(*memory);

    body.address = (uintptr_t) memory;
    memcpy(op->segments[0].seg_addr.pval, &body, sizeof(body));
    tri_record_seal(op, TRI_RECORD_INBOX, 0);
    tri_backlog_submit(conn, op, false, 0);
}

void tri_inbox_precede_packet(tri_conn_t *conn, size_t length)
{
    tri_inbox_t *inbox = tri_rings_of(conn)->inbox;
    tri_module_t *module = conn->context->module;

    if (NULL != inbox) {
        (void) tri_inbox_look(&inbox->member);
    } else if (conn->small_packets < PACKETS_BEFORE_OFFER
               && TRI_CALLER_SERVICE != conn->context->caller
               && length <= TRI_PACKET_OVERHEAD + TRI_LETTER_MAX
               && PACKETS_BEFORE_OFFER == ++conn->small_packets && !module->instance->closing
               && take_quota(module)) {
        offer(conn);
    }
}

int tri_inbox_read(tri_inbox_t *inbox)
{
    tri_conn_t *conn = inbox->conn;
    tri_context_t *context = conn->context;
    tri_inbox_memory_t *memory = inbox->shared.base;
    const _Atomic uint64_t *next = inbox->next;
    uint32_t position = inbox->position;
    tri_tally_t tally = {0};
    int count = 0;

    /* The sender stops within a lap, since it learns of free cells only at the end. */
    for (; count < TRI_INBOX_SIZE / TRI_INBOX_CELL; count++) {
        const tri_letter_header_t header = {atomic_load_explicit(next, memory_order_acquire)};

        if (header.lap != tri_inbox_lap(position)
            || tri_offset_after(header.after, conn->received)) {
            break;
        }
        if (tri_unlikely(header.length > TRI_LETTER_MAX)) {
            tri_conn_fail(conn, "the shared memory that it writes to is damaged");
            break;
        }
        const tri_record_header_t record = {header.length, TRI_RECORD_MESSAGE, TRI_TAG_MATCH,
                                            (uint16_t) (header.block * TRI_REORDER_BLOCK)};
        tri_deliver(context, conn, record, (const void *) (next + 1), &tally);
        position += tri_letter_span(header.length);
        next = (const _Atomic uint64_t *) &memory->cells[position % TRI_INBOX_SIZE];
    }
    if (count > 0) {
        tri_tally_finish(&tally, conn);
        context->counters.packets_received += count;
        context->counters.ring_packets += count;
        context->counters.bytes_received += position - inbox->position;
        inbox->member.last_use = context->polls;
        inbox->next = next;
        inbox->position = position;
        atomic_store_explicit(&memory->taken, position, memory_order_release);
    }
    return count;
}

void tri_inbox_destroy(tri_conn_t *conn)
{
    tri_inbox_t *inbox = tri_rings_of(conn)->inbox;

    if (NULL != inbox) {
        conn->context->module->transport->unshare(&inbox->shared);
        free(inbox);
    }
}
