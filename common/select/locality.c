/* SPDX-License-Identifier: BSD-3-Clause */
/* How near a host's ranks are to its cards, by hwloc. */
#include <limits.h>

#include "cards.h"
#include "opal/mca/hwloc/base/base.h"
#include "opal/util/argv.h"

/* Open MPI 5 asks the launcher for its topology first, and crashes in a tool that has none. */
bool tri_topology_load(bool has_launcher)
{
    hwloc_topology_t topology;

    if (has_launcher) {
        return OPAL_SUCCESS == opal_hwloc_base_get_topology();
    }
    if (NULL != opal_hwloc_topology || 0 != hwloc_topology_init(&topology)) {
        return NULL != opal_hwloc_topology;
    }
#if HWLOC_API_VERSION >= 0x20000
    (void) hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
#else
    (void) hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IO_DEVICES);
#endif
    if (0 != hwloc_topology_load(topology)) {
        hwloc_topology_destroy(topology);
        return false;
    }
    opal_hwloc_topology = topology;
    return true;
}

static hwloc_obj_t find_device(hwloc_topology_t topology, const tri_card_t *card)
{
    const tri_pci_address_t *pci = &card->pci;
    hwloc_obj_t device = NULL;

    if (pci->is_known) {
        device = hwloc_get_pcidev_by_busid(topology, pci->domain, pci->bus, pci->device,
                                           pci->function);
    }
    if (NULL != device) {
        return device;
    }
    /* Libraries add a port or a variant to the kernel's name, as in mlx5_0:1 and rdmap0s6-rdm. */
    while (NULL != (device = hwloc_get_next_osdev(topology, device))) {
        if (NULL != device->name && tri_word_names(tri_word_of(device->name), card->name, ":-")) {
            break;
        }
    }
    return device;
}

/* A card that the topology lacks belongs to the whole host. */
static hwloc_obj_t find_place(hwloc_topology_t topology, const tri_card_t *card)
{
    hwloc_obj_t device = find_device(topology, card);

    return NULL != device ? hwloc_get_non_io_ancestor_obj(topology, device)
                          : hwloc_get_root_obj(topology);
}

/* A card is nearest to a rank that may run beside it. Any other is the nearer, the smaller the part
 * of the host that holds both. */
static unsigned nearness_of(hwloc_obj_t place, hwloc_const_cpuset_t binding)
{
    if (hwloc_bitmap_intersects(place->cpuset, binding)) {
        return UINT_MAX;
    }
    while (NULL != place->parent && !hwloc_bitmap_intersects(place->cpuset, binding)) {
        place = place->parent;
    }
    return (unsigned) place->depth;
}

/* The list has hwloc's logical indexes. A rank without a valid one may run anywhere. */
static void parse_binding(hwloc_topology_t topology, const char *list, hwloc_bitmap_t indexes,
                          hwloc_cpuset_t binding)
{
    hwloc_obj_t cpu = NULL;

    hwloc_bitmap_zero(binding);
    if (0 != hwloc_bitmap_list_sscanf(indexes, list)) {
        hwloc_bitmap_zero(indexes);
    }
    while (NULL != (cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu))) {
        if (hwloc_bitmap_isset(indexes, cpu->logical_index)) {
            (void) hwloc_bitmap_or(binding, binding, cpu->cpuset);
        }
    }
    if (hwloc_bitmap_iszero(binding)) {
        hwloc_bitmap_fill(binding);
    }
}

static tri_status_t measure(hwloc_topology_t topology, const tri_card_t *const *cards,
                            char *const *bindings, tri_locality_t *locality)
{
    hwloc_obj_t *places = calloc(locality->card_count, sizeof(hwloc_obj_t));
    hwloc_bitmap_t indexes = hwloc_bitmap_alloc();
    hwloc_cpuset_t binding = hwloc_bitmap_alloc();
    const bool has_memory = NULL != places && NULL != indexes && NULL != binding;
    unsigned *next = locality->nearness;

    for (size_t card = 0; has_memory && card < locality->card_count; card++) {
        places[card] = find_place(topology, cards[card]);
    }
    if (has_memory && NULL == bindings
        && 0 != hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_THREAD)) {
        hwloc_bitmap_fill(binding);
    }
    for (size_t rank = 0; has_memory && rank < locality->rank_count; rank++) {
        if (NULL != bindings) {
            parse_binding(topology, bindings[rank], indexes, binding);
        }
        for (size_t card = 0; card < locality->card_count; card++) {
            *next++ = nearness_of(places[card], binding);
        }
    }
    hwloc_bitmap_free(binding);
    hwloc_bitmap_free(indexes);
    free(places);
    return has_memory ? TRI_OK : TRI_FAILED;
}

tri_status_t tri_locality_find(tri_runtime_t *runtime, const tri_card_t *const *cards, size_t count,
                               tri_locality_t *locality)
{
    const bool has_topology = tri_topology_load(runtime->has_launcher);
    const size_t local_ranks = (size_t) runtime->local_peers + 1;
    char **bindings = NULL;
    size_t self = 0;

    *locality = (tri_locality_t){
        .rank_count = local_ranks, .self = runtime->local_rank % local_ranks, .card_count = count};
    if (has_topology && NULL != runtime->list_bindings) {
        bindings = runtime->list_bindings(runtime, &self);
    }
    if (NULL != bindings) {
        locality->rank_count = (size_t) opal_argv_count(bindings);
        locality->self = self;
        locality->knows_others = true;
    }
    tri_assert(locality->self < locality->rank_count);
    locality->nearness = calloc(locality->rank_count * count, sizeof(unsigned));

    tri_status_t status = NULL != locality->nearness ? TRI_OK : TRI_FAILED;
    if (TRI_OK == status && has_topology) {
        status = measure(opal_hwloc_topology, cards, bindings, locality);
    }
    if (TRI_OK != status) {
        free(locality->nearness);
    }
    opal_argv_free(bindings);
    return status;
}
