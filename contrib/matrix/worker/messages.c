/* SPDX-License-Identifier: BSD-3-Clause */
/* Send and inject, called as ob1 calls them. */
#include "compat.h"
#include "exercise.h"
#include "opal/util/arch.h"
#include "payload.h"

typedef struct fragment_header {
    uint32_t slot;
    uint32_t offset;
} fragment_header_t;

static payload_t payload;
static bool injects;
static opal_convertor_t *local_convertor;
static atomic_size_t bytes_arrived;
static atomic_size_t messages_ended;

static void take_fragment(const mca_btl_base_segment_t *segment)
{
    fragment_header_t header = {.slot = UINT32_MAX};
    const size_t length = segment->seg_len - tri_min(sizeof(header), segment->seg_len);

    if (segment->seg_len >= sizeof(header)) {
        memcpy(&header, segment->seg_addr.pval, sizeof(header));
    }
    if (header.slot >= payload.slots || header.offset + length > payload.size) {
        worker_conclude(FAILED, "corrupt data: a fragment of %zu bytes belongs to no message",
                        length);
    }
    memcpy(payload.memory + payload_destination(&payload, header.slot) + header.offset,
           (const char *) segment->seg_addr.pval + sizeof(header), length);
    bytes_arrived += length;
    messages_ended += header.offset + length == payload.size;
}

DEFINE_HANDLER(receive_fragment, take_fragment)

static void prepare(const assignment_t *assignment)
{
    const size_t packet = TRI_PACKET_OVERHEAD
                          + tri_wire_align(sizeof(fragment_header_t) + assignment->trial.size);

    injects = INJECT == assignment->trial.operation;
    if (!(fabric.btl->btl_flags & MCA_BTL_FLAGS_SEND)) {
        worker_conclude(UNSUPPORTED, "the flags or the mode leave out messages");
    }
    if (injects && packet > fabric.module->caps.inject_size) {
        worker_conclude(UNSUPPORTED,
                        "the transport injects %zu bytes at most, and with its headers this is %zu",
                        fabric.module->caps.inject_size, packet);
    }
    payload_make(&payload, assignment);
    local_convertor = opal_convertor_create((int32_t) opal_local_arch, 0);
    /* The tag of ob1's eager messages, which the core may coalesce. */
    mca_btl_base_active_message_trigger[TRI_TAG_MATCH].cbfunc = receive_fragment;
}

static void count_completion(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                             mca_btl_base_descriptor_t *des, int status)
{
    fabric_require("a send", status);
    atomic_fetch_add((atomic_size_t *) des->des_cbdata, 1);
}

static void send_fragment(fragment_header_t header, opal_convertor_t *convertor, size_t *size,
                          atomic_size_t *completed)
{
    mca_btl_base_module_t *btl = fabric.btl;
    mca_btl_base_descriptor_t *des;
    int rc;

    while (NULL
           == (des = btl->btl_prepare_src(btl, fabric.peer, convertor, MCA_BTL_NO_ORDER,
                                          sizeof(header), size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP))) {
        fabric_progress();
    }
    memcpy(des->des_segments->seg_addr.pval, &header, sizeof(header));
    des->des_cbfunc = count_completion;
    des->des_cbdata = completed;
    do {
        rc = btl->btl_send(btl, fabric.peer, des, TRI_TAG_MATCH);
    } while (fabric_must_repeat("btl_send", rc));
    *completed += 1 == rc;
}

/* It is refused until the path is idle. */
static void inject_fragment(fragment_header_t header, opal_convertor_t *convertor, size_t size)
{
    mca_btl_base_module_t *btl = fabric.btl;
    int rc;

    do {
        rc = btl->btl_sendi(btl, fabric.peer, convertor, &header, sizeof(header), size,
                            MCA_BTL_NO_ORDER, MCA_BTL_DES_FLAGS_PRIORITY, TRI_TAG_MATCH, NULL);
    } while (fabric_must_repeat("btl_sendi", rc));
}

/* Returns the number of completions that are owed. */
static size_t send_message(size_t slot, atomic_size_t *completed)
{
    const size_t limit = injects ? SIZE_MAX
                                 : fabric.btl->btl_max_send_size - sizeof(fragment_header_t);
    fragment_header_t header = {(uint32_t) slot, 0};
    size_t owed = 0;

    do {
        size_t size = tri_min(limit, payload.size - header.offset);
        opal_convertor_t convertor;

        OBJ_CONSTRUCT(&convertor, opal_convertor_t);
        opal_convertor_copy_and_prepare_for_send(
            local_convertor, &opal_datatype_uint1, size,
            payload.memory + payload_source(&payload, slot) + header.offset, 0, &convertor);
        if (injects) {
            inject_fragment(header, &convertor, size);
        } else {
            send_fragment(header, &convertor, &size, completed);
            owed++;
        }
        OBJ_DESTRUCT(&convertor);
        header.offset += (uint32_t) size;
    } while (header.offset < payload.size);
    return owed;
}

static void run(size_t thread)
{
    static atomic_size_t completed[CONTEXTS_MAX];
    size_t owed = 0;

    for (size_t round = 0; round < payload.rounds; round++) {
        owed += send_message(thread * payload.rounds + round, &completed[thread]);
    }
    while (completed[thread] < owed || messages_ended < payload.slots
           || bytes_arrived < payload.slots * payload.size) {
        fabric_progress();
    }
}

static const char *check(void)
{
    if (messages_ended != payload.slots || bytes_arrived != payload.slots * payload.size) {
        worker_conclude(FAILED, "corrupt data: part of a message arrived twice");
    }
    payload_check(&payload);
    return "";
}

const exercise_t message_exercise = {prepare, run, check};
