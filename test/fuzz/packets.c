/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Packets and fast-box fragments, for a rank that has memory open and work under way. The first
 * byte chooses the transport's form. Whatever arrives, the rank must keep within the memory that it
 * opened, answer only with valid packets, and go on serving a bystander.
 */
#include "harness.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/proto/fastbox.h"

enum { PEER, TARGET, BYSTANDER, RANKS };
enum { MESSAGE_SIZE = 512, REGION_SIZE = 1024, CONTEXTS = 3, SETTLING_CALLS = 6 };
enum { FORM_RDMA = 1, FORM_PUT_ONLY = 2, FORM_LANES = 4, FORM_SOCKET = 8, FORM_SOFTWARE = 16 };
enum { FORM_SHARING = 32, PACKETS_FOR_AN_OFFER = 8 };
enum {
    AS_FASTBOX_FRAGMENT = 1,
    MISALIGNED = 2,
    ON_BULK_LANE = 4,
    IN_FURTHER_CONTEXT = 8,
    THEN_PROGRESS = 16
};
enum { WRITABLE, READ_ONLY, REGIONS };
enum { OUR_GET, OUR_PUT, OUR_ATOMIC, OWN_OPERATIONS };

/* An input cannot know our addresses. A word with this upper half is one in the region that the
 * next byte names, at the offset in its lower bytes. */
#define ADDRESS_MARK UINT64_C(0xadd2e55)
#define ADDRESS_IN(region, offset) (ADDRESS_MARK << 32 | (uint64_t) (region) << 24 | (offset))
#define OFFSET_MASK UINT64_C(0xffffff)

static memory_config_t config;
static const tri_transport_t *memory;
static tri_transport_t transport;
static char *regions[REGIONS];
static mca_btl_base_registration_handle_t *handles[REGIONS];
static char *own_buffers[OWN_OPERATIONS];
static unsigned completions[OWN_OPERATIONS];
static uint64_t first_transfer;
static size_t longest_message;

static tri_module_t *module_of(unsigned rank)
{
    return tri_module_of(btl_of(rank));
}

static bool lies_in(const char *region, const void *start, size_t size)
{
    const uintptr_t offset = (uintptr_t) start - (uintptr_t) region;
    return offset <= REGION_SIZE && size <= REGION_SIZE - offset;
}

/* The in-memory transport's addresses are pointers, so a wireup request's cannot be followed. */
static void connect_safely(tri_link_t *link, const tri_remote_t *remote)
{
    const tri_worker_t *peer = module_of(tri_name_rank(remote->name))->context->worker;
    tri_remote_t safe = *remote;

    if (0 != link->worker->index) {
        safe.address = peer->address;
    }
    if (peer->address_length == remote->address_length) {
        memory->connect(link, &safe);
    } else {
        tri_link_failed(link, "the peer's address is damaged");
    }
}

/* A get that is served with a put names its own destination. Its source is ours to check. */
static tri_status_t put_safely(tri_link_t *link, tri_transfer_t *first, size_t *count)
{
    static char destination[REGION_SIZE];

    CHECK(lies_in(regions[WRITABLE], first->local, first->size)
          || lies_in(regions[READ_ONLY], first->local, first->size));
    first->remote = (uintptr_t) destination;
    *count = 1;
    return memory->put(link, first, count);
}

static void read_message(const mca_btl_base_segment_t *segment)
{
    CHECK(0 == (uintptr_t) segment->seg_addr.pval % TRI_WIRE_ALIGN);
    CHECK(segment->seg_len <= longest_message);
    free(exact_copy(segment->seg_addr.pval, segment->seg_len, 0));
}

#if OPAL_MAJOR_VERSION >= 5
static void receive(TRI_UNUSED mca_btl_base_module_t *btl,
                    const mca_btl_base_receive_descriptor_t *des)
#else
static void receive(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED mca_btl_base_tag_t tag,
                    mca_btl_base_descriptor_t *des, TRI_UNUSED void *data)
#endif
{
    read_message(des->des_segments);
}

/* The checked messages of test/sim would not bear forgeries, and come only at the end. */
static void take_any_message(void)
{
    for (size_t tag = 0; tag < MCA_BTL_TAG_MAX; tag++) {
        if (tri_tag_has_handler((mca_btl_base_tag_t) tag)) {
            mca_btl_base_active_message_trigger[tag].cbfunc = receive;
        }
    }
}

