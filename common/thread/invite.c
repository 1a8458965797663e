/* SPDX-License-Identifier: BSD-3-Clause */
#include "invite.h"

#include "../core/peer.h"
#include "../msg/backlog.h"
#include "../msg/packet.h"
#include "../util/event_thread.h"

typedef enum hello { HELLO_FIRST, HELLO_ANSWER } hello_t;

static void open_further(tri_module_t *module, unsigned index)
{
    tri_context_t *context = module->transport->open_context(module, index);

    if (NULL == context) {
        module->refuses_contexts = true;
        tri_verbose(module->instance, TRI_VERBOSE_DEVICES,
                    "%s has no room for a further context; threads will share those that are open",
                    module->caps.device);
        return;
    }
    tri_context_init(context, module, index);
    atomic_store(&module->contexts[index], context);
    atomic_store(&module->context_span, tri_max(atomic_load(&module->context_span), index + 1));
    tri_context_wake(module->context);
}

/* NULL if it cannot be had. */
static tri_context_t *context_at(tri_module_t *module, unsigned index)
{
    tri_setup_lock();
    if (NULL == atomic_load(&module->contexts[index]) && !module->refuses_contexts) {
        open_further(module, index);
    }
    tri_setup_unlock();
    return atomic_load(&module->contexts[index]);
}

static void send_address(tri_conn_t *conn, tri_record_kind_t kind, const tri_context_t *context)
{
    tri_op_t *op = tri_record_make(conn, kind, (uint8_t) context->index, context->address_length);

    if (NULL != op) {
        memcpy(op->segments[0].seg_addr.pval, context->address, context->address_length);
        tri_backlog_submit(op->conn, op, false, 0);
    }
}

static void send_hello(tri_conn_t *conn, hello_t hello)
{
    tri_op_t *op = tri_record_make(conn, TRI_RECORD_HELLO, (uint8_t) hello, 0);

    if (NULL != op) {
        tri_backlog_submit(op->conn, op, false, 0);
    }
}

void tri_invite(tri_peer_t *peer, unsigned index)
{
    const uint16_t bit = (uint16_t) (1U << index);
    tri_context_t *first = peer->module->context;

    if ((atomic_load(&peer->invited) & bit) || (atomic_fetch_or(&peer->invited, bit) & bit)) {
        return;
    }
    const tri_context_t *context = context_at(peer->module, index);
    tri_context_lock(first);
    tri_conn_t *conn = tri_conn_to(peer, first, TRI_LANE_MESSAGES);
    if (NULL != context && NULL != conn) {
        send_address(conn, TRI_RECORD_INVITATION, context);
    }
    tri_context_unlock(first);
}

static void take_hello(tri_conn_t *conn, hello_t hello)
{
    if (HELLO_FIRST == hello) {
        send_hello(conn, HELLO_ANSWER);
    } else if (TRI_CONN_READY == conn->state) {
        conn->is_proven = true;
        atomic_fetch_or(&conn->peer->open, (uint16_t) (1U << conn->context->index));
    }
}

/* Invitations may cross, so the address may be known. */
static void join(tri_conn_t *conn, const tri_conn_t *first, const tri_record_header_t *record)
{
    tri_contact_t *contact = NULL != conn ? tri_conn_contact(conn) : NULL;

    if (NULL == contact || NULL != contact->route) {
        return;
    }
    /* Only as long as the address needs. */
    const size_t size = offsetof(tri_route_t, address) + record->length;
    const tri_route_t route = {.token = first->token,
                               .beacon_is_trusted = tri_conn_pulse(first)->is_trusted,
                               .beacon = tri_conn_pulse(first)->beacon,
                               .address_length = record->length};

    contact->route = malloc(size);
    if (NULL == contact->route) {
        tri_conn_fail(conn, "out of memory");
        return;
    }
    memcpy(contact->route, &route, offsetof(tri_route_t, address));
    memcpy((char *) contact->route + offsetof(tri_route_t, address), record + 1, record->length);
    conn->context->counters.memory += size;
    send_hello(conn, HELLO_FIRST);
    if (NULL != conn->other_lane) {
        tri_conn_activate(conn->other_lane);
    }
}

static void take_address(tri_conn_t *source, const tri_record_header_t *record)
{
    tri_module_t *module = source->context->module;
    tri_peer_t *peer = source->peer;

    /* The peer's token comes with its card. */
    tri_backlog_flush(source);
    if (TRI_CONN_IDLE == source->state || source->state > TRI_CONN_READY
        || module->instance->closing) {
        return;
    }
    tri_context_t *context = context_at(module, record->tag);
    if (NULL == context) {
        return;
    }
    atomic_fetch_or(&peer->invited, (uint16_t) (1U << record->tag));
    if (TRI_RECORD_INVITATION == record->kind) {
        send_address(source, TRI_RECORD_ACCEPTANCE, context);
    }
    tri_context_lock(context);
    join(tri_conn_to(peer, context, TRI_LANE_MESSAGES), source, record);
    tri_context_unlock(context);
    tri_context_wake(context);
}

bool tri_invite_record_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    if (TRI_RECORD_HELLO == record->kind) {
        return 0 == record->length && record->tag <= HELLO_ANSWER;
    }
    return record->kind <= TRI_RECORD_ACCEPTANCE && record->tag > 0
           && record->tag < module->caps.contexts && record->length <= TRI_ADDRESS_MAX;
}

void tri_invite_receive(tri_conn_t *conn, const tri_record_header_t *record)
{
    if (TRI_RECORD_HELLO == record->kind) {
        take_hello(conn, (hello_t) record->tag);
    } else if (0 == conn->context->index) {
        take_address(tri_conn_messages(conn), record);
    }
}
