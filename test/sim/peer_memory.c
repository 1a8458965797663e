/* SPDX-License-Identifier: BSD-3-Clause */
/* A benchmark: what a peer costs a rank, with malloc's overhead and its share of the tables. */
#include "../support/usage.h"
#include "figures.h"
#include "many_peers.h"

enum { UNCONTACTED_TARGET = 64, CONNECTED_TARGET = 512 };

/* What closing the rank gives back. The peers' own memory and the directory are no part of that. */
static int64_t held_with(size_t peers, contact_t contact)
{
    many_peers_open(1, peers);
    many_peers_add(0, peers, contact);

    const int64_t before = usage_heap();
    tri_component_close(&world.ranks[0].component);
    const int64_t held = before - usage_heap();
    many_peers_close();
    return held;
}

static double bytes_per_peer(size_t peers, contact_t contact)
{
    const int64_t with_one = held_with(1, contact);

    if (0 == with_one) {
        test_skip("this malloc keeps no statistics");
    }
    const double bytes = (double) (held_with(peers, contact) - with_one) / (double) (peers - 1);
    CHECK(bytes >= sizeof(tri_peer_t));
    return bytes;
}

TEST(peer_memory)
{
    const size_t peers = tri_max(2, test_setting("TEST_PEERS", 65536));
    const double uncontacted = bytes_per_peer(peers, ADDED);
    const double connected = bytes_per_peer(peers, EAGER);
    const double on_both_lanes = bytes_per_peer(peers, RENDEZVOUS);
    bool is_met = true;

    printf("one rank with %zu peers\n", peers);
    is_met &= figures_report("bytes for an uncontacted peer", uncontacted, UNCONTACTED_TARGET);
    is_met &= figures_report("bytes for a connected peer", connected, CONNECTED_TARGET);
    is_met &= figures_report("bytes for one on both lanes", on_both_lanes, CONNECTED_TARGET);
    CHECK(is_met);
}
