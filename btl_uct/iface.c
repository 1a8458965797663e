/* SPDX-License-Identifier: BSD-3-Clause */
/* Configures, opens and closes UCT's memory domains, interfaces and workers. */
#include "btl_uct.h"

#include <ucs/async/async_fwd.h>

/* ---- UCX settings that Trident changes, unless the environment sets them ---- */

/* The memory that a verbs interface locks: with little_memory_tunings, and with UCX's defaults
 * plus room to grow. */
#define TUNED_LOCKED (4 * TRI_MIB)
#define UNTUNED_LOCKED (128 * TRI_MIB)

typedef struct tuning {
    const char *prefix;
    const char *name;
    const char *value;
} tuning_t;

/* In older UCX releases a verbs domain has its own registration cache, which would keep the
 * regions that Trident's cache evicts. */
static const tuning_t domain_tunings[] = {{"IB_", "REG_METHODS", "direct"}, {0}};

/* A segment holds 256 KiB behind the headers. A blocking connect would hide a dead link. UCX aborts
 * if one socket's event closes an endpoint whose event it has fetched too, so it fetches one. */
static const tuning_t tcp_tunings[] = {
    {"TCP_", "RX_SEG_SIZE", "257k"}, {"TCP_", "CONN_NB", "y"}, {"TCP_", "MAX_POLL", "1"}, {0}};

/* A new endpoint takes over a socket that the peer has made. If that one is dead, UCX's own retry
 * leaves an endpoint that aborts when it is destroyed. So the core does the retrying. */
static const tuning_t resuming_tcp_tunings[] = {{"TCP_", "MAX_CONN_RETRIES", "1"}, {0}};

/* A segment holds 32 KiB, because a rendezvous for less shows in the latency. Packets take the
 * queue's buffers in turn, so a short queue keeps them in the cache. */
static const tuning_t shared_memory_tunings[] = {
    {"MM_", "SEG_SIZE", "33024"}, {"MM_", "FIFO_SIZE", "64"}, {"MM_", "RX_BUFS_GROW", "72"}, {0}};

/* These settings fit TUNED_LOCKED. There are few send buffers, so each send asks for a
 * completion. */
static const tuning_t little_memory_tunings[] = {
    {"IB_", "RX_QUEUE_LEN", "128"},
    {"IB_", "RX_BUFS_GROW", "64"},
    {"IB_", "TX_BUFS_GROW", "64"},
    {"IB_", "TX_MAX_BUFS", "192"},
    {"IB_", "ALLOC", "mmap,heap"},
    {"RC_", "TX_CQ_MODERATION", "1"},
    {0},
};

/* UCX takes a setting under the prefix of any layer that the transport is built from. */
static const char *const tcp_layers[] = {"", "TCP_", NULL};
static const char *const shared_memory_layers[] = {"", "MM_", "POSIX_", "SYSV_", "XPMEM_", NULL};
static const char *const verbs_layers[] = {"",          "IB_",      "RC_",      "RC_VERBS_",
                                           "RC_MLX5_",  "DC_",      "DC_MLX5_", "UD_",
                                           "UD_VERBS_", "UD_MLX5_", NULL};

static bool is_in_environment(const char *const *layers, const char *name)
{
    for (; NULL != *layers; layers++) {
        char variable[64];

        snprintf(variable, sizeof(variable), "UCX_%s%s", *layers, name);
        if (NULL != getenv(variable)) {
            return true;
        }
    }
    return false;
}

/* UCX releases differ on whether a name has its prefix. A name that the config lacks is ignored. */
static void tunings_apply(void *config, const char *const *layers, const tuning_t *tunings)
{
    for (const tuning_t *tuning = tunings; NULL != tuning->name; tuning++) {
        char name[64];

        snprintf(name, sizeof(name), "%s%s", tuning->prefix, tuning->name);
        if (is_in_environment(layers, tuning->name)) {
            continue;
        }
        if (UCS_OK != uct_config_modify(config, name, tuning->value)) {
            (void) uct_config_modify(config, tuning->name, tuning->value);
        }
    }
}

static bool has_little_memory(void)
{
    return tri_memlock_limit() < 2 * UNTUNED_LOCKED;
}

size_t tri_uct_locked_memory(void)
{
    return has_little_memory() ? TUNED_LOCKED : UNTUNED_LOCKED;
}

static void md_tune(uct_md_config_t *config)
{
    tunings_apply(config, verbs_layers, domain_tunings);
}

/* UCX gets one port, because it searches a range that is full for ever. */
static tri_status_t iface_reserve_port(uct_iface_config_t *config,
                                       const tri_uct_resource_t *resource,
                                       const tri_component_t *component, tri_port_t *port)
{
    char number[8];

    if (TRI_DEVICE_TCP != resource->device_type || 0 == resource->interface.ip.version
        || is_in_environment(tcp_layers, "PORT_RANGE")) {
        return TRI_OK;
    }
    if (TRI_OK != tri_port_reserve(component, &resource->interface.ip, false, port)) {
        return TRI_FAILED;
    }
    if (0 != port->number) {
        snprintf(number, sizeof(number), "%u", port->number);
        tunings_apply(config, tcp_layers, (const tuning_t[]){{"TCP_", "PORT_RANGE", number}, {0}});
    }
    return TRI_OK;
}

