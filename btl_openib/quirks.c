/* SPDX-License-Identifier: BSD-3-Clause */
/* Workarounds for single drivers. */
#include "credits.h"

#define FIRST_RESEND_NS (2 * TRI_NS_PER_MS)

enum {
    SOFT_IWARP_VENDOR = 0x626d74,
    SOFT_ROCE_VENDOR = 0xffffff,
    CHELSIO_VENDOR = 0x1425,
    MELLANOX_VENDOR = 0x02c9,
    PLACEHOLDER_ENTRIES = 32768,
    RESEND_DOUBLINGS_MAX = 10,
    SIW_SHORT_PAYLOAD = 32,
    SMALLEST_PAGE = 4096,
};

bool tri_ib_is_siw(const tri_ib_port_t *port)
{
    return SOFT_IWARP_VENDOR == port->device.vendor_id;
}

bool tri_ib_is_rxe(const tri_ib_port_t *port)
{
    return SOFT_ROCE_VENDOR == port->device.vendor_id;
}

/* ---- Soft-iWARP (siw) ---- */

/* rdma-core's siw provider takes the mmap offset 0x90000 for an error, and so fails whichever queue
 * the kernel puts there. Create an unused first queue that is large enough to span that offset. */
void tri_ib_siw_occupy_bad_offset(tri_ib_module_t *module)
{
    if (tri_ib_is_siw(&module->port)) {
        module->placeholder = ibv_create_cq(module->port.verbs, PLACEHOLDER_ENTRIES, NULL, NULL, 0);
    }
}

/* siw accepts a connection before it starts to watch the socket, and misses data that arrives in
 * between until more follows. So the active side reads its RTR message back, and resends the
 * message until that read is answered. The peer's driver is unknown, so every iWARP device does
 * this. */
void tri_ib_siw_start_rtr_check(tri_ib_qp_t *qp)
{
    qp->awaits_rtr_readback = qp->module->port.is_iwarp && qp->module->max_reads > 0;
    qp->next_rtr_resend = tri_now_ns() + FIRST_RESEND_NS;
}

/* Returns 0 or an errno. */
int tri_ib_siw_read_rtr(tri_ib_qp_t *qp)
{
    struct ibv_sge piece = {(uintptr_t) &qp->ctrl->rtr_readback, sizeof(tri_ib_credit_update_t),
                            qp->ctrl_mr->lkey};
    struct ibv_send_wr read = {.wr_id = tri_ib_inline_id(qp, false),
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .wr.rdma = {qp->peer_ctrl, qp->peer_ctrl_key}};
    struct ibv_send_wr *refused;

    return tri_ib_post_rtr(qp, &read, &refused);
}

static void siw_resend_rtr(tri_ib_qp_t *qp)
{
    const uint64_t now = tri_now_ns();

    if (now < qp->next_rtr_resend || 0 == tri_ib_free_slots(qp)) {
        return;
    }
    qp->rtr_resends++;
    qp->next_rtr_resend = now + (FIRST_RESEND_NS << tri_min(qp->rtr_resends, RESEND_DOUBLINGS_MAX));
    if (0
        == tri_ib_credits_write_update(qp, tri_ib_inline_id(qp, true), IBV_SEND_SIGNALED,
                                       tri_ib_post_send)) {
        tri_ib_count_posted(qp, 1, tri_ib_inline_retires(qp));
    }
}

/* Completes the RTR exchange if the read has been answered. Otherwise it resends, with backoff. */
void tri_ib_siw_check_rtr(tri_ib_qp_t *qp)
{
    const volatile tri_ib_credit_update_t *readback = &qp->ctrl->rtr_readback;

    tri_assert(qp->awaits_rtr_readback && !qp->rtr_is_done);
    if (0 == readback->inverted) {
        siw_resend_rtr(qp);
        return;
    }
    qp->rtr_is_done = true;
    qp->awaits_rtr_readback = false;
}

/* siw corrupts a payload of up to SIW_SHORT_PAYLOAD bytes that is not inline and whose source
 * crosses a page boundary (siw_try_1seg; Linux commit aac27aa8c5cf fixes it). Returns the bytes
 * before that boundary, or 0 if the payload is safe. The peer serves a read, and its driver and
 * page size are unknown, so every iWARP device splits such a transfer. */
