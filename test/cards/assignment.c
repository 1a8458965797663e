/* SPDX-License-Identifier: BSD-3-Clause */
/* Which cards ranks open on the hosts of suites/topologies.py, and the rails between such ranks. */
#include "../core/fixture.h"
#include "opal/mca/hwloc/base/base.h"
#include "opal/util/argv.h"

enum { CARDS_MAX = 33, CORES = 16, FIRST_BUS = 0x10, FAST = 400000, SLOW = 25000 };

/* All hosts of a case are alike. */
static struct {
    size_t card_count;
    tri_card_t cards[CARDS_MAX];
    char names[CARDS_MAX][16];
    uint64_t broken; /* a bit for each card that fails to open */
    size_t limit;
    unsigned ranks;
    unsigned (*core_of)(unsigned local_rank); /* NULL if the launcher does not bind */
    /* Gives a card an address on each host. */
    tri_ip_t (*ip_of)(unsigned host, size_t card);
} host;

/* What each rank of the world has opened, in order. */
static struct {
    size_t count;
    size_t cards[TRI_MAX_MODULES];
    tri_ip_t ips[TRI_MAX_MODULES][2];
    memory_config_t configs[TRI_MAX_MODULES];
} opened[2 * CORES];

static void describe_host(const char *topology, size_t card_count, unsigned ranks)
{
    char path[OPAL_PATH_MAX];

    if (NULL != topology) {
        snprintf(path, sizeof(path), "%s/%s.xml", getenv("TEST_TOPOLOGIES"), topology);
        CHECK_EQUAL(hwloc_topology_init(&opal_hwloc_topology), 0);
        CHECK_EQUAL(hwloc_topology_set_xml(opal_hwloc_topology, path), 0);
        CHECK_EQUAL(hwloc_topology_set_io_types_filter(opal_hwloc_topology,
                                                       HWLOC_TYPE_FILTER_KEEP_IMPORTANT),
                    0);
        CHECK_EQUAL(hwloc_topology_load(opal_hwloc_topology), 0);
    }
    host.card_count = card_count;
    host.ranks = ranks;
    for (size_t i = 0; i < card_count; i++) {
        snprintf(host.names[i], sizeof(host.names[i]), "card%zu:1", i);
        host.cards[i] = (tri_card_t){.label = host.names[i],
                                     .name = host.names[i],
                                     .bandwidth = FAST,
                                     .source = &host.cards[i]};
    }
}

static unsigned in_order(unsigned local_rank)
{
    return local_rank * CORES / host.ranks;
}

static unsigned by_socket(unsigned local_rank)
{
    return local_rank % 2 * CORES / 2 + local_rank / 2;
}

static char **list_bindings(tri_runtime_t *runtime, size_t *self)
{
    char **bindings = NULL;
    char core[16];

    for (unsigned rank = 0; rank < host.ranks; rank++) {
        snprintf(core, sizeof(core), "%u", host.core_of(rank));
        CHECK_EQUAL(opal_argv_append_nosize(&bindings, core), OPAL_SUCCESS);
    }
    *self = runtime->local_rank;
    return bindings;
}

static tri_status_t open_card(const tri_card_t *card, size_t planned, void *argument)
{
    tri_component_t *component = argument;
    const size_t index = (size_t) ((const tri_card_t *) card->source - host.cards);
    const unsigned rank = tri_name_rank(component->runtime->self);
    const size_t at = opened[rank].count;

    CHECK(planned > 0 && planned <= TRI_MAX_MODULES);
    if (host.broken >> index & 1) {
        return TRI_FAILED;
    }
    opened[rank].cards[opened[rank].count++] = index;
    opened[rank].ips[at][0] = card->ip;
    opened[rank].configs[at].ips = 0 != card->ip.version ? opened[rank].ips[at] : NULL;
    memory_open_modules(component, &opened[rank].configs[at]);
    component->devices[at]->bandwidth = card->bandwidth;
    component->devices[at]->caps.network = card->network;
    return TRI_OK;
}

