/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer's card, read by a rank with several modules. The first byte says whether the peer has the
 * lower name, and whether it answers probes. A card is either refused with a reason, or gives each
 * module the same route each time.
 */
#include "harness.h"

enum { PEER_IS_LOWER = 1, ANSWERS_PROBES = 2, MODULES = 3 };

static const tri_ip_t ips[2][MODULES + 1] = {
    {{4, 24, {10, 1, 0, 1}}, {4, 24, {10, 2, 0, 1}}, {6, 64, {0xfd, [15] = 1}}, {0}},
    {{4, 24, {10, 2, 0, 2}}, {4, 24, {10, 3, 0, 2}}, {6, 64, {0xfd, [15] = 2}}, {0}},
};
static const memory_config_t configs[2] = {{.ips = ips[0]}, {.ips = ips[1], .rdma = true}};

static void answer_probe(int socket, const void *datagram, size_t length)
{
    tri_probe_t probe;

    CHECK_EQUAL(length, sizeof(probe));
    memcpy(&probe, datagram, length);
    probe.kind |= TRI_PROBE_ANSWER;
    sealed_deliver(socket, &probe, length);
}

static void start_rank(unsigned rank)
{
    fuzz_prepare(2);
    world.host_for_each = true;
    world.settings.contexts = 2;
    world.settings.probe_timeout_ms = 60;
    CHECK(world_start(rank, memory_open_modules, &configs[rank]));
}

/* Returns whether the module carries the peer. */
static bool check_route(tri_module_t *module, unsigned peer)
{
    const tri_name_t name = tri_name_of(&world.ranks[peer].proc);
    const tri_peer_t *added = add_peer(&module->btl, peer);
    tri_route_t route;

    if (!tri_route_find(module, name, &route)) {
        CHECK(NULL == added);
        return false;
    }
    CHECK(route.address_length <= TRI_ADDRESS_MAX && route.partner < TRI_MAX_MODULES);
    CHECK(route.contexts <= module->caps.contexts);
    CHECK(route.is_spare ? NULL == added : NULL != added && added->partner == route.partner);
    return !route.is_spare;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    const uint8_t choices = take_byte(&input);
    const unsigned reader = choices & PEER_IS_LOWER;
    const unsigned peer = 1 - reader;
    bool is_carried = false;

    start_rank(reader);
    sealed_on_send = choices & ANSWERS_PROBES ? answer_probe : NULL;
    world.ranks[peer].card = exact_copy(input.next, input.left, 0);
    world.ranks[peer].card_length = input.left;

    /* The directory's copy has a byte to spare, which would hide a read past the end. */
    tri_card_t card;
    const bool is_valid = tri_card_parse(&card, exact_copy(input.next, input.left, 0), input.left);
    tri_card_release(&card);

    for (size_t i = 0; i < MODULES; i++) {
        is_carried |= check_route(world.ranks[reader].instance.modules[i], peer);
    }
    CHECK(is_carried ? is_valid : 1 == world.ranks[reader].shown);
    (void) add_peer(&world.ranks[reader].instance.osc.btl, peer);
    fuzz_finish();
}

void fuzz_make_seeds(void)
{
    for (unsigned peer = 0; peer < 2; peer++) {
        start_rank(peer);
        for (unsigned host = 0; host < 2; host++) {
            ((tri_card_header_t *) world.ranks[peer].card)->host_id = host;
            seed_byte(ANSWERS_PROBES | (0 == peer ? PEER_IS_LOWER : 0));
            seed_bytes(world.ranks[peer].card, world.ranks[peer].card_length);
            seed_save("card");
        }
        fuzz_finish();
    }
}
