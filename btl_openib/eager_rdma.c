/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes into peers' eager RDMA rings, and offers and polls our own. */
#include "eager_rdma.h"

#include "credits.h"

/* ---- The sender ---- */

static TRI_COLD void ring_accept_offer(tri_ib_qp_t *qp)
{
    const tri_ib_ring_offer_t offer =
        *(const volatile tri_ib_ring_offer_t *) &qp->ctrl->incoming.offer;

    if (offer.checksum == tri_ib_offer_checksum(&offer)) {
        /* No write to the ring may come before the offer has been read. */
        tri_ib_acquire_barrier();
        qp->remote_ring = (tri_ib_remote_ring_t){
            .address = offer.address, .key = offer.key, .slots = offer.slots};
    }
}

bool tri_ib_ring_has_room(tri_ib_qp_t *qp)
{
    tri_ib_remote_ring_t *ring = &qp->remote_ring;
    uint32_t freed;

    if (tri_unlikely(0 == ring->slots)) {
        ring_accept_offer(qp);
    }
    /* Read the peer's update at least once for each pass of the ring, and apply it only once.
     * Otherwise an old update would look new after the totals wrap around. */
    if ((0 == ring->next || ring->written - ring->freed == ring->slots)
        && tri_ib_credit_update_read(&qp->ctrl->incoming.slots, &freed)
        && freed != ring->last_update) {
        ring->last_update = freed;
        tri_ib_note_freed(ring, freed);
    }
    return ring->written - ring->freed < ring->slots;
}

tri_status_t tri_ib_ring_write(tri_ib_qp_t *qp, const void *packet, size_t length)
{
    tri_ib_remote_ring_t *ring = &qp->remote_ring;
    tri_ib_frag_header_t header = {.length = (uint32_t) length,
                                   .sends = qp->tx.sent,
                                   .freed = NULL != qp->ring ? qp->ring->freed : 0,
                                   .credit_limit = qp->rx.limit};
    tri_ib_inline_t write = {.opcode = IBV_WR_RDMA_WRITE,
                             .pieces = {{&header, sizeof(header)}, {(void *) packet, length}},
                             .remote = ring->address + (uint64_t) ring->next * TRI_IB_RING_SLOT,
                             .key = ring->key};

    header.checksum = tri_ib_frag_checksum(&header, packet);
    const tri_status_t status = tri_ib_post_inline(qp, &write);
    if (tri_likely(TRI_OK == status)) {
        ring->written++;
        ring->next = ring->next + 1 < ring->slots ? ring->next + 1 : 0;
        qp->rx.advertised = header.credit_limit;
        if (NULL != qp->ring) {
            qp->ring->advertised = header.freed;
        }
    }
    return status;
}

/* ---- The receiver ---- */

static size_t ring_size(const tri_ib_module_t *module)
{
    return (size_t) module->ring_slots * TRI_IB_RING_SLOT;
}

size_t tri_ib_rings_memory(const tri_ib_module_t *module, size_t peers)
{
    return tri_min(peers, module->max_rings) * tri_ib_block_size(ring_size(module));
}

/* Writes to the peer's control block. No operation waits for this write, so a failure fails none.
 * The caller repeats a refused write at a later packet. */
static tri_status_t ctrl_write(tri_ib_qp_t *qp, size_t offset, const void *data, uint32_t length)
{
    const bool signalled = tri_ib_must_signal(qp);
    struct ibv_sge piece = {(uintptr_t) data, length, 0};
    struct ibv_send_wr write = {.wr_id = tri_ib_inline_id(qp, signalled),
                                .sg_list = &piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_INLINE | (signalled ? IBV_SEND_SIGNALED : 0),
                                .wr.rdma = {qp->peer_ctrl + offset, qp->peer_ctrl_key}};
    struct ibv_send_wr *refused;

    if (qp->is_dead || !tri_link_is_up(qp->link)
        || TRI_OK != tri_ib_can_post(qp, 1, TRI_IB_CONTROL_SLOTS)) {
        return TRI_FAILED;
    }
    const int error = tri_ib_post_send(qp, &write, &refused);
    if (0 == error) {
        tri_ib_count_posted(qp, 1, tri_ib_retires_of(write.wr_id));
    } else if (!tri_ib_is_temporary(error)) {
        tri_ib_qp_abort(qp, TRI_IB_FAULT_OF_PATH, "writing to the peer's control block",
                        strerror(error));
    }
    return 0 == error ? TRI_OK : TRI_FAILED;
}

static tri_ib_ring_t *ring_create(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;
    tri_ib_ring_t *ring = calloc(1, sizeof(*ring));

    pthread_mutex_lock(&context->setup_lock);
    const struct ibv_mr *mr = NULL != ring ? tri_ib_writable_add(context, ring_size(qp->module))
                                           : NULL;
    atomic_store(&context->has_events, true);
    pthread_mutex_unlock(&context->setup_lock);

    if (NULL == mr) {
        free(ring);
        return NULL;
    }
    qp->ring_mr = mr;
    *ring = (tri_ib_ring_t){.slot = mr->addr, .qp = qp, .mr = mr};
    tri_poll_set_add(&context->rings, &ring->member, context->polls);
    return ring;
}

