/* SPDX-License-Identifier: BSD-3-Clause */
/* All that a Trident component does for MCA. A transport adds its parameters and its modules. */
#ifndef TRI_COMPONENT_H
#define TRI_COMPONENT_H

#include "../core/instance.h"
#include "modex.h"
#include "param.h"
#include "wishes.h"

typedef struct tri_component {
    mca_btl_base_component_t btl;
    const char *plain_name;
    const tri_param_t *params;
    void *param_values;
    /* Adds a module for each usable device, and notes an obstacle where there is none. */
    void (*open_modules)(tri_instance_t *instance, const void *param_values);
    /* Optional. Loads the transport's library, and may be called again. A component that has this
     * must stay in memory once it is registered. */
    void (*load_library)(void);

    struct tri_component *next_loadable;
    tri_settings_t settings;
    tri_param_error_t param_error;
    tri_wishes_t wishes;
    tri_modex_t modex;
    tri_instance_t instance;
} tri_component_t;

TRI_API int tri_component_register(tri_component_t *component);
TRI_API mca_btl_base_module_t **tri_component_init(tri_component_t *component, int *module_count);
TRI_API void tri_component_close(tri_component_t *component);

#define TRI_PASTE_(a, b, c) a##b##c
#define TRI_PASTE(a, b, c) TRI_PASTE_(a, b, c)
#define TRI_QUOTE_(name) #name
#define TRI_QUOTE(name) TRI_QUOTE_(name)

/* A plug-in's loader registers the parameters without the transport's library. So it is linked with
 * the component's table of parameters, and with a component.c that defines only these two. */
extern const tri_param_t *const tri_loader_params;
extern void *const tri_loader_param_values;

#ifdef TRI_IN_LOADER
#define TRI_DEFINE_COMPONENT(name, plain, param_table, values, open) \
    const tri_param_t *const tri_loader_params = (param_table);      \
    void *const tri_loader_param_values = (values);
#else
/* Defines mca_btl_NAME_component. MCA's calls carry no argument, so each needs its own copy. */
#define TRI_DEFINE_COMPONENT(name, plain, param_table, values, open)                            \
    TRI_API extern tri_component_t TRI_PASTE(mca_btl_, name, _component);                       \
    static int component_register(void)                                                         \
    {                                                                                           \
        return tri_component_register(&TRI_PASTE(mca_btl_, name, _component));                  \
    }                                                                                           \
    static int component_close(void)                                                            \
    {                                                                                           \
        tri_component_close(&TRI_PASTE(mca_btl_, name, _component));                            \
        return OPAL_SUCCESS;                                                                    \
    }                                                                                           \
    static mca_btl_base_module_t **component_init(int *count, TRI_UNUSED bool progress_threads, \
                                                  TRI_UNUSED bool mpi_threads)                  \
    {                                                                                           \
        return tri_component_init(&TRI_PASTE(mca_btl_, name, _component), count);               \
    }                                                                                           \
    static int component_progress(void)                                                         \
    {                                                                                           \
        return tri_instance_progress(&TRI_PASTE(mca_btl_, name, _component).instance);          \
    }                                                                                           \
    tri_component_t TRI_PASTE(mca_btl_, name, _component) = {                                   \
        .btl = {.btl_version = {MCA_BTL_DEFAULT_VERSION(TRI_QUOTE(name)),                       \
                                .mca_close_component = component_close,                         \
                                .mca_register_component_params = component_register},           \
                .btl_init = component_init,                                                     \
                .btl_progress = component_progress},                                            \
        .plain_name = (plain),                                                                  \
        .params = (param_table),                                                                \
        .param_values = (values),                                                               \
        .open_modules = (open)};                                                                \
    TRI_COMPONENT_INIT(name)
#endif

#endif
