/* SPDX-License-Identifier: BSD-3-Clause */
/* From rd_num, receive_queues and their kin to the settings of the two lanes. */
#include "opal/mca/common/trident/util/text.h"
#include "params.h"

#define HEADERS (sizeof(tri_credit_header_t) + TRI_PACKET_OVERHEAD)
#define MESSAGE_SIZE (4 * TRI_KIB + 96)
#define BULK_SIZE (64 * TRI_KIB + 64)
#define QUEUE_SIZE_MIN 128
#define QUEUE_SIZE_MAX (4 * TRI_MIB)
#define QUEUE_COUNT_MAX 65536

enum {
    MESSAGE_PEER_DEPTH = 16,
    BULK_PEER_DEPTH = 3,
    MESSAGE_RESERVE = 6,
    MESSAGE_SEND_BUFFERS = 32,
    BULK_SEND_BUFFERS = 8
};

typedef struct queue {
    bool shared;
    uint64_t size;
    uint64_t count; /* 0: not given */
} queue_t;

/* Numbers after the count tuned upstream's credits, and have no effect here. */
static bool parse_queue(tri_word_t word, queue_t *queue)
{
    char text[128];
    const char *cursor = text;
    tri_word_t field;
    uint64_t numbers[2] = {0, 0};
    size_t count = 0;

    snprintf(text, sizeof(text), "%.*s", (int) word.length, word.start);
    if (!tri_list_next(&cursor, ',', &field) || !tri_list_has("P,S,X", ',', field)) {
        return false;
    }
    queue->shared = !tri_word_is(field, "P");
    for (uint64_t number; tri_list_next(&cursor, ',', &field); count++) {
        if (!tri_parse_number(field, count < tri_count_of(numbers) ? &numbers[count] : &number)) {
            return false;
        }
    }
    queue->size = numbers[0];
    queue->count = numbers[1];
    return queue->size >= QUEUE_SIZE_MIN && queue->size <= QUEUE_SIZE_MAX && queue->count >= 2
           && queue->count <= QUEUE_COUNT_MAX;
}

static bool parse_queues(tri_instance_t *instance, const char *text, queue_t lanes[TRI_IB_LANES])
{
    const char *cursor = text;
    bool first = true;

    for (tri_word_t word; tri_list_next(&cursor, ':', &word); first = false) {
        queue_t queue;

        if (!parse_queue(word, &queue)) {
            tri_bad_setting(instance,
                            "give classes such as S,4096,64:S,65536,16: each is P, S or X, a size "
                            "from 128 to 4194304, and a count from 2 to 65536",
                            "btl_*_receive_queues is \"%s\", in which \"%.*s\" is invalid", text,
                            (int) word.length, word.start);
            return false;
        }
        if (first || queue.size < lanes[TRI_LANE_MESSAGES].size) {
            lanes[TRI_LANE_MESSAGES] = queue;
        }
        if (first || queue.size > lanes[TRI_LANE_BULK].size) {
            lanes[TRI_LANE_BULK] = queue;
        }
    }
    return true;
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

bool tri_ib_classes_make(tri_instance_t *instance, const tri_ib_params_t *params,
                         tri_ib_class_t classes[TRI_IB_LANES])
{
    queue_t queues[TRI_IB_LANES] = {{true, MESSAGE_SIZE, 0}, {true, BULK_SIZE, 0}};

    if (!parse_queues(instance, params->receive_queues, queues)) {
        return false;
    }
    /* ob1's own headers need some room, whatever the classes say. */
    const size_t largest = tri_max(queues[TRI_LANE_BULK].size, TRI_KIB);
    const size_t bulk_size = sizeof(tri_credit_header_t)
                             + tri_instance_packet_size(instance, largest, SIZE_MAX);

    classes[TRI_LANE_MESSAGES] = (tri_ib_class_t){
        .buffer_size = tri_min(HEADERS + tri_wire_align(queues[TRI_LANE_MESSAGES].size), bulk_size),
        .rd_num = params->rd_num,
        .rd_per_peer = params->srq_rd_per_peer,
        .peer_depth = MESSAGE_PEER_DEPTH,
        .reserve = MESSAGE_RESERVE,
        .send_buffers = MESSAGE_SEND_BUFFERS};
    classes[TRI_LANE_BULK] = (tri_ib_class_t){.buffer_size = bulk_size,
                                              .rd_num = tri_max(2, params->rd_num / 4),
                                              .rd_per_peer = params->srq_rd_per_peer / 8,
                                              .peer_depth = BULK_PEER_DEPTH,
                                              .send_buffers = BULK_SEND_BUFFERS};
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        apply_queue(&classes[lane], &queues[lane], params);
    }
    return true;
}
