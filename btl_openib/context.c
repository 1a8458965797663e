/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a context. Its queues come with its first link. */
#include <fcntl.h>
#include <unistd.h>

#include "ring.h"

/* Without one, the progress thread wakes on a timer. */
static struct ibv_comp_channel *open_channel(struct ibv_context *verbs)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(verbs);

    if (NULL != channel
        && 0 != fcntl(channel->fd, F_SETFL, fcntl(channel->fd, F_GETFL) | O_NONBLOCK)) {
        ibv_destroy_comp_channel(channel);
        return NULL;
    }
    return channel;
}

/* Returns NULL, or what failed with errno set. */
static const char *start_listening(tri_ib_context_t *context)
{
    const tri_ib_port_t *port = &context->module->port;
    tri_verbs_address_t address = {.ip = port->ip, .mtu = tri_ib_mtu(context->module)};
    const char *failed = port->by_rdmacm ? tri_ib_rdmacm_listen(context, &address) : NULL;

    if (NULL == failed && port->directly) {
        context->direct_socket = tri_side_open(&address.side);
        failed = context->direct_socket < 0 ? "opening a UDP socket" : NULL;
    }
    if (NULL == failed && !tri_ib_events_start(context)) {
        failed = "starting the event thread";
    }
    context->core.address_length = sizeof(address);
    memcpy(context->core.address, &address, sizeof(address));
    return failed;
}

tri_ib_context_t *tri_ib_context_create(tri_ib_module_t *module, const char **failed)
{
    tri_ib_context_t *context = calloc(1, sizeof(*context));

    *failed = "making a context";
    if (NULL == context) {
        return NULL;
    }
    context->core.module = &module->core;
    context->module = module;
    context->completions = module->has_progress_thread ? open_channel(module->port.verbs) : NULL;
    context->direct_socket = -1;
    pthread_mutex_init(&context->setup_lock, NULL);
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        context->lanes[lane].settings = module->classes[lane];
    }

    *failed = start_listening(context);
    if (NULL == *failed) {
        return context;
    }
    const int error = errno;
    tri_ib_context_stop(context);
    tri_ib_context_destroy(context);
    errno = error;
    return NULL;
}

tri_context_t *tri_ib_context_open(tri_module_t *core, TRI_UNUSED unsigned index)
{
    const char *failed;
    tri_ib_context_t *context = tri_ib_context_create(tri_ib_module_of(core), &failed);

    if (NULL == context) {
        tri_verbose(core->instance, TRI_VERBOSE_DEVICES, "%s failed: %s", failed, strerror(errno));
        return NULL;
    }
    return &context->core;
}

void tri_ib_context_stop(tri_ib_context_t *context)
{
    tri_ib_events_stop(context);
    tri_ib_driver_enter(context->module);
    tri_ib_links_destroy(context);
    tri_ib_queues_destroy(context);
    tri_ib_driver_leave(context->module);
    tri_ib_rings_free(context);
    tri_ib_blocks_free(context);
}

void tri_ib_context_destroy(tri_ib_context_t *context)
{
    if (NULL != context->listener) {
        rdma_destroy_id(context->listener);
    }
    if (NULL != context->channel) {
        rdma_destroy_event_channel(context->channel);
    }
    if (context->direct_socket >= 0) {
        close(context->direct_socket);
    }
    if (NULL != context->completions) {
        ibv_destroy_comp_channel(context->completions);
    }
    pthread_mutex_destroy(&context->setup_lock);
    free(context);
}