static void iface_tune(uct_iface_config_t *config, const tri_uct_resource_t *resource, bool resumes)
{
    const tri_device_type_t device_type = resource->device_type;

    if (TRI_DEVICE_TCP == device_type) {
        tunings_apply(config, tcp_layers, tcp_tunings);
        if (resumes) {
            tunings_apply(config, tcp_layers, resuming_tcp_tunings);
        }
    } else if (TRI_DEVICE_MEMORY == device_type
               && (resource->domain_flags & UCT_MD_FLAG_RKEY_PTR)) {
        tunings_apply(config, shared_memory_layers, shared_memory_tunings);
    } else if (TRI_DEVICE_RDMA == device_type && has_little_memory()) {
        tunings_apply(config, verbs_layers, little_memory_tunings);
    }
}

/* ---- Opening and closing ---- */

tri_status_t tri_uct_md_open(const tri_uct_resource_t *resource, uct_md_h *md,
                             tri_uct_error_t *error)
{
    uct_md_config_t *config;
    ucs_status_t status = uct_md_config_read(resource->component, NULL, NULL, &config);

    if (UCS_OK != status) {
        return tri_uct_check(error, "reading UCX's settings", status);
    }
    md_tune(config);
    status = uct_md_open(resource->component, resource->domain, config, md);
    uct_config_release(config);
    return tri_uct_check(error, "uct_md_open", status);
}

static tri_status_t iface_open_handle(tri_uct_iface_t *iface, uct_worker_h worker,
                                      tri_uct_context_t *context, tri_uct_error_t *error)
{
    const tri_uct_resource_t *resource = &iface->resource;
    /* A card's packets would otherwise lie behind a header of one byte, and the core would copy
     * each to align it. */
    const uint64_t aligns = TRI_DEVICE_RDMA == resource->device_type
                                ? UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT
                                : 0;
    const uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE
                      | UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG
                      | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_FLAGS | aligns,
        .am_alignment = TRI_CACHE_LINE_MIN,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = resource->transport, .dev_name = resource->device},
        .err_handler = NULL != context ? tri_uct_ep_error_handler : NULL,
        .err_handler_arg = context};
    uct_iface_config_t *config;

    ucs_status_t status = uct_md_iface_config_read(iface->md, resource->transport, NULL, NULL,
                                                   &config);
    if (UCS_OK != status) {
        return tri_uct_check(error, "reading UCX's settings", status);
    }
    iface_tune(config, resource,
               NULL != context
                   && tri_settings_allow_failover(&context->core.device->component->settings));
    tri_port_t port = {.lock = -1};
    if (NULL != context
        && TRI_OK != iface_reserve_port(config, resource, context->core.device->component, &port)) {
        uct_config_release(config);
        return tri_uct_check(error, "finding a free TCP port", UCS_ERR_BUSY);
    }
    status = uct_iface_open(iface->md, worker, &params, config, &iface->handle);
    tri_port_release(&port);
    uct_config_release(config);
    return tri_uct_check(error, "uct_iface_open", status);
}

tri_status_t tri_uct_iface_open(tri_uct_iface_t *iface, uct_worker_h worker,
                                tri_uct_context_t *context, tri_uct_error_t *error)
{
    tri_assert(NULL == iface->handle && iface->borrows_md == (NULL != iface->md));
    iface->needs_fence = tri_uct_needs_fence(&iface->resource);
    if (!iface->borrows_md) {
        if (TRI_OK != tri_uct_md_open(&iface->resource, &iface->md, error)) {
            return TRI_FAILED;
        }
    }
    if (TRI_OK != iface_open_handle(iface, worker, context, error)) {
        return TRI_FAILED;
    }
    return tri_uct_check(error, "uct_iface_query",
                         uct_iface_query(iface->handle, &iface->resource.attributes));
}

/* A verbs interface allocates its receive buffers when its progress is enabled. */
void tri_uct_iface_enable_progress(tri_uct_iface_t *iface)
{
    if (!iface->is_polled) {
        iface->is_polled = true;
        uct_iface_progress_enable(iface->handle, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    }
}

void tri_uct_iface_stop(tri_uct_iface_t *iface)
{
    if (iface->is_polled) {
        uct_iface_progress_disable(iface->handle, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    }
    if (NULL != iface->handle) {
        uct_iface_close(iface->handle);
    }
    iface->is_polled = false;
    iface->handle = NULL;
}

void tri_uct_iface_close(tri_uct_iface_t *iface)
{
    tri_uct_iface_stop(iface);
    if (NULL != iface->md && !iface->borrows_md) {
        uct_md_close(iface->md);
    }
}

tri_status_t tri_uct_worker_open(ucs_async_context_t **async, uct_worker_h *worker,
                                 tri_uct_error_t *error)
{
    ucs_status_t status = ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, async);
    if (UCS_OK != status) {
        return tri_uct_check(error, "ucs_async_context_create", status);
    }
    /* The context's lock covers every call on the worker. */
    status = uct_worker_create(*async, UCS_THREAD_MODE_SERIALIZED, worker);
    return tri_uct_check(error, "uct_worker_create", status);
}

void tri_uct_worker_close(ucs_async_context_t *async, uct_worker_h worker)
{
    if (NULL != worker) {
        uct_worker_destroy(worker);
    }
    if (NULL != async) {
        ucs_async_context_destroy(async);
    }
}