static void open_cards(tri_component_t *component, TRI_UNUSED const void *config)
{
    const tri_card_opener_t opener = {open_card, component, host.limit, "the test"};
    tri_runtime_t *runtime = component->runtime;
    const unsigned rank = tri_name_rank(runtime->self);

    runtime->host_id = rank / host.ranks;
    runtime->local_rank = rank % host.ranks;
    runtime->local_peers = host.ranks - 1;
    runtime->list_bindings = NULL != host.core_of ? list_bindings : NULL;
    for (size_t i = 0; NULL != host.ip_of && i < host.card_count; i++) {
        host.cards[i].ip = host.ip_of(rank / host.ranks, i);
    }
    opened[rank].count = 0;
    CHECK_EQUAL(tri_cards_open(component, host.cards, host.card_count, &opener),
                component->module_count);
}

static void start_hosts(unsigned count)
{
    prepare(count * host.ranks);
    world.host_for_each = true;
    world_start_all(open_cards, NULL);
}

static void let_all_stand_by(void)
{
    for (size_t i = 0; i < host.card_count; i++) {
        host.cards[i].can_stand_by = true;
    }
}

/* Checks that each card is the first of so many ranks. */
static void check_first_cards(size_t users)
{
    size_t counts[CARDS_MAX] = {0};

    for (unsigned rank = 0; rank < host.ranks; rank++) {
        counts[opened[rank].cards[0]]++;
    }
    for (size_t i = 0; i < host.card_count; i++) {
        CHECK_EQUAL(counts[i], users);
    }
}

static bool is_on_socket_of(size_t card, unsigned rank)
{
    return card * 2 / host.card_count == host.core_of(rank % host.ranks) * 2 / CORES;
}

/* Returns a bit for each card that carries the peer's traffic, and checks the peer's view. */
static uint64_t cards_to(unsigned rank, unsigned peer, size_t *standby)
{
    tri_component_t *ours = &world.ranks[rank].component;
    uint64_t cards = 0;

    *standby = 0;
    for (size_t i = 0; i < ours->module_count; i++) {
        const tri_rail_t rail = tri_rail_find(ours->devices[i], world.ranks[peer].runtime.self);

        if (TRI_REACH_NONE == rail.reach) {
            continue;
        }
        const tri_rail_t back = tri_rail_find(
            world.ranks[peer].component.devices[rail.remote_module],
            world.ranks[rank].runtime.self);
        CHECK(TRI_REACH_NONE != back.reach && i == back.remote_module
              && back.is_standby == rail.is_standby);
        *standby += rail.is_standby;
        cards |= (uint64_t) !rail.is_standby << opened[rank].cards[i];
    }
    return cards;
}

TEST(ranks_spread_evenly_over_their_sockets_cards)
{
    describe_host("8_cards", 8, CORES);
    for (int mapping = 0; mapping < 2; mapping++) {
        host.core_of = 0 == mapping ? in_order : by_socket;
        start_hosts(1);
        check_first_cards(2);
        for (unsigned rank = 0; rank < host.ranks; rank++) {
            CHECK(1 == opened[rank].count && is_on_socket_of(opened[rank].cards[0], rank));
        }
        finish();
    }
}

TEST(eight_ranks_share_out_32_cards_by_pci_address)
{
    uint64_t all = 0;
    size_t standby;

    describe_host("32_cards", 32, 8);
    host.core_of = by_socket;
    for (size_t i = 0; i < host.card_count; i++) {
        host.names[i][0] = 'x';
        host.cards[i].pci = (tri_pci_address_t){.is_known = true, .bus = FIRST_BUS + (unsigned) i};
    }
    start_hosts(2);
    for (unsigned rank = 0; rank < host.ranks; rank++) {
        const uint64_t cards = cards_to(rank, 2 * host.ranks - 1 - rank, &standby);

        CHECK(4 == opened[rank].count && 4 == __builtin_popcountl(cards) && 0 == (all & cards));
        for (size_t i = 0; i < opened[rank].count; i++) {
            CHECK(is_on_socket_of(opened[rank].cards[i], rank));
        }
        all |= cards;
    }
    CHECK_EQUAL(all, UINT32_MAX);
    finish();
}

