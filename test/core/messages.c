/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending: when a message goes, when it completes, and what it shares a packet with. */
#include <unistd.h>

#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"

TEST(every_size_arrives_by_every_way)
{
    const memory_config_t config = {SOCKET_LIKE, .message_size = 2304};

    start(2, &config);
    for (size_t size = 0; size <= btl_of(0)->btl_eager_limit - MESSAGE_HEADER; size++) {
        for (send_way_t way = 0; way < WAY_COUNT; way++) {
            send_message(0, 1, size, way, TRI_TAG_MATCH);
            progress_all(size % 2);
        }
    }
    settle();
    finish();
}

TEST(first_message_goes_at_once_and_followers_share_a_packet)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    connect_pair();
    const uint64_t before = counters_of(0).packets_sent;
    const message_t *first = isend(0, 1, 8);
    CHECK_EQUAL(first->completions, 1);
    for (int i = 0; i < 63; i++) {
        CHECK_EQUAL(isend(0, 1, 8)->completions, 0);
    }
    progress(1);
    CHECK_EQUAL(first->arrivals, 1);

    progress(0);
    CHECK(all_completed());
    CHECK_EQUAL(counters_of(0).packets_sent - before, 2);
    settle();
    finish();
}

TEST(a_message_after_a_pause_is_not_held)
{
    const memory_config_t config = {SOCKET_LIKE};

    prepare(2);
    world.settings.coalesce_gap_us = 100;
    world_start_all(memory_open_modules, &config);
    connect_pair();
    for (int i = 0; i < 4; i++) {
        const message_t *message = isend(0, 1, 8);
        progress(1);
        CHECK_EQUAL(message->arrivals, 1);
        usleep(1000);
    }
    settle();
    finish();
}

TEST(a_control_message_is_never_held)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    connect_pair();
    isend(0, 1, 8);
    isend(0, 1, 8);
    send_message(0, 1, 24, BY_SENDI, TRI_TAG_FIN);
    progress(1);
    CHECK_EQUAL(traffic.arrived, traffic.sent);
    settle();
    finish();
}

TEST(coalescing_can_be_turned_off)
{
    const memory_config_t config = {SOCKET_LIKE};

    prepare(2);
    world.settings.coalesce_limit = 0;
    world_start_all(memory_open_modules, &config);
    connect_pair();
    for (int i = 0; i < 20; i++) {
        CHECK_EQUAL(isend(0, 1, 8)->completions, 1);
    }
    CHECK_EQUAL(counters_of(0).packets_sent, counters_of(0).messages_sent);
    settle();
    finish();
}

static void start_unbuffered(const memory_config_t *config)
{
    prepare(2);
    world.settings.buffer_limit = 0;
    world_start_all(memory_open_modules, config);
    connect_pair();
}

/* The sender fills the path, takes its completions, and is never heard from again. */
TEST(complete_means_handed_over)
{
    const memory_config_t config = {SOCKET_LIKE};
    static const size_t sizes[] = {8, 80, 3000, 16000};

    for (size_t i = 0; i < tri_count_of(sizes); i++) {
        start_unbuffered(&config);
        for (size_t bytes = 0; bytes < 3 * SOCKET_CAPACITY;
             bytes += sizes[i] + TRI_PACKET_OVERHEAD) {
            isend(0, 1, sizes[i]);
            progress(0);
        }
        const size_t completed = traffic.completed;
        CHECK(completed > SOCKET_CAPACITY / 2 / (sizes[i] + 64) && completed < traffic.sent);
        for (int polls = 0; polls < 10; polls++) {
            progress(1);
        }
        CHECK(traffic.arrived >= completed);
        settle();
        finish();
    }
}

TEST(a_send_that_rdma_delays_waits_for_the_receiver)
{
    memory_config_t config = {SOCKET_LIKE, .rdma = true};
    static char buffer[4096];

    start_unbuffered(&config);
    mca_btl_base_module_t *btl = btl_of(0);
    mca_btl_base_registration_handle_t *handle = btl->btl_register_mem(
        btl, endpoint_of(0, 1), buffer, sizeof(buffer), MCA_BTL_REG_FLAG_REMOTE_READ);
    for (config.completion_polls = 0; config.completion_polls <= 2; config.completion_polls += 2) {
        const message_t *message = isend(0, 1, 8);
        CHECK_EQUAL(message->completions, 0);
        for (int i = 0; i < 5; i++) {
            progress(0);
        }
        CHECK_EQUAL(message->completions, 0 == config.completion_polls);
        settle();
    }

    btl->btl_deregister_mem(btl, handle);
    CHECK_EQUAL(isend(0, 1, 8)->completions, 1);
    settle();
    finish();
}

TEST(a_sender_runs_only_so_far_ahead)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    connect_pair();
    for (int i = 0; i < 700; i++) {
        isend(0, 1, 10000);
        progress(0);
    }
    CHECK(counters_of(0).bytes_sent < TRI_FLOW_WINDOW + 2 * SOCKET_CAPACITY);
    CHECK(NULL == tri_module_of(btl_of(0))->context->active);
    settle();
    finish();
}

