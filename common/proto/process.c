/* SPDX-License-Identifier: BSD-3-Clause */
/* The process, its procs, and its components' counters. */
#include <sys/random.h>

#include "stream.h"

tri_status_t tri_process_retain(tri_process_t *process, tri_runtime_t *runtime)
{
    if (0 == process->users) {
        *process = (tri_process_t){.runtime = runtime,
                                   .procs.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .watchdog.lock = PTHREAD_MUTEX_INITIALIZER};
    }
    process->users++;
    if (0 != process->token) {
        return TRI_OK;
    }
    const int rc = getentropy(&process->token, sizeof(process->token));
    process->oob.token = process->token;
    tri_regions_init(&process->regions, process->token);
    return 0 == rc ? TRI_OK : TRI_FAILED;
}

void tri_process_release(tri_process_t *process)
{
    tri_assert(process->users > 0);
    if (--process->users > 0) {
        return;
    }
    tri_assert(NULL == process->components && 0 == process->procs.by_name.count);
    tri_oob_stop(&process->oob);
    tri_regions_destroy(&process->regions);
    tri_map_clear(&process->procs.by_name, NULL, NULL);
    tri_arena_clear(&process->procs.memory);
    tri_progress_thread_destroy(&process->progress_thread);
}

static unsigned priority_of(const tri_component_t *component)
{
    return component->devices[0]->transport->priority;
}

/* The order is the same in every process, because the first component wins a tie. */
void tri_process_add_component(tri_component_t *component)
{
    tri_component_t **at = &component->process->components;

    while (NULL != *at && priority_of(*at) > priority_of(component)) {
        at = &(*at)->next;
    }
    component->next = *at;
    component->has_started = true;
    *at = component;
}

void tri_process_remove_component(tri_component_t *component)
{
    tri_component_t **at = &component->process->components;

    tri_assert(component->has_started);
    while (component != *at) {
        at = &(*at)->next;
    }
    *at = component->next;
    component->next = NULL;
    component->has_started = false;
}

void tri_process_stop_threads(tri_process_t *process)
{
    tri_progress_thread_stop(process);
    tri_service_stop(process);
}

void tri_component_begin_closing(tri_component_t *component)
{
    if (component->has_started) {
        tri_process_stop_threads(component->process);
    }
    component->is_closing = true;
}

static tri_proc_t *create_proc(tri_procs_t *procs, tri_context_t *context, tri_name_t name)
{
    tri_proc_t *proc = tri_arena_take(&procs->memory, sizeof(*proc));

    if (NULL != proc) {
        atomic_init(&proc->position_limit, TRI_REORDER_WINDOW);
        tri_map_insert(&procs->by_name, &proc->node, name);
        context->counters.memory += sizeof(*proc);
    }
    return proc;
}

tri_proc_t *tri_proc_retain(tri_context_t *context, tri_name_t name)
{
    tri_procs_t *procs = &context->module->component->process->procs;

    pthread_mutex_lock(&procs->lock);
    tri_map_node_t *node = tri_map_find(&procs->by_name, name);
    tri_proc_t *proc = NULL != node ? tri_container_of(node, tri_proc_t, node)
                                    : create_proc(procs, context, name);
    if (NULL != proc) {
        proc->users++;
    }
    pthread_mutex_unlock(&procs->lock);
    return proc;
}

void tri_proc_release(tri_context_t *context, tri_proc_t *proc)
{
    tri_procs_t *procs = &context->module->component->process->procs;

    pthread_mutex_lock(&procs->lock);
    tri_assert(proc->users > 0);
    if (0 == --proc->users) {
        tri_map_remove(&procs->by_name, &proc->node);
        tri_arena_give_back(&procs->memory, proc);
        context->counters.memory -= sizeof(*proc);
    }
    pthread_mutex_unlock(&procs->lock);
}

static void add_context_counters(tri_counters_t *total, tri_context_t *context)
{
    const tri_worker_counters_t *transports = &context->worker->counters;

    tri_context_lock(context);
#define TRI_COUNTER_ADD(name, kind, help) total->name += context->counters.name;
    TRI_COUNTERS(TRI_COUNTER_ADD)
#undef TRI_COUNTER_ADD
    total->packets_dropped += transports->packets_dropped;
    total->ring_packets += transports->ring_packets;
    total->retries += transports->retries;
    total->memory += transports->memory;
    tri_context_unlock(context);
}

static void add_module_counters(tri_counters_t *total, const tri_module_t *module)
{
    TRI_FOR_EACH_CONTEXT (context, module) {
        add_context_counters(total, context);
    }
}

tri_counters_t tri_module_counters(const tri_module_t *module)
{
    tri_counters_t total = {0};

    add_module_counters(&total, module);
    return total;
}

tri_counters_t tri_component_counters(tri_component_t *component)
{
    tri_counters_t total = {0};

    /* The components share the control service, so only the first counts for it. */
    if (component->has_started && component == component->process->components) {
        total.packets_dropped = atomic_load(&component->oob->dropped);
    }
    for (size_t i = 0; i < component->module_count; i++) {
        tri_module_t *module = component->modules[i];

        add_module_counters(&total, module);
        tri_module_lock(module);
        total.registrations += module->rcache.registrations;
        total.accelerator_registrations += module->rcache.accelerator.registrations;
        total.accelerator_refusals += module->rcache.accelerator.refusals;
        total.memory += module->peers.count * sizeof(tri_peer_t);
        tri_module_unlock(module);
    }
    return total;
}
