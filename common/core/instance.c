/* SPDX-License-Identifier: BSD-3-Clause */
#include "instance.h"

#include <errno.h>
#include <sys/random.h>

#include "../msg/reorder.h"
#include "../thread/spread.h"
#include "../transport.h"

void tri_instance_init(tri_instance_t *instance, mca_btl_base_component_t *component,
                       tri_directory_t *directory, const tri_settings_t *settings)
{
    *instance = (tri_instance_t){.component = component,
                                 .directory = directory,
                                 .settings = *settings,
                                 .reorders.lock = PTHREAD_MUTEX_INITIALIZER};
    if (0 != getentropy(&instance->token, sizeof(instance->token))) {
        tri_mishap(instance, NULL, "allow the getrandom system call",
                   "no random token could be made: %s", strerror(errno));
        instance->closing = true;
    }
    if (0 == settings->contexts) {
        instance->settings.contexts = tri_spread_default_contexts();
    }
    tri_regions_init(&instance->regions, instance->token);
}

size_t tri_instance_contexts(const tri_instance_t *instance, size_t device_limit)
{
    const size_t share = device_limit / (instance->directory->local_peers + 1);
    return tri_max(1, tri_min(tri_min(instance->settings.contexts, TRI_MAX_CONTEXTS), share));
}

size_t tri_instance_packet_size(const tri_instance_t *instance, size_t preferred,
                                size_t transport_limit)
{
    const tri_settings_t *settings = &instance->settings;
    const size_t body = tri_max(settings->eager_limit,
                                0 != settings->max_send_size ? settings->max_send_size : preferred);

    return tri_min(TRI_PACKET_OVERHEAD + tri_wire_align(body),
                   transport_limit & ~(TRI_WIRE_ALIGN - 1));
}

bool tri_instance_add_module(tri_instance_t *instance, tri_module_t *module)
{
    if (!tri_module_init(module, instance) || TRI_MAX_MODULES == instance->module_count) {
        tri_module_close(module);
        return false;
    }
    module->index = (unsigned) instance->module_count;
    instance->modules[instance->module_count++] = module;
    tri_verbose(instance, TRI_VERBOSE_DEVICES,
                "using %s: eager limit %zu, put by %s, get by %s, atomics by %s, %zu context%s",
                module->caps.device, module->btl.btl_eager_limit,
                module->caps.can_put ? "RMA" : "messages",
                module->caps.can_get ? "RMA" : "messages",
                tri_module_has_atomics(module) ? "RMA" : "messages", module->caps.contexts,
                module->caps.contexts > 1 ? "s" : "");
    return true;
}

static tri_precedence_t precedence_of(const tri_instance_t *instance)
{
    return instance->modules[0]->transport->precedence;
}

/* In the same order in every process, as the first wins a tie. */
void tri_instance_join(tri_instance_t *instance, tri_instance_t **rivals)
{
    tri_instance_t **at = rivals;

    while (NULL != *at && precedence_of(*at) > precedence_of(instance)) {
        at = &(*at)->next_rival;
    }
    instance->rivals = rivals;
    instance->next_rival = *at;
    *at = instance;
    tri_osc_elect(instance);
}

static void leave_rivals(tri_instance_t *instance)
{
    for (tri_instance_t **at = instance->rivals; NULL != at && NULL != *at;
         at = &(*at)->next_rival) {
        if (instance == *at) {
            *at = instance->next_rival;
            break;
        }
    }
    instance->rivals = NULL;
    instance->next_rival = NULL;
}

void tri_instance_remove_module(tri_instance_t *instance, tri_module_t *module)
{
    size_t kept = 0;

    tri_service_stop(instance);
    tri_helpers_stop(instance);
    for (size_t i = 0; i < instance->module_count; i++) {
        if (instance->modules[i] != module) {
            instance->modules[kept++] = instance->modules[i];
        }
    }
    instance->module_count = kept;
    tri_module_close(module);
    if (0 == kept) {
        tri_osc_close(instance);
        leave_rivals(instance);
        tri_regions_destroy(&instance->regions);
        tri_reorders_destroy(instance);
        tri_helper_destroy(&instance->helper);
        tri_prober_stop(&instance->prober);
        tri_card_release(&instance->card);
    }
}

static bool publish(tri_instance_t *instance)
{
    tri_directory_t *directory = instance->directory;

    tri_osc_init(instance);
    tri_prober_start(&instance->prober, instance);
    for (size_t i = 0; i < instance->module_count; i++) {
        tri_beacon_light(instance->modules[i]);
    }
    if (tri_card_build(&instance->card, instance)
        && directory->publish(directory, instance->card.bytes, instance->card.length)) {
        return true;
    }
    tri_mishap(instance, NULL, "check the launcher and the memory left on this host",
               "our address could not be published");
    return false;
}

bool tri_instance_start(tri_instance_t *instance)
{
    if (instance->module_count > 0 && !instance->closing && publish(instance)) {
        /* The progress thread shares our contexts and OPAL's registration cache. */
        if (instance->settings.progress_thread) {
            opal_set_using_threads(true);
        }
        return true;
    }
    tri_report_obstacle(instance);
    tri_instance_close(instance);
    return false;
}

TRI_INLINE bool is_unshared(const tri_module_t *module)
{
    return !opal_using_threads()
           && 1 == atomic_load_explicit(&module->context_span, memory_order_relaxed);
}

TRI_INLINE int progress_unshared(tri_context_t *context)
{
    tri_bias_enter(&context->bias, &context->lock);
    const int events = tri_context_advance(context);
    /* A callback may have started a Session with threads. */
    tri_context_unlock(context);
    return events;
}

static TRI_NOINLINE int progress_all(const tri_instance_t *instance)
{
    int events = 0;
    for (size_t i = 0; i < instance->module_count; i++) {
        tri_module_t *module = instance->modules[i];

        events += tri_likely(is_unshared(module)) ? progress_unshared(module->context)
                                                  : tri_spread_progress(module);
    }
    return events;
}

int tri_instance_progress(tri_instance_t *instance)
{
    if (tri_likely(1 == instance->module_count && is_unshared(instance->modules[0]))) {
        return progress_unshared(instance->modules[0]->context);
    }
    return progress_all(instance);
}

static void add_counters(tri_counters_t *total, const tri_counters_t *counters)
{
#define TRI_COUNTER_ADD(name, kind, help) total->name += counters->name;
    TRI_COUNTERS(TRI_COUNTER_ADD)
#undef TRI_COUNTER_ADD
}

tri_counters_t tri_instance_counters(tri_instance_t *instance)
{
    tri_counters_t total = {.packets_dropped = atomic_load(&instance->prober.dropped)};

    for (size_t i = 0; i < instance->module_count; i++) {
        tri_module_t *module = instance->modules[i];

        TRI_FOR_EACH_CONTEXT (context, module) {
            tri_context_lock(context);
            add_counters(&total, &context->counters);
            tri_context_unlock(context);
        }
        tri_module_guard(module);
        add_counters(&total, &module->counters);
        tri_module_unguard(module);
    }
    return total;
}

void tri_instance_close(tri_instance_t *instance)
{
    instance->closing = true;
    while (instance->module_count > 0) {
        tri_instance_remove_module(instance, instance->modules[0]);
    }
    tri_lost_clear(&instance->lost);
}