static void start_ranks(uint8_t form)
{
    config = (memory_config_t){.message_size = MESSAGE_SIZE,
                               .inject_size = 128,
                               .lane_packet = form & FORM_LANES ? 256 : 0,
                               .path_capacity = form & FORM_SOCKET ? 2048 : 0,
                               .shares_memory = form & FORM_SHARING,
                               .rdma = form & FORM_RDMA,
                               .put_only = form & FORM_PUT_ONLY,
                               .atomics64 = 1U << TRI_ATOMIC_CSWAP};
    fuzz_prepare(RANKS);
    world.settings.contexts = CONTEXTS;
    world.settings.handover_window = 1024;
    world.settings.drain_timeout_ms = 1;
    world.settings.software_rma = form & FORM_SOFTWARE;
    world_start_all(memory_open_modules, &config);
    take_any_message();

    memory = module_of(TARGET)->transport;
    transport = *memory;
    transport.connect = connect_safely;
    transport.put = put_safely;
    module_of(TARGET)->transport = &transport;
}

static void open_regions(void)
{
    static const uint32_t access[] = {MCA_BTL_REG_FLAG_ACCESS_ANY, MCA_BTL_REG_FLAG_REMOTE_READ};
    mca_btl_base_module_t *osc = &world.ranks[TARGET].component.osc->btl;

    CHECK(NULL != endpoint_of(TARGET, PEER) && NULL != add_peer(osc, PEER));
    for (size_t i = 0; i < REGIONS; i++) {
        regions[i] = malloc(REGION_SIZE);
        CHECK(NULL != regions[i]);
        pattern_fill(regions[i], REGION_SIZE, i);
        handles[i] = osc->btl_register_mem(osc, MCA_BTL_ENDPOINT_ANY, regions[i], REGION_SIZE,
                                           access[i]);
        CHECK(NULL != handles[i]);
    }
}

static void completed(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                      TRI_UNUSED void *local, TRI_UNUSED mca_btl_base_registration_handle_t *handle,
                      TRI_UNUSED void *context, void *count, TRI_UNUSED int status)
{
    CHECK_EQUAL(++*(unsigned *) count, 1);
}

/* They travel as messages, and wait for the replies that the input may hold. */
static void start_own_operations(void)
{
    static const tri_op_kind_t kinds[] = {TRI_OP_GET, TRI_OP_PUT, TRI_OP_ATOMIC};
    tri_peer_t *peer = endpoint_of(TARGET, PEER);

    first_transfer = module_of(TARGET)->context->next_transfer;
    for (size_t i = 0; i < OWN_OPERATIONS; i++) {
        const size_t size = OUR_ATOMIC == i ? sizeof(uint32_t) : 4 * REGION_SIZE;

        completions[i] = 0;
        own_buffers[i] = calloc(1, size);
        const tri_rma_args_t request = {
            .kind = kinds[i],
            .local = own_buffers[i],
            .size = size,
            .atomic = {.op = TRI_ATOMIC_ADD, .size = sizeof(uint32_t)},
            .callback = {.function = completed, .endpoint = peer, .data = &completions[i]}};
        CHECK(NULL != request.local && OPAL_SUCCESS == tri_rma_submit(peer, &request));
    }
}

static void set_up(uint8_t form)
{
    longest_message = MESSAGE_SIZE;
    start_ranks(form);
    open_regions();
    start_own_operations();
}

static void tear_down(void)
{
    btl_of(TARGET)->btl_finalize(btl_of(TARGET));
    fuzz_finish();
    for (size_t i = 0; i < REGIONS; i++) {
        free(regions[i]);
    }
    for (size_t i = 0; i < OWN_OPERATIONS; i++) {
        free(own_buffers[i]);
    }
}

static void resolve_addresses(char *bytes, size_t length)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= length; at += sizeof(uint64_t)) {
        uint64_t word;

        memcpy(&word, bytes + at, sizeof(word));
        if (ADDRESS_MARK == word >> 32) {
            word = (uintptr_t) regions[(word >> 24) % REGIONS] + (word & OFFSET_MASK);
            memcpy(bytes + at, &word, sizeof(word));
        }
    }
}

