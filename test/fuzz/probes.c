/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Route probes, on both sides. The first byte chooses our rank. Frames go to our prober until one
 * is marked as an answer; then we probe the peer, and each probe gets the next frame back. Only a
 * probe with the token is answered, and no pairing yields a path that the addresses do not allow.
 */
#include "harness.h"

enum { AS_ANSWER = 1, MODULES = 3 };

static const tri_ip_t ips[2][MODULES + 1] = {
    {{4, 24, {10, 1, 0, 1}}, {4, 24, {10, 2, 0, 1}}, {6, 64, {0xfd, [15] = 1}}, {0}},
    {{6, 64, {0xfd, [15] = 2}}, {4, 24, {10, 2, 0, 2}}, {4, 24, {10, 1, 0, 2}}, {0}},
};
static const memory_config_t configs[2] = {{.ips = ips[0]}, {.ips = ips[1]}};

static input_t input;
static unsigned answers;

static void start_ranks(void)
{
    fuzz_prepare(2);
    world.host_for_each = true;
    world.settings.probe_timeout_ms = 200;
    for (unsigned rank = 0; rank < 2; rank++) {
        CHECK(world_start(rank, memory_open_modules, &configs[rank]));
    }
}

static void count_answer(TRI_UNUSED int socket, TRI_UNUSED const void *datagram, size_t length)
{
    CHECK_EQUAL(length, sizeof(tri_probe_t));
    answers++;
}

static void ask(unsigned rank, const frame_t *frame)
{
    const tri_component_t *component = &world.ranks[rank].component;
    const uint64_t dropped = counters_of(rank).packets_dropped;

    answers = 0;
    sealed_deliver(component->probe_server->listeners[frame->how / 2 % MODULES].socket,
                   frame->bytes, frame->length);
    sealed_run_events();
    CHECK_EQUAL(answers + counters_of(rank).packets_dropped - dropped, 1);
    CHECK(0 == answers
          || (sizeof(tri_probe_t) == frame->length
              && 0 == memcmp(frame->bytes, &component->token, sizeof(component->token))));
}

static void answer(int socket, TRI_UNUSED const void *datagram, TRI_UNUSED size_t length)
{
    frame_t frame;

    if (take_frame(&input, &frame)) {
        sealed_deliver(socket, frame.bytes, frame.length);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input = (input_t){data, size};
    const unsigned rank = take_byte(&input) % 2;

    start_ranks();
    sealed_on_send = count_answer;
    for (frame_t frame;
         input.left > 0 && !(*input.next & AS_ANSWER) && take_frame(&input, &frame);) {
        ask(rank, &frame);
    }
    sealed_on_send = answer;
    for (size_t i = 0; i < MODULES; i++) {
        const tri_peer_t *peer = add_peer(&world.ranks[rank].component.modules[i]->btl, 1 - rank);

        CHECK(NULL == peer
              || (tri_peer_rail(peer).remote_module < MODULES
                  && ips[rank][i].version
                         == ips[1 - rank][tri_peer_rail(peer).remote_module].version));
    }
    fuzz_finish();
}

static void seed_probe(uint8_t how, unsigned asker, uint32_t kind, uint32_t path)
{
    const tri_probe_t probe = {world.ranks[1 - asker].component.token,
                               world.ranks[asker].runtime.self,
                               kind,
                               path,
                               {{2, 1, 0}}};

    seed_frame(how, &probe, sizeof(probe));
}

void fuzz_make_seeds(void)
{
    start_ranks();
    for (unsigned rank = 0; rank < 2; rank++) {
        seed_byte((uint8_t) rank);
        seed_probe(0, 1 - rank, TRI_PROBE_PING, 0);
        seed_probe(0, 1 - rank, TRI_PROBE_PROPOSAL, 0);
        seed_save("questions");

        seed_byte((uint8_t) rank);
        for (uint32_t path = 0; path < 5; path++) {
            seed_probe(AS_ANSWER, rank, TRI_PROBE_PING | TRI_PROBE_REPLY, path);
        }
        seed_probe(AS_ANSWER, rank, TRI_PROBE_PROPOSAL | TRI_PROBE_REPLY, 0);
        seed_save("answers");
    }
    fuzz_finish();
}
