/* SPDX-License-Identifier: BSD-3-Clause */
/* A component's life: taking devices, publishing their addresses, and closing. */
#include <errno.h>

#include "btl.h"

void tri_component_init(tri_component_t *component, tri_process_t *process, tri_runtime_t *runtime,
                        mca_btl_base_component_t *btl, const tri_settings_t *settings)
{
    *component = (tri_component_t){.name = btl->btl_version.mca_component_name,
                                   .runtime = runtime,
                                   .settings = *settings,
                                   .process = process,
                                   .oob = &process->oob,
                                   .btl = btl,
                                   .rails_lock = PTHREAD_MUTEX_INITIALIZER,
                                   .address_key = {btl->btl_version.mca_component_name, 1}};
    if (TRI_OK != tri_process_retain(process, runtime)) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL, "allow the getrandom system call",
                        "no random token could be made: %s", strerror(errno));
        component->is_closing = true;
    }
    component->token = process->token;
    if (0 == settings->contexts) {
        component->settings.contexts = 1;
    }
}

static const char *mechanism_name(bool is_rdma)
{
    return is_rdma ? "RMA" : "messages";
}

/* A peer's rails are all of one type. */
static void note_siblings(const tri_component_t *component, tri_module_t *module)
{
    for (size_t i = 0; i < component->module_count; i++) {
        tri_module_t *other = component->modules[i];

        if (other->caps.device_type == module->caps.device_type) {
            module->has_sibling = true;
            other->has_sibling = true;
            tri_send_set_entry_points(&other->btl);
        }
    }
}

tri_status_t tri_component_add_device(tri_component_t *component, tri_device_t *device)
{
    tri_module_t *module = tri_module_create(component, device);

    if (NULL == module) {
        return TRI_FAILED;
    }
    if (TRI_MAX_MODULES == component->module_count) {
        tri_module_destroy(module);
        return TRI_FAILED;
    }
    note_siblings(component, module);
    tri_module_set_entry_points(module);
    device->index = (unsigned) component->module_count++;
    component->devices[device->index] = device;
    component->modules[device->index] = module;

    const tri_caps_t *caps = &device->caps;
    tri_verbose(component, TRI_VERBOSE_DEVICES,
                "using %s: eager limit %zu, put by %s, get by %s, atomics by %s, %zu context%s",
                caps->name, module->btl.btl_eager_limit, mechanism_name(caps->can_put),
                mechanism_name(caps->can_get), mechanism_name(tri_device_has_atomics(device)),
                caps->contexts, caps->contexts > 1 ? "s" : "");
    return TRI_OK;
}

void tri_component_remove_module(tri_component_t *component, tri_module_t *module)
{
    size_t kept = 0;

    component->only_context = NULL;
    if (component->has_started) {
        tri_process_stop_threads(component->process);
    }
    for (size_t i = 0; i < component->module_count; i++) {
        if (module != component->modules[i]) {
            component->modules[kept] = component->modules[i];
            component->devices[kept] = component->devices[i];
            kept++;
        }
    }
    component->module_count = kept;
    tri_module_destroy(module);
    if (kept > 0) {
        return;
    }
    if (component->has_started) {
        tri_osc_stop(component);
        tri_process_remove_component(component);
    }
    tri_assert(0 == component->kept_routes.count);
    tri_map_clear(&component->kept_routes, NULL, NULL);
    tri_health_destroy(component);
    tri_rail_maps_close(component);
    tri_addresses_destroy(component);
}

void tri_component_remove_modules(tri_component_t *component)
{
    tri_component_begin_closing(component);
    while (component->module_count > 0) {
        tri_component_remove_module(component, component->modules[0]);
    }
}

static tri_status_t publish_component(tri_component_t *component)
{
    if (TRI_OK != tri_osc_create(component)) {
        tri_skip_for_no_memory(component);
        return TRI_FAILED;
    }
    for (size_t i = 0; i < component->module_count; i++) {
        if (TRI_OK != tri_module_listen(component->modules[i])) {
            return TRI_FAILED;
        }
    }
    if (TRI_OK != tri_rail_maps_open(component)) {
        return TRI_FAILED;
    }
    if (TRI_OK != tri_addresses_publish(component)) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL,
                        "check the launcher and the memory left on this host",
                        "our address could not be published");
        return TRI_FAILED;
    }
    return TRI_OK;
}

tri_status_t tri_component_start(tri_component_t *component)
{
    if (0 == component->module_count || component->is_closing
        || TRI_OK != publish_component(component)) {
        tri_show_skip_message(component);
        tri_component_remove_modules(component);
        return TRI_FAILED;
    }
    /* The progress thread shares our contexts and OPAL's registration cache. */
    if (component->settings.progress_thread) {
        opal_set_using_threads(true);
    }
    if (1 == component->module_count && 1 == component->modules[0]->caps.contexts) {
        component->only_context = component->modules[0]->context;
    }
    tri_process_add_component(component);
    tri_osc_select(component->process);
    return TRI_OK;
}

void tri_component_close(tri_component_t *component)
{
    if (NULL == component->process) {
        return;
    }
    tri_component_remove_modules(component);
    /* The upper layer finalizes this BTL after the modules, so it lasts until now. */
    free(component->osc);
    component->osc = NULL;
    tri_process_release(component->process);
    component->process = NULL;
}