static bool has_token(const frame_t *frame)
{
    const uint64_t token = world.ranks[TARGET].component.token;
    return frame->length >= sizeof(token) && 0 == memcmp(frame->bytes, &token, sizeof(token));
}

/* One who has the token can speak in any rank's name. */
static bool speaks_as_bystander(const frame_t *frame)
{
    tri_packet_header_t header;

    if (!has_token(frame) || frame->length < sizeof(header)) {
        return false;
    }
    memcpy(&header, frame->bytes, sizeof(header));
    return world.ranks[BYSTANDER].runtime.self == header.source;
}

static void feed(const frame_t *frame)
{
    tri_context_t *further = atomic_load(&module_of(TARGET)->contexts[1]);
    tri_context_t *context = (frame->how & IN_FURTHER_CONTEXT) && NULL != further
                                 ? further
                                 : module_of(TARGET)->context;
    const bool is_bulk = (frame->how & ON_BULK_LANE) && 0 != config.lane_packet;
    const size_t offset = frame->how & MISALIGNED ? sizeof(uint32_t) : 0;
    const tri_counters_t before = context->counters;
    const size_t streams = context->stream_sets.count;
    char *block = exact_copy(frame->bytes, frame->length, offset);

    resolve_addresses(block + offset, frame->length);
    /* An input's number counts from that of the next packet, so that few are duplicates. */
    const tri_stream_t *source = tri_stream_find(context, world.ranks[PEER].runtime.self);
    source = is_bulk && NULL != source ? source->other_lane : source;
    if (NULL != source && frame->length > sizeof(tri_packet_header_t)) {
        *(uint32_t *) (block + offset
                       + offsetof(tri_packet_header_t, sequence)) += source->received;
    }
    tri_context_lock(context);
    tri_packet_arrived(context->worker, is_bulk ? TRI_LANE_BULK : TRI_LANE_MESSAGES, block + offset,
                       frame->length);
    tri_context_unlock(context);
    free(block);

    if (!has_token(frame)) {
        CHECK_EQUAL(context->counters.packets_received, before.packets_received);
        CHECK_EQUAL(context->counters.packets_dropped, before.packets_dropped + 1);
        CHECK_EQUAL(context->stream_sets.count, streams);
    }
    /* A duplicate or a status counts neither as received nor as dropped, and delivers nothing. */
    if (context->counters.packets_received == before.packets_received) {
        CHECK_EQUAL(context->counters.messages_received, before.messages_received);
    }
    if (frame->how & THEN_PROGRESS) {
        progress(TARGET);
    }
}

/* The bytes go where the next message is awaited, if the peer has been offered a fast box. */
static void feed_fastbox(const frame_t *frame)
{
    const tri_stream_t *stream = tri_stream_find(module_of(TARGET)->context,
                                                 world.ranks[PEER].runtime.self);
    const tri_fastbox_t *fastbox = NULL != stream ? tri_set_of(stream)->fastbox : NULL;

    if (NULL != fastbox && NULL != fastbox->rx.next) {
        /* A fast box's limit does not depend on the size of a packet. */
        longest_message = TRI_FASTBOX_MESSAGE_MAX;
        memcpy((void *) fastbox->rx.next, frame->bytes, tri_min(frame->length, TRI_FASTBOX_SLACK));
        progress(TARGET);
    }
}

static void check_bystander_is_served(void)
{
    traffic_begin();
    const message_t *there = isend(BYSTANDER, TARGET, 100);
    const message_t *back = isend(TARGET, BYSTANDER, 300);
    for (int i = 0; i < SETTLING_CALLS; i++) {
        progress(TARGET);
        progress(BYSTANDER);
    }
    CHECK(1 == there->arrivals && 1 == back->arrivals);
    take_any_message();
}

