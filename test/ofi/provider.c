/* SPDX-License-Identifier: BSD-3-Clause */
/* The real btl_ofi and the real core in one process, on the provider that TEST_PROVIDER names. */
#include <dlfcn.h>
#include <unistd.h>

#include "../../btl_ofi/btl_ofi.h"
#include "../sim/links.h"
#include "../sim/startup.h"

static tri_ofi_params_t params;

static void prepare(unsigned size)
{
    tri_params_set_defaults(tri_ofi_param_table, &params);
    params.provider_include = getenv("TEST_PROVIDER");
    params.domain_include = NULL == getenv("TEST_OFI_PROFILE") ? (char *) "lo" : NULL;
    world_prepare(size);
    world.settings.coalesce_gap_us = 1000000;
    traffic_begin();
}

static void start(unsigned size)
{
    prepare(size);
    world_start_all(tri_ofi_open_modules, &params);
}

TEST(random_traffic)
{
    start(3);
    run_random_traffic(3000);
}

TEST(random_traffic_with_plain_calls_and_one_buffer)
{
    prepare(3);
    params.disable_inject = true;
    params.disable_multi_recv = true;
    params.rd_num = 1;
    params.num_cq_read = 1;
    world_start_all(tri_ofi_open_modules, &params);
    run_random_traffic(3000);
}

/* shm keeps the entry of a peer that lives. */
static bool has_no_address(unsigned rank)
{
    const tri_stream_set_t *set = set_of(rank, 1 - rank);

    return NULL == set || TRI_DEVICE_MEMORY == tri_module_of(btl_of(rank))->caps.device_type
           || !((const tri_ofi_link_t *) &set->messages.link)->has_entry;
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
    part_and_meet_again(8, has_no_address);
    traffic_end();
}

TEST(peers_that_finalize_are_released)
{
    start(3);
    outlive_peers(has_no_address);
    traffic_end();
}

/* One sender stalls in the middle of a large packet while another's small ones fill the buffer. */
TEST(a_slow_large_packet_is_not_overwritten)
{
    prepare(3);
    params.rd_num = 1;
    world.settings.eager_limit = 64 * TRI_KIB;
    world_start_all(tri_ofi_open_modules, &params);
    isend(1, 0, 8);
    isend(2, 0, 8);
    settle();

    for (int round = 0; round < 3; round++) {
        isend(1, 0, 60000);
        for (int i = 0; i < 1000; i++) {
            const message_t *message = isend(2, 0, 1000);
            for (const uint64_t limit = world_deadline(); 0 == message->arrivals && i % 50 == 49;) {
                CHECK(tri_now_ns() < limit);
                progress(2);
                progress(0);
            }
        }
        settle();
    }
    traffic_end();
}

TEST(strangers_packets_are_dropped_and_traffic_goes_on)
{
    static const size_t lengths[] = {1, 7, 24, 33, 64};
    const char junk[64] = {1, 2, 3};

    start(2);
    isend(0, 1, 8);
    settle();
    tri_stream_t *stream = endpoint_of(0, 1)->messages;
    for (size_t i = 0; i < tri_count_of(lengths); i++) {
        PROGRESS_UNTIL(TRI_OK == tri_ofi_inject(&stream->link, junk, lengths[i]));
        isend(0, 1, 100 * i);
    }
    settle();
    PROGRESS_UNTIL(tri_count_of(lengths) == counters_of(1).packets_dropped);
    traffic_end();
}

static unsigned calls_of(const char *name)
{
    unsigned (*count)(const char *) = (unsigned (*)(const char *)) dlsym(RTLD_DEFAULT,
                                                                         "shim_calls");

    CHECK(NULL != count);
    return count(name);
}

static void count_put(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                      TRI_UNUSED void *local, TRI_UNUSED mca_btl_base_registration_handle_t *handle,
                      void *remaining, TRI_UNUSED void *data, int status)
{
    CHECK_EQUAL(status, OPAL_SUCCESS);
    --*(size_t *) remaining;
}

/* Puts pieces of a buffer, `stride` apart, and checks them when the last completes. All but the
 * last `count_of_size` have 8 bytes. */
static void put_run(size_t count, size_t size, size_t stride, size_t count_of_size)
{
    const size_t small_end = (count - count_of_size) * stride;
    transfer_t *t = prepare_transfer(0, 1, true, count * stride);
    mca_btl_base_module_t *btl = btl_of(0);
    size_t remaining = count;

    progress_all(2);
    for (size_t at = 0; at < count * stride; at += stride) {
        CHECK_EQUAL(btl->btl_put(btl, endpoint_of(0, 1), t->local + at, (uintptr_t) t->remote + at,
                                 t->local_handle, t->remote_handle, at < small_end ? 8 : size, 0, 0,
                                 count_put, &remaining, NULL),
                    OPAL_SUCCESS);
    }
    PROGRESS_UNTIL(0 == remaining);
    for (size_t at = 0; at < count * stride; at++) {
        CHECK_EQUAL(t->remote[at], at % stride < (at < small_end ? 8 : size) ? t->local[at] : 0);
    }
}

