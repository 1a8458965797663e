/* SPDX-License-Identifier: BSD-3-Clause */
/* What arrives is not trusted. */
#include "fixture.h"

typedef struct packet {
    tri_packet_header_t header;
    tri_record_header_t first;
    uint64_t id;
    tri_record_header_t second;
    tri_rma_header_t rma;
    char data[8];
} packet_t;

static const memory_config_t config = {SOCKET_LIKE, .connect_polls = 1};

/* Carries the message that rank 0 has queued and cannot post yet, then a put to no region. */
static packet_t good_packet(void)
{
    return (packet_t){{world.ranks[1].component.token, world.ranks[0].runtime.self, {0}, 0},
                      {sizeof(uint64_t), TRI_RECORD_MESSAGE, TRI_TAG_MATCH, 0},
                      0,
                      {sizeof(tri_rma_header_t) + 8, TRI_RECORD_PUT, 0, 0},
                      {.size = 8, .length = 8}};
}

/* In a block of its own size, so that a sanitizer sees any read past it. */
static void feed(const void *packet, size_t length, size_t misalignment)
{
    char *block = malloc(length + misalignment + (0 == length));

    CHECK(NULL != block);
    memcpy(block + misalignment, packet, length);
    WITHIN(1, tri_packet_arrived(tri_module_of(btl_of(1))->context->worker, TRI_LANE_MESSAGES,
                                 block + misalignment, length));
    free(block);
}

static void check_stranger_is_dropped(const void *packet, size_t length)
{
    const uint64_t before = counters_of(1).packets_dropped;

    feed(packet, length, 0);
    progress(1);
    CHECK_EQUAL(counters_of(1).packets_dropped, before + 1);
    CHECK(0 == traffic.arrived && 0 == world.ranks[1].errors);
    CHECK_EQUAL(counters_of(1).memory, 0);
}

static void check_fails_connection(const void *packet, size_t length, const char *cause)
{
    feed(packet, length, 0);
    progress(1);
    CHECK_EQUAL(counters_of(1).packets_dropped, 1);
    CHECK(0 == traffic.arrived && 1 == world.ranks[1].errors);
    CHECK(world.ranks[1].blamed == &world.ranks[0].proc);
    CHECK(NULL != strstr(world.ranks[1].last_shown, cause));
}

static packet_t start_with_good_packet(void)
{
    start(2, &config);
    isend(0, 1, 0);
    return good_packet();
}

#define CHECK_FAILS_WITH(change, cause)                         \
    do {                                                        \
        packet_t packet = start_with_good_packet();             \
        packet.change;                                          \
        check_fails_connection(&packet, sizeof(packet), cause); \
        finish();                                               \
    } while (0)

TEST(a_packet_without_the_token_is_dropped_and_counted)
{
    const packet_t good = start_with_good_packet();
    packet_t stray = good;

    stray.header.token++;
    for (size_t length = 0; length <= sizeof(stray); length++) {
        check_stranger_is_dropped(length < sizeof(good.header) ? &good : &stray, length);
    }
    /* The packet that these were made from is good, at any alignment. */
    feed(&good, sizeof(good), 3);
    CHECK_EQUAL(traffic.arrived, 1);
    finish();
}

/* Its messages are lost, so its sender would otherwise wait for ever. */
TEST(a_malformed_packet_from_a_peer_fails_the_connection)
{
    CHECK_FAILS_WITH(first.length = UINT32_MAX, "malformed");
    CHECK_FAILS_WITH(first.length = sizeof(packet_t), "malformed");
    CHECK_FAILS_WITH(first.tag = MCA_BTL_TAG_MAX, "malformed");
    CHECK_FAILS_WITH(first.tag = MCA_BTL_TAG_USR + 1, "nothing in this process handles");
    CHECK_FAILS_WITH(second.kind = 0, "malformed");
    CHECK_FAILS_WITH(second.kind = 200, "malformed");
    CHECK_FAILS_WITH(second.kind = TRI_RECORD_DISCONNECT, "malformed");
    CHECK_FAILS_WITH(second.kind = TRI_RECORD_SKIP, "malformed");
    CHECK_FAILS_WITH(second.kind = TRI_RECORD_GET, "malformed");
    CHECK_FAILS_WITH(second.length++, "malformed");
    CHECK_FAILS_WITH(rma.length++, "malformed");
    CHECK_FAILS_WITH(rma.offset = 1, "malformed");
    CHECK_FAILS_WITH(rma.offset = UINT64_MAX, "malformed");
    CHECK_FAILS_WITH(header.sequence -= TRI_WIRE_ALIGN, "overlaps");

    for (size_t length = sizeof(tri_packet_header_t) + 1; length < sizeof(packet_t); length++) {
        if (length != offsetof(packet_t, second)) {
            const packet_t good = start_with_good_packet();

            check_fails_connection(&good, length, "malformed");
            finish();
        }
    }
    const packet_t good = start_with_good_packet();
    const size_t oversize = tri_module_of(btl_of(1))->caps.max_packet + TRI_WIRE_ALIGN;
    packet_t *large = memcpy(test_alloc(oversize), &good, sizeof(good));
    large->first.length = (uint32_t) (oversize - TRI_PACKET_OVERHEAD);
    check_fails_connection(large, oversize, "malformed");
    free(large);
    finish();
}

