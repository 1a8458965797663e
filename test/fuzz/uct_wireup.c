/* SPDX-License-Identifier: BSD-3-Clause */
/* Feeds datagrams to btl_uct's wireup while it has messages of its own pending. A datagram
 * without the token is counted, and causes neither an ack nor an event. */
#include "../../btl_uct/wireup.h"
#include "harness.h"

enum { PEER = 5, THEN_COLLECT = 1, THEN_SEND = 2, MSG_IS_LAST = 4 };

static const memory_config_t config = {0};
static tri_uct_wireup_t wireup;
static tri_udp_address_t address;
static unsigned acks;

static void count_ack(TRI_UNUSED int socket, const void *datagram, size_t length)
{
    CHECK_EQUAL(length, sizeof(tri_uct_wireup_msg_t));
    acks += ((const tri_uct_wireup_msg_t *) datagram)->is_ack;
}

static void send_msg(uint8_t lane, bool is_last)
{
    const tri_uct_wireup_msg_t ours = {
        .version = TRI_WIRE_VERSION, .lane = lane, .is_connected = is_last};

    CHECK(TRI_OK == tri_uct_wireup_send(&wireup, PEER, &address, &ours, is_last));
}

static void start_wireup(void)
{
    fuzz_prepare(1);
    world_start_all(memory_open_modules, &config);
    wireup = (tri_uct_wireup_t){0};
    CHECK(TRI_OK
          == tri_uct_wireup_start(&wireup, tri_module_of(btl_of(0))->context->worker,
                                  &world.ranks[0].component, 1000, &address));
    sealed_on_send = count_ack;
    send_msg(TRI_LANE_MESSAGES, false);
    send_msg(TRI_LANE_BULK, true);
}

static void stop_wireup(void)
{
    tri_uct_wireup_stop(&wireup);
    fuzz_finish();
}

static bool is_for_us(const tri_uct_wireup_msg_t *msg)
{
    return TRI_WIRE_VERSION == msg->version && wireup.token == msg->token
           && msg->lane < TRI_UCT_LANES;
}

static void feed(const frame_t *frame)
{
    const uint64_t dropped = wireup.dropped;
    tri_uct_wireup_msg_t msg = {0};

    if (sizeof(msg) == frame->length) {
        memcpy(&msg, frame->bytes, sizeof(msg));
    }
    acks = 0;
    sealed_deliver(wireup.socket, frame->bytes, frame->length);
    sealed_run_events();
    CHECK_EQUAL(wireup.dropped - dropped, !is_for_us(&msg));
    CHECK_EQUAL(acks, is_for_us(&msg) && !msg.is_ack);
}

static void collect(void)
{
    uint64_t dropped = 0;

    for (tri_uct_wireup_event_t *event = tri_uct_wireup_collect(&wireup, &dropped), *next;
         NULL != event; event = next) {
        CHECK(event->has_timed_out || (is_for_us(&event->msg) && !event->msg.is_ack));
        next = event->next;
        free(event);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input_t input = {data, size};

    start_wireup();
    for (frame_t frame; take_frame(&input, &frame);) {
        feed(&frame);
        if (frame.how & THEN_COLLECT) {
            collect();
        }
        if (frame.how & THEN_SEND) {
            send_msg(TRI_LANE_MESSAGES, frame.how & MSG_IS_LAST);
        }
    }
    stop_wireup();
}

void fuzz_make_seeds(void)
{
    start_wireup();
    for (unsigned lane = 0; lane < TRI_UCT_LANES; lane++) {
        tri_uct_wireup_msg_t msg = {.version = TRI_WIRE_VERSION,
                                    .lane = (uint8_t) lane,
                                    .is_connected = (uint8_t) lane,
                                    .token = wireup.token,
                                    .source = PEER};

        seed_frame(0, &msg, sizeof(msg));
        seed_frame(THEN_COLLECT, &msg, sizeof(msg));
        msg.is_ack = true;
        seed_frame(THEN_SEND, &msg, sizeof(msg));
        seed_save("messages");
    }
    stop_wireup();
}
