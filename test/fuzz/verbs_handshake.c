/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * btl_openib's handshakes, as rdmacm's private data and as direct datagrams, for a rank that is
 * itself connecting to a lower and a higher one. The first byte chooses the device's form. A
 * stranger is counted and told nothing, and costs no link.
 */
#include "harness.h"
#include "verbs_device.h"

enum { LOWER, TARGET, HIGHER, RANKS };
enum { FORM_IWARP = 1, FORM_SRQ = 2, FORM_DIRECT = 4 };
enum { REQUEST, DATAGRAM, ESTABLISHED, REJECTED, DISCONNECTED, UNREACHABLE, WAYS = 8 };
enum { ABOUT_HIGHER = 8, ABOUT_ABANDONED = 16, THEN_PROGRESS = 32 };

static tri_ib_params_t params;
static tri_ib_context_t *context;

static void count_datagram(TRI_UNUSED int socket, const void *datagram, size_t length)
{
    CHECK_EQUAL(length, sizeof(tri_direct_hello_t));
    device_answers += TRI_HELLO_REQUEST != ((const tri_hello_t *) datagram)->kind;
}

static tri_ib_link_t *link_to(unsigned rank)
{
    return tri_ib_link_named(
        tri_map_find(&context->lanes[TRI_LANE_MESSAGES].links, world.ranks[rank].directory.self));
}

static void start_connecting(unsigned rank)
{
    isend(TARGET, rank, 8);
    struct rdma_cm_id *id = link_to(rank)->id;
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
    params.cpc_include = (form & FORM_DIRECT) && !config.is_iwarp ? (char *) "direct" : NULL;
    fuzz_prepare(RANKS);
    world.settings.probe_timeout_ms = 0;
    world_start_all(device_open_modules, &config);
    context = tri_ib_context_of(tri_module_of(btl_of(TARGET))->context);
    sealed_on_send = count_datagram;
    start_connecting(LOWER);
    start_connecting(HIGHER);
}

static size_t link_count(void)
{
    return context->lanes[TRI_LANE_MESSAGES].links.count
           + context->lanes[TRI_LANE_BULK].links.count;
}

static bool has_token(const frame_t *frame)
{
    return frame->length >= sizeof(tri_hello_t)
           && 0
                  == memcmp(frame->bytes + offsetof(tri_hello_t, token), &context->module->token,
                            sizeof(uint64_t));
}

static void feed_listener(const frame_t *frame, bool as_datagram)
{
    const uint64_t strangers = context->uncounted_strangers;
    const size_t links = link_count();

    device_answers = 0;
    if (as_datagram) {
        sealed_deliver(context->direct_socket, frame->bytes, frame->length);
        sealed_run_events();
    } else {
        device_serve_event(context, RDMA_CM_EVENT_CONNECT_REQUEST, NULL, frame->bytes,
                           frame->length);
    }
    CHECK(has_token(frame)
          || (0 == device_answers && links == link_count()
              && strangers + 1 == context->uncounted_strangers));
}

static void feed_link(const frame_t *frame, enum rdma_cm_event_type type)
{
    const tri_ib_link_t *link = link_to(frame->how & ABOUT_HIGHER ? HIGHER : LOWER);
    struct rdma_cm_id *id = frame->how & ABOUT_ABANDONED ? link->abandoned : link->id;
    const bool was_connected = link->is_connected;

    if (NULL != id) {
        device_serve_event(context, type, id, frame->bytes, frame->length);
    }
    CHECK(has_token(frame) || was_connected == link->is_connected);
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
    } else if (DATAGRAM == way && context->direct_socket >= 0) {
        feed_listener(frame, true);
    } else if (way >= ESTABLISHED && way <= UNREACHABLE) {
        feed_link(frame, types[way]);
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

static void seed_hello(uint8_t how, unsigned source, tri_hello_kind_t kind)
{
    tri_direct_hello_t datagram = {tri_ib_hello(link_to(LOWER), kind), 9, 0, IBV_MTU_1024};

    datagram.hello.token = world.ranks[TARGET].instance.token;
    datagram.hello.source_token = world.ranks[source].instance.token;
    datagram.hello.source = world.ranks[source].directory.self;
    datagram.hello.mailbox = 0;
    seed_frame(how | (HIGHER == source ? ABOUT_HIGHER : 0) | THEN_PROGRESS, &datagram,
               DATAGRAM == how ? sizeof(datagram) : sizeof(datagram.hello));
}

void fuzz_make_seeds(void)
{
    static const uint8_t forms[] = {FORM_SRQ, FORM_SRQ | FORM_IWARP, FORM_DIRECT};

    for (size_t i = 0; i < tri_count_of(forms); i++) {
        const bool is_direct = forms[i] & FORM_DIRECT;

        set_up(forms[i]);
        for (unsigned source = 0; source < RANKS; source++) {
            seed_byte(forms[i]);
            seed_hello(is_direct ? DATAGRAM : REQUEST, source, TRI_HELLO_REQUEST);
            seed_hello(is_direct ? DATAGRAM : REQUEST, source, TRI_HELLO_REQUEST);
            seed_hello(DISCONNECTED, source, TRI_HELLO_REQUEST);
            seed_save("request");
        }
        seed_byte(forms[i]);
        seed_hello(is_direct ? DATAGRAM : ESTABLISHED, HIGHER, TRI_HELLO_ACCEPT);
        seed_hello(is_direct ? DATAGRAM : REJECTED, LOWER, TRI_HELLO_CROSSED);
        seed_save("answers");
        fuzz_finish();
    }
}
