/* SPDX-License-Identifier: BSD-3-Clause */
/* What Open MPI sees of the core: components, their BTL modules, and the BTL for windows. */
#ifndef TRI_BTL_H
#define TRI_BTL_H

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#include "../proto/rma.h"

/* ---- component.c: a component's life, with or without MPI ---- */

/* A component is initialized, is given its devices, and starts. The caller must close it whether or
 * not it started. */
TRI_API void tri_component_init(tri_component_t *component, tri_process_t *process,
                                tri_runtime_t *runtime, mca_btl_base_component_t *btl,
                                const tri_settings_t *settings);

/* Publishes the component's addresses. On failure it removes the modules, and shows the reason if
 * the user named the component or gave it a bad setting. */
TRI_API tri_status_t tri_component_start(tri_component_t *component);

/* Does nothing to a component that is zeroed or closed. */
TRI_API void tri_component_close(tri_component_t *component);

/* The component stops with its last module. */
void tri_component_remove_module(tri_component_t *component, tri_module_t *module);
void tri_component_remove_modules(tri_component_t *component);

/* ---- module.c ---- */

void tri_module_set_entry_points(tri_module_t *module);

/* Whether one of Open MPI's BTL modules is a tri_module_t. */
TRI_API bool tri_is_module(const mca_btl_base_module_t *btl);

/* If memory is short, this warns and returns NULL. */
tri_region_t *tri_btl_create_region(tri_component_t *component, void *base, size_t size,
                                    uint32_t access);
int tri_btl_deregister_mem(mca_btl_base_module_t *btl, mca_btl_base_registration_handle_t *handle);

/* ---- params.c and settings.c ---- */

typedef struct tri_registrar {
    const mca_base_component_t *component;
    const char *plain_name;
    tri_param_error_t *error; /* keeps the first bad value */
} tri_registrar_t;

/* Registers a table under the component's name, and reads it. A parameter that is not set under
 * that name takes a value set under the second name, or else under the plain one. */
void tri_params_register(const tri_registrar_t *registrar, const tri_param_t *table, void *values);

TRI_API extern const tri_param_t tri_settings_params[];
TRI_API void tri_settings_set_defaults(tri_settings_t *settings);

/* What the user's settings for other components and frameworks mean for us. */
typedef struct tri_job_options {
    bool needs_rdma;   /* osc/rdma is asked for, and cannot do with messages */
    bool allows_pt2pt; /* Open MPI 4.1's osc/pt2pt may serve in its place */
    bool allows_ob1;
    bool ob1_uses_all_rdma; /* it would send through the one-sided BTL */
    bool reorders_btls;     /* so the host's shared-memory BTL may not come first */
    bool report;            /* for any of our components, whether or not it is loaded */
    bool require_rdma;      /* as for report */
} tri_job_options_t;

/* The registrar's component tells which prefix this build's components have. */
tri_job_options_t tri_job_options_read(const tri_registrar_t *registrar);

/* Returns why a component may offer no windows, or NULL. */
const char *tri_reason_against_windows(const tri_job_options_t *options, bool is_requested);

/* ---- pml.c ---- */

/* Whether the component must keep its devices for windows if a PML other than ob1 wins. */
bool tri_windows_need(const tri_component_t *component);

/* Whether an MTL may run that takes the contexts of Omni-Path. */
bool tri_pml_may_be_cm(void);

/* Once another PML has won, this has progress close the process's components that need ob1. */
void tri_pml_watch(tri_process_t *process);

/* Returns the process that was watched, or NULL. */
tri_process_t *tri_pml_stop_watching(void);

/* Call this first in add_procs. */
void tri_pml_note_add_procs(void);

/* ---- modex.c: the runtime of an MPI job ---- */

void tri_modex_init(tri_runtime_t *runtime);

/* Says that the component has no addresses. PMIx would keep a peer waiting for a key that is
 * missing. */
