/* SPDX-License-Identifier: BSD-3-Clause */
/* Which modules carry a peer. Probes run over real sockets on loopback addresses. */
#include <pthread.h>

#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/util/ip.h"

#define IP(a, b, c, d) \
    {                  \
        4, 24,         \
        {              \
            a, b, c, d \
        }              \
    }

/* The addresses of two hosts, with no sockets behind them. */
static tri_rail_map_t choose(const tri_ip_t *lower, const tri_ip_t *higher, bool *needs_probes)
{
    const memory_config_t configs[] = {{.ips = lower}, {.ips = higher}};
    static tri_paths_t paths;

    prepare(2);
    world.host_for_each = true;
    world.settings.probe_timeout_ms = 0;
    CHECK(world_start(0, memory_open_modules, &configs[0]));
    CHECK(world_start(1, memory_open_modules, &configs[1]));
    tri_paths_list(&paths, world.ranks[0].component.addresses, world.ranks[1].component.addresses);
    *needs_probes = tri_paths_need_probes(&paths);
    finish();
    return tri_paths_choose(&paths);
}

TEST(shared_subnets_win_and_shared_addresses_never_do)
{
    const tri_ip_t lower[] = {
        IP(172, 17, 0, 1), IP(10, 9, 0, 1), IP(10, 1, 0, 1), IP(10, 2, 0, 1), {0}};
    const tri_ip_t higher[] = {
        IP(10, 2, 0, 2), IP(172, 17, 0, 1), IP(10, 1, 0, 2), IP(10, 8, 0, 2), {0}};
    bool needs_probes;

    const tri_rail_map_t rail_map = choose(lower, higher, &needs_probes);
    CHECK(needs_probes && TRI_NO_MODULE == rail_map.remote_module[0]
          && TRI_NO_MODULE == rail_map.remote_module[1]);
    CHECK(2 == rail_map.remote_module[2] && 0 == rail_map.remote_module[3]);
}

TEST(one_interface_in_one_subnet_needs_no_probe)
{
    const tri_ip_t lower[] = {IP(10, 1, 0, 1), {0}};
    const tri_ip_t near[] = {IP(10, 1, 0, 2), {0}};
    const tri_ip_t routed[] = {IP(10, 1, 1, 2), {0}};
    bool needs_probes;

    CHECK(0 == choose(lower, near, &needs_probes).remote_module[0] && !needs_probes);
    CHECK(0 == choose(lower, routed, &needs_probes).remote_module[0] && needs_probes);
}

static const tri_ip_t rails[2][4] = {
    {IP(127, 1, 0, 1), IP(127, 2, 0, 1), IP(127, 3, 0, 1), {0}},
    {IP(127, 3, 0, 2), IP(127, 2, 0, 2), IP(127, 1, 0, 2), {0}},
};
static const memory_config_t rail_configs[2] = {{.ips = rails[0]}, {.ips = rails[1]}};

static void start_rails(size_t probe_timeout_ms)
{
    prepare(2);
    world.host_for_each = true;
    world.settings.probe_timeout_ms = probe_timeout_ms;
    CHECK(world_start(0, memory_open_modules, &rail_configs[0]));
    CHECK(world_start(1, memory_open_modules, &rail_configs[1]));
}

/* Probes for this module now go to a port where nothing answers. */
static void silence(unsigned rank, size_t module)
{
    const tri_address_list_t *addresses = world.ranks[rank].component.addresses;
    const ptrdiff_t offset = (const char *) addresses->entries[module]
                             - (const char *) addresses->bytes;

    ((tri_address_entry_t *) ((char *) world.ranks[rank].addresses + offset))->probe_port = 9;
}

/* Returns the second byte of each subnet that the rank uses, as a set of bits. */
static void *subnets_used(void *rank_as_pointer)
{
    const unsigned rank = (unsigned) (uintptr_t) rank_as_pointer;
    uintptr_t subnets = 0;

    for (size_t i = 0; i < 3; i++) {
        tri_module_t *module = world.ranks[rank].component.modules[i];
        subnets |= NULL != add_peer(&module->btl, 1 - rank) ? 1U << module->caps.ip.bytes[1] : 0;
    }
    return (void *) subnets;
}

TEST(probes_pass_over_a_silent_interface)
{
    start_rails(10000);
    silence(0, 0);
    silence(0, 1);
    const uintptr_t used = (uintptr_t) subnets_used((void *) 1);
    CHECK_EQUAL(used, 1 << 3);
    /* Rank 0 would find all three, but follows what was settled. */
    CHECK_EQUAL((uintptr_t) subnets_used((void *) 0), used);
    finish();
}

