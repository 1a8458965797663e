/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Datagrams for btl_uct's courier, while it has greetings of its own under way. A stranger gets
 * neither a receipt nor a delivery, and is counted.
 */
#include "../../btl_uct/courier.h"
#include "harness.h"

enum { PEER = 5, THEN_COLLECT = 1, THEN_GREET = 2, GREETING_IS_LAST = 4 };

static const memory_config_t config = {0};
static tri_uct_courier_t courier;
static tri_side_address_t address;
static unsigned receipts;

static void count_receipt(TRI_UNUSED int socket, const void *datagram, size_t length)
{
    CHECK_EQUAL(length, sizeof(tri_uct_greeting_t));
    receipts += ((const tri_uct_greeting_t *) datagram)->is_receipt;
}

static void greet(uint8_t lane, bool is_last)
{
    const tri_uct_greeting_t ours = {.version = TRI_WIRE_VERSION, .lane = lane, .joined = is_last};

    CHECK(tri_uct_courier_send(&courier, PEER, &address, &ours, is_last));
}

static void start_courier(void)
{
    fuzz_prepare(1);
    world_start_all(memory_open_modules, &config);
    courier = (tri_uct_courier_t){0};
    CHECK(tri_uct_courier_start(&courier, tri_module_of(btl_of(0))->context,
                                &world.ranks[0].instance, 1000, &address));
    sealed_on_send = count_receipt;
    greet(TRI_LANE_MESSAGES, false);
    greet(TRI_LANE_BULK, true);
}

static void stop_courier(void)
{
    tri_uct_courier_stop(&courier);
    fuzz_finish();
}

static bool is_for_us(const tri_uct_greeting_t *greeting)
{
    return TRI_WIRE_VERSION == greeting->version && courier.token == greeting->token
           && greeting->lane < TRI_UCT_LANES;
}

static void feed(const frame_t *frame)
{
    const uint64_t strangers = courier.strangers;
    tri_uct_greeting_t greeting = {0};

    if (sizeof(greeting) == frame->length) {
        memcpy(&greeting, frame->bytes, sizeof(greeting));
    }
    receipts = 0;
    sealed_deliver(courier.socket, frame->bytes, frame->length);
    sealed_run_events();
    CHECK_EQUAL(courier.strangers - strangers, !is_for_us(&greeting));
    CHECK_EQUAL(receipts, is_for_us(&greeting) && !greeting.is_receipt);
}

static void collect(void)
{
    uint64_t strangers = 0;

    for (tri_uct_delivery_t *delivery = tri_uct_courier_collect(&courier, &strangers), *next;
         NULL != delivery; delivery = next) {
        CHECK(delivery->is_undeliverable
              || (is_for_us(&delivery->greeting) && !delivery->greeting.is_receipt));
        next = delivery->next;
        free(delivery);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input_t input = {data, size};

    start_courier();
    for (frame_t frame; take_frame(&input, &frame);) {
        feed(&frame);
        if (frame.how & THEN_COLLECT) {
            collect();
        }
        if (frame.how & THEN_GREET) {
            greet(TRI_LANE_MESSAGES, frame.how & GREETING_IS_LAST);
        }
    }
    stop_courier();
}

void fuzz_make_seeds(void)
{
    start_courier();
    for (unsigned lane = 0; lane < TRI_UCT_LANES; lane++) {
        tri_uct_greeting_t greeting = {.version = TRI_WIRE_VERSION,
                                       .lane = (uint8_t) lane,
                                       .joined = (uint8_t) lane,
                                       .token = courier.token,
                                       .source = PEER};

        seed_frame(0, &greeting, sizeof(greeting));
        seed_frame(THEN_COLLECT, &greeting, sizeof(greeting));
        greeting.is_receipt = true;
        seed_frame(THEN_GREET, &greeting, sizeof(greeting));
        seed_save("greetings");
    }
    stop_courier();
}
