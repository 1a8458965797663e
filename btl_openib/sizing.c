/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of the two lanes, and the sizes of their queues. */
#include "sizing.h"

#include "opal/mca/common/trident/util/text.h"
#include "params.h"

/* ---- Lane settings, from rd_num, receive_queues and related parameters ---- */

#define HEADERS (sizeof(tri_ib_credit_header_t) + TRI_PACKET_OVERHEAD)
#define MESSAGE_SIZE (4 * TRI_KIB + 96)
#define BULK_SIZE (64 * TRI_KIB + 64)
#define QUEUE_SIZE_MIN 128
#define QUEUE_SIZE_MAX (4 * TRI_MIB)
#define QUEUE_COUNT_MAX 65536

enum {
    MESSAGE_PEER_DEPTH = 16,
    BULK_PEER_DEPTH = 3,
    MESSAGE_DEDICATED = 6,
    MESSAGE_SEND_BUFFERS = 32,
    BULK_SEND_BUFFERS = 8
};

typedef struct queue {
    bool shared;
    uint64_t size;
    uint64_t count; /* 0: not given */
} queue_t;

/* Numbers after the count tuned upstream's credits, and have no effect here. */
static tri_status_t parse_queue(tri_word_t word, queue_t *queue)
{
    char text[128];
    const char *cursor = text;
    tri_word_t field;
    uint64_t numbers[2] = {0, 0};
    size_t count = 0;

    snprintf(text, sizeof(text), "%.*s", (int) word.length, word.start);
    if (!tri_list_next(&cursor, ',', &field) || !tri_list_has("P,S,X", ',', field)) {
        return TRI_FAILED;
    }
    queue->shared = !tri_word_is(field, "P");
    for (uint64_t number; tri_list_next(&cursor, ',', &field); count++) {
        if (!tri_parse_number(field, &number)) {
            return TRI_FAILED;
        }
        if (count < tri_count_of(numbers)) {
            numbers[count] = number;
        }
    }
    queue->size = numbers[0];
    queue->count = numbers[1];
    if (queue->size < QUEUE_SIZE_MIN || queue->size > QUEUE_SIZE_MAX || queue->count < 2
        || queue->count > QUEUE_COUNT_MAX) {
        return TRI_FAILED;
    }
    return TRI_OK;
}

static tri_status_t parse_queues(tri_component_t *component, const char *text,
                                 queue_t lanes[TRI_IB_LANES])
{
    const char *cursor = text;
    bool first = true;

    for (tri_word_t word; tri_list_next(&cursor, ':', &word); first = false) {
        queue_t queue;

        if (TRI_OK != parse_queue(word, &queue)) {
            tri_skip_device(component, TRI_SKIP_BAD_SETTING, NULL,
                            "give classes such as S,4096,64:S,65536,16: each is P, S or X, a size "
                            "from 128 to 4194304, and a count from 2 to 65536",
                            "btl_*_receive_queues is \"%s\", in which \"%.*s\" is invalid", text,
                            (int) word.length, word.start);
            return TRI_FAILED;
        }
        if (first || queue.size < lanes[TRI_LANE_MESSAGES].size) {
            lanes[TRI_LANE_MESSAGES] = queue;
        }
        if (first || queue.size > lanes[TRI_LANE_BULK].size) {
            lanes[TRI_LANE_BULK] = queue;
        }
    }
    return TRI_OK;
}

static void apply_queue(tri_ib_class_t *lane, const queue_t *queue, const tri_ib_params_t *params)
{
    lane->shared = queue->shared && params->use_srq;
    lane->rd_max = params->srq_rd_max;
    lane->cq_size = params->cq_size;
    if (0 != queue->count && queue->shared) {
        lane->rd_num = queue->count;
        lane->rd_max = tri_max(lane->rd_max, queue->count);
    } else if (0 != queue->count) {
        lane->peer_depth = queue->count;
    }
}

