/* SPDX-License-Identifier: BSD-3-Clause */
#include "many_peers.h"

#include "memory.h"
#include "opal/mca/common/trident/util/ip.h"

enum { LANE_PACKET = 4096, ROUNDS_MAX = 100 };

static tri_ip_t addresses[2];
static const memory_config_t config = {
    .inject_size = 128, .lane_packet = LANE_PACKET, .rdma = true, .ips = addresses};

static unsigned responder;
static unsigned next_peer;

void many_peers_open(unsigned subjects, size_t peers)
{
    addresses[0] = TRI_LOOPBACK;
    responder = subjects;
    next_peer = responder + 1;
    world_prepare(next_peer + (unsigned) peers);
    tri_settings_set_defaults(&world.settings);
    world.settings.contexts = 1;
    for (unsigned rank = 0; rank <= responder; rank++) {
        CHECK(world_start(rank, memory_open_modules, &config));
        CHECK(0 != tri_module_of(btl_of(rank))->device->keepalive_address.port);
    }
    world.settings.peer_timeout_ms = 0;
    world.settings.probe_timeout_ms = 0;
    /* OPAL keeps the name of every registration cache in a list, and searches it for each new one.
     */
    world.settings.software_rma = true;
}

void many_peers_close(void)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK_EQUAL(world.ranks[rank].shown, 0);
    }
    world_destroy();
}

static void *start_next_peer(TRI_UNUSED void *index)
{
    CHECK(next_peer < world.size && world_start(next_peer, memory_open_modules, &config));
    return NULL;
}

/* Another thread has another malloc arena. The subject would otherwise get the holes that each peer
 * leaves, some of which are larger than it has asked for. */
static void start_peer(unsigned peer)
{
    CHECK(next_peer == peer);
    run_threads(1, start_next_peer);

    tri_address_entry_t *entry =
        (tri_address_entry_t *) ((tri_address_header_t *) world.ranks[peer].addresses + 1);
    entry->keepalive = tri_module_of(btl_of(responder))->device->keepalive_address;
}

static void settle_pair(unsigned subject, unsigned peer)
{
    for (int round = 0; !all_completed() || traffic.arrived != traffic.sent || round < 2; round++) {
        CHECK(round < ROUNDS_MAX);
        progress(subject);
        progress(peer);
    }
    check_only_failures_between(0, 0);
}

static void talk(unsigned subject, unsigned peer, contact_t contact)
{
    traffic_begin();
    isend(subject, peer, 8);
    isend(peer, subject, 8);
    if (RENDEZVOUS == contact) {
        send_message(peer, subject, 8, BY_ALLOC, TRI_TAG_FIN);
        transfer(subject, peer, false, 2 * (size_t) LANE_PACKET);
    }
    settle_pair(subject, peer);
    traffic_end();

    const tri_stream_t *stream = endpoint_of(subject, peer)->messages;
    CHECK(TRI_STREAM_READY == stream->state && 0 != tri_stream_keepalive(stream)->address.port);
    CHECK((RENDEZVOUS == contact) == (stream->expects_reply && NULL != stream->other_lane));
}

void many_peers_add(unsigned subject, size_t peers, contact_t contact)
{
    for (const size_t end = next_peer + peers; next_peer < end; next_peer++) {
        start_peer(next_peer);
        CHECK(NULL != add_peer(btl_of(subject), next_peer));
        if (ADDED != contact) {
            talk(subject, next_peer, contact);
        }
        tri_component_close(&world.ranks[next_peer].component);
    }
}
