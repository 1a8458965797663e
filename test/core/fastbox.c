/* SPDX-License-Identifier: BSD-3-Clause */
/* Small messages through shared memory. */
#include "opal/mca/common/trident/proto/fastbox.h"
#include "../sim/segments.h"
#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"

static const message_t *expected[20000];
static size_t arrivals;

static void check_turn(const message_t *message)
{
    CHECK(message == expected[arrivals++]);
}

/* Over enough laps for every value of a stale byte to meet the lap that it resembles. */
TEST(a_fastbox_keeps_order_with_packets_and_shows_no_stale_bytes)
{
    static const memory_config_t config = {SHARING, .refuse_percent = 2};
    uint64_t seed = test_setting("TEST_SEED", 1);

    start(2, &config);
    CHECK(send_some(0, 1, ENOUGH_FOR_AN_OFFER));
    /* Positions wrap around on the way. */
    const uint32_t late = 0 - 3 * (uint32_t) TRI_FASTBOX_SIZE;
    tri_fastbox_tx_t *tx = &tri_set_of(endpoint_of(0, 1)->messages)->fastbox->tx;
    tri_fastbox_rx_t *fastbox = &tri_set_of(endpoint_of(1, 0)->messages)->fastbox->rx;
    tx->limit = fastbox->position = tx->position += late;
    fastbox->generation = tri_fastbox_generation(fastbox->position);
    ((tri_fastbox_memory_t *) fastbox->shared.base)->taken = fastbox->position;

    traffic.on_arrival = check_turn;
    for (size_t i = 0; i < tri_count_of(expected); i++) {
        const size_t size = random_below(&seed, 0 == random_below(&seed, 12) ? 5000 : 280);

        expected[i] = isend(0, 1, size);
        /* At times the fastbox fills. */
        if (i % 2000 > 300 && 0 == random_below(&seed, 2)) {
            progress_all(1);
        }
    }
    settle();
    CHECK(counters_of(1).ring_packets > 10000 && counters_of(1).ring_packets < 19900);
    CHECK_EQUAL(counters_of(1).packets_received, counters_of(0).packets_sent);
    finish();
    CHECK_EQUAL(segments_in_use(), 0);
}

/* A position that is never counted would shut the reorder window for good. */
TEST(long_messages_in_a_fastbox_return_all_their_positions)
{
    static const memory_config_t config = {SHARING};
    const unsigned count = 3 * TRI_REORDER_WINDOW / 7;

    start(2, &config);
    CHECK(send_some(0, 1, ENOUGH_FOR_AN_OFFER));
    for (unsigned i = 0; i < count; i++) {
        isend(0, 1, 6 * TRI_POSITION_BYTES);
        progress_all(2);
    }
    settle();
    CHECK(counters_of(1).ring_packets > count - 20);
    CHECK_EQUAL(counters_of(0).reorder_waits, 0);
    finish();
}

TEST(fastboxes_are_limited_and_heard_after_idling)
{
    static const memory_config_t config = {SHARING};

    prepare(5);
    world.settings.max_inboxes = 3;
    world_start_all(memory_open_modules, &config);
    CHECK(!send_some(4, 0, 3) && 0 == segments_in_use());
    for (unsigned peer = 1; peer < 5; peer++) {
        CHECK_EQUAL(send_some(peer, 0, ENOUGH_FOR_AN_OFFER), peer < 4);
    }
    for (unsigned peer = 1; peer < 4; peer++) {
        progress_all(TRI_POLL_SET_IDLE_POLLS + 1);
        CHECK(NULL == tri_module_of(btl_of(0))->context->fastboxes.busy);
        CHECK(send_some(peer, 0, 1));
        CHECK(NULL != tri_module_of(btl_of(0))->context->fastboxes.busy);
    }
    finish();
}

TEST(a_busy_fastbox_does_not_starve_packets)
{
    static const memory_config_t config = {SHARING};

    start(3, &config);
    CHECK(send_some(1, 0, ENOUGH_FOR_AN_OFFER));
    CHECK(!send_some(2, 0, 1));
    const message_t *packet = isend(2, 0, 8);
    for (int i = 0; i < 20; i++) {
        isend(1, 0, 8);
        progress(0);
    }
    CHECK_EQUAL(packet->arrivals, 1);
    finish();
}

TEST(packets_serve_where_a_fastbox_cannot_be_had)
{
    static const memory_config_t configs[] = {{SHARING, .refuses_to_share = true},
                                              {SHARING, .refuses_to_attach = true}};

    for (size_t i = 0; i < tri_count_of(configs); i++) {
        start(2, &configs[i]);
        CHECK(!send_some(0, 1, 2 * ENOUGH_FOR_AN_OFFER));
        finish();
    }
}

TEST(a_fastbox_is_not_written_unless_it_shows_the_peers_token)
{
    static const memory_config_t config = {SHARING};

    start(2, &config);
    while (0 == segments_in_use()) {
        CHECK(!send_some(0, 1, 1));
    }
    const tri_fastbox_rx_t *fastbox = &tri_set_of(endpoint_of(1, 0)->messages)->fastbox->rx;
    ((tri_fastbox_memory_t *) fastbox->shared.base)->token++;
    CHECK(!send_some(0, 1, ENOUGH_FOR_AN_OFFER) && 0 == *fastbox->next);
    finish();
}

TEST(an_oversized_fastbox_message_fails_its_connection)
{
    static const memory_config_t config = {SHARING};

    start(2, &config);
    CHECK(send_some(0, 1, ENOUGH_FOR_AN_OFFER));
    tri_stream_t *stream = endpoint_of(0, 1)->messages;
    tri_fastbox_post(&tri_set_of(stream)->fastbox->tx, stream->sent, 0,
                     TRI_FASTBOX_MESSAGE_MAX + 1);
    progress_all(3);
    CHECK(1 == world.ranks[1].errors && NULL != strstr(world.ranks[1].last_shown, "is damaged"));
    finish();
}

TEST(threads_share_fastboxes)
{
    static const memory_config_t config = {SHARING};

    opal_set_using_threads(true);
    prepare(3);
    world.settings.contexts = 2;
    world_start_all(memory_open_modules, &config);
    threaded_traffic(4, 1500);
    CHECK(counters_of(0).ring_packets > 0);
    finish();
}