uint32_t tri_ib_siw_split_offset(uint64_t source, size_t length)
{
    const uint32_t head = SMALLEST_PAGE - (uint32_t) (source % SMALLEST_PAGE);

    return length <= SIW_SHORT_PAYLOAD && head < length ? head : 0;
}

/* Sends need no split. A send buffer starts on a cache line, and a control block lies within one
 * page. */
_Static_assert(0 == TRI_CACHE_LINE_MIN % SIW_SHORT_PAYLOAD,
               "a short send crosses no page boundary");

/* A read beyond the QP's limit waits in siw's only transmit slot, and so holds up the answers to
 * the peer's reads (siw_activate_tx_from_sq). If the peer's waits too, both wait for ever. So there
 * the limit must be as large as the send queue. Returns that, or 0 for another driver. */
size_t tri_ib_siw_reads_needed(const tri_ib_port_t *port)
{
    return tri_ib_is_siw(port) ? TRI_IB_SEND_DEPTH : 0;
}

/* If the network drops packets, siw keeps the event thread in rdma_connect for up to two minutes.
 * That thread's timer cannot fire meanwhile, so the polling thread checks the deadlines. */
void tri_ib_siw_check_blocked_connect(tri_ib_context_t *context)
{
    pthread_mutex_lock(&context->setup_lock);
    tri_ib_qp_t *qp = atomic_load(&context->qp_in_connect);
    if (NULL != qp && tri_now_ns() > qp->deadline) {
        tri_ib_qps_check_deadlines(context);
    }
    pthread_mutex_unlock(&context->setup_lock);
}

/* So that this holds up neither the other rails nor the control service, each siw port has an event
 * thread of its own. Returns its name, or NULL for OPAL's shared one. */
const char *tri_ib_siw_event_thread(const tri_ib_module_t *module)
{
    return tri_ib_is_siw(&module->port) ? ibv_get_device_name(module->port.verbs->device) : NULL;
}

/* siw flushes a request never, once or twice, out of order, and at times only when its socket has
 * closed (siw_sq_flush). But it touches no buffer once the change to the error state has returned.
 * So we ignore which request a failed completion names, and fail them all ourselves. */
bool tri_ib_siw_flushes_wrongly(const tri_ib_module_t *module)
{
    return tri_ib_is_siw(&module->port);
}

/* siw has one status for every send that fails, also if the socket was reset (siw_qp_sq_process).
 */
bool tri_ib_siw_has_lost_socket(const tri_ib_module_t *module, enum ibv_wc_status status)
{
    return IBV_WC_LOC_QP_OP_ERR == status && tri_ib_is_siw(&module->port);
}

/* ---- Chelsio (cxgb4) ---- */

/* While completions come out of order, cxgb4 keeps new receives for an SRQ in software. A credit
 * would then be for a receive that the card does not have. */
bool tri_ib_cxgb4_defers_shared_receives(const tri_ib_port_t *port)
{
    return CHELSIO_VENDOR == port->device.vendor_id;
}

/* ---- mlx5 ---- */

/* Only its extended verbs are used unasked. HiSilicon's have gone wrong when a queue wraps, which
 * no short trial finds (rdma-core commits 0067aad0a and 20147f9ab). Pensando's allocate at each
 * send, and Soft-RoCE's have had several faults. */
bool tri_ib_is_mellanox(const tri_ib_port_t *port)
{
    return MELLANOX_VENDOR == port->device.vendor_id;
}

/* With MLX5_SINGLE_THREADED=1, mlx5 takes no locks, and aborts if two threads use a queue at once.
 * Even separate queue pairs may share a doorbell, so tri_ib_driver_enter takes one lock for all. */
void tri_ib_mlx5_init_driver_lock(tri_ib_devices_t *devices)
{
    const char *setting = getenv("MLX5_SINGLE_THREADED");
    pthread_mutexattr_t attributes;

    devices->driver_is_unlocked = NULL != setting && 0 == strcmp(setting, "1");
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&devices->driver_lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}
