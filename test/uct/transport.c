/* SPDX-License-Identifier: BSD-3-Clause */
/* The real btl_uct and the real core in one process, on the transports in TEST_TRANSPORTS. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../btl_uct/btl_uct.h"
#include "../sim/links.h"
#include "../sim/startup.h"
#include "../support/rlimits.h"
#include "opal/mca/common/trident/btl/btl.h"

#include <ucm/api/ucm.h>

static tri_uct_params_t params;

static void prepare(unsigned size)
{
    tri_params_set_defaults(tri_uct_param_table, &params);
    params.transports = getenv("TEST_TRANSPORTS");
    params.device_include = getenv("TEST_DEVICE");
    world_prepare(size);
    world.settings.coalesce_gap_us = 1000000;
    traffic_begin();
}

static void start(unsigned size)
{
    prepare(size);
    world_start_all(tri_uct_open_modules, &params);
}

static tri_uct_module_t *module_of(unsigned rank)
{
    return (tri_uct_module_t *) tri_module_of(btl_of(rank))->device;
}

static void open_in_job_of(tri_component_t *component, const void *job_size)
{
    component->runtime->job_size = *(const unsigned *) job_size;
    tri_uct_open_modules(component, &params);
}

/* Under the profile of a ConnectX. btl_openib's exclusivity is 1282. */
TEST(profile_dc_wins_in_a_large_job)
{
    static const unsigned job_sizes[] = {2, 59, 61, 512, 513};

    prepare(tri_count_of(job_sizes));
    world.settings.failover = true;
    world.settings.peer_timeout_ms = 30000;
    params.memory_domains = (char *) "mlx5_0";
    for (unsigned rank = 0; rank < world.size; rank++) {
        const bool is_large = job_sizes[rank] > 60;

        CHECK(world_start(rank, open_in_job_of, &job_sizes[rank]));
        CHECK(0 == strcmp(module_of(rank)->core.caps.protocol, is_large ? "dc_mlx5" : "rc_mlx5"));
        CHECK_EQUAL(btl_of(rank)->btl_exclusivity > 1282, job_sizes[rank] > 512);
    }
    traffic_end();
}

TEST(random_traffic)
{
    start(3);
    run_random_traffic((unsigned) test_setting("TEST_STEPS", 3000));
}

TEST(crossed_connects_make_one_endpoint_a_peer)
{
    start(4);
    for (unsigned i = 0; i < world.size * world.size; i++) {
        if (i / world.size != i % world.size) {
            isend(i / world.size, i % world.size, 8);
        }
    }
    settle();
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK_EQUAL(module_of(rank)->first.links_by_ep.count, world.size - 1);
    }
    traffic_end();
}

static bool has_no_endpoint(unsigned rank)
{
    return 0 == module_of(rank)->first.links_by_ep.count && NULL == module_of(rank)->first.idle_eps;
}

TEST(links_are_replaced_in_random_traffic)
{
    start(3);
    check_links_are_replaced(60);
    traffic_end();
}

TEST(ranks_part_and_meet_again)
{
    start(2);
    part_and_meet_again(8, has_no_endpoint);
    traffic_end();
}

TEST(peers_that_finalize_are_released)
{
    start(3);
    outlive_peers(has_no_endpoint);
    traffic_end();
}

TEST(a_busy_peer_gets_a_fast_box_on_shared_memory_alone)
{
    start(2);
    for (size_t size = 0; size < 40; size++) {
        isend(0, 1, size);
        settle();
    }
    CHECK_EQUAL(counters_of(1).ring_packets > 0,
                TRI_DEVICE_MEMORY == module_of(1)->core.caps.device_type);
    traffic_end();
}

/* The core would have to copy any other. */
TEST(network_packets_arrive_aligned)
{
    start(2);
    isend(0, 1, 8);
    settle();
    /* The first may have followed a message of UCX's own. */
    tri_context_t *context = tri_module_of(btl_of(1))->context;
    free(context->aligned_packet);
    context->aligned_packet = NULL;
    context->aligned_capacity = 0;
    for (size_t size = 1; size + MESSAGE_HEADER < btl_of(0)->btl_eager_limit; size *= 3) {
        for (send_way_t way = 0; way < WAY_COUNT; way++) {
            send_message(0, 1, size, way, TRI_TAG_MATCH);
        }
        settle();
    }
    CHECK(NULL == context->aligned_packet);
    traffic_end();
}

static void answer(const message_t *message)
{
    if (0 == message->from) {
        isend(1, 0, 8);
    }
}

TEST(a_first_packet_may_be_answered_as_it_arrives)
{
    start(2);
    traffic.on_arrival = answer;
    isend(0, 1, 8);
    PROGRESS_UNTIL(2 == traffic.arrived);
    settle();
    traffic_end();
}