void tri_modex_publish_absence(const tri_component_t *component);

/* Whether this job, and every job that it spawns, has only this host. False if in doubt. */
bool tri_modex_allocation_is_one_host(const tri_runtime_t *runtime);

/* ---- report.c ---- */

/* Has the process take part in the job's report, which comes before the first module closes. */
void tri_report_enable(const tri_component_t *component);

/* ---- restore.c ---- */

/* The settings of the process that belong to the program. The transports' libraries change them as
 * they load and open devices, so a component saves them first and restores them afterwards. */
typedef struct tri_program_state {
    struct sigaction actions[NSIG];
    struct rlimit limits[RLIM_NLIMITS];
    char **environment; /* NULL if it could not be copied */

    /* These are the calling thread's. */
    stack_t signal_stack;
    sigset_t blocked;
    cpu_set_t cores; /* empty if the host has more than fit */
} tri_program_state_t;

/* Call both from one thread, once each. Restoring writes only what has changed. */
void tri_program_state_save(tri_program_state_t *saved);
void tri_program_state_restore(tri_program_state_t *saved);

/*
 * ---- osc*.c: the BTL that osc/rdma sees ----
 *
 * osc/rdma needs one BTL that reaches every rank of a window, its own included, and every rank must
 * pick the same. No single module can promise that. So each component has a BTL of this kind, which
 * sends nothing itself, and hands each operation to whichever module reaches the target. Only that
 * of the process's best component takes peers.
 */

typedef struct tri_osc {
    mca_btl_base_module_t btl;
    /* osc/rdma takes a BTL of a name that it knows without asking whom it reaches. Ours has
     * another, so that ranks with and without it come to the same choice. */
    mca_btl_base_component_t btl_component;
    tri_component_t *component;
    /* A bit for each of the component's modules, by its index. */
    atomic_uint serving; /* those that reach some other rank */
    atomic_uint vetoed;  /* those whose device must not do a window's atomics */
    atomic_bool has_windows;
    bool has_registered_progress; /* for another component's windows */
    bool has_stock_rival;         /* see osc_stock.c */
} tri_osc_t;

/* Sets component->osc and component->reason_against_windows. Call it before publishing. */
tri_status_t tri_osc_create(tri_component_t *component);

/* Call when a component has started. */
void tri_osc_select(tri_process_t *process);
void tri_osc_stop(tri_component_t *component);

/* Call once all BTLs have started, and before r2 has added a peer. */
void tri_osc_outrank_stock_btls(tri_component_t *component);

/* Call once our last component has started. The second must follow before MPI_Init returns. */
void tri_osc_suggest_settings(const tri_process_t *process);
void tri_osc_restore_environment(void);

/* Changes a parameter of osc/rdma, unless that has yet to be loaded. Returns whether it has. */
bool tri_osc_set_default(const char *name, const void *value, size_t size);

/* For a process with the progress thread, at ob1's first add_procs. */
void tri_finalize_watch(tri_process_t *process);
void tri_finalize_stop_watching(void);

void tri_osc_set_access_calls(mca_btl_base_module_t *btl);

/* Tracks the calling thread's gets and atomics, to recognize the lock sequence that osc_quirks.c
 * describes. Call it after each one that has been accepted. */
void tri_relock_note(const tri_rma_args_t *args);

/* Returns true if the atomic belongs to that sequence and has been completed without sending it. */
bool tri_relock_answers(const tri_rma_args_t *args);

/* ob1 would use this BTL for messages if it shared an endpoint with one that sends. So its endpoint
 * is the address of the peer's second word. */
TRI_INLINE struct mca_btl_base_endpoint_t *tri_osc_endpoint(tri_peer_t *peer)
{
    return (void *) ((void **) peer + 1);
}

TRI_INLINE tri_peer_t *tri_osc_peer(struct mca_btl_base_endpoint_t *endpoint)
{
    return (void *) ((void **) endpoint - 1);
}

#endif