TEST(ranks_that_probe_at_once_and_see_differently_still_agree)
{
    for (int round = 0; round < 8; round++) {
        pthread_t thread;
        void *theirs;

        start_rails(10000);
        silence(0, 0);
        silence(1, 0);
        CHECK_EQUAL(pthread_create(&thread, NULL, subnets_used, (void *) 1), 0);
        void *ours = subnets_used((void *) 0);
        pthread_join(thread, &theirs);
        CHECK(NULL != ours && ours == theirs);
        finish();
    }
}

TEST(a_peer_that_answers_nowhere_is_declined_with_the_reason)
{
    start_rails(100);
    for (size_t i = 0; i < 3; i++) {
        silence(1, i);
    }
    CHECK(NULL == subnets_used((void *) 0));
    CHECK_EQUAL(world.ranks[0].shown, 1);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "it has answered on none"));
    finish();
}

/* A network that reuses addresses can lead a probe to another process. */
TEST(a_probe_without_the_token_is_dropped_and_counted)
{
    start_rails(100);
    ((tri_address_header_t *) world.ranks[1].addresses)->token++;
    CHECK(NULL == subnets_used((void *) 0));
    PROGRESS_UNTIL(counters_of(1).packets_dropped > 0);
    finish();
}

TEST(ranks_with_different_buffer_sizes_stop_and_show_both)
{
    const memory_config_t configs[] = {{.message_size = 4096}, {.message_size = 8192}};

    prepare(2);
    CHECK(world_start(0, memory_open_modules, &configs[0]));
    CHECK(world_start(1, memory_open_modules, &configs[1]));
    CHECK(NULL == add_peer(btl_of(0), 1) && NULL == add_peer(btl_of(1), 0));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "of 8192 bytes, and we have 4096"));
    CHECK(NULL != strstr(world.ranks[1].last_shown, "of 4096 bytes, and we have 8192"));
    finish();
}

TEST(ranks_agree_on_ip_paths_that_only_one_library_doubts)
{
    const memory_config_t doubting = {.ips = rails[0], .reaches_nobody = true};

    prepare(2);
    world.host_for_each = true;
    CHECK(world_start(0, memory_open_modules, &doubting));
    CHECK(world_start(1, memory_open_modules, &rail_configs[1]));
    const void *theirs = subnets_used((void *) 1);
    CHECK(NULL != theirs && theirs == subnets_used((void *) 0));
    CHECK_EQUAL(tri_peer_rail(add_peer(btl_of(0), 1)).reach,
                tri_peer_rail(add_peer(btl_of(1), 0)).reach);
    finish();
}

TEST(a_peer_that_the_library_cannot_reach_is_declined_with_the_reason)
{
    const memory_config_t config = {.reaches_nobody = true};

    start(2, &config);
    CHECK(NULL == add_peer(btl_of(0), 1));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "no path leads to rank 1"));
    finish();
}

/* Its event thread does nothing meanwhile, as in a process that is stopped. */
static void check_agreement_with_a_stopped_peer(unsigned stopped)
{
    tri_oob_service_t *service;

    start_rails(10000);
    silence(stopped, 0);
    service = world.ranks[stopped].process.oob.service;
    pthread_mutex_lock(&service->lock);
    const void *used = subnets_used((void *) (uintptr_t) (1 - stopped));
    pthread_mutex_unlock(&service->lock);
    CHECK_EQUAL(__builtin_popcountl((uintptr_t) used), 2);
    CHECK(used == subnets_used((void *) (uintptr_t) stopped));
    finish();
}

TEST(a_stopped_peer_is_reached_and_follows_the_rail_map)
{
    check_agreement_with_a_stopped_peer(0);
    check_agreement_with_a_stopped_peer(1);
}

/* The first rank finds no path, and cannot say so. Then the network returns. */
static void check_agreement_after_an_outage(unsigned first)
{
    tri_address_header_t *second;

    start_rails(100);
    second = world.ranks[1 - first].addresses;
    for (size_t i = 0; i < 3; i++) {
        silence(1 - first, i);
    }
    second->rail_maps.port = 9;
    CHECK(NULL == subnets_used((void *) (uintptr_t) first));
    CHECK(NULL == subnets_used((void *) (uintptr_t) (1 - first)));
    finish();
}

TEST(a_rank_follows_a_map_that_its_peer_could_not_send)
{
    check_agreement_after_an_outage(0);
    check_agreement_after_an_outage(1);
}
