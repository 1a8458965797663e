/* SPDX-License-Identifier: BSD-3-Clause */
/* Contexts and the progress thread. ThreadSanitizer runs the cases whose names start "threads". */
#include <unistd.h>

#include "../sim/access.h"
#include "fixture.h"

static const memory_config_t rough = {SOCKET_LIKE, .connect_polls = 3, .refuse_percent = 10,
                                      .reorder = true};

static void prepare_threaded(unsigned size, size_t contexts)
{
    opal_set_using_threads(true);
    prepare(size);
    world.settings.contexts = contexts;
}

static void start_threaded(unsigned size, size_t contexts, const memory_config_t *config)
{
    prepare_threaded(size, contexts);
    world_start_all(memory_open_modules, config);
}

static tri_context_t *context_of(unsigned rank, unsigned index)
{
    return tri_module_of(btl_of(rank))->contexts[index];
}

TEST(threads_share_a_context)
{
    start_threaded(3, 1, &rough);
    threaded_traffic(4, 3000);
    CHECK_EQUAL(counters_of(0).contexts, 1);
    finish();
}

TEST(threads_of_a_later_session_get_the_locked_calls)
{
    start(2, &rough);
    connect_pair();
    const mca_btl_base_module_send_fn_t unlocked = btl_of(0)->btl_send;
    opal_set_using_threads(true);
    connect_pair();
    CHECK(unlocked != btl_of(0)->btl_send);
    threaded_traffic(4, 3000);
    finish();
}

TEST(threads_open_a_context_each_on_first_use)
{
    const memory_config_t device = {
        .lane_packet = 512, .connect_polls = 3, .rdma = true, .registered_buffers = true};

    for (unsigned threads = 1; threads <= 8; threads++) {
        start_threaded(3, threads, threads % 2 ? &rough : &device);
        CHECK_EQUAL(counters_of(0).contexts, 1);
        threaded_traffic(threads, 50);
        threaded_traffic(threads, 500);
        CHECK_EQUAL(counters_of(0).contexts, threads);
        for (unsigned index = 0; index < threads; index++) {
            CHECK(context_of(0, index)->counters.messages_sent > 0);
        }
        finish();
    }
}

TEST(threads_of_ranks_with_different_counts_use_what_both_have)
{
    static const size_t wanted[] = {4, 2, 1, 4};
    static const size_t opened[] = {4, 2, 1, 3};
    memory_config_t cramped = rough;

    cramped.contexts_that_open = 3;
    prepare_threaded(5, 4);
    for (unsigned rank = 0; rank < world.size; rank++) {
        world.settings.contexts = wanted[rank % 4];
        CHECK(world_start(rank, memory_open_modules, 3 == rank ? &cramped : &rough));
    }
    threaded_traffic(4, 1000);
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK_EQUAL(counters_of(rank).contexts, opened[rank % 4]);
    }
    finish();
}

static void *send_one(TRI_UNUSED void *argument)
{
    isend(0, 1, 8);
    return NULL;
}

static void *send_thousands(TRI_UNUSED void *argument)
{
    for (int i = 0; i < 10000; i++) {
        isend(0, 1, 8);
    }
    return NULL;
}

/* Rank 1 releases its streams to rank 0 soon after that. */
static bool has_seen_disconnect(void)
{
    const tri_stream_t *stream = endpoint_of(1, 0)->messages;

    return TRI_STREAM_CLOSED == stream->state
           || 1 == tri_module_of(btl_of(1))->context->released_sets.count;
}

/* The calling thread has the first context, and the next thread to come gets the second. */
static void open_two_contexts(const memory_config_t *config)
{
    start_threaded(2, 2, config);
    connect_pair();
    run_threads(2, send_one);
    PROGRESS_UNTIL(0 != endpoint_of(0, 1)->wired_up && 0 != endpoint_of(1, 0)->wired_up);
    settle();
}

TEST(threads_that_stop_leave_no_context_to_starve)
{
    open_two_contexts(&rough);
    run_threads(1, send_thousands);
    CHECK(context_of(0, 1)->counters.messages_sent >= 10000 && !all_completed());
    /* Our own context is never idle meanwhile. */
    const size_t theirs = traffic.sent;
    for (int i = 0; traffic.arrived < traffic.sent; i++) {
        CHECK(i < 10000);
        if (context_of(1, 1)->counters.messages_received < theirs - 10) {
            isend(0, 1, 8);
            isend(1, 0, 8);
        }
        progress_all(1);
    }
    settle();
    finish();
}

