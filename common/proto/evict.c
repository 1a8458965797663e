/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The bound on a context's peers with open links. The links of the least recently used idle set
 * close in an orderly end of their epoch, and come back on demand.
 *
 * A new connect of ours waits for room, and one from a peer does not. An eviction needs the peer's
 * answer, so the bound is exceeded if no room comes: by one link at first, and then by twice as
 * many each time.
 */
#include "recovery.h"

#define PATIENCE_NS (100 * TRI_NS_PER_MS)

/* A link on which the peer uses only RDMA shows no packet, and may be evicted at this age. */
#define UNUSED_AGE_MS 1000U

/* After this long without a refusal, the device may have room again. */
#define REFUSAL_NS (10000 * TRI_NS_PER_MS)

/* The most busy sets that one call passes over. */
enum { BUSY_SETS_MAX = 16 };

/* A set that waits for room, or whose links are in use. */
typedef struct entry {
    tri_map_node_t node;
    tri_list_node_t in_list;
    tri_stream_set_t *set;
    uint32_t traffic_at_link;
    uint32_t linked_at_ms;
} entry_t;

static size_t configured_limit(const tri_module_t *module)
{
    const tri_component_t *component = module->component;
    const size_t sharers = (component->runtime->local_peers + 1) * module->caps.contexts;

    if (TRI_DEVICE_MEMORY == module->caps.device_type) {
        return SIZE_MAX / 2;
    }
    if (0 != component->settings.max_connections) {
        return component->settings.max_connections;
    }
    return 0 != module->caps.max_peers ? tri_max(1, module->caps.max_peers / sharers)
                                       : SIZE_MAX / 2;
}

void tri_evict_init(tri_context_t *context)
{
    const tri_component_t *component = context->module->component;
    const size_t limit = configured_limit(context->module);

    context->links.limit = limit;
    context->links.tracks_use = limit < component->runtime->job_size
                                || limit == component->settings.max_connections;
}

void tri_evict_destroy(tri_context_t *context)
{
    tri_assert(0 == context->links.entries.count);
    tri_map_clear(&context->links.entries, NULL, NULL);
}

static tri_stream_set_t *set_of_node(tri_list_node_t *node)
{
    return tri_container_of(node, entry_t, in_list)->set;
}

static entry_t *entry_of(const tri_stream_set_t *set)
{
    return (entry_t *) tri_map_find(&set->messages.context->links.entries, set->node.key);
}

static size_t open_links(const tri_link_table_t *links)
{
    return links->in_use.count + links->evicting;
}

static uint32_t now_ms(void)
{
    return (uint32_t) (tri_coarse_now_ns() / TRI_NS_PER_MS);
}

static uint32_t traffic_of(tri_stream_set_t *set)
{
    uint32_t total = 0;

    TRI_FOR_EACH_LANE (stream, set) {
        total += stream->sent + stream->received + stream->has_posted_rma;
    }
    return total;
}

/* Returns false without memory. */
static bool append_entry(tri_stream_set_t *set, tri_linked_list_t *list)
{
    tri_context_t *context = set->messages.context;
    entry_t *entry = malloc(sizeof(*entry));

    if (NULL == entry) {
        return false;
    }
    *entry = (entry_t){.set = set, .traffic_at_link = traffic_of(set), .linked_at_ms = now_ms()};
    tri_map_insert(&context->links.entries, &entry->node, set->node.key);
    tri_linked_list_append(list, &entry->in_list);
    context->counters.memory += sizeof(*entry);
    return true;
}

void tri_evict_remove_link(tri_stream_set_t *set)
{
    tri_context_t *context = set->messages.context;
    tri_link_table_t *links = &context->links;
    entry_t *entry = entry_of(set);

    if (NULL != entry) {
        tri_linked_list_remove(TRI_PLACE_WAITING == set->place ? &links->waiting : &links->in_use,
                               &entry->in_list);
        tri_map_remove(&links->entries, &entry->node);
        context->counters.memory -= sizeof(*entry);
        free(entry);
    }
    if (TRI_PLACE_EVICTING == set->place) {
        links->evicting--;
    }
    set->place = TRI_PLACE_NONE;
}

void tri_evict_add_link(tri_stream_set_t *set)
{
    tri_context_t *context = set->messages.context;

    if (set->place >= TRI_PLACE_IN_USE || tri_peer_is_self(set->messages.peer)) {
        return;
    }
    if (TRI_PLACE_WAITING == set->place) {
        TRI_FOR_EACH_LANE (stream, set) {
            tri_stream_activate(stream);
        }
    }
    tri_evict_remove_link(set);
    TRI_FOR_EACH_LANE (stream, set) {
        stream->has_posted_rma = false;
    }
    set->place = TRI_PLACE_IN_USE;
    /* A link without an entry is neither counted nor evicted. */
    if (context->links.tracks_use || 0 != context->module->caps.max_peers) {
        (void) append_entry(set, &context->links.in_use);
    }
}