TEST(replies_carry_the_confirmations)
{
    const memory_config_t config = {SOCKET_LIKE, .message_size = 64 * TRI_KIB};

    start(2, &config);
    for (unsigned i = 0; i < 100; i++) {
        const message_t *message = isend(i % 2, 1 - i % 2, 60000);
        progress(i % 2);
        while (0 == message->arrivals) {
            progress(1 - i % 2);
        }
    }
    /* Those messages fill one block of the reorder window, whose credit needs an ack. */
    CHECK_EQUAL(counters_of(0).packets_sent, 50 + 1);
    settle();
    finish();
}

TEST(offsets_wrap_around)
{
    const memory_config_t config = {SOCKET_LIKE, .reorder = true};
    uint64_t seed = 1;

    start(2, &config);
    connect_pair();
    for (unsigned rank = 0; rank < 2; rank++) {
        tri_stream_t *stream = endpoint_of(rank, 1 - rank)->messages;
        uint32_t *const offsets[] = {&stream->sent,       &stream->acked,
                                     &stream->ack_wanted, &stream->received,
                                     &stream->ack_sent,   &stream->peer_ack_wanted};
        for (size_t i = 0; i < tri_count_of(offsets); i++) {
            *offsets[i] -= 200000;
        }
    }
    random_traffic(&seed, 2000);
    settle();
    CHECK(endpoint_of(0, 1)->messages->sent < UINT32_MAX / 2);
    finish();
}

static void echo(const message_t *message)
{
    if (traffic.sent < 500) {
        isend(message->to, message->from, message->size + 1);
        transfer(message->to, message->from, traffic.sent % 2, 100);
        progress(message->to);
    }
}

TEST(callbacks_may_call_back_in)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    traffic.on_arrival = echo;
    isend(0, 1, 0);
    isend(0, 1, 0);
    settle();
    CHECK_EQUAL(traffic.arrived, 500);
    finish();
}

TEST(a_handler_that_overruns_its_message_harms_no_other)
{
    const memory_config_t config = {.connect_polls = 2};

    start(2, &config);
    for (int i = 0; i < 3; i++) {
        send_message(0, 1, 32 - MESSAGE_HEADER, BY_SENDI, TRI_TAG_CID);
        isend(0, 1, 8);
    }
    settle();
    CHECK_EQUAL(counters_of(0).packets_sent, 1);
    finish();
}

TEST(refusals_are_retried_and_counted)
{
    const memory_config_t config = {SOCKET_LIKE, .refuse_percent = 90};

    start(2, &config);
    for (size_t i = 0; i < 300; i++) {
        isend(0, 1, i * 40);
    }
    settle();
    CHECK(counters_of(0).retries > 0);
    finish();
}

TEST(a_pipeline_is_refused_only_while_a_completion_is_due)
{
    const memory_config_t config = {.connect_polls = 1};
    static char data[16000];
    opal_convertor_t convertor;
    size_t size = sizeof(data);

    start(2, &config);
    mca_btl_base_module_t *btl = btl_of(0);
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(local_convertor, &opal_datatype_uint1, size, data, 0,
                                             &convertor);
    for (int i = 0; i < 100; i++) {
        isend(0, 1, sizeof(data));
    }
    CHECK(NULL == btl->btl_prepare_src(btl, endpoint_of(0, 1), &convertor, 0, 32, &size, 0));
    settle();
    mca_btl_base_descriptor_t *des = btl->btl_prepare_src(btl, endpoint_of(0, 1), &convertor, 0, 32,
                                                          &size, 0);
    CHECK(NULL != des);
    btl->btl_free(btl, des);
    CHECK(NULL == btl->btl_alloc(btl, endpoint_of(0, 1), 0, btl->btl_max_send_size + 1, 0));
    finish();

    /* A backlog of buffered sends is as long, but they have all completed. */
    const memory_config_t full = {SOCKET_LIKE, .refuse_percent = 100};
    start(2, &full);
    btl = btl_of(0);
    for (int i = 0; i < 100; i++) {
        isend(0, 1, sizeof(data));
    }
    PROGRESS_UNTIL(all_completed());
    des = btl->btl_prepare_src(btl, endpoint_of(0, 1), &convertor, 0, 32, &size, 0);
    CHECK(NULL != des);
    btl->btl_free(btl, des);
    OBJ_DESTRUCT(&convertor);
    finish();
}

TEST(the_first_fragment_of_a_rendezvous_obeys_max_send_size)
{
    const memory_config_t config = {SOCKET_LIKE};

    prepare(1);
    world.settings.eager_limit = 4096;
    world.settings.max_send_size = 1024;
    world_start_all(memory_open_modules, &config);
    CHECK(btl_of(0)->btl_eager_limit > 1024 && 1024 == btl_of(0)->btl_rndv_eager_limit);
    finish();
}

TEST(steady_traffic_allocates_nothing)
{
    const memory_config_t config = {SOCKET_LIKE};
    uint64_t memory = 0;

    start(2, &config);
    for (int round = 0; round < 200; round++) {
        for (int i = 0; i < 64; i++) {
            isend(0, 1, 8);
        }
        settle();
        memory = 2 == round ? counters_of(0).memory : memory;
    }
    CHECK(memory > 0);
    CHECK_EQUAL(counters_of(0).memory, memory);
    finish();
}