static void *send_a_hundred(TRI_UNUSED void *argument)
{
    for (int i = 0; i < 100; i++) {
        isend(0, 1, 8);
    }
    return NULL;
}

TEST(threads_that_only_send_post_what_others_have_left)
{
    const memory_config_t config = {.inject_size = 128};

    open_two_contexts(&config);
    run_threads(1, send_a_hundred);
    const tri_stream_t *stream = tri_peer_messages(endpoint_of(0, 1), context_of(0, 1));
    CHECK(stream->backlog_bytes > 0);
    for (int i = 0; i < 1000; i++) {
        send_message(0, 1, 8, BY_SENDI, TRI_TAG_FIN);
    }
    CHECK_EQUAL(stream->backlog_bytes, 0);
    settle();
    finish();
}

static void fail_our_half(tri_context_t *context)
{
    tri_stream_t *stream = tri_stream_find(context, tri_name_of(&world.ranks[1].proc));

    if (1 == context->index && NULL != stream) {
        tri_stream_fail(stream, "no endpoint could be made");
    }
}

TEST(threads_keep_out_of_a_context_that_works_one_way)
{
    const memory_config_t config = {.inject_size = 128};

    start_threaded(2, 2, &config);
    connect_pair();
    memory_poll_hook = fail_our_half;
    for (int i = 0; i < 3; i++) {
        run_threads(2, send_one);
        progress_all(300);
    }
    settle();
    CHECK(2 == counters_of(0).contexts && 0 == endpoint_of(0, 1)->wired_up);
    finish();
}

/* The peer may be sending there already, while its reply to our ping is still unread. */
TEST(threads_keep_a_link_in_wireup_when_the_peer_finalizes)
{
    const memory_config_t config = {.inject_size = 128};

    open_two_contexts(&config);
    settle();
    tri_context_t *context = context_of(0, 1);
    tri_stream_t *stream = tri_peer_messages(endpoint_of(0, 1), context);
    const size_t links = memory_links;

    tri_context_lock(context);
    tri_set_of(stream)->is_wired_up = false;
    tri_stream_close(stream);
    tri_set_request_review(tri_set_of(stream));
    for (int i = 0; i < 100; i++) {
        (void) tri_context_progress(context);
    }
    tri_context_unlock(context);
    CHECK_EQUAL(memory_links, links);
    finish();
}

static void *progress_often(TRI_UNUSED void *argument)
{
    progress_all(100);
    return NULL;
}

TEST(threads_in_progress_pass_a_locked_context_by)
{
    const memory_config_t config = {.inject_size = 128};

    open_two_contexts(&config);
    const message_t *message = isend(0, 1, 8);
    for (unsigned index = 0; index < 2; index++) {
        tri_context_lock(context_of(1, index));
        run_threads(1, progress_often);
        CHECK_EQUAL(message->arrivals, index);
        tri_context_unlock(context_of(1, index));
    }
    finish();
}

/* Rank 1 sees to its first context at once, and to its second only late. */
static void answer_unevenly(tri_context_t *context)
{
    static unsigned polls;

    if (context->module != tri_module_of(btl_of(0))) {
        return;
    }
    const bool is_late = ++polls > 100;
    for (unsigned index = 0; index <= is_late; index++) {
        tri_context_lock(context_of(1, index));
        tri_context_progress(context_of(1, index));
        tri_context_unlock(context_of(1, index));
    }
    CHECK(is_late || TRI_STREAM_READY == endpoint_of(1, 0)->messages->state);
}

/* The peer may close on hearing it, and would leave the others unanswered. */
TEST(the_disconnect_in_the_first_context_comes_last)
{
    const memory_config_t config = {SOCKET_LIKE};

    open_two_contexts(&config);
    run_threads(1, send_one);
    memory_poll_hook = answer_unevenly;
    btl_of(0)->btl_finalize(btl_of(0));
    memory_poll_hook = NULL;
    CHECK(has_seen_disconnect() && traffic.arrived == traffic.sent);
    finish();
}

static void answer_in_the_first_alone(tri_context_t *context)
{
    if (context->module == tri_module_of(btl_of(0))) {
        tri_context_lock(context_of(1, 0));
        tri_context_progress(context_of(1, 0));
        tri_context_unlock(context_of(1, 0));
    }
}

TEST(finalize_ends_once_the_first_context_has_its_answer)
{
    const memory_config_t config = {SOCKET_LIKE};

    open_two_contexts(&config);
    run_threads(1, send_one);
    world.ranks[0].component.settings.drain_timeout_ms = UINT32_MAX;
    memory_poll_hook = answer_in_the_first_alone;
    btl_of(0)->btl_finalize(btl_of(0));
    memory_poll_hook = NULL;
    CHECK(has_seen_disconnect() && 0 == world.ranks[0].shown);
    PROGRESS_UNTIL(traffic.arrived == traffic.sent);
    finish();
}

