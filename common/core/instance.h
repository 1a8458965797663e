/* SPDX-License-Identifier: BSD-3-Clause */
/* An instance: one process's run of one component, from init to finalize. It owns all state. */
#ifndef TRI_INSTANCE_H
#define TRI_INSTANCE_H

#include <stdatomic.h>

#include "../directory.h"
#include "../live/lost.h"
#include "../osc/osc.h"
#include "../rma/region.h"
#include "../route/card.h"
#include "../route/prober.h"
#include "../thread/helper.h"
#include "counters.h"
#include "settings.h"
#include "types.h"

/* The reorder windows (msg/reorder.h) of the processes that have been contacted. */
typedef struct tri_reorders {
    pthread_mutex_t lock; /* no other is taken under it */
    tri_map_t by_name;
    tri_arena_t memory;
} tri_reorders_t;

struct tri_instance {
    size_t module_count;
    tri_module_t *modules[TRI_MAX_MODULES];
    tri_directory_t *directory;
    uint64_t token;
    bool closing;   /* the upper layer and the directory are gone */
    bool requested; /* the user asked for this component, and so hears why it cannot run */
    mca_btl_base_component_t *component;
    tri_settings_t settings;
    tri_regions_t regions;
    tri_osc_t osc;
    tri_reorders_t reorders;
    bool service_has_started;          /* or never will; under tri_setup_lock */
    opal_event_base_t *service_events; /* NULL while there is no service thread */
    tri_helper_t helper;
    tri_lost_peers_t lost;
    tri_card_t card;
    tri_prober_t prober;
    tri_instance_t **rivals; /* the list of its process's running instances, if it has joined one */
    tri_instance_t *next_rival;
    atomic_flag told_unreachable;
    atomic_bool misses_a_host; /* no rival has a path to some rank on another host */
    char obstacle[1024];       /* the first reason met for not running, as a message */
    bool has_mishap;           /* some obstacle was an error, not an absence */
    bool obstacle_is_users;    /* it lies in a setting, so it is shown even unrequested */
};

/* The instance itself is among them. */
#define TRI_FOR_EACH_RIVAL(rival, instance)                                                        \
    for (tri_instance_t * (rival) = NULL != (instance)->rivals ? *(instance)->rivals : (instance); \
         NULL != (rival); (rival) = (rival)->next_rival)

/* Then the transport adds its modules, and then the instance is started. */
TRI_API void tri_instance_init(tri_instance_t *instance, mca_btl_base_component_t *component,
                               tri_directory_t *directory, const tri_settings_t *settings);

/* The receive buffer size that the settings call for, given the transport's preferred and
 * largest sizes of a message. */
TRI_API size_t tri_instance_packet_size(const tri_instance_t *instance, size_t preferred,
                                        size_t transport_limit);

/* The contexts that the settings call for in a module, given how many the device has room for. The
 * ranks of a host share that room. */
TRI_API size_t tri_instance_contexts(const tri_instance_t *instance, size_t device_limit);

/* Takes the module over, and closes it if it cannot be used. */
TRI_API bool tri_instance_add_module(tri_instance_t *instance, tri_module_t *module);
void tri_instance_remove_module(tri_instance_t *instance, tri_module_t *module);

/* Publishes our card. If the instance cannot run, closes it and explains why where that is due. */
TRI_API bool tri_instance_start(tri_instance_t *instance);

/* A started instance joins the others of its process, until it closes. One of them carries each
 * peer, and the rest decline it. */
TRI_API void tri_instance_join(tri_instance_t *instance, tri_instance_t **rivals);

TRI_API int tri_instance_progress(tri_instance_t *instance);
TRI_API tri_counters_t tri_instance_counters(tri_instance_t *instance);

/* Closes whatever is still open, without draining. Safe to repeat. */
TRI_API void tri_instance_close(tri_instance_t *instance);

TRI_INLINE const char *tri_instance_name(const tri_instance_t *instance)
{
    return instance->component->btl_version.mca_component_name;
}

#endif
