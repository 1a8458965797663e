/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling dead peers from absent ones. Only rank 0 progresses, and the keepalive listeners are
 * real. */
#include <linux/filter.h>
#include <unistd.h>

#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/proto/reorder.h"

enum { TIMEOUT_MS = 300 };

static const memory_config_t config = {SOCKET_LIKE};

static void start_watching(unsigned size)
{
    prepare(size);
    world.settings.peer_timeout_ms = TIMEOUT_MS;
    world.settings.drain_timeout_ms = 0;
    world_start_all(memory_open_modules, &config);
    for (unsigned peer = 1; peer < size; peer++) {
        isend(0, peer, 8);
        isend(peer, 0, 8);
    }
    settle();
}

static tri_oob_t *listener_of(unsigned rank)
{
    return &world.ranks[rank].process.oob;
}

static void drop_probes_at(unsigned rank)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog program = {1, &drop};

    CHECK_EQUAL(setsockopt(listener_of(rank)->service->listener.descriptor, SOL_SOCKET,
                           SO_ATTACH_FILTER, &program, sizeof(program)),
                0);
}

/* Stops early once rank 0 has printed this many messages. */
static void wait_alone(unsigned timeouts, unsigned messages)
{
    const uint64_t end = tri_now_ns() + timeouts * TIMEOUT_MS * TRI_NS_PER_MS;

    while (tri_now_ns() < end && world.ranks[0].shown < messages) {
        progress(0);
    }
}

static void check_told(unsigned messages, const char *cause)
{
    wait_alone(100, messages);
    CHECK_EQUAL(world.ranks[0].shown, messages);
    CHECK(NULL != strstr(world.ranks[0].last_shown, cause));
}

static const message_t *overfill_path_to(unsigned peer)
{
    for (int i = 0; i < 300; i++) {
        isend(0, peer, 10000);
    }
    return isend(0, peer, 10000);
}

TEST(keepalive_waits_for_a_peer_that_is_only_absent)
{
    start_watching(2);
    const message_t *last = overfill_path_to(1);
    wait_alone(3, 1);
    CHECK_EQUAL(last->completions, 0);
    settle();
    finish();
}

TEST(keepalive_fails_the_work_for_a_silent_peer)
{
    start_watching(3);
    drop_probes_at(1);
    const message_t *last = overfill_path_to(1);
    overfill_path_to(2);
    check_told(1, "rank 1 on host peerhost: the link or that host is down");
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(last->status, OPAL_ERR_UNREACH);
    CHECK(1 == world.ranks[0].errors && &world.ranks[1].proc == world.ranks[0].blamed);
    check_only_failures_between(0, 1);
    finish();
}

/* The peer has acked everything, so only the blocked messages show that we wait for it. */
TEST(keepalive_watches_a_peer_that_owes_credit)
{
    start_watching(2);
    tri_proc_t *reorder = tri_stream_proc(endpoint_of(0, 1)->messages);
    (void) tri_reorder_take(reorder, TRI_REORDER_WINDOW, false);
    const message_t *blocked = isend(0, 1, 8);
    wait_alone(2, 1);
    drop_probes_at(1);
    check_told(1, "the link or that host is down");
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(blocked->status, OPAL_ERR_UNREACH);
    finish();
}

TEST(keepalive_finds_more_dead_peers_than_it_can_probe_at_once)
{
    enum { PEERS = 3 * TRI_KEEPALIVE_PROBES_MAX };

    start_watching(1 + PEERS);
    for (unsigned peer = 1; peer <= PEERS; peer++) {
        tri_oob_refuse(listener_of(peer));
        isend(0, peer, 8);
    }
    check_told(PEERS, "its process has ended");
    finish();
}