enum { ROUNDS = 200 };

static void *put_add_and_flush(void *argument)
{
    const size_t word = 2 + 2 * (uintptr_t) argument;

    for (uint64_t i = 1; i <= ROUNDS; i++) {
        access_t put = {0, 1, 8 * word, 8 * word, 8};
        access_t add = {0, 1, 8 * word + 8, 0, 8};

        windows[0].words[word] = i;
        access_put(&put);
        CHECK_EQUAL(access_fetch(&add, MCA_BTL_ATOMIC_ADD, 1, 0), 0);
        access_flush(0);
        CHECK(1 == put.completions && 1 == add.completions && i == windows[1].words[word]);
    }
    return NULL;
}

TEST(threads_find_their_own_accesses_complete_after_a_flush)
{
    const memory_config_t device = {
        .reorder = true, .rdma = true, .atomics64 = 1U << TRI_ATOMIC_CSWAP};

    for (size_t i = 0; i < 4; i++) {
        start_threaded(2, 1 + i / 2 * 2, i % 2 ? &device : &rough);
        windows_open();
        run_threads(4, put_add_and_flush);
        CHECK_EQUAL(windows[1].words[0], 4 * ROUNDS);
        windows_close();
        finish();
    }
}

static atomic_uint target_polls;

static void count_target_polls(tri_context_t *context)
{
    target_polls += context->module == tri_module_of(btl_of(1));
}

static void wait_for(const access_t *access)
{
    for (const uint64_t limit = world_deadline(); 0 == access->completions; progress(0)) {
        CHECK(tri_now_ns() < limit);
    }
}

static void serve_unaided(const memory_config_t *config)
{
    prepare_threaded(2, 1);
    CHECK(world_start(0, memory_open_modules, config));
    world.settings.progress_thread = true;
    CHECK(world_start(1, memory_open_modules, config));
    memory_poll_hook = count_target_polls;
    windows_open();

    const message_t *message = isend(0, 1, 8);
    for (uint64_t i = 0; i < 20; i++) {
        access_t add = {0, 1, 0, 0, 8};
        access_t get = {0, 1, 8, 8, WINDOW_SIZE - 8};

        CHECK_EQUAL(access_fetch(&add, MCA_BTL_ATOMIC_ADD, 1, 0), 0);
        wait_for(&add);
        access_get(&get);
        wait_for(&get);
        CHECK_EQUAL(windows[0].words[0], i);
    }
    CHECK_EQUAL(message->arrivals, 1);
    if (config->can_sleep) {
        const unsigned before = target_polls;
        usleep(100000);
        CHECK(target_polls - before < 20);
    }
    settle();
    windows_close();
    finish();
}

TEST(threads_for_progress_serve_a_rank_that_stays_away)
{
    serve_unaided(&rough);
    serve_unaided(&(memory_config_t){.inject_size = 128, .can_sleep = true});
}

static atomic_bool should_linger;
static atomic_bool is_lingering;
static atomic_bool has_seen_the_close;

static void linger_in_one_poll(tri_context_t *context)
{
    if (TRI_CALLER_PROGRESS == context->caller && atomic_exchange(&should_linger, false)) {
        is_lingering = true;
        usleep(100000);
        has_seen_the_close = context->module->component->is_closing;
    }
}

TEST(threads_for_progress_end_before_a_close_without_a_drain_begins)
{
    prepare_threaded(2, 1);
    CHECK(world_start(0, memory_open_modules, &rough));
    world.settings.progress_thread = true;
    CHECK(world_start(1, memory_open_modules, &rough));
    memory_poll_hook = linger_in_one_poll;
    isend(1, 0, 8);
    settle();
    should_linger = true;
    for (const uint64_t limit = world_deadline(); !is_lingering; usleep(1000)) {
        CHECK(tri_now_ns() < limit);
    }
    finish();
    CHECK(!has_seen_the_close);
}

TEST(threads_for_progress_take_turns_with_the_others)
{
    memory_config_t config = rough;

    config.can_sleep = true;
    prepare_threaded(2, 2);
    world.settings.progress_thread = true;
    world_start_all(memory_open_modules, &config);
    windows_open();
    threaded_traffic(2, 1000);
    run_threads(2, put_add_and_flush);
    CHECK_EQUAL(windows[1].words[0], 2 * ROUNDS);
    windows_close();
    finish();
}
