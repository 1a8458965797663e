/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of the two lanes, and the sizes of their queues. */
#include "sizing.h"

#include "opal/mca/common/trident/util/text.h"
#include "params.h"

/* ---- Lane settings, from rd_num, receive_queues and related parameters ---- */

#define HEADERS (sizeof(tri_ib_credit_header_t) + TRI_PACKET_OVERHEAD)
#define MESSAGE_SIZE (4 * TRI_KIB + 96)
/* Each peer has a bulk buffer to itself, so that its first eager message need not wait. */
#define BULK_SIZE (32 * TRI_KIB + 64)
#define BULK_SIZE_IWARP (64 * TRI_KIB + 64)
#define QUEUE_SIZE_MIN 128
#define QUEUE_SIZE_MAX (4 * TRI_MIB)
#define QUEUE_COUNT_MAX 65536

enum {
    MESSAGE_PEER_DEPTH = 16,
    BULK_PEER_DEPTH = 3,
    MESSAGE_DEDICATED = 4,
    BULK_DEDICATED = 1,
    MESSAGE_SEND_BUFFERS = 64,
    BULK_SEND_BUFFERS = 32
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
        lane->dedicated = queue->count;
    }
}

tri_status_t tri_ib_classes_make(tri_component_t *component, const tri_ib_params_t *params,
                                 bool is_iwarp, tri_ib_class_t classes[TRI_IB_LANES])
{
    queue_t queues[TRI_IB_LANES] = {{true, MESSAGE_SIZE, 0},
                                    {true, is_iwarp ? BULK_SIZE_IWARP : BULK_SIZE, 0}};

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
                                              .dedicated = BULK_DEDICATED,
                                              .send_buffers = BULK_SEND_BUFFERS};
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        apply_queue(&classes[lane], &queues[lane], params);
    }
    return TRI_OK;
}

void tri_ib_class_halve(tri_ib_class_t *lane)
{
    lane->rd_num = tri_max(2, lane->rd_num / 2);
    lane->rd_per_peer /= 2;
    lane->send_buffers /= 2;
}

/* ---- Queue sizes ---- */

enum {
    /* A lower limit would leave no slot for data beside a credit update and a read. */
    SEND_LIMIT_MIN = 8,
    /* A larger completion queue would no longer stay in the processor's cache. */
    SEND_LIMIT_WANTED = 4096,
    GROUP_QPS_MIN = 8,
    GROUP_GROWTH = 3,
    /* Without an SRQ, receives cannot pass from one peer to another. So later peers get fewer. */
    DEEP_QUEUE_PEERS = 32,
};

static size_t log2_of(size_t count)
{
    return count > 1 ? (size_t) (63 - __builtin_clzll(count)) : 0;
}

size_t tri_ib_shared_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers)
{
    /* Leave half of the SRQ for dedicated credits, and half of the CQ for those and for sends. */
    const size_t device_cap = tri_min(limits->max_srq_wr, limits->max_cqe) / 2;
    const size_t wanted = lane->rd_num + log2_of(peers) * lane->rd_per_peer;

    return lane->shared ? tri_max(1, tri_min(wanted, tri_min(lane->rd_max, device_cap))) : 0;
}

/* Dividing by the ordinal makes a lane's groups together grow with the logarithm of the peers. */
size_t tri_ib_group_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                          const tri_ib_group_size_t *group, size_t peers)
{
    const size_t depth = tri_ib_shared_depth(lane, limits,
                                             tri_min(peers, group->earlier + group->qps));

    return (depth + group->ordinal - 1) / group->ordinal;
}

size_t tri_ib_dedicated(const tri_ib_class_t *lane, size_t peers)
{
    return !lane->shared && peers <= DEEP_QUEUE_PEERS ? lane->peer_depth : lane->dedicated;
}

/* Fills in the rest for this many QPs, and returns whether the device has such queues. */
static bool group_fits(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                       tri_ib_group_size_t *group)
{
    const size_t unreserved = limits->reserved_peers
                              - tri_min(limits->reserved_peers, group->earlier);

    group->reserves = lane->shared ? tri_min(group->qps, unreserved) : group->qps;
    group->receives = tri_ib_group_depth(lane, limits, group, SIZE_MAX)
                      + group->reserves * tri_ib_dedicated(lane, 1);

    /* RTR requests complete only if they fail, but then they need CQ entries too. */
    const size_t taken = group->receives + group->qps * TRI_IB_RTR_POSTS;
    const size_t most_sends = group->qps * TRI_IB_SEND_DEPTH;
    const size_t wanted_sends = tri_min(most_sends,
                                        tri_max(SEND_LIMIT_WANTED, group->qps * SEND_LIMIT_MIN));

    group->entries = tri_min(tri_max(lane->cq_size, taken + wanted_sends), limits->max_cqe);
    group->sends = tri_min(most_sends, group->entries - tri_min(taken, group->entries));
    return (!lane->shared || group->receives <= limits->max_srq_wr)
           && group->sends >= tri_max(SEND_LIMIT_MIN, group->qps);
}

/* Each group costs every poll a call, so the first is for the whole job and later ones grow fast.
 */
tri_ib_group_size_t tri_ib_group_after(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                                       const tri_ib_group_size_t *previous)
{
    tri_ib_group_size_t group = {.ordinal = previous->ordinal + 1,
                                 .earlier = previous->earlier + previous->qps};

    group.qps = tri_max(tri_min(limits->expected_peers, TRI_IB_PLANNED_PEERS),
                        tri_max(GROUP_QPS_MIN, GROUP_GROWTH * group.earlier));
    while (group.qps > 0 && !group_fits(lane, limits, &group)) {
        group.qps = group.qps * 3 / 4;
    }
    return group;
}

tri_ib_lane_size_t tri_ib_lane_size(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                                    size_t peers)
{
    const size_t deep = tri_min(peers, DEEP_QUEUE_PEERS);
    const size_t reserved = lane->shared ? tri_min(peers, limits->reserved_peers) : peers;
    tri_ib_lane_size_t size = {.own_receives = reserved * lane->dedicated};
    tri_ib_group_size_t group = {.ordinal = 0};

    size.own_receives += deep * (tri_ib_dedicated(lane, deep) - lane->dedicated);
    do {
        group = tri_ib_group_after(lane, limits, &group);
        size.shared_receives += tri_ib_group_depth(lane, limits, &group, peers);
        size.cq_entries += group.entries;
        size.srq_entries += lane->shared ? group.receives : 0;
    } while (group.qps > 0 && group.earlier + group.qps < peers);
    return size;
}

size_t tri_ib_lane_memory(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers)
{
    const tri_ib_lane_size_t size = tri_ib_lane_size(lane, limits, peers);

    return (size.shared_receives + size.own_receives + lane->send_buffers) * lane->buffer_size;
}
