/* SPDX-License-Identifier: BSD-3-Clause */
#include "prober.h"

#include <netinet/in.h>
#include <unistd.h>

#include "../core/instance.h"
#include "../core/module.h"
#include "ip.h"
#include "opal/runtime/opal_progress_threads.h"
#include "side.h"

enum { ANSWERS_PER_EVENT = 64 };

typedef struct settled {
    tri_map_node_t node;
    tri_pairing_t pairing;
} settled_t;

bool tri_prober_recall(tri_prober_t *prober, tri_name_t peer, tri_pairing_t *pairing)
{
    pthread_mutex_lock(&prober->lock);
    const settled_t *settled = (const settled_t *) tri_map_find(&prober->pairings, peer);
    if (NULL != settled) {
        *pairing = settled->pairing;
    }
    pthread_mutex_unlock(&prober->lock);
    return NULL != settled;
}

bool tri_prober_settle(tri_prober_t *prober, tri_name_t peer, tri_pairing_t *pairing)
{
    pthread_mutex_lock(&prober->lock);
    settled_t *settled = (settled_t *) tri_map_find(&prober->pairings, peer);
    if (NULL != settled) {
        *pairing = settled->pairing;
    } else {
        settled = malloc(sizeof(*settled));
        if (NULL != settled) {
            settled->pairing = *pairing;
            tri_map_insert(&prober->pairings, &settled->node, peer);
        }
    }
    pthread_mutex_unlock(&prober->lock);
    return NULL != settled;
}

static bool make_answer(tri_prober_t *prober, tri_probe_t *probe)
{
    const bool valid = probe->token == prober->token
                       && (TRI_PROBE_PING == probe->kind
                           || (TRI_PROBE_PROPOSAL == probe->kind
                               && tri_prober_settle(prober, probe->source, &probe->pairing)));
    probe->kind |= TRI_PROBE_ANSWER;
    return valid;
}

static void answer(int socket, TRI_UNUSED short events, void *argument)
{
    tri_prober_t *prober = argument;

    for (int i = 0; i < ANSWERS_PER_EVENT; i++) {
        tri_side_sender_t from;
        tri_probe_t probe;
        const ssize_t length = tri_side_receive(socket, &probe, sizeof(probe), &from);

        if (length < 0) {
            return;
        }
        if (sizeof(probe) == length && make_answer(prober, &probe)) {
            /* If it is lost, the asker asks again. */
            tri_side_answer(socket, &from, &probe, sizeof(probe));
        } else {
            atomic_fetch_add_explicit(&prober->dropped, 1, memory_order_relaxed);
        }
    }
}

static void stop_listening(tri_listener_t *listener)
{
    if (NULL != listener->event) {
        /* Waits for a callback that is running. */
        opal_event_free(listener->event);
        close(listener->socket);
    }
    *listener = (tri_listener_t){0};
}

static void listen_at(tri_prober_t *prober, tri_listener_t *listener, const tri_ip_t *ip)
{
    if (NULL == prober->events) {
        prober->events = opal_progress_thread_init(NULL);
    }
    listener->socket = NULL != prober->events ? tri_udp_socket(ip) : -1;
    if (listener->socket < 0) {
        return;
    }
    listener->event = opal_event_new(prober->events, listener->socket,
                                     OPAL_EV_READ | OPAL_EV_PERSIST, answer, prober);
    if (NULL == listener->event) {
        close(listener->socket);
    } else if (0 == opal_event_add(listener->event, NULL)) {
        listener->port = tri_socket_port(listener->socket);
    }
}

void tri_prober_start(tri_prober_t *prober, const tri_instance_t *instance)
{
    pthread_mutex_init(&prober->lock, NULL);
    prober->token = instance->token;
    prober->started = true;

    for (size_t i = 0; 0 != instance->settings.probe_timeout_ms && i < instance->module_count;
         i++) {
        const tri_caps_t *caps = &instance->modules[i]->caps;
        if (0 != caps->ip.version && !caps->host_only) {
            listen_at(prober, &prober->listeners[i], &caps->ip);
        }
    }
}

static void forget(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(node);
}

void tri_prober_stop(tri_prober_t *prober)
{
    if (!prober->started) {
        return;
    }
    for (size_t i = 0; i < TRI_MAX_MODULES; i++) {
        stop_listening(&prober->listeners[i]);
    }
    if (NULL != prober->events) {
        opal_progress_thread_finalize(NULL);
        prober->events = NULL;
    }
    tri_map_clear(&prober->pairings, forget, NULL);
    pthread_mutex_destroy(&prober->lock);
    prober->started = false;
}