/* Time is counted in ticks, of which there are 30 in the timeout. A probe lasts for two. */
TEST(keepalive_finds_many_silent_peers_within_the_timeout)
{
    enum { PEERS = 3 * TRI_KEEPALIVE_PROBES_MAX };

    start_watching(1 + PEERS);
    tri_detector_t *detector = &tri_module_of(btl_of(0))->context->detector;
    for (unsigned peer = 1; peer <= PEERS; peer++) {
        drop_probes_at(peer);
        send_message(0, peer, 8, BY_ALLOC, TRI_TAG_RNDV);
    }
    for (unsigned ticks = 1; world.ranks[0].shown < PEERS; ticks++) {
        CHECK(ticks <= 36);
        for (const uint64_t last = detector->last_tick; last == detector->last_tick;) {
            progress(0);
        }
        for (size_t i = 0; 0 == ticks % 2 && i < detector->probe_count; i++) {
            detector->probes[i].deadline = 0;
        }
    }
    finish();
}

TEST(keepalive_fails_the_bulk_lane_with_the_message_lane)
{
    start_watching(2);
    tri_stream_t *messages = endpoint_of(0, 1)->messages;
    const tri_stream_t *bulk;

    WITHIN(0, bulk = tri_stream_on_lane(messages, TRI_LANE_BULK));
    WITHIN(0, tri_stream_fail(messages, "the cable is gone"));
    PROGRESS_UNTIL(TRI_STREAM_FAILED == bulk->state);
    CHECK(NULL != strstr(tri_stream_failure(bulk), "the cable is gone"));
    finish();
}

TEST(ulfm_gets_no_completion_for_a_lost_peer_by_any_path)
{
    start(3, &config);
    connect_pair();
    world.ranks[0].runtime.has_ulfm = true;
    WITHIN(0, tri_stream_fail(tri_stream_on_lane(endpoint_of(0, 1)->messages, TRI_LANE_BULK),
                              "it is gone"));
    const message_t *to_lost = send_message(0, 1, 8, BY_ALLOC, TRI_TAG_MATCH);
    const message_t *to_live = send_message(0, 2, 8, BY_ALLOC, TRI_TAG_MATCH);

    PROGRESS_UNTIL(1 == to_lost->arrivals && 1 == to_live->completions);
    progress_all(10);
    CHECK(1 == world.ranks[0].errors && 0 == to_lost->completions);
    finish();
}

TEST(keepalive_awaits_no_answer_to_an_eager_message_that_names_its_communicator)
{
    uint8_t message[48] = {TRI_TAG_CID, [32] = TRI_TAG_MATCH};

    CHECK(!tri_message_expects_reply(TRI_TAG_CID, message, sizeof(message)));
    message[32] = TRI_TAG_RNDV;
    CHECK(tri_message_expects_reply(TRI_TAG_CID, message, sizeof(message)));
    CHECK(!tri_message_expects_reply(TRI_TAG_CID, message, 32));
}

TEST(keepalive_leaves_a_peer_alone_while_nothing_depends_on_it)
{
    start_watching(2);
    wait_alone(2, 1);
    tri_oob_refuse(listener_of(1));
    wait_alone(2, 1);
    CHECK_EQUAL(world.ranks[0].shown, 0);
    isend(0, 1, 8);
    check_told(1, "its process has ended");
    finish();
}

static void start_behind_a_firewall(memory_config_t configs[2])
{
    static const tri_ip_t ips[][2] = {{{4, 8, {127, 0, 0, 2}}}, {{4, 8, {127, 0, 0, 3}}}};

    prepare(2);
    world.host_for_each = true;
    world.settings.peer_timeout_ms = TIMEOUT_MS;
    for (unsigned rank = 0; rank < 2; rank++) {
        configs[rank].ips = ips[rank];
        CHECK(world_start(rank, memory_open_modules, &configs[rank]));
    }
    drop_probes_at(1);
}

TEST(keepalive_takes_a_firewall_before_an_rdma_peer_for_no_death)
{
    memory_config_t configs[] = {config, config};

    start_behind_a_firewall(configs);
    connect_pair();
    overfill_path_to(1);
    wait_alone(3, 1);
    settle();
    finish();
}