TEST(every_size_of_put_and_get_is_visible_when_it_completes)
{
    start(2);
    isend(1, 0, 8);
    settle();
    for (size_t size = 1; size <= TRI_MIB; size += 1 + size / 2) {
        transfer(0, 1, true, size);
        transfer(0, 1, false, size);
        settle();
    }
    CHECK(module_of(0)->core.caps.can_put == (0 == counters_of(0).software_puts));
    traffic_end();
}

TEST(a_first_put_may_be_half_read_when_its_target_connects)
{
    start(2);
    isend(0, 1, 8);
    transfer(0, 1, true, TRI_MIB);
    settle();
    traffic_end();
}

TEST(a_peer_that_finalized_while_we_computed_is_no_failure)
{
    prepare(2);
    world.settings.drain_timeout_ms = 50;
    world_start_all(tri_uct_open_modules, &params);
    const message_t *message = isend(0, 1, 8);
    while (0 == message->completions) {
        progress(1);
        progress(0);
    }
    while (0 == message->arrivals) {
        progress(1);
    }
    btl_of(1)->btl_finalize(btl_of(1));
    progress_all(1000);
    CHECK_EQUAL(world.ranks[0].errors + world.ranks[0].shown, 0);
    traffic_end();
}

TEST(a_peer_that_finalized_before_we_read_its_message_is_no_failure)
{
    prepare(2);
    world.settings.drain_timeout_ms = 50;
    world_start_all(tri_uct_open_modules, &params);
    const bool needs_the_receiver = TRI_DEVICE_MEMORY != module_of(0)->core.caps.device_type;
    if (needs_the_receiver) {
        isend(0, 1, 8);
        settle();
    }
    const message_t *message = isend(0, 1, 8);
    while (0 == message->completions) {
        progress(0);
    }
    btl_of(0)->btl_finalize(btl_of(0));
    PROGRESS_UNTIL(1 == message->arrivals);
    progress_all(1000);
    CHECK_EQUAL(world.ranks[1].errors + world.ranks[1].shown, 0);
    traffic_end();
}

TEST(network_work_for_a_peer_that_vanished_fails_and_names_it)
{
    start(3);
    isend(0, 1, 8);
    isend(0, 2, 8);
    settle();
    tri_component_close(&world.ranks[1].component);
    for (int i = 0; i < 600; i++) {
        isend(0, 1, 3000);
    }
    /* Buffered sends may complete before the failure shows. */
    PROGRESS_UNTIL(all_completed() && world.ranks[0].errors > 0);
    CHECK(1 == world.ranks[0].errors && &world.ranks[1].proc == world.ranks[0].blamed);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "lost its connection to rank 1"));
    isend(0, 2, 8);
    check_only_failures_between(0, 1);
    traffic_end();
}

TEST(network_a_peer_that_closed_while_idle_fails_the_next_work)
{
    start(2);
    isend(0, 1, 8);
    settle();
    tri_component_close(&world.ranks[1].component);
    progress_all(10000);
    isend(0, 1, 8);
    PROGRESS_UNTIL(all_completed() && 1 == world.ranks[0].errors);
    check_only_failures_between(0, 1);
    traffic_end();
}

TEST(network_a_message_lost_with_its_path_is_reported)
{
    start(2);
    isend(0, 1, 8);
    isend(1, 0, 8);
    settle();
    if (TRI_DEVICE_TCP == module_of(0)->core.caps.device_type) {
        isend(0, 1, 8);
        tri_component_close(&world.ranks[1].component);
    } else {
        tri_component_close(&world.ranks[1].component);
        isend(0, 1, 8);
    }
    PROGRESS_UNTIL(1 == world.ranks[0].errors);
    traffic_end();
}

/* The message then lies in rank 0's socket, because rank 0 has not polled. */
static const message_t *send_unread(unsigned from)
{
    const message_t *message = isend(from, 0, 8);

    while (0 == message->completions) {
        progress(from);
    }
    return message;
}

static void pass_on(const message_t *message)
{
    if (2 == message->from) {
        isend(0, 1, 8);
        isend(0, 1, btl_of(0)->btl_eager_limit / 2);
    }
}

/* Rank 0's next poll finds a packet and, behind it, the end of the socket that it then sends on. */
TEST(network_an_arrival_may_be_passed_on_to_a_peer_that_has_just_vanished)
{
    start(3);
    for (unsigned peer = 1; peer < world.size; peer++) {
        isend(0, peer, 8);
        settle();
        isend(peer, 0, 8);
        settle();
    }
    progress_all(100);
    const message_t *message = send_unread(2);
    /* A socket that closes with something unread is reset. */
    isend(0, 1, 8);
    traffic.on_arrival = pass_on;
    tri_component_close(&world.ranks[1].component);
    PROGRESS_UNTIL(1 == message->arrivals && all_completed() && 1 == world.ranks[0].errors);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "lost its connection to rank 1"));
    check_only_failures_between(0, 1);
    traffic_end();
}

