/* SPDX-License-Identifier: BSD-3-Clause */
/* Listing and scoring the pairs of devices that could talk. */
#include "select.h"

/* Any type of device gives a higher score. */
enum { LAST_RESORT = 1 };

static bool holds_address(const tri_address_list_t *addresses, const tri_ip_t *ip)
{
    for (size_t i = 0; i < addresses->header.module_count; i++) {
        if (tri_ip_equal(&addresses->entries[i]->ip, ip)) {
            return true;
        }
    }
    return false;
}

static bool can_talk(const tri_address_list_t *lower, const tri_address_entry_t *a,
                     const tri_address_list_t *higher, const tri_address_entry_t *b)
{
    if (0 != strcmp(a->protocol, b->protocol) || a->network != b->network
        || a->ip.version != b->ip.version) {
        return false;
    }
    if (lower->header.host_id == higher->header.host_id) {
        return true;
    }
    /* An address that both hosts hold, as container bridges do, leads back to the sender. */
    return !a->host_only && !b->host_only
           && (0 == a->ip.version
               || !(holds_address(higher, &a->ip) || holds_address(lower, &b->ip)));
}

/* A router is worth crossing for a link of a higher class, which is about twice as fast. Only a
 * probe can tell that there is one. */
static uint64_t speed_class(const tri_path_t *path, const tri_address_entry_t *a,
                            const tri_address_entry_t *b)
{
    const bool is_probed = 0 != a->probe_port && 0 != b->probe_port;
    const bool is_sure = path->in_subnet || (path->over_ip && is_probed);
    uint64_t class = 0;

    for (size_t speed = tri_min(a->bandwidth, b->bandwidth); is_sure && speed > 0; speed /= 2) {
        class ++;
    }
    return class;
}

/* The faster type of device wins, then the class of speed, a shared subnet, and the faster link. */
static tri_path_t score_path(const tri_paths_t *paths, const tri_address_entry_t *a,
                             const tri_address_entry_t *b)
{
    const uint64_t device_type = tri_min(a->device_type, b->device_type);
    tri_path_t path = {.works = true, .over_ip = 0 != a->ip.version && !paths->same_host};

    path.in_subnet = path.over_ip ? tri_ip_same_subnet(&a->ip, &b->ip)
                                  : tri_ip_equal(&a->ip, &b->ip);
    path.exclusivity = (uint32_t) tri_min(a->exclusivity, b->exclusivity);
    path.score = device_type << 40 | speed_class(&path, a, b) << 33
                 | (path.in_subnet ? UINT64_C(1) << 32 : 0) | tri_min(a->bandwidth, b->bandwidth);
    path.spares = (0 != a->is_spare) + (0 != b->is_spare);
    path.max_rails = (uint8_t) tri_min(a->max_rails, b->max_rails);
    /* Within a host further paths share one wire. So may sockets that the kernel routes. */
    path.may_stripe = 0 == path.spares && !paths->same_host
                      && (path.in_subnet || TRI_DEVICE_RDMA == device_type);
    if (paths->isolation & (a->should_share | b->should_share)) {
        path.score = LAST_RESORT;
        path.exclusivity = 0;
    }
    return path;
}

void tri_paths_list(tri_paths_t *paths, const tri_address_list_t *lower,
                    const tri_address_list_t *higher)
{
    paths->count = 0;
    paths->same_host = lower->header.host_id == higher->header.host_id;
    paths->isolation = tri_isolation_between(&lower->header, &higher->header);
    paths->barriers = 0;
    paths->clashing_packets[0] = paths->clashing_packets[1] = 0;

    for (size_t i = 0; i < lower->header.module_count; i++) {
        for (size_t j = 0; j < higher->header.module_count; j++) {
            const tri_address_entry_t *a = lower->entries[i];
            const tri_address_entry_t *b = higher->entries[j];

            if (!can_talk(lower, a, higher, b)) {
                continue;
            }
            const unsigned barriers = paths->isolation & (a->must_share | b->must_share);
            if (0 != barriers) {
                paths->barriers |= barriers;
                continue;
            }
            /* ob1 cuts messages by the sender's limits alone. */
            if (a->max_packet != b->max_packet) {
                paths->clashing_packets[0] = a->max_packet;
                paths->clashing_packets[1] = b->max_packet;
                continue;
            }
            tri_path_t *path = &paths->all[paths->count++];
            *path = score_path(paths, a, b);
            path->lower = (uint8_t) i;
            path->higher = (uint8_t) j;
        }
    }
}

uint64_t tri_paths_best(const tri_paths_t *paths, bool working_only)
{
    uint64_t best = 0;

    for (size_t i = 0; i < paths->count; i++) {
        if (paths->all[i].score > best && (paths->all[i].works || !working_only)) {
            best = paths->all[i].score;
        }
    }
    return best;
}

bool tri_paths_need_probes(const tri_paths_t *paths)
{
    const uint64_t best = tri_paths_best(paths, false);

    for (size_t i = 0; i < paths->count; i++) {
        const tri_path_t *path = &paths->all[i];
        if (path->score == best && path->over_ip && (paths->count > 1 || !path->in_subnet)) {
            return true;
        }
    }
    return false;
}

/* Returns a path of that score between modules that the map leaves free, or NULL. It takes the
 * first with the fewest spares, since each process lists its modules in the order that it prefers.
 */
static const tri_path_t *find_next_rail(const tri_paths_t *paths, uint64_t score,
                                        const tri_rail_map_t *rail_map)
{
    const tri_path_t *found = NULL;

    for (const tri_path_t *path = paths->all; path < paths->all + paths->count; path++) {
        const bool is_free = TRI_NO_MODULE == rail_map->remote_module[path->lower]
                             && NULL == memchr(rail_map, path->higher, sizeof(*rail_map));

        if (path->works && path->score == score && is_free
            && (NULL == found || path->spares < found->spares)) {
            found = path;
        }
    }
    return found;
}

tri_rail_map_t tri_paths_choose(const tri_paths_t *paths)
{
    const uint64_t best = tri_paths_best(paths, true);
    tri_rail_map_t rail_map;

    memset(&rail_map, TRI_NO_MODULE, sizeof(rail_map));
    for (size_t rails = 0;; rails++) {
        const tri_path_t *path = find_next_rail(paths, best, &rail_map);

        if (NULL == path || (rails > 0 && (!path->may_stripe || rails >= path->max_rails))) {
            return rail_map;
        }
        rail_map.remote_module[path->lower] = path->higher;
    }
}

void tri_paths_choose_standby(tri_paths_t *paths)
{
    unsigned lower_taken = 0;
    unsigned higher_taken = 0;

    for (const tri_path_t *path = paths->all; path < paths->all + paths->count; path++) {
        if (path->works) {
            lower_taken |= 1U << path->lower;
            higher_taken |= 1U << path->higher;
        }
    }
    if (paths->same_host || 0 == lower_taken) {
        return;
    }
    for (;;) {
        tri_path_t *best = NULL;

        for (tri_path_t *path = paths->all; path < paths->all + paths->count; path++) {
            if (!(lower_taken >> path->lower & 1) && !(higher_taken >> path->higher & 1)
                && (NULL == best || path->score > best->score)) {
                best = path;
            }
        }
        if (NULL == best) {
            return;
        }
        best->is_standby = true;
        lower_taken |= 1U << best->lower;
        higher_taken |= 1U << best->higher;
    }
}
