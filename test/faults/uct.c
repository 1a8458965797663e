/* SPDX-License-Identifier: BSD-3-Clause */
/* UCT's set-up calls. */
#include <ucs/async/async_fwd.h>
#include <uct/api/uct.h>

#include "fault.h"

#define LIBRARY "libuct.so.0"
#define MAKES(name, parameters, arguments, made)                           \
    FALLIBLE(ucs_status_t, name, parameters, arguments, UCS_ERR_NO_MEMORY, \
             UCS_OK == result ? (made) : NULL)
#define STEP(name, parameters, arguments) \
    FALLIBLE(ucs_status_t, name, parameters, arguments, UCS_ERR_NO_MEMORY, NULL)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): releases differ in them. */
MAKES(uct_query_components, (uct_component_h * *list, unsigned *count), (list, count), *list)
STEP(uct_component_query, (uct_component_h component, uct_component_attr_t *attributes),
     (component, attributes))
MAKES(uct_md_config_read,
      (uct_component_h component, const char *prefix, const char *file, uct_md_config_t **config),
      (component, prefix, file, config), *config)
MAKES(uct_md_open,
      (uct_component_h component, const char *name, const uct_md_config_t *config, uct_md_h *md),
      (component, name, config, md), *md)
STEP(uct_md_query, (uct_md_h md, uct_md_attr_t *attributes), (md, attributes))
MAKES(uct_md_query_tl_resources, (uct_md_h md, uct_tl_resource_desc_t **list, unsigned *count),
      (md, list, count), *list)
MAKES(uct_md_iface_config_read,
      (uct_md_h md, const char *name, const char *prefix, const char *file,
       uct_iface_config_t **config),
      (md, name, prefix, file, config), *config)
MAKES(ucs_async_context_create, (ucs_async_mode_t mode, ucs_async_context_t **async), (mode, async),
      *async)
MAKES(uct_worker_create,
      (ucs_async_context_t * async, ucs_thread_mode_t mode, uct_worker_h *worker),
      (async, mode, worker), *worker)
MAKES(uct_iface_open,
      (uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
       const uct_iface_config_t *config, uct_iface_h *iface),
      (md, worker, params, config, iface), *iface)
STEP(uct_iface_query, (uct_iface_h iface, uct_iface_attr_t *attributes), (iface, attributes))
STEP(uct_iface_get_address, (uct_iface_h iface, uct_iface_addr_t *address), (iface, address))
STEP(uct_iface_get_device_address, (uct_iface_h iface, uct_device_addr_t *address),
     (iface, address))
STEP(uct_iface_set_am_handler,
     (uct_iface_h iface, uint8_t id, uct_am_callback_t callback, void *argument, uint32_t flags),
     (iface, id, callback, argument, flags))
MAKES(uct_ep_create, (const uct_ep_params_t *params, uct_ep_h *ep), (params, ep), *ep)
STEP(uct_ep_get_address, (uct_ep_h ep, uct_ep_addr_t *address), (ep, address))
STEP(uct_ep_connect_to_ep,
     (uct_ep_h ep, const uct_device_addr_t *device, const uct_ep_addr_t *address),
     (ep, device, address))
STEP(uct_md_mem_reg, (uct_md_h md, void *base, size_t size, unsigned flags, uct_mem_h *memory),
     (md, base, size, flags, memory))
STEP(uct_md_mkey_pack, (uct_md_h md, uct_mem_h memory, void *key), (md, memory, key))
STEP(uct_rkey_unpack, (uct_component_h component, const void *key, uct_rkey_bundle_t *bundle),
     (component, key, bundle))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