tri_status_t tri_ib_classes_make(tri_component_t *component, const tri_ib_params_t *params,
                                 tri_ib_class_t classes[TRI_IB_LANES])
{
    queue_t queues[TRI_IB_LANES] = {{true, MESSAGE_SIZE, 0}, {true, BULK_SIZE, 0}};

    if (TRI_OK != parse_queues(component, params->receive_queues, queues)) {
        return TRI_FAILED;
    }
    /* A packet needs room for ob1's own headers, however small the classes are. */
    const size_t largest = tri_max(queues[TRI_LANE_BULK].size, TRI_KIB);
    const size_t bulk_size = sizeof(tri_ib_credit_header_t)
                             + tri_packet_size(component, largest, SIZE_MAX);

    classes[TRI_LANE_MESSAGES] = (tri_ib_class_t){
        .buffer_size = tri_min(HEADERS + tri_wire_align(queues[TRI_LANE_MESSAGES].size), bulk_size),
        .rd_num = params->rd_num,
        .rd_per_peer = params->srq_rd_per_peer,
        .peer_depth = MESSAGE_PEER_DEPTH,
        .dedicated = MESSAGE_DEDICATED,
        .send_buffers = MESSAGE_SEND_BUFFERS};
    classes[TRI_LANE_BULK] = (tri_ib_class_t){.buffer_size = bulk_size,
                                              .rd_num = tri_max(2, params->rd_num / 4),
                                              .rd_per_peer = params->srq_rd_per_peer / 8,
                                              .peer_depth = BULK_PEER_DEPTH,
                                              .send_buffers = BULK_SEND_BUFFERS};
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        apply_queue(&classes[lane], &queues[lane], params);
    }
    return TRI_OK;
}

/* ---- Queue sizes ---- */

/* A lower limit would leave no slot for data beside a credit update and a read. */
enum { SEND_LIMIT_MIN = 8 };

static size_t log2_of(size_t count)
{
    return count > 1 ? (size_t) (63 - __builtin_clzll(count)) : 0;
}

size_t tri_ib_shared_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers)
{
    /* Leave half of the SRQ for dedicated credits, where those are used, and half of the CQ for
     * sends. */
    const size_t queue_cap = limits->retries_unready ? limits->max_srq_wr : limits->max_srq_wr / 2;
    const size_t device_cap = tri_min(queue_cap, limits->max_cqe / 2);
    const size_t wanted = lane->rd_num + log2_of(peers) * lane->rd_per_peer;

    return lane->shared ? tri_max(1, tri_min(wanted, tri_min(lane->rd_max, device_cap))) : 0;
}

size_t tri_ib_peer_receives(const tri_ib_class_t *lane, const tri_ib_limits_t *limits)
{
    if (!lane->shared) {
        return lane->peer_depth;
    }
    return limits->retries_unready ? 0 : lane->dedicated;
}

size_t tri_ib_cq_wanted(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t receives,
                        size_t peers)
{
    return tri_min(tri_max(lane->cq_size, receives + peers * TRI_IB_SEND_DEPTH), limits->max_cqe);
}

size_t tri_ib_send_limit(size_t cq_size, size_t receives, size_t peers, size_t before)
{
    const size_t room = cq_size > receives ? cq_size - receives : 0;
    const size_t wanted = peers * TRI_IB_SEND_DEPTH;
    /* If the CQ is too small for all sends, keep half of it free for later peers' receives. */
    const size_t limit = tri_max(before, wanted <= room ? wanted : tri_min(room, cq_size / 2));

    return limit <= room && limit >= SEND_LIMIT_MIN ? limit : 0;
}

size_t tri_ib_lane_memory(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers)
{
    const size_t receives = tri_ib_shared_depth(lane, limits, peers)
                            + peers * tri_ib_peer_receives(lane, limits);
    return (receives + lane->send_buffers) * lane->buffer_size;
}