/* A program that tests its requests now and then must not need a call for each peer. */
TEST(network_two_polls_serve_many_peers)
{
    enum { RANKS = 8 };
    const message_t *messages[RANKS];

    start(RANKS);
    for (unsigned peer = 1; peer < RANKS; peer++) {
        isend(peer, 0, 8);
        settle();
    }
    progress_all(100);
    for (unsigned peer = 1; peer < RANKS; peer++) {
        messages[peer] = send_unread(peer);
    }
    progress(0);
    progress(0);
    for (unsigned peer = 1; peer < RANKS; peer++) {
        CHECK_EQUAL(messages[peer]->arrivals, 1);
    }
    traffic_end();
}

TEST(a_peer_that_was_gone_before_we_connected_is_named)
{
    prepare(2);
    params.connect_timeout = 500;
    world.settings.buffer_limit = 0;
    world_start_all(tri_uct_open_modules, &params);
    endpoint_of(0, 1);
    tri_component_close(&world.ranks[1].component);
    const message_t *message = isend(0, 1, 8);
    PROGRESS_UNTIL(all_completed());
    CHECK(OPAL_ERR_UNREACH == message->status && 1 == world.ranks[0].errors);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "lost its connection to rank 1"));
    traffic_end();
}

/* ---- Endpoints that connect to each other, and memory that needs keys ---- */

TEST(verbs_a_peer_outside_mpi_is_waited_for)
{
    prepare(2);
    params.connect_timeout = 2000;
    world_start_all(tri_uct_open_modules, &params);
    CHECK(!module_of(1)->first.ifaces[TRI_LANE_MESSAGES].is_polled);
    const message_t *message = isend(0, 1, 8);
    for (int i = 0; i < 350; i++) {
        progress(0);
        usleep(10000);
    }
    CHECK(0 == message->completions && 0 == counters_of(0).packets_sent);
    settle();
    traffic_end();
}

TEST(verbs_a_stranger_gets_no_endpoint)
{
    prepare(2);
    params.connect_timeout = 500;
    world_start_all(tri_uct_open_modules, &params);
    ((tri_address_header_t *) world.ranks[1].addresses)->token++;
    const message_t *message = isend(0, 1, 8);
    PROGRESS_UNTIL(all_completed() && counters_of(1).packets_dropped > 0);
    CHECK(OPAL_ERR_UNREACH == message->status && 0 == module_of(1)->first.links_by_ep.count);
    traffic_end();
}

static size_t keys_of(const tri_uct_link_t *link)
{
    size_t count = 0;

    for (const tri_uct_key_t *key = link->keys; NULL != key; key = key->next) {
        count++;
    }
    return count;
}

TEST(verbs_keys_are_unpacked_once_and_few_are_kept)
{
    start(2);
    transfer_t *again = transfer(0, 1, false, 200000);
    settle();
    const tri_uct_link_t *link = tri_uct_link_of(&endpoint_of(0, 1)->messages->link);
    const tri_uct_key_t *key = link->keys;
    again->completions = 0;
    start_transfer(again);
    settle();
    CHECK(key == link->keys && 1 == keys_of(link));

    for (int i = 0; i < 40; i++) {
        transfer(0, 1, i % 2, 200000);
        settle();
    }
    CHECK_EQUAL(keys_of(link), 16);
    traffic_end();
}

/* ---- Memory hooks ---- */

static void note_unmapped(TRI_UNUSED ucm_event_type_t type, ucm_event_t *event, void *awaited)
{
    if (event->vm_unmapped.address == *(void **) awaited) {
        *(void **) awaited = NULL;
    }
}

TEST(hooks_of_ucx_and_opal_both_hear_of_freed_memory)
{
    void *mapping = mmap(NULL, TRI_MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *volatile awaited = mapping;
    void *in_heap = test_alloc(1);

    tri_uct_hooks_retain(true);
    CHECK_EQUAL(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, note_unmapped, (void *) &awaited),
                UCS_OK);
    CHECK(0 == munmap(mapping, TRI_MIB) && NULL == awaited);
    CHECK(tri_hooks_watch(mapping) && tri_hooks_watch(in_heap));
    ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, note_unmapped, (void *) &awaited);
    tri_uct_hooks_release();
    free(in_heap);
}

TEST(each_lack_of_address_space_is_named)
{
    prepare(1);
    check_lack_of_address_space_is_named(tri_uct_open_modules, &params);
}

TEST(a_lack_of_address_space_for_a_large_stack_is_named)
{
    prepare(1);
    set_thread_stack(64 * TRI_MIB);
    check_lack_of_address_space_is_named(tri_uct_open_modules, &params);
    check_large_stack_is_named(tri_uct_open_modules, &params);
}