void tri_ib_ring_consider(tri_ib_qp_t *qp)
{
    const tri_ib_module_t *module = qp->module;
    tri_ib_context_t *context = qp->context;

    if (NULL == qp->ring && context->rings.count < module->max_rings
        && !context->lacks_ring_memory) {
        qp->small_packets++;
        if (qp->small_packets >= module->params.eager_rdma_threshold) {
            qp->ring = ring_create(qp);
            context->lacks_ring_memory = NULL == qp->ring;
        }
    }
    if (NULL != qp->ring && !qp->ring->is_offered) {
        tri_ib_ring_offer_t offer = {.address = (uintptr_t) qp->ring->mr->addr,
                                     .key = qp->ring->mr->rkey,
                                     .slots = module->ring_slots};

        offer.checksum = tri_ib_offer_checksum(&offer);
        qp->ring->is_offered =
            TRI_OK == ctrl_write(qp, offsetof(tri_ib_ctrl_updates_t, offer), &offer, sizeof(offer));
    }
}

/* Moves to the next slot, and clears the previous one. A slot is cleared this late because a device
 * may store some bytes twice, and could otherwise still be writing to it. The peer hears of a free
 * slot by a post, whose doorbell comes after the zeroes. */
static void ring_advance(tri_ib_ring_t *ring, size_t length)
{
    if (NULL != ring->last_slot) {
        memset(ring->last_slot, 0, ring->last_length);
        ring->freed++;
    }
    ring->last_slot = ring->slot;
    ring->last_length = length;
    ring->slot += TRI_IB_RING_SLOT;
    if (ring->slot == (char *) ring->mr->addr + ring_size(ring->qp->module)) {
        ring->slot = ring->mr->addr;
    }
}

TRI_INLINE bool ring_is_empty(const tri_ib_ring_t *ring)
{
    return 0 == ((const volatile tri_ib_frag_header_t *) ring->slot)->checksum;
}

int tri_ib_ring_read(tri_ib_ring_t *ring)
{
    tri_ib_qp_t *qp = ring->qp;
    tri_worker_t *core = &qp->context->core;
    const uint32_t slots = qp->module->ring_slots;
    tri_ib_frag_header_t header;
    uint32_t count = 0;

    for (; count < slots && !ring_is_empty(ring); count++) {
        char *packet = ring->slot + sizeof(header);

        if (!tri_ib_frag_is_whole(ring->slot, &header)) {
            break;
        }
        /* Sends that the peer posted before this fragment must be delivered first. */
        if (tri_offset_after(header.sends, qp->rx.consumed)) {
            break;
        }

        /* The fragment may report a finished put, whose data must not be read before the
         * fragment. */
        tri_ib_acquire_barrier();
        ring_advance(ring, sizeof(header) + tri_wire_align(header.length));
        ring->member.last_use = qp->context->polls;
        tri_ib_note_freed(&qp->remote_ring, header.freed);
        tri_ib_credits_note_limit(qp, header.credit_limit);
        core->counters.ring_packets++;
        tri_packet_arrived(core, TRI_LANE_MESSAGES, packet, header.length);
    }
    if (ring->freed - ring->advertised >= slots / 2) {
        const tri_ib_credit_update_t update = {ring->freed, ~ring->freed};

        if (TRI_OK
            == ctrl_write(qp, offsetof(tri_ib_ctrl_updates_t, slots), &update, sizeof(update))) {
            ring->advertised = ring->freed;
        }
    }
    return (int) count;
}

static inline int ring_poll(tri_poll_member_t *member)
{
    tri_ib_ring_t *ring = tri_container_of(member, tri_ib_ring_t, member);

    return ring_is_empty(ring) ? 0 : tri_ib_ring_read(ring);
}

int tri_ib_rings_poll(tri_ib_context_t *context, bool every_one)
{
    return tri_unlikely(every_one) ? tri_poll_set_visit(&context->rings, ring_poll)
                                   : tri_poll_set_poll(&context->rings, context->polls, ring_poll);
}

void tri_ib_ring_destroy(tri_ib_qp_t *qp)
{
    if (NULL != qp->ring) {
        tri_poll_set_remove(&qp->context->rings, &qp->ring->member);
        free(qp->ring);
        qp->ring = NULL;
    }
}

static int ring_free(tri_poll_member_t *member)
{
    free(tri_container_of(member, tri_ib_ring_t, member));
    return 0;
}

void tri_ib_rings_free(tri_ib_context_t *context)
{
    (void) tri_poll_set_visit(&context->rings, ring_free);
    context->rings = (tri_poll_set_t){0};
}
