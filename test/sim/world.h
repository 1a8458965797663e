/* SPDX-License-Identifier: BSD-3-Clause */
/* Several ranks in one process, each a real component of the core, with a runtime of their own. */
#ifndef TEST_WORLD_H
#define TEST_WORLD_H

#include "../support/check.h"
#include "opal/mca/common/trident/btl/btl.h"

typedef void (*open_modules_fn_t)(tri_component_t *component, const void *config);

typedef struct rank {
    tri_runtime_t runtime;
    tri_process_t process;
    tri_component_t component;
    opal_proc_t proc;
    void *addresses;
    size_t addresses_length;
    bool hidden; /* the runtime does not know it yet */
    unsigned shown;
    char last_shown[1024];
    unsigned errors;        /* calls of the error callback */
    char first_error[1024]; /* what was last shown before the first of those */
    const opal_proc_t *blamed;
    bool has_ended_job;
} rank_t;

typedef struct world {
    unsigned size;
    rank_t *ranks;
    tri_settings_t settings; /* for the ranks not yet started */
    bool host_for_each;
} world_t;

extern world_t world;

/* With default settings, and no rank started. */
void world_prepare(unsigned size);
bool world_start(unsigned rank, open_modules_fn_t open_modules, const void *config);
void world_start_all(open_modules_fn_t open_modules, const void *config);
void world_create(unsigned size, open_modules_fn_t open_modules, const void *config);
void world_destroy(void);

/* Of a rank's first module. */
mca_btl_base_module_t *btl_of(unsigned rank);
tri_counters_t counters_of(unsigned rank);

/* Calls add_procs. NULL if the module declines. */
tri_peer_t *add_peer(mca_btl_base_module_t *btl, unsigned peer);

int progress(unsigned rank);
void progress_all(unsigned times);

/* Fails the test if the condition is still false after the time limit. */
#define PROGRESS_UNTIL(condition)                                        \
    for (const uint64_t limit_ = world_deadline(); !(condition);) {      \
        if (tri_now_ns() > limit_) {                                     \
            test_fail(__FILE__, __LINE__, "hang: never %s", #condition); \
        }                                                                \
        progress_all(1);                                                 \
    }

uint64_t world_deadline(void);

/* Makes a call that the core expects from within the rank's first context. */
#define WITHIN(rank, call)                                                   \
    do {                                                                     \
        tri_context_t *const within_ = tri_module_of(btl_of(rank))->context; \
        tri_context_lock(within_);                                           \
        call;                                                                \
        tri_context_unlock(within_);                                         \
    } while (0)

#endif
