/* SPDX-License-Identifier: BSD-3-Clause */
#include "large_send.h"

#include "../thread/spread.h"
#include "../transport.h"

enum { SEND_CALL_NS = 5000, COPIED_BYTES_PER_NS = 16 };

/* Fragments gain only by a one-way stream, in which both cores copy at once. And they move only
 * while their sender is in MPI: one that left its last large send unattended for longer than a copy
 * takes will probably do so again. */
bool tri_large_send_prefers_get(tri_module_t *module, tri_peer_t *peer, size_t size)
{
    tri_context_t *context = tri_spread_enter(module, peer);
    tri_large_send_t *last = &context->last_large_send;
    const uint64_t now = tri_now_ns();
    const uint64_t received = context->counters.bytes_received + context->counters.get_bytes;
    const bool is_in_stream = 0 != last->due_ns && context->polls == last->polls;
    const bool is_absent = is_in_stream && now > last->due_ns;
    /* The first of a stream looks lone, so it goes the way of the one before. */
    const bool is_lone = !is_in_stream && !last->was_in_stream;
    const bool is_two_way = is_in_stream ? last->was_two_way : received - last->received >= size;

    *last = (tri_large_send_t){.due_ns = now + SEND_CALL_NS + size / COPIED_BYTES_PER_NS,
                               .received = received,
                               .polls = context->polls,
                               .was_in_stream = is_in_stream,
                               .was_two_way = is_two_way};
    tri_context_unlock(context);
    return is_absent || ((is_lone || is_two_way) && size <= module->caps.max_cached_get);
}
