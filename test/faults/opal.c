/* SPDX-License-Identifier: BSD-3-Clause */
/* What Trident asks OPAL and libevent to make. */
#include "opal/mca/common/trident/util/compat.h"

#include "fault.h"
#include "opal/class/opal_free_list.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal_progress_threads.h"

#define LIBRARY NULL

FALLIBLE(struct event *, event_new,
         (struct event_base * base, evutil_socket_t descriptor, short events,
          event_callback_fn callback, void *argument),
         (base, descriptor, events, callback, argument), NULL, result)
FALLIBLE(struct event_base *, opal_progress_thread_init, (const char *name), (name), NULL, result)
FALLIBLE(mca_rcache_base_module_t *, mca_rcache_base_module_create,
         (const char *name, void *user_data, mca_rcache_base_resources_t *rcache_resources),
         (name, user_data, rcache_resources), NULL, result)
FALLIBLE(int, opal_free_list_grow_st,
         (opal_free_list_t * flist, size_t num_elements, opal_free_list_item_t **item_out),
         (flist, num_elements, item_out), OPAL_ERR_TEMP_OUT_OF_RESOURCE, NULL)
