/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control service, with the rail maps and btl_uct's wireup behind it. The first byte chooses
 * our rank. Frames come to our port, each on a new connection or as more of the last, until one is
 * marked as a reply. Then we probe the peer, and each request of ours gets the next frame back.
 * Only a request with the token is answered or recorded, and no rail map yields a path that the
 * addresses do not allow.
 */
#include "../../btl_uct/wireup.h"
#include "harness.h"

enum { AS_REPLY = 1, CONTINUES = 2, THEN_HANG_UP = 4, MODULES = 3 };

static const tri_ip_t ips[2][MODULES + 1] = {
    {{4, 24, {10, 1, 0, 1}}, {4, 24, {10, 2, 0, 1}}, {6, 64, {0xfd, [15] = 1}}, {0}},
    {{6, 64, {0xfd, [15] = 2}}, {4, 24, {10, 2, 0, 2}}, {4, 24, {10, 1, 0, 2}}, {0}},
};
static const memory_config_t configs[2] = {{.ips = ips[0]}, {.ips = ips[1]}};

static input_t input;
static tri_uct_wireup_t wireup;
static tri_oob_address_t wireup_address;
static size_t replies;

static void start_ranks(unsigned ours)
{
    fuzz_prepare(2);
    world.host_for_each = true;
    world.settings.probe_timeout_ms = 200;
    for (unsigned rank = 0; rank < 2; rank++) {
        CHECK(world_start(rank, memory_open_modules, &configs[rank]));
    }
    CHECK(TRI_OK
          == tri_uct_wireup_start(&wireup, tri_module_of(btl_of(ours))->context->worker,
                                  &world.ranks[ours].component, &wireup_address));
}

static void stop_ranks(void)
{
    tri_uct_wireup_stop(&wireup);
    fuzz_finish();
}

static void count_reply(TRI_UNUSED int socket, const tri_oob_header_t *header,
                        TRI_UNUSED const void *body)
{
    CHECK(header->length <= TRI_OOB_BODY_MAX);
    replies++;
}

static size_t collect_wireup_events(void)
{
    size_t count = 0;

    for (tri_uct_wireup_event_t *event = tri_uct_wireup_collect(&wireup), *next; NULL != event;
         event = next, count++) {
        CHECK(event->msg.lane < TRI_UCT_LANES && '\0' == event->failure[0]);
        next = event->next;
        free(event);
    }
    return count;
}

/* Whether a connection that starts with this frame may yet have the token. */
static bool may_have_token(const tri_component_t *component, const frame_t *frame)
{
    return 0
           == memcmp(frame->bytes, &component->token,
                     tri_min(frame->length, sizeof(component->token)));
}

static void take_requests(const tri_component_t *component)
{
    size_t with_token = 0;
    int connection = -1;

    replies = 0;
    mock_on_send = count_reply;
    for (frame_t frame;
         input.left > 0 && !(*input.next & AS_REPLY) && take_frame(&input, &frame);) {
        if ((frame.how & CONTINUES) && connection >= 0) {
            mock_deliver(connection, frame.bytes, frame.length);
        } else {
            with_token += may_have_token(component, &frame);
            connection = mock_connect_to_us(frame.bytes, frame.length);
        }
        if (frame.how & THEN_HANG_UP) {
            mock_hang_up(connection);
        }
        tri_oob_serve(component->oob);
    }
    CHECK(replies <= with_token);
    CHECK(component->rail_maps->by_peer.count + collect_wireup_events() <= replies);
}

static void reply(int socket, TRI_UNUSED const tri_oob_header_t *header,
                  TRI_UNUSED const void *body)
{
    frame_t frame;

    if (take_frame(&input, &frame)) {
        mock_deliver(socket, frame.bytes, frame.length);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input = (input_t){data, size};
    const unsigned rank = take_byte(&input) % 2;

    start_ranks(rank);
    take_requests(&world.ranks[rank].component);
    mock_on_send = reply;
    for (size_t i = 0; i < MODULES; i++) {
        tri_module_t *module = world.ranks[rank].component.modules[i];
        const tri_peer_t *peer = tri_peer_of_endpoint(module, add_peer(&module->btl, 1 - rank));

        if (NULL != peer) {
            const unsigned theirs = tri_peer_rail(peer).remote_module;

            CHECK(theirs < MODULES && ips[rank][i].version == ips[1 - rank][theirs].version);
        }
    }
    stop_ranks();
}

static void seed_message(uint8_t how, unsigned server, uint16_t endpoint, const void *body,
                         size_t length)
{
    struct {
        tri_oob_header_t header;
        uint8_t body[TRI_OOB_BODY_MAX];
    } message = {tri_oob_header(world.ranks[server].component.token, endpoint, length)};

    memcpy(message.body, body, length);
    seed_frame(how, &message, sizeof(message.header) + length);
}

void fuzz_make_seeds(void)
{
    for (unsigned rank = 0; rank < 2; rank++) {
        start_ranks(rank);
        const uint16_t maps = world.ranks[rank].component.rail_maps->address.endpoint;
        const tri_rail_proposal_t proposal = {world.ranks[1 - rank].runtime.self, {{2, 1, 0}}};
        const tri_uct_wireup_msg_t msg = {.lane = TRI_LANE_BULK};

        seed_byte((uint8_t) rank);
        seed_message(0, rank, TRI_OOB_PING, "", 0);
        seed_message(0, rank, wireup_address.endpoint, &msg, sizeof(msg));
        seed_message(0, rank, maps, &proposal, sizeof(proposal));
        seed_frame(0, &world.ranks[rank].component.token, sizeof(uint64_t));
        seed_frame(CONTINUES | THEN_HANG_UP, &msg, sizeof(msg));
        seed_save("requests");

        seed_byte((uint8_t) rank);
        for (uint32_t path = 0; path < 5; path++) {
            seed_message(AS_REPLY, 1 - rank, TRI_OOB_PING, "", 0);
        }
        seed_message(AS_REPLY, 1 - rank, maps, &proposal, sizeof(proposal));
        seed_save("replies");
        stop_ranks();
    }
}
