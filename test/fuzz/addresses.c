/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer's address list, read by a rank with several modules. The first byte says whether the peer
 * has the lower name, and whether it answers probes. A list is either refused with a reason, or
 * gives each module the same route each time.
 */
#include "harness.h"

enum { PEER_IS_LOWER = 1, ANSWERS_PROBES = 2, MODULES = 3 };

static const tri_ip_t ips[2][MODULES + 1] = {
    {{4, 24, {10, 1, 0, 1}}, {4, 24, {10, 2, 0, 1}}, {6, 64, {0xfd, [15] = 1}}, {0}},
    {{4, 24, {10, 2, 0, 2}}, {4, 24, {10, 3, 0, 2}}, {6, 64, {0xfd, [15] = 2}}, {0}},
};
static const memory_config_t configs[2] = {{.ips = ips[0]}, {.ips = ips[1], .rdma = true}};

static void answer_probe(int socket, const tri_oob_header_t *header, const void *body)
{
    mock_deliver(socket, header, sizeof(*header));
    mock_deliver(socket, body, header->length);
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
    const tri_peer_t *added = tri_peer_of_endpoint(module, add_peer(&module->btl, peer));
    const tri_rail_t rail = tri_rail_find(module->device, name);
    tri_rail_address_t address;

    if (TRI_REACH_NONE == rail.reach) {
        CHECK(NULL == added);
        return false;
    }
    CHECK_EQUAL(tri_rail_look_up(module->device, name, rail, &address), TRI_OK);
    CHECK(address.length <= TRI_ADDRESS_MAX && rail.remote_module < TRI_MAX_MODULES);
    CHECK(rail.contexts <= module->caps.contexts);
    if (rail.is_for_atomics_only || rail.is_standby) {
        CHECK(NULL == added);
        return false;
    }
    CHECK(NULL != added && tri_peer_rail(added).remote_module == rail.remote_module);
    return true;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    const uint8_t choices = take_byte(&input);
    const unsigned reader = choices & PEER_IS_LOWER;
    const unsigned peer = 1 - reader;
    bool is_carried = false;

    start_rank(reader);
    mock_on_send = choices & ANSWERS_PROBES ? answer_probe : NULL;
    world.ranks[peer].addresses = exact_copy(input.next, input.left, 0);
    world.ranks[peer].addresses_length = input.left;

    /* The runtime's copy has a byte to spare, which would hide a read past the end. */
    tri_address_list_t list;
    const bool is_valid =
        TRI_OK == tri_address_list_parse(&list, exact_copy(input.next, input.left, 0), input.left);
    tri_address_list_release(&list);

    for (size_t i = 0; i < MODULES; i++) {
        is_carried |= check_route(world.ranks[reader].component.modules[i], peer);
    }
    CHECK(is_carried ? is_valid : 1 == world.ranks[reader].shown);
    (void) add_peer(&world.ranks[reader].component.osc->btl, peer);
    fuzz_finish();
}

void fuzz_make_seeds(void)
{
    for (unsigned peer = 0; peer < 2; peer++) {
        start_rank(peer);
        for (unsigned host = 0; host < 2; host++) {
            ((tri_address_header_t *) world.ranks[peer].addresses)->host_id = host;
            seed_byte(ANSWERS_PROBES | (0 == peer ? PEER_IS_LOWER : 0));
            seed_bytes(world.ranks[peer].addresses, world.ranks[peer].addresses_length);
            seed_save("addresses");
        }
        fuzz_finish();
    }
}
