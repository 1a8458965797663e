/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A rank of another job, on the real component, whose peer's address has since passed to the rank
 * that started it. That rank's card comes on standard input, and closing that ends the program.
 */
#include <limits.h>
#include <poll.h>
#include <unistd.h>

#include "../sim/traffic.h"
#include "opal/mca/common/trident/btl/btl.h"

#define COMPONENT TRI_PASTE(mca_btl_, TRI_NAME, _component)
#define LARGEST_MESSAGE (64 * TRI_KIB)

extern tri_mca_component_t COMPONENT;

static bool is_dismissed(void)
{
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 1) > 0;
}

/* With the parameters of the job that started us, but larger packets. */
static void start_rank(const tri_address_list_t *card)
{
    world_prepare(2);
    CHECK_EQUAL(tri_mca_register(&COMPONENT), OPAL_SUCCESS);
    world.host_for_each = !card->entries[0]->host_only;
    world.settings.max_send_size = LARGEST_MESSAGE;
    world.settings.coalesce_limit = 0;
    traffic_begin();
    if (!world_start(0, COMPONENT.open_modules, COMPONENT.param_values)) {
        test_fail(__FILE__, __LINE__, "the other job did not start: %s", world.ranks[0].last_shown);
    }
}

static void adopt_address(const tri_address_list_t *card)
{
    tri_address_header_t *header = card->bytes;

    header->token++;
    header->host_id = world.ranks[0].runtime.host_id;
    for (size_t i = 0; i < header->module_count; i++) {
        ((tri_address_entry_t *) card->entries[i])->max_packet =
            (uint32_t) tri_module_of(btl_of(0))->caps.max_packet;
    }
    world.ranks[1].addresses = card->bytes;
    world.ranks[1].addresses_length = card->length;
}

/* These have the stale token too. With the right one they would fail the connection. */
static void send_truncated(tri_stream_t *stream)
{
    const uint64_t token = stream->token;
    const struct {
        tri_packet_header_t header;
        tri_record_header_t record;
        char message[16];
    } packet = {{token, world.ranks[0].runtime.self}, {16, TRI_RECORD_MESSAGE, TRI_TAG_MATCH}};
    const size_t lengths[] = {sizeof(token), sizeof(packet.header) - 1, TRI_PACKET_OVERHEAD,
                              sizeof(packet) - TRI_WIRE_ALIGN};

    for (size_t i = 0; i < tri_count_of(lengths); i++) {
        PROGRESS_UNTIL(
            TRI_OK
            == stream->context->module->transport->inject(&stream->link, &packet, lengths[i]));
    }
}

static void send_oversized(tri_stream_t *stream, size_t limit)
{
    CHECK(limit < tri_module_max_body(stream->context->module));
    send_message(0, 1, limit - TRI_PACKET_OVERHEAD, BY_ALLOC, TRI_TAG_MATCH);
    send_message(0, 1, btl_of(0)->btl_max_send_size - MESSAGE_HEADER, BY_ALLOC, TRI_TAG_MATCH);
}

TEST(sends_to_a_stale_address)
{
    void *bytes = test_alloc(PIPE_BUF);
    const ssize_t length = read(STDIN_FILENO, bytes, PIPE_BUF);
    tri_address_list_t card;

    CHECK(length > 0 && TRI_OK == tri_address_list_parse(&card, bytes, (size_t) length));
    const size_t their_limit = card.entries[0]->max_packet;
    start_rank(&card);
    adopt_address(&card);

    isend(0, 1, 8);
    tri_stream_t *stream = endpoint_of(0, 1)->messages;
    while (!is_dismissed() && !(TRI_STREAM_READY == stream->state && stream->sent > 0)) {
        progress(0);
    }
    /* Where there is a handshake, it ends here. */
    if (TRI_STREAM_READY == stream->state) {
        send_truncated(stream);
    }
    if (TRI_STREAM_READY == stream->state && test_setting("TEST_OVERSIZED", 1)) {
        send_oversized(stream, their_limit);
    }
    while (!is_dismissed()) {
        progress(0);
    }
    CHECK_EQUAL(counters_of(0).packets_received, 0);
    traffic_end();
}
