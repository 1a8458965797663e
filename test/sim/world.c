/* SPDX-License-Identifier: BSD-3-Clause */
#include "world.h"

#include "memory.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal.h"

enum { JOB = 7, TIME_LIMIT_MS = 30000 };

world_t world;

static mca_btl_base_component_t btl_component = {.btl_version = {.mca_component_name = "test"}};

static rank_t *find(tri_name_t name)
{
    const bool known = JOB == name >> 32 && tri_name_rank(name) < world.size;
    return known ? &world.ranks[tri_name_rank(name)] : NULL;
}

static tri_status_t publish(tri_runtime_t *runtime, TRI_UNUSED tri_address_key_t key,
                            const void *addresses, size_t length)
{
    rank_t *rank = (rank_t *) runtime;

    rank->addresses = memcpy(test_alloc(length), addresses, length);
    rank->addresses_length = length;
    return TRI_OK;
}

static void *lookup(TRI_UNUSED tri_runtime_t *runtime, TRI_UNUSED tri_address_key_t key,
                    tri_name_t name, size_t *length)
{
    const rank_t *rank = find(name);

    if (NULL == rank || NULL == rank->addresses || rank->hidden) {
        return NULL;
    }
    *length = rank->addresses_length;
    return memcpy(test_alloc(*length), rank->addresses, *length);
}

static opal_proc_t *find_proc(TRI_UNUSED tri_runtime_t *runtime, tri_name_t name)
{
    return NULL != find(name) ? &find(name)->proc : NULL;
}

static void show(tri_runtime_t *runtime, const char *message)
{
    rank_t *rank = (rank_t *) runtime;

    rank->shown++;
    snprintf(rank->last_shown, sizeof(rank->last_shown), "%s", message);
    if (test_setting("TEST_SHOW", 0)) {
        fputs(message, stderr);
    }
}

static void end_job(tri_runtime_t *runtime, TRI_UNUSED const char *cause)
{
    ((rank_t *) runtime)->has_ended_job = true;
}

static void note_error(mca_btl_base_module_t *btl, int32_t flags, opal_proc_t *proc, char *cause)
{
    rank_t *rank = (rank_t *) tri_module_of(btl)->component->runtime;

    CHECK(MCA_BTL_ERROR_FLAGS_FATAL == flags && NULL != cause);
    if (0 == rank->errors++) {
        memcpy(rank->first_error, rank->last_shown, sizeof(rank->first_error));
    }
    rank->blamed = proc;
}

#if OPAL_MAJOR_VERSION >= 5
/* OPAL's own would ask PMIx, which is not running. */
static char *peer_hostname(TRI_UNUSED const opal_proc_t *proc)
{
    return strdup("peerhost");
}
#endif

void world_prepare(unsigned size)
{
    world = (world_t){.size = size, .ranks = test_alloc(size * sizeof(rank_t))};
    tri_settings_set_defaults(&world.settings);
    /* A seeded run must not depend on sockets or on the clock. */
    world.settings.peer_timeout_ms = 0;
    world.settings.contexts = test_setting("TEST_CONTEXTS", 1);
    for (unsigned i = 0; i < size; i++) {
        world.ranks[i].proc.proc_name = (opal_process_name_t){.jobid = JOB, .vpid = i};
#if OPAL_MAJOR_VERSION >= 5
        opal_get_proc_hostname = peer_hostname;
#else
        world.ranks[i].proc.proc_hostname = (char *) "peerhost";
#endif
    }
}

bool world_start(unsigned index, open_modules_fn_t open_modules, const void *config)
{
    rank_t *rank = &world.ranks[index];

    rank->runtime = (tri_runtime_t){.self = tri_name_of(&rank->proc),
                                    .host_id = world.host_for_each ? index : 0,
                                    .hostname = "testhost",
                                    .local_rank = index,
                                    .spans_hosts = world.host_for_each,
                                    .publish = publish,
                                    .lookup = lookup,
                                    .find_proc = find_proc,
                                    .show = show,
                                    .end_job = end_job};
    tri_component_init(&rank->component, &rank->process, &rank->runtime, &btl_component,
                       &world.settings);
    rank->component.is_requested = true;
    open_modules(&rank->component, config);
    if (TRI_OK != tri_component_start(&rank->component)) {
        return false;
    }
    for (size_t i = 0; i < rank->component.module_count; i++) {
        mca_btl_base_module_t *btl = &rank->component.modules[i]->btl;
        btl->btl_register_error(btl, note_error);
    }
    return true;
}

void world_start_all(open_modules_fn_t open_modules, const void *config)
{
    for (unsigned i = 0; i < world.size; i++) {
        if (!world_start(i, open_modules, config)) {
            test_fail(__FILE__, __LINE__, "rank %u did not start: %s", i,
                      world.ranks[i].last_shown);
        }
    }
}

void world_create(unsigned size, open_modules_fn_t open_modules, const void *config)
{
    world_prepare(size);
    world_start_all(open_modules, config);
}

void world_destroy(void)
{
    for (unsigned i = 0; i < world.size; i++) {
        tri_component_close(&world.ranks[i].component);
        free(world.ranks[i].addresses);
    }
    free(world.ranks);
    world = (world_t){0};
    memory_reset();
}

mca_btl_base_module_t *btl_of(unsigned rank)
{
    return &world.ranks[rank].component.modules[0]->btl;
}

tri_counters_t counters_of(unsigned rank)
{
    return tri_component_counters(&world.ranks[rank].component);
}

tri_peer_t *add_peer(mca_btl_base_module_t *btl, unsigned peer)
{
    opal_proc_t *proc = &world.ranks[peer].proc;
    tri_peer_t *endpoint = NULL;

    CHECK_EQUAL(btl->btl_add_procs(btl, 1, &proc, &endpoint, NULL), OPAL_SUCCESS);
    return endpoint;
}

int progress(unsigned rank)
{
    return tri_component_progress(&world.ranks[rank].component);
}

void progress_all(unsigned times)
{
    for (unsigned i = 0; i < times * world.size; i++) {
        progress(i % world.size);
    }
}

uint64_t world_deadline(void)
{
    return tri_now_ns() + TIME_LIMIT_MS * TRI_NS_PER_MS;
}

int main(int argc, char **argv)
{
    const test_fn_t run = test_select(argc, argv);

    CHECK_EQUAL(opal_init(&argc, &argv), OPAL_SUCCESS);
    CHECK_EQUAL(mca_base_framework_open(&opal_rcache_base_framework, 0), OPAL_SUCCESS);
    run();
    world_destroy();
    return EXIT_SUCCESS;
}
