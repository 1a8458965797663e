/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * btl_openib's handshakes, as rdmacm's private data and as control requests and replies, for a rank
 * that is itself connecting to a lower and a higher one. The first byte chooses the device's form.
 * A sender without the token is counted and told nothing, and costs no queue pair.
 */
#include "harness.h"
#include "verbs_device.h"

enum { LOWER, TARGET, HIGHER, RANKS };
enum { FORM_IWARP = 1, FORM_SRQ = 2, FORM_OOB = 4 };
enum { REQUEST, OOB, ESTABLISHED, REJECTED, DISCONNECTED, UNREACHABLE, WAYS = 8 };
enum { ABOUT_HIGHER = 8, ABOUT_ABANDONED = 16, THEN_PROGRESS = 32 };

static tri_ib_params_t params;
static tri_ib_context_t *context;

static tri_ib_qp_t *qp_to(unsigned rank)
{
    return tri_ib_qp_named(
        tri_map_find(&context->lanes[TRI_LANE_MESSAGES].qps, world.ranks[rank].runtime.self));
}

static void start_connecting(unsigned rank)
{
    isend(TARGET, rank, 8);
    struct rdma_cm_id *id = qp_to(rank)->id;
    if (NULL != id) {
        device_serve_event(context, RDMA_CM_EVENT_ADDR_RESOLVED, id, NULL, 0);
        device_serve_event(context, RDMA_CM_EVENT_ROUTE_RESOLVED, id, NULL, 0);
    }
}

static void set_up(uint8_t form)
{
    const device_config_t config = {&params, form & FORM_IWARP, form & FORM_SRQ};

    tri_params_set_defaults(tri_ib_param_table, &params);
    params.receive_queues = (char *) "S,256,2:S,1024,2";
    params.cpc_include = (form & FORM_OOB) && !config.is_iwarp ? (char *) "direct" : NULL;
    fuzz_prepare(RANKS);
    world.settings.probe_timeout_ms = 0;
    world_start_all(device_open_modules, &config);
    context = tri_ib_context_of(tri_module_of(btl_of(TARGET))->context->worker);
    start_connecting(LOWER);
    start_connecting(HIGHER);
}

static size_t qp_count(void)
{
    return context->lanes[TRI_LANE_MESSAGES].qps.count + context->lanes[TRI_LANE_BULK].qps.count;
}

static bool has_token(const frame_t *frame)
{
    return frame->length >= sizeof(tri_ib_cm_msg_t)
           && 0
                  == memcmp(frame->bytes + offsetof(tri_ib_cm_msg_t, token),
                            &context->module->token, sizeof(uint64_t));
}

/* The fuzz target of the control service covers how these arrive. */
static void feed_oob(const frame_t *frame)
{
    const tri_ib_qp_t *qp = qp_to(frame->how & ABOUT_HIGHER ? HIGHER : LOWER);
    tri_oob_body_t body = {.length = tri_min(frame->length, TRI_OOB_BODY_MAX)};
    tri_oob_body_t other = {.length = sizeof(tri_ib_oob_msg_t)};

    memcpy(body.bytes, frame->bytes, body.length);
    if (TRI_IB_CM_REQUEST == body.bytes[offsetof(tri_ib_cm_msg_t, kind)] || !has_token(frame)
        || NULL == qp || NULL == qp->handle) {
        device_answers += TRI_OK == context->oob.on_request(&context->oob, &body, &other);
        return;
    }
    ((tri_ib_oob_msg_t *) other.bytes)->qp_number = qp->handle->qp_num;
    context->oob.on_reply(&context->oob, qp->by_name.key, &other, &body, NULL);
}

static void feed_listener(const frame_t *frame, bool by_oob)
{
    const uint64_t drops = context->uncounted_drops;
    const size_t qps = qp_count();

    device_answers = 0;
    if (by_oob) {
        feed_oob(frame);
    } else {
        device_serve_event(context, RDMA_CM_EVENT_CONNECT_REQUEST, NULL, frame->bytes,
                           frame->length);
    }
    CHECK(has_token(frame)
          || (0 == device_answers && qps == qp_count() && drops + 1 == context->uncounted_drops));
}