TEST(random_damage_to_the_cores_records_harms_nothing)
{
    uint64_t seed = test_setting("TEST_SEED", 1);

    start(2, &config);
    const transfer_t *get = transfer(1, 0, false, 8);
    for (int i = 0; i < 200000; i++) {
        packet_t packet = good_packet();
        unsigned char *bytes = (unsigned char *) &packet.second;

        packet.second.kind = (uint8_t) (TRI_RECORD_PUT + random_below(&seed, 4));
        for (size_t n = random_below(&seed, 4); n > 0; n--) {
            bytes[random_below(&seed, sizeof(packet) - offsetof(packet_t, second))] =
                (unsigned char) random_next(&seed);
        }
        packet.second.tag = 0;
        packet.header.sequence = (uint32_t) counters_of(1).bytes_received;
        char *start_at = (char *) &packet.second - sizeof(packet.header);
        memmove(start_at, &packet.header, sizeof(packet.header));
        feed(start_at,
             sizeof(packet.header) + sizeof(packet.second) + 8 * (6 + random_below(&seed, 2)), 0);
    }
    CHECK(counters_of(1).packets_dropped > 0 && counters_of(1).packets_received > 0);
    CHECK_EQUAL(get->completions, 0);
    finish();
}

TEST(a_damaged_card_is_refused)
{
    tri_address_list_t addresses;

    start(2, &config);
    rank_t *rank = &world.ranks[1];
    for (size_t length = 0; length <= rank->addresses_length + 1; length++) {
        void *bytes = memcpy(test_alloc(length), rank->addresses,
                             tri_min(length, rank->addresses_length));
        CHECK_EQUAL(TRI_OK == tri_address_list_parse(&addresses, bytes, length),
                    length == rank->addresses_length);
        tri_address_list_release(&addresses);
    }
    ((tri_address_header_t *) rank->addresses)->version++;
    CHECK(NULL == add_peer(btl_of(0), 1));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "wire version"));
    finish();
}

TEST(a_small_misaligned_packet_takes_little_memory)
{
    start(2, &config);
    const packet_t packet = good_packet();
    const uint64_t before = counters_of(1).memory;

    CHECK(tri_module_of(btl_of(1))->caps.max_packet > TRI_KIB);
    feed(&packet, sizeof(packet.header) - 1, 1);
    CHECK(1 == counters_of(1).packets_dropped && counters_of(1).memory - before <= TRI_KIB);
    finish();
}

/* Rank 1 has no connection that could fail, so the loss would go unnoticed. */
TEST(a_packet_lost_for_lack_of_memory_ends_the_job)
{
    start(2, &config);
    tri_caps_t *caps = &tri_module_of(btl_of(1))->caps;
    const size_t max_packet = caps->max_packet;
    packet_t packet = good_packet();

    caps->max_packet = PTRDIFF_MAX; /* No buffer for an aligned copy can be this large. */
    WITHIN(1, tri_packet_arrived(tri_module_of(btl_of(1))->context->worker, TRI_LANE_MESSAGES,
                                 (char *) &packet + 1, PTRDIFF_MAX));
    caps->max_packet = max_packet;
    CHECK(world.ranks[1].has_ended_job);
    CHECK(NULL != strstr(world.ranks[1].last_shown, "out of memory for an arriving packet"));
    finish();
}
