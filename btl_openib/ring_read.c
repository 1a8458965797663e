/* SPDX-License-Identifier: BSD-3-Clause */
/* Offering rings, and polling them. */
#include "post.h"
#include "ring.h"
#include "seal.h"

static size_t ring_size(const tri_ib_module_t *module)
{
    return (size_t) module->ring_slots * TRI_RING_SLOT;
}

size_t tri_ib_rings_memory(const tri_ib_module_t *module, size_t peers)
{
    return tri_min(peers, module->max_rings) * tri_ib_block_size(ring_size(module));
}

/* Nothing waits for such mail, so it fails no work. One that is refused for now is written at a
 * later packet. */
static bool write_mail(tri_ib_link_t *link, size_t offset, const void *mail, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t) mail, length, 0};
    struct ibv_send_wr write = {.sg_list = &piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .wr.rdma = {link->peer_mailbox + offset, link->peer_mailbox_key}};
    struct ibv_send_wr *refused;

    if (link->is_dead || TRI_CONN_READY != link->conn->state
        || TRI_OK != tri_ib_can_post(link, 1, TRI_IB_CONTROL_SLOTS)) {
        return false;
    }
    tri_ib_make_inline(link, &write);

    const int error = tri_ib_post_send(link, &write, &refused);
    if (0 == error) {
        tri_ib_count_posted(link, 1, tri_ib_retires_of(write.wr_id));
    } else if (!tri_ib_is_temporary(error)) {
        tri_ib_link_broke(link, "writing to the peer's mailbox", strerror(error));
    }
    return 0 == error;
}

static tri_ib_ring_t *create(tri_ib_link_t *link)
{
    tri_ib_context_t *context = link->context;
    tri_ib_ring_t *ring = calloc(1, sizeof(*ring));

    pthread_mutex_lock(&context->setup_lock);
    const struct ibv_mr *mr = NULL != ring ? tri_ib_writable_add(context, ring_size(link->module))
                                           : NULL;
    atomic_store(&context->has_news, true);
    pthread_mutex_unlock(&context->setup_lock);

    if (NULL == mr) {
        free(ring);
        return NULL;
    }
    *ring = (tri_ib_ring_t){.slot = mr->addr, .link = link, .mr = mr};
    tri_rota_add(&context->rings, &ring->member, context->core.polls);
    return ring;
}

void tri_ib_ring_consider(tri_ib_link_t *link)
{
    const tri_ib_module_t *module = link->module;
    tri_ib_context_t *context = link->context;

    if (NULL == link->ring && context->rings.count < module->max_rings
        && !context->lacks_ring_memory
        && ++link->small_packets >= module->params.eager_rdma_threshold) {
        link->ring = create(link);
        context->lacks_ring_memory = NULL == link->ring;
    }
    if (NULL != link->ring && !link->ring->is_offered) {
        tri_ring_offer_t offer = {.address = (uintptr_t) link->ring->mr->addr,
                                  .key = link->ring->mr->rkey,
                                  .slots = module->ring_slots};

        offer.check = tri_ib_offer_check(&offer);
        link->ring->is_offered = write_mail(link, offsetof(tri_mail_t, offer), &offer,
                                            sizeof(offer));
    }
}

/* A slot is cleared only at the next frame. A device's copy may store some bytes twice, and could
 * otherwise still be at it. */
static void step(tri_ib_ring_t *ring, size_t length)
{
    if (NULL != ring->last_slot) {
        memset(ring->last_slot, 0, ring->last_length);
        ring->freed++;
    }
    ring->last_slot = ring->slot;
    ring->last_length = length;
    ring->slot += TRI_RING_SLOT;
    if (ring->slot == (char *) ring->mr->addr + ring_size(ring->link->module)) {
        ring->slot = ring->mr->addr;
    }
}

TRI_INLINE bool is_empty(const tri_ib_ring_t *ring)
{
    return 0 == ((const volatile tri_frame_header_t *) ring->slot)->check;
}

int tri_ib_ring_read(tri_ib_ring_t *ring)
{
    tri_ib_link_t *link = ring->link;
    tri_context_t *core = &link->context->core;
    const uint32_t slots = link->module->ring_slots;
    tri_frame_header_t header;
    uint32_t count = 0;

    for (; count < slots && !is_empty(ring) && tri_ib_frame_is_whole(ring->slot, &header)
           && !tri_offset_after(header.sends, link->consumed);
         count++) {
        char *packet = ring->slot + sizeof(header);

        /* The frame may announce a put, whose data must not be read before it. */
        atomic_thread_fence(memory_order_acquire);
        step(ring, sizeof(header) + tri_wire_align(header.length));
        ring->member.last_use = core->polls;
        tri_ib_note_freed(&link->remote_ring, header.freed);
        tri_ib_note_granted(link, header.granted);
        core->counters.ring_packets++;
        tri_packet_arrived(core, TRI_LANE_MESSAGES, packet, header.length);
    }
    if (ring->freed - ring->told >= slots / 2) {
        const tri_grant_t grant = {ring->freed, ~ring->freed};

        if (write_mail(link, offsetof(tri_mail_t, slots), &grant, sizeof(grant))) {
            ring->told = grant.granted;
        }
    }
    return (int) count;
}

static inline int look(tri_rota_member_t *member)
{
    tri_ib_ring_t *ring = tri_container_of(member, tri_ib_ring_t, member);

    return is_empty(ring) ? 0 : tri_ib_ring_read(ring);
}

int tri_ib_rings_poll(tri_ib_context_t *context, bool every_one)
{
    return tri_unlikely(every_one) ? tri_rota_visit(&context->rings, look)
                                   : tri_rota_poll(&context->rings, context->core.polls, look);
}

static int release(tri_rota_member_t *member)
{
    free(tri_container_of(member, tri_ib_ring_t, member));
    return 0;
}

void tri_ib_rings_free(tri_ib_context_t *context)
{
    (void) tri_rota_visit(&context->rings, release);
    context->rings = (tri_rota_t){0};
}