/* The small ones are injected, and only the write that ends the run confirms them. */
TEST(a_run_of_puts_may_end_in_a_large_one)
{
    start(2);
    isend(0, 1, 8);
    settle();
    for (size_t large = 1; large <= 6; large++) {
        put_run(12, 5000, 5000, large);
        put_run(12, 2500, 2500, large);
    }
    CHECK_EQUAL(counters_of(0).software_puts > 0, !tri_module_of(btl_of(0))->caps.can_put);
    traffic_end();
}

TEST(each_put_takes_the_cheapest_call)
{
    start(2);
    const struct fi_info *info = tri_ofi_module_of(tri_module_of(btl_of(0))->device)->info;
    isend(0, 1, 8);
    settle();

    put_run(1, 100000, 100000, 1);
    CHECK_EQUAL(calls_of("write"), 1);
    put_run(1, 8, 8, 1);
    CHECK_EQUAL(calls_of("write"), 2);
    /* The first of a run goes at once; the rest share a call. */
    put_run(5, 1500, 1500, 5);
    CHECK_EQUAL(calls_of("write"), 4);
    put_run(5, 1500, 2000, 5);
    CHECK_EQUAL(calls_of("write"), 6);

    put_run(41, 8, 16, 41);
    const bool ordered = (info->tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW))
                         && info->ep_attr->max_order_waw_size >= 8;
    CHECK_EQUAL(calls_of("inject_write"), ordered ? 36 : 0);

    transfer(0, 1, false, 5000);
    settle();
    CHECK_EQUAL(calls_of("read"), 1);
    CHECK_EQUAL(counters_of(0).software_puts + counters_of(0).software_gets, 0);
    traffic_end();
}

TEST(small_sends_are_injected_and_large_ones_not_copied)
{
    prepare(2);
    world.settings.eager_limit = 64 * TRI_KIB;
    world_start_all(tri_ofi_open_modules, &params);
    isend(0, 1, 8);
    settle();
    progress_all(2);

    const unsigned injects = calls_of("inject");
    CHECK_EQUAL(isend(0, 1, 8)->completions, 1);
    CHECK_EQUAL(calls_of("inject"), injects + 1);
    /* Above 16 KiB ofi_rxm would wait for the receiver, so there such a send is copied. */
    const bool is_rxm = NULL != strstr(tri_module_of(btl_of(0))->caps.protocol, "ofi_rxm");
    isend(0, 1, is_rxm ? 16000 : 30000);
    settle();
    CHECK_EQUAL(calls_of("gathered send"), 1);
    const bool is_overrun = FI_MAJOR(fi_version()) >= 2 && is_rxm;
    const bool is_refused = FI_VERSION_LT(fi_version(), FI_VERSION(1, 19))
                            && NULL != strstr(tri_module_of(btl_of(0))->caps.protocol, "shm");
    CHECK_EQUAL(calls_of("multi-receive") > 0, !is_overrun && !is_refused);
    traffic_end();
}

TEST(each_lack_of_address_space_is_named)
{
    prepare(1);
    check_lack_of_address_space_is_named(tri_ofi_open_modules, &params);
}

/* sockets has threads of its own. */
TEST(starts_without_room_for_a_thread_or_names_the_stack)
{
    prepare(2);
    leave_no_room_for_a_thread();
    if (0 == strcmp(params.provider_include, "sockets")) {
        CHECK(!world_start(0, tri_ofi_open_modules, &params));
        CHECK(NULL != strstr(world.ranks[0].component.skip_message, "ulimit -s"));
        /* Its failed fi_domain leaks, so this leaves without LeakSanitizer's check. */
        _exit(EXIT_SUCCESS);
    }
    world_start_all(tri_ofi_open_modules, &params);
    run_random_traffic(300);
}

TEST(on_tcp_a_full_port_range_is_not_blamed_on_the_stack)
{
    prepare(2);
    world.settings.port_min = 21600;
    world.settings.port_range = 1;
    leave_no_room_for_a_thread();
    CHECK(world_start(0, tri_ofi_open_modules, &params));
    CHECK(!world_start(1, tri_ofi_open_modules, &params));
    CHECK(NULL != strstr(world.ranks[1].component.skip_message, "port_range"));
    traffic_end();
}