static void feed_qp(const frame_t *frame, enum rdma_cm_event_type type)
{
    const tri_ib_qp_t *qp = qp_to(frame->how & ABOUT_HIGHER ? HIGHER : LOWER);

    /* A request of a later epoch has replaced it. */
    if (NULL == qp) {
        return;
    }
    struct rdma_cm_id *id = frame->how & ABOUT_ABANDONED ? qp->abandoned : qp->id;
    const bool was_connected = qp->is_connected;

    if (NULL != id) {
        device_serve_event(context, type, id, frame->bytes, frame->length);
    }
    CHECK(has_token(frame) || was_connected == qp->is_connected);
}

static void feed(const frame_t *frame)
{
    static const enum rdma_cm_event_type types[WAYS] = {[ESTABLISHED] = RDMA_CM_EVENT_ESTABLISHED,
                                                        [REJECTED] = RDMA_CM_EVENT_REJECTED,
                                                        [DISCONNECTED] = RDMA_CM_EVENT_DISCONNECTED,
                                                        [UNREACHABLE] = RDMA_CM_EVENT_UNREACHABLE};
    const unsigned way = frame->how % WAYS;

    if (REQUEST == way && NULL != context->listener) {
        feed_listener(frame, false);
    } else if (OOB == way && NULL != context->oob.oob) {
        feed_listener(frame, true);
    } else if (way >= ESTABLISHED && way <= UNREACHABLE) {
        feed_qp(frame, types[way]);
    }
    if (frame->how & THEN_PROGRESS) {
        progress(TARGET);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input_t input = {data, size};

    set_up(take_byte(&input));
    for (frame_t frame; take_frame(&input, &frame);) {
        feed(&frame);
    }
    for (int i = 0; i < 3; i++) {
        progress(TARGET);
    }
    fuzz_finish();
}

static void seed_cm_msg(uint8_t how, unsigned source, tri_ib_cm_kind_t kind)
{
    tri_ib_oob_msg_t oob_msg = {tri_ib_cm_msg_make(qp_to(LOWER), kind), 9, 0, IBV_MTU_1024};

    oob_msg.msg.token = world.ranks[TARGET].component.token;
    oob_msg.msg.source_token = world.ranks[source].component.token;
    oob_msg.msg.source = world.ranks[source].runtime.self;
    oob_msg.msg.ctrl = 0;
    oob_msg.msg.pkey = 0xffff;
    seed_frame(how | (HIGHER == source ? ABOUT_HIGHER : 0) | THEN_PROGRESS, &oob_msg,
               OOB == how ? sizeof(oob_msg) : sizeof(oob_msg.msg));
}

void fuzz_make_seeds(void)
{
    static const uint8_t forms[] = {FORM_SRQ, FORM_SRQ | FORM_IWARP, FORM_OOB};

    for (size_t i = 0; i < tri_count_of(forms); i++) {
        const bool is_oob = forms[i] & FORM_OOB;

        set_up(forms[i]);
        for (unsigned source = 0; source < RANKS; source++) {
            seed_byte(forms[i]);
            seed_cm_msg(is_oob ? OOB : REQUEST, source, TRI_IB_CM_REQUEST);
            seed_cm_msg(is_oob ? OOB : REQUEST, source, TRI_IB_CM_REQUEST);
            seed_cm_msg(DISCONNECTED, source, TRI_IB_CM_REQUEST);
            seed_save("request");
        }
        seed_byte(forms[i]);
        seed_cm_msg(is_oob ? OOB : ESTABLISHED, HIGHER, TRI_IB_CM_ACCEPT);
        seed_cm_msg(is_oob ? OOB : REJECTED, LOWER, TRI_IB_CM_LOST_RACE);
        seed_save("answers");
        fuzz_finish();
    }
}
