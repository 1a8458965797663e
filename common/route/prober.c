/* SPDX-License-Identifier: BSD-3-Clause */
#include "prober.h"

#include "../core/instance.h"
#include "../core/module.h"
#include "ip.h"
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

void tri_prober_start(tri_prober_t *prober, const tri_instance_t *instance)
{
    pthread_mutex_init(&prober->lock, NULL);
    prober->token = instance->token;
    prober->started = true;

    for (size_t i = 0; 0 != instance->settings.probe_timeout_ms && i < instance->module_count;
         i++) {
        const tri_caps_t *caps = &instance->modules[i]->caps;
        if (0 != caps->ip.version && !caps->host_only) {
            tri_listener_start(&prober->listeners[i], tri_udp_socket(&caps->ip), answer, prober);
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
        tri_listener_stop(&prober->listeners[i]);
    }
    tri_map_clear(&prober->pairings, forget, NULL);
    pthread_mutex_destroy(&prober->lock);
    prober->started = false;
}