void fuzz_one(const uint8_t *data, size_t size)
{
    input_t input = {data, size};
    bool is_bystander_forged = false;

    set_up(take_byte(&input));
    for (frame_t frame; take_frame(&input, &frame);) {
        (frame.how & AS_FASTBOX_FRAGMENT ? feed_fastbox : feed)(&frame);
        is_bystander_forged |= speaks_as_bystander(&frame);
    }
    (void) endpoint_of(PEER, TARGET);
    progress_all(SETTLING_CALLS);
    if (!is_bystander_forged) {
        check_bystander_is_served();
    }
    CHECK(module_of(TARGET)->context_span <= CONTEXTS);
    CHECK(pattern_matches(regions[READ_ONLY], REGION_SIZE, READ_ONLY));
    /* Any address leads to the peer, so it may see duplicates. All that it sees must be whole. */
    CHECK(NULL == strstr(world.ranks[PEER].last_shown, "malformed"));
    CHECK(NULL == strstr(world.ranks[BYSTANDER].last_shown, "malformed"));
    tear_down();
}

/* ---- Seeds ---- */

typedef struct packet {
    size_t length;
    char bytes[MESSAGE_SIZE];
} packet_t;

static void append(packet_t *packet, const void *bytes, size_t length)
{
    memcpy(packet->bytes + packet->length, bytes, length);
    packet->length += length;
}

static packet_t new_packet(void)
{
    const tri_packet_header_t header = {
        world.ranks[TARGET].component.token, world.ranks[PEER].runtime.self, {0}, 0};
    packet_t packet = {0};

    append(&packet, &header, sizeof(header));
    return packet;
}

static void add_record(packet_t *packet, tri_record_kind_t kind, uint8_t tag, const void *body,
                       size_t length)
{
    append(packet, &(tri_record_header_t){(uint32_t) length, (uint8_t) kind, tag, 0},
           sizeof(tri_record_header_t));
    append(packet, body, length);
    packet->length = tri_wire_align(packet->length);
}

static void seed_record(uint8_t how, tri_record_kind_t kind, uint8_t tag, const void *body,
                        size_t length)
{
    packet_t packet = new_packet();

    add_record(&packet, kind, tag, body, length);
    seed_frame(how, packet.bytes, packet.length);
}

static void seed_messages(uint8_t form)
{
    packet_t batch = new_packet();

    seed_byte(form);
    seed_frame(0, batch.bytes, batch.length);
    add_record(&batch, TRI_RECORD_MESSAGE, TRI_TAG_MATCH, "first", 5);
    add_record(&batch, TRI_RECORD_MESSAGE, TRI_TAG_CID, "the second", 10);
    seed_frame(MISALIGNED | THEN_PROGRESS, batch.bytes, batch.length);
    seed_record(0, TRI_RECORD_SKIP, 3, "", 0);
    ((tri_packet_header_t *) batch.bytes)->sequence = 1024;
    seed_frame(0, batch.bytes, batch.length);
    seed_record(0, TRI_RECORD_LINK_STATUS, 0, &(tri_link_status_t){.flags = TRI_STATUS_WANTS_REPLY},
                sizeof(tri_link_status_t));
    seed_record(0, TRI_RECORD_LINK_STOP, 0, &(tri_link_stop_t){0}, sizeof(tri_link_stop_t));
    seed_record(0, TRI_RECORD_LINK_DONE, 0, "", 0);
    seed_record(0, TRI_RECORD_DISCONNECT, 0, "", 0);
    seed_save("messages");
}

/* The rank forgets a peer that has disconnected, so this leaves no trace of the bystander. */
static void seed_bystanders_disconnect(uint8_t form)
{
    packet_t packet = new_packet();

    ((tri_packet_header_t *) packet.bytes)->source = world.ranks[BYSTANDER].runtime.self;
    add_record(&packet, TRI_RECORD_DISCONNECT, 0, "", 0);
    seed_byte(form);
    seed_frame(THEN_PROGRESS, packet.bytes, packet.length);
    seed_save("bystander");
}