/* The nodes have 1, 2, 0 and 1 cards. */
TEST(a_node_without_a_card_takes_its_sockets)
{
    static const size_t expected[] = {0, 0, 1, 2, 3, 3, 3, 3};

    describe_host("uneven", 4, 8);
    host.core_of = in_order;
    start_hosts(1);
    for (unsigned rank = 0; rank < host.ranks; rank++) {
        CHECK_EQUAL(opened[rank].cards[0], expected[rank]);
    }
    finish();
}

TEST(ranks_that_are_not_bound_spread_over_all_cards)
{
    describe_host("8_cards", 8, CORES);
    start_hosts(1);
    check_first_cards(2);
    finish();

    host.ranks = 2;
    start_hosts(1);
    CHECK(4 == opened[0].count && 4 == opened[1].count);
    for (size_t i = 0; i < 16; i++) {
        CHECK(opened[0].cards[i / 4] != opened[1].cards[i % 4]);
    }
    finish();
}

TEST(a_fast_far_card_beats_a_slow_near_one)
{
    describe_host("8_cards", 8, 2);
    host.core_of = in_order;
    for (size_t i = 0; i < 6; i++) {
        host.cards[i].bandwidth = SLOW;
    }
    start_hosts(1);
    CHECK(opened[0].cards[0] >= 6 && opened[1].cards[0] >= 6);
    CHECK(opened[0].cards[0] != opened[1].cards[0]);
    finish();
}

TEST(one_fastest_card_needs_no_topology)
{
    describe_host(NULL, 2, 2);
    host.cards[0].bandwidth = SLOW;
    opal_hwloc_topology = NULL;
    start_hosts(1);
    CHECK(NULL == opal_hwloc_topology && 1 == opened[0].cards[0] && 1 == opened[1].cards[0]);
    finish();
}

TEST(a_card_that_fails_is_replaced_by_the_next_nearest)
{
    size_t standby;

    describe_host("8_cards", 8, 8);
    host.core_of = in_order;
    host.broken = 1 << 3 | 0x70;
    start_hosts(2);
    CHECK(1 == opened[3].count && 0 == opened[3].cards[0] && 7 == opened[4].cards[0]);
    CHECK_EQUAL(cards_to(3, 12, &standby), 1);
    finish();

    host.broken = 0xf0;
    start_hosts(1);
    CHECK(1 == opened[7].count && opened[7].cards[0] < 4);
    finish();
}

TEST(a_limit_of_one_card_still_spreads_the_ranks)
{
    describe_host("8_cards", 8, 8);
    host.core_of = by_socket;
    host.limit = 1;
    let_all_stand_by();
    start_hosts(1);
    check_first_cards(1);
    CHECK_EQUAL(opened[5].count, 1);
    finish();
}

static void check_all_pairs_have_a_rail(void)
{
    size_t standby;

    start_hosts(2);
    for (unsigned pair = 0; pair < host.ranks * host.ranks; pair++) {
        CHECK(0 != cards_to(pair % host.ranks, host.ranks + pair / host.ranks, &standby));
    }
    finish();
}

TEST(ranks_on_separate_fabrics_keep_one_in_common)
{
    describe_host("8_cards", 8, 8);
    host.core_of = in_order;
    for (size_t i = 0; i < host.card_count; i++) {
        host.cards[i].network = i / 2;
    }
    for (host.limit = 0; host.limit < 4; host.limit++) {
        check_all_pairs_have_a_rail();
    }
}

static tri_ip_t subnet_for_each_rail(unsigned on, size_t card)
{
    return (tri_ip_t){4, 24, {127, (uint8_t) (1 + card), 0, (uint8_t) (1 + on)}};
}

