/* SPDX-License-Identifier: BSD-3-Clause */
/* The sequence numbers that a stream has received beyond its first gap. */
#include "recv.h"

/* Each gap is a packet under way, and no transport has this many. */
enum { RANGES_MAX = 65536, RANGES_FIRST = 8 };

typedef struct range {
    uint32_t start;
    uint32_t end;
} range_t;

/* What a stream has received beyond its first gap. Few have any, so their context keeps it. */
typedef struct early {
    tri_map_node_t node;
    size_t count;
    size_t capacity;
    range_t *ranges; /* in order, and none touches the next */
} early_t;

static void free_early(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    early_t *early = tri_container_of(node, early_t, node);

    free(early->ranges);
    free(early);
}

void tri_sequence_destroy(tri_context_t *context)
{
    tri_map_clear(&context->early_packets, free_early, NULL);
}

/* NULL without memory. */
static early_t *early_of(tri_stream_t *stream)
{
    tri_map_t *map = &stream->context->early_packets;

    if (stream->has_gaps) {
        return tri_container_of(tri_map_find(map, (uintptr_t) stream), early_t, node);
    }
    early_t *early = calloc(1, sizeof(*early));
    if (NULL != early) {
        tri_map_insert(map, &early->node, (uintptr_t) stream);
        stream->has_gaps = true;
    }
    return early;
}

static bool insert_range(early_t *early, size_t index, range_t range)
{
    if (early->count == early->capacity) {
        const size_t capacity = tri_max(RANGES_FIRST, 2 * early->capacity);
        range_t *ranges = capacity <= RANGES_MAX ? realloc(early->ranges, capacity * sizeof(range))
                                                 : NULL;

        if (NULL == ranges) {
            return false;
        }
        early->ranges = ranges;
        early->capacity = capacity;
    }
    memmove(&early->ranges[index + 1], &early->ranges[index],
            (early->count - index) * sizeof(range));
    early->ranges[index] = range;
    early->count++;
    return true;
}

static void remove_range(early_t *early, size_t index)
{
    tri_assert(index < early->count);
    early->count--;
    memmove(&early->ranges[index], &early->ranges[index + 1],
            (early->count - index) * sizeof(range_t));
}

static void join_with_next(early_t *early, size_t index)
{
    if (index + 1 < early->count && early->ranges[index].end == early->ranges[index + 1].start) {
        early->ranges[index].end = early->ranges[index + 1].end;
        remove_range(early, index + 1);
    }
}

static void close_first_gap(tri_stream_t *stream, early_t *early)
{
    if (early->ranges[0].start == stream->received) {
        stream->received = early->ranges[0].end;
        remove_range(early, 0);
    }
    if (0 == early->count) {
        tri_map_remove(&stream->context->early_packets, &early->node);
        free_early(&early->node, NULL);
        stream->has_gaps = false;
    }
}

/* Drops a packet that starts within what has been received, which ends at `end`. */
static bool drop_duplicate(tri_stream_t *stream, range_t packet, uint32_t end)
{
    if (tri_offset_after(packet.end, end)) {
        stream->context->counters.packets_dropped++;
        tri_stream_fail(stream, "it sent a packet that overlaps another");
    }
    return false;
}

bool tri_sequence_accept_any(tri_stream_t *stream, uint32_t sequence, uint32_t length)
{
    const range_t packet = {sequence, sequence + length};

    if (tri_offset_after(stream->received, packet.start)) {
        return drop_duplicate(stream, packet, stream->received);
    }
    early_t *early = early_of(stream);
    size_t index = NULL != early ? early->count : 0;

    while (index > 0 && !tri_offset_after(packet.end, early->ranges[index - 1].start)) {
        index--;
    }
    if (index > 0 && tri_offset_after(early->ranges[index - 1].end, packet.start)) {
        const range_t known = early->ranges[index - 1];

        return drop_duplicate(
            stream, packet, tri_offset_after(known.start, packet.start) ? known.start : known.end);
    }
    if (NULL == early || !insert_range(early, index, packet)) {
        tri_stream_fail(stream, "out of memory for packets that arrived out of order");
        return false;
    }
    join_with_next(early, index);
    if (index > 0) {
        join_with_next(early, index - 1);
    }
    close_first_gap(stream, early);
    return true;
}