static void seed_fastbox_messages(uint8_t form, uint16_t length)
{
    const struct {
        tri_fastbox_header_t header;
        char text[8];
    } fragment = {{.length = length, .generation = tri_fastbox_generation(0)}, "sample"};

    seed_byte(form | FORM_SHARING);
    for (int i = 0; i < PACKETS_FOR_AN_OFFER; i++) {
        seed_record(0, TRI_RECORD_MESSAGE, TRI_TAG_MATCH, "small", 5);
    }
    seed_frame(AS_FASTBOX_FRAGMENT, &fragment, sizeof(fragment));
    seed_record(THEN_PROGRESS, TRI_RECORD_FASTBOX, 0, &(tri_shared_offer_t){0},
                sizeof(tri_shared_offer_t));
    seed_record(0, TRI_RECORD_BOUNCE_BUFFER, 0, &(tri_shared_offer_t){0},
                sizeof(tri_shared_offer_t));
    seed_record(0, TRI_RECORD_BOUNCE_REQUEST, 0, &(tri_bounce_request_t){.length = 8},
                sizeof(tri_bounce_request_t));
    seed_save("fastbox");
}

static void seed_wireup(uint8_t form, tri_record_kind_t kind)
{
    seed_byte(form);
    seed_record(THEN_PROGRESS, kind, 1, "address", sizeof(void *));
    seed_record(IN_FURTHER_CONTEXT, TRI_RECORD_WIREUP_PING, 0, "", 0);
    seed_record(IN_FURTHER_CONTEXT, TRI_RECORD_WIREUP_PING, 1, "", 0);
    seed_record(0, kind, CONTEXTS, "address", sizeof(void *));
    seed_save("wireup");
}

static void seed_access(uint8_t form, tri_record_kind_t kind, tri_rma_header_t header,
                        size_t data_length)
{
    const struct {
        tri_rma_header_t header;
        tri_atomic_t data;
    } body = {header, {.operand = 1, .op = TRI_ATOMIC_XOR, .size = sizeof(uint64_t)}};

    seed_byte(form);
    seed_record(THEN_PROGRESS, kind, 0, &body, sizeof(header) + data_length);
    seed_save("access");
}

static void seed_accesses(uint8_t form)
{
    const size_t size = 4 * REGION_SIZE;
    const tri_rma_header_t last_word = {
        1, handles[WRITABLE]->region, ADDRESS_IN(WRITABLE, REGION_SIZE - 8), 8, 0, 8, 0};
    const tri_rma_header_t read_only = {
        1, handles[READ_ONLY]->region, ADDRESS_IN(READ_ONLY, 0), REGION_SIZE, 16, 8, 0};
    const tri_rma_header_t got = {first_transfer + OUR_GET, 0, 0, size, size - 8, 8, 0};

    seed_access(form, TRI_RECORD_PUT, last_word, 8);
    seed_access(form, TRI_RECORD_PUT, read_only, 8);
    seed_access(form, TRI_RECORD_GET, read_only, 0);
    seed_access(form, TRI_RECORD_GET_BY_PUT, read_only, 8);
    seed_access(form, TRI_RECORD_ATOMIC, last_word, sizeof(tri_atomic_t));
    seed_access(form, TRI_RECORD_GET_REPLY, got, 8);
    seed_access(form, TRI_RECORD_GET_REPLY,
                (tri_rma_header_t){first_transfer + OUR_GET, 0, 0, size, size - 7, 8, 0}, 8);
    seed_access(form, TRI_RECORD_GET_BY_PUT_REPLY, got, 0);
    seed_access(form, TRI_RECORD_PUT_REPLY,
                (tri_rma_header_t){first_transfer + OUR_PUT, 0, 0, size, 0, 8, 0}, 0);
    seed_access(form, TRI_RECORD_ATOMIC_REPLY,
                (tri_rma_header_t){first_transfer + OUR_ATOMIC, 0, 0, 4, 0, 4, 0}, 8);
}

void fuzz_make_seeds(void)
{
    static const uint8_t forms[] = {FORM_RDMA | FORM_LANES, FORM_PUT_ONLY | FORM_SOCKET};

    for (size_t i = 0; i < tri_count_of(forms); i++) {
        set_up(forms[i]);
        seed_messages(forms[i]);
        seed_bystanders_disconnect(forms[i]);
        seed_wireup(forms[i], 0 == i ? TRI_RECORD_WIREUP_REQUEST : TRI_RECORD_WIREUP_REPLY);
        seed_fastbox_messages(forms[i], 6);
        seed_fastbox_messages(forms[i], TRI_FASTBOX_MESSAGE_MAX);
        seed_accesses(forms[i]);
        tear_down();
    }
}