void tri_evict_note_use(tri_stream_set_t *set)
{
    tri_linked_list_t *in_use = &set->messages.context->links.in_use;
    entry_t *entry = TRI_PLACE_IN_USE == set->place ? entry_of(set) : NULL;

    if (NULL != entry) {
        tri_linked_list_remove(in_use, &entry->in_list);
        tri_linked_list_append(in_use, &entry->in_list);
    }
}

bool tri_evict_admits(tri_stream_set_t *set)
{
    tri_context_t *context = set->messages.context;
    tri_link_table_t *links = &context->links;

    if (set->place >= TRI_PLACE_IN_USE || context->module->component->is_closing
        || tri_peer_is_self(set->messages.peer)
        || (0 == links->waiting.count && open_links(links) < links->limit)) {
        return true;
    }
    if (TRI_PLACE_WAITING == set->place) {
        return false;
    }
    if (0 == links->waiting.count) {
        links->admitted_at = tri_coarse_now_ns();
    }
    if (!append_entry(set, &links->waiting)) {
        return true;
    }
    set->place = TRI_PLACE_WAITING;
    /* The service thread connects it if the rank leaves MPI. */
    if (NULL != tri_recovery_of(set) && NULL != tri_recovery_route(set->recovery)) {
        tri_watchdog_start(context);
    }
    return false;
}

bool tri_evict_make_room(tri_stream_set_t *set)
{
    tri_link_table_t *links = &set->messages.context->links;
    const bool is_counted = TRI_PLACE_EVICTING == set->place
                            || (TRI_PLACE_IN_USE == set->place && NULL != entry_of(set));
    const size_t others = open_links(links) - (is_counted ? 1 : 0);

    if (0 == others) {
        return false;
    }
    links->limit = tri_min(links->limit, others);
    links->refused_at = tri_coarse_now_ns();
    links->tracks_use = true;
    return true;
}

static bool may_evict(tri_stream_set_t *set)
{
    const tri_stream_t *messages = &set->messages;
    const entry_t *entry = entry_of(set);

    TRI_FOR_EACH_LANE (stream, set) {
        if (0 != stream->rdma_in_flight || TRI_STREAM_CONNECTING == stream->state) {
            return false;
        }
    }
    return TRI_STREAM_READY == messages->state && !set->has_drain
           && !tri_stream_is_in_wireup(messages)
           && (traffic_of(set) != entry->traffic_at_link
               || now_ms() - entry->linked_at_ms > UNUSED_AGE_MS)
           && !tri_set_has_posted_requests(set) && !tri_set_has_work(set);
}

static void evict_idle_sets(tri_link_table_t *links)
{
    for (size_t busy = 0; busy < tri_min(BUSY_SETS_MAX, links->in_use.count)
                          && links->in_use.count + links->waiting.count > links->limit;) {
        tri_stream_set_t *set = set_of_node(links->in_use.first);

        if (tri_stream_has_ended(&set->messages)) {
            tri_evict_remove_link(set);
        } else if (may_evict(set)) {
            tri_evict_remove_link(set);
            set->place = TRI_PLACE_EVICTING;
            links->evicting++;
            tri_epoch_request_end(set);
        } else {
            tri_evict_note_use(set);
            busy++;
        }
    }
}

/* Evictions that have gone unanswered for long leave room at once, or each later connect would wait
 * for the same peers again. */
static void admit_waiting_sets(tri_context_t *context, uint64_t now)
{
    tri_link_table_t *links = &context->links;
    size_t forced = context->module->component->is_closing ? SIZE_MAX : 0;

    if (now - links->admitted_at > PATIENCE_NS) {
        links->last_forced = tri_max(1, 2 * links->last_forced);
        links->overdue = tri_min(links->evicting, links->overdue + links->last_forced);
        forced = tri_max(forced, links->last_forced);
    }
    while (0 != links->waiting.count) {
        if (forced > 0) {
            forced--;
        } else if (open_links(links) < links->limit + links->overdue) {
            links->last_forced = 0;
        } else {
            return;
        }
        tri_evict_add_link(set_of_node(links->waiting.first));
        links->admitted_at = now;
    }
    links->last_forced = 0;
}

void tri_evict_advance(tri_context_t *context)
{
    tri_link_table_t *links = &context->links;
    const uint64_t now = tri_coarse_now_ns();

    if (0 != links->refused_at && now - links->refused_at > REFUSAL_NS) {
        links->refused_at = 0;
        links->limit = configured_limit(context->module);
    }
    links->overdue = tri_min(links->overdue, links->evicting);
    if (0 != links->waiting.count) {
        admit_waiting_sets(context, now);
    }
    if (TRI_CALLER_SERVICE != context->caller && !context->module->component->is_closing) {
        evict_idle_sets(links);
    }
}