TEST(keepalive_takes_no_firewall_for_a_death_where_only_rdma_flows)
{
    memory_config_t configs[] = {{.rdma = true, .completion_polls = 100}, {.rdma = true}};

    start_behind_a_firewall(configs);
    transfer(0, 1, true, 8);
    const tri_stream_t *stream = endpoint_of(0, 1)->messages;
    while (0 != tri_stream_keepalive(stream)->address.port && 0 == world.ranks[0].shown) {
        if (traffic.transfers_started - traffic.transfers_completed < 2) {
            transfer(0, 1, false, 8);
        }
        progress(0);
        usleep(100);
    }
    settle();
    finish();
}

TEST(keepalive_gives_up_on_an_rdma_peer_that_the_library_cannot_reach_either)
{
    memory_config_t configs[] = {{.refuse_percent = 100}, config};

    start_behind_a_firewall(configs);
    isend(0, 1, 8);
    check_told(1, "the link or that host is down");
    finish();
}

TEST(keepalive_puts_no_error_down_to_a_peer_that_left_in_order)
{
    start_watching(3);
    tri_context_t *context = tri_module_of(btl_of(0))->context;
    tri_stream_t *left = endpoint_of(0, 2)->messages;

    isend(2, 0, 8);
    settle();
    WITHIN(0, tri_stream_close(left));
    PROGRESS_UNTIL(tri_stream_keepalive(left)->gone > 5);
    WITHIN(0, tri_worker_suspect(context->worker, "a packet was lost"));
    check_told(1, "rank 1 on host peerhost: a packet was lost");
    finish();
}

TEST(keepalive_puts_a_nameless_error_down_to_a_dead_peer)
{
    start_watching(3);
    tri_context_t *context = tri_module_of(btl_of(0))->context;

    tri_oob_refuse(listener_of(2));
    WITHIN(0, tri_worker_suspect(context->worker, "a packet was lost"));
    check_told(1, "rank 2 on host peerhost: its process has ended");
    wait_alone(2, 2);
    CHECK(!context->failed);

    /* That death is too old to explain another. */
    WITHIN(0, tri_worker_suspect(context->worker, "a packet was lost"));
    check_told(2, "rank 1 on host peerhost: a packet was lost");
    CHECK(context->failed);
    finish();
}

/* As on InfiniBand, the devices have no address, so the probes take whichever network there is. */
static void start_off_the_data_path(void)
{
    prepare(2);
    world.host_for_each = true;
    world.settings.peer_timeout_ms = TIMEOUT_MS;
    world_start_all(memory_open_modules, &config);
    tri_address_entry_t *entry =
        (tri_address_entry_t *) ((tri_address_header_t *) world.ranks[1].addresses + 1);
    entry->keepalive.ip = (tri_ip_t){4, 8, {127, 0, 0, 2}};
    tri_module_of(btl_of(0))->device->keepalive_address.ip = TRI_LOOPBACK;
    connect_pair();
    PROGRESS_UNTIL(tri_stream_keepalive(endpoint_of(0, 1)->messages)->is_reachable);
    overfill_path_to(1);
}

TEST(keepalive_outlasts_an_outage_of_the_management_network)
{
    start_off_the_data_path();
    drop_probes_at(1);
    wait_alone(4, 1);
    CHECK_EQUAL(world.ranks[0].shown, 0);
    settle();
    finish();
}

TEST(keepalive_believes_a_refusal_on_the_management_network)
{
    start_off_the_data_path();
    tri_oob_refuse(listener_of(1));
    check_told(1, "its process has ended");
    finish();
}

TEST(keepalive_names_the_mtu_where_large_frames_vanish)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0), BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 1000, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0), BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)};
    const struct sock_fprog drop_large = {tri_count_of(code), code};
    memory_config_t configs[] = {config, config};

    start_behind_a_firewall(configs);
    CHECK_EQUAL(setsockopt(listener_of(1)->service->listener.descriptor, SOL_SOCKET,
                           SO_ATTACH_FILTER, &drop_large, sizeof(drop_large)),
                0);
    connect_pair();
    overfill_path_to(1);
    check_told(1, "the same MTU");
    /* A job that sends only small messages works there, so nothing fails. */
    wait_alone(3, 2);
    CHECK(1 == world.ranks[0].shown && 0 == world.ranks[0].errors);
    world.ranks[0].shown = 0;
    settle();
    finish();
}
