/* SPDX-License-Identifier: BSD-3-Clause */
/* Gets through a bounce buffer. Rank 0 receives. */
#include "../sim/segments.h"
#include "fixture.h"
#include "opal/mca/common/trident/proto/fastbox.h"

/* Two gets are timed, and the third offers the buffer. */
enum { GETS_BEFORE_A_TRIAL = 3, SIZE = 300001 };

static transfer_t *announced;

static void start_announced(TRI_UNUSED const message_t *message)
{
    traffic.on_arrival = NULL;
    start_transfer(announced);
}

/* As in a rendezvous, the get starts within the poll that finds the sender's message. */
static transfer_t *announce_get(void)
{
    announced = prepare_transfer(0, 1, false, SIZE);
    traffic.on_arrival = start_announced;
    isend(1, 0, 8);
    return announced;
}

static void get_and_settle(void)
{
    const transfer_t *get = announce_get();

    PROGRESS_UNTIL(1 == get->completions);
    settle();
    progress_all(2);
}

static void earn_a_fastbox(void)
{
    CHECK(send_some(1, 0, ENOUGH_FOR_AN_OFFER));
}

static void get_until_a_trial(void)
{
    for (int i = 0; i < GETS_BEFORE_A_TRIAL; i++) {
        get_and_settle();
    }
}

static void finish_and_check_segments(void)
{
    finish();
    CHECK_EQUAL(segments_in_use(), 0);
}

static void *serve(void *stop)
{
    while (!atomic_load((atomic_bool *) stop)) {
        progress(1);
    }
    return NULL;
}

TEST(threads_copy_into_and_out_of_a_bounce_buffer)
{
    static const memory_config_t config = {SHARING, .rdma = true};
    atomic_bool stop = false;
    pthread_t sender;

    opal_set_using_threads(true);
    prepare(2);
    world.settings.bounce_wait_us = 10000000;
    world_start_all(memory_open_modules, &config);
    earn_a_fastbox();
    get_until_a_trial();

    const transfer_t *get = announce_get();
    CHECK_EQUAL(pthread_create(&sender, NULL, serve, &stop), 0);
    while (NULL != traffic.on_arrival) {
        progress(0);
    }
    CHECK(1 == get->completions && SIZE == counters_of(0).bounced_bytes);
    atomic_store(&stop, true);
    pthread_join(sender, NULL);
    settle();
    finish_and_check_segments();
}

static tri_bounce_memory_t *buffer_as_the_sender_sees_it(void)
{
    return tri_set_of(endpoint_of(1, 0)->messages)->fastbox->bounce_tx.base;
}

TEST(a_sender_ignores_a_bounce_request_that_it_sees_too_late)
{
    static const memory_config_t config = {SHARING, .rdma = true};

    start(2, &config);
    earn_a_fastbox();
    get_until_a_trial();
    const uint64_t packets = counters_of(1).packets_received;
    get_and_settle();
    CHECK_EQUAL(counters_of(1).packets_received, packets + 1);
    CHECK(0 == buffer_as_the_sender_sees_it()->filled && 0 == counters_of(0).bounced_bytes);
    finish_and_check_segments();
}

TEST(gets_go_on_where_a_bounce_buffer_cannot_be_had)
{
    for (int i = 0; i < 2; i++) {
        memory_config_t config = {SHARING, .rdma = true};

        start(2, &config);
        /* Without a fast box, no bounce buffer would be offered at all. */
        earn_a_fastbox();
        config.refuses_to_share = 0 == i;
        config.refuses_to_attach = 1 == i;
        get_until_a_trial();
        get_until_a_trial();
        CHECK(0 == counters_of(0).bounced_bytes && 0 == counters_of(0).software_gets);
        finish_and_check_segments();
    }
}