TEST(a_limit_keeps_ranks_in_one_subnet_unless_there_is_a_gateway)
{
    describe_host("8_cards", 8, 8);
    host.core_of = in_order;
    host.ip_of = subnet_for_each_rail;
    host.limit = 1;
    start_hosts(1);
    for (unsigned rank = 0; rank < host.ranks; rank++) {
        CHECK_EQUAL(opened[rank].cards[0], 0);
    }
    finish();
}

TEST(each_rank_uses_its_own_card_and_the_rest_stand_by)
{
    size_t standby;

    describe_host("8_cards", 8, 8);
    host.core_of = in_order;
    let_all_stand_by();
    start_hosts(2);
    for (unsigned pair = 0; pair < 64; pair++) {
        CHECK_EQUAL(cards_to(pair % 8, 8 + pair / 8, &standby), 1U << pair % 8);
        CHECK_EQUAL(standby, 7);
    }
    finish();
}

TEST(rails_in_subnets_of_their_own_carry_equal_shares_of_all_pairs)
{
    size_t pairs_on[8] = {0};
    size_t standby;

    describe_host("8_cards", 8, 8);
    host.core_of = in_order;
    host.ip_of = subnet_for_each_rail;
    prepare(16);
    world.settings.probe_timeout_ms = 0;
    world_start_all(open_cards, NULL);
    for (unsigned pair = 0; pair < 64; pair++) {
        const uint64_t cards = cards_to(pair % 8, 8 + pair / 8, &standby);

        CHECK(cards == 1U << pair % 8 || cards == 1U << pair / 8);
        pairs_on[__builtin_ctzl(cards)]++;
    }
    for (size_t i = 0; i < 8; i++) {
        CHECK_EQUAL(pairs_on[i], 8);
    }
    finish();
}

/* Card 0 is the management port. */
static tri_ip_t routed_but_for_the_first(unsigned on, size_t card)
{
    return (tri_ip_t){
        4, 24, {127, (uint8_t) (1 + card), (uint8_t) (0 != card ? on : 0), (uint8_t) (1 + on)}};
}

TEST(a_routed_fast_rail_beats_a_flat_slow_port_if_probes_can_try_it)
{
    size_t standby;

    describe_host("8_cards", 3, 2);
    host.ip_of = routed_but_for_the_first;
    host.cards[0].bandwidth = SLOW;
    start_hosts(2);
    CHECK(1 << 1 == cards_to(0, 3, &standby) && 2 == standby);
    CHECK_EQUAL(cards_to(1, 2, &standby), 1 << 2);
    finish();

    prepare(4);
    world.settings.probe_timeout_ms = 0;
    world_start_all(open_cards, NULL);
    CHECK_EQUAL(cards_to(0, 3, &standby), 1 << 0);
    finish();
}

TEST(all_rails_give_ob1_the_endpoint_of_the_first_until_the_last_is_deleted)
{
    describe_host("32_cards", 32, 1);
    host.core_of = in_order;
    start_hosts(2);

    tri_module_t *const *modules = world.ranks[0].component.modules;
    tri_peer_t *first = add_peer(&modules[0]->btl, 1);
    CHECK(4 == world.ranks[0].component.module_count && NULL != first);
    for (size_t i = 1; i < 4; i++) {
        CHECK(first == add_peer(&modules[i]->btl, 1));
    }
    for (size_t i = 0; i < 4; i++) {
        opal_proc_t *proc = &world.ranks[1].proc;
        tri_peer_t *endpoint = first;

        CHECK_EQUAL(modules[3]->peers.count, 1);
        CHECK_EQUAL(modules[i]->btl.btl_del_procs(&modules[i]->btl, 1, &proc, &endpoint), 0);
    }
    CHECK(0 == modules[0]->peers.count && 0 == modules[3]->peers.count);
    finish();
}
