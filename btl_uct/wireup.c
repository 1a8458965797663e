/* SPDX-License-Identifier: BSD-3-Clause */
#include "wireup.h"

static tri_status_t queue_event(tri_uct_wireup_t *wireup, const tri_uct_wireup_msg_t *msg,
                                const char *failure)
{
    const size_t length = strlen(failure) + 1;
    tri_uct_wireup_event_t *event = malloc(sizeof(*event) + length);

    if (NULL != event) {
        event->next = NULL;
        event->msg = *msg;
        memcpy(event->failure, failure, length);
    }
    pthread_mutex_lock(&wireup->lock);
    if (NULL == event) {
        /* The peer sends its message again, but nothing repeats a failure. */
        wireup->has_lost_an_event = wireup->has_lost_an_event || length > 1;
    } else if (NULL == wireup->first) {
        wireup->first = event;
        wireup->last = event;
    } else {
        wireup->last->next = event;
        wireup->last = event;
    }
    atomic_store(&wireup->has_events, true);
    pthread_mutex_unlock(&wireup->lock);
    tri_worker_wake(wireup->worker);
    return NULL != event ? TRI_OK : TRI_AGAIN;
}

static tri_status_t wireup_on_request(tri_oob_endpoint_t *endpoint, const tri_oob_body_t *request,
                                      TRI_UNUSED tri_oob_body_t *reply)
{
    tri_uct_wireup_msg_t msg;

    if (sizeof(msg) != request->length) {
        return TRI_FAILED;
    }
    memcpy(&msg, request->bytes, sizeof(msg));
    if (msg.lane >= TRI_UCT_LANES) {
        return TRI_FAILED;
    }
    return queue_event(tri_container_of(endpoint, tri_uct_wireup_t, endpoint), &msg, "");
}

static void wireup_on_reply(tri_oob_endpoint_t *endpoint, tri_name_t peer,
                            const tri_oob_body_t *request, TRI_UNUSED const tri_oob_body_t *reply,
                            const char *failure)
{
    tri_uct_wireup_msg_t msg;

    if (NULL != failure) {
        memcpy(&msg, request->bytes, sizeof(msg));
        msg.source = peer;
        (void) queue_event(tri_container_of(endpoint, tri_uct_wireup_t, endpoint), &msg, failure);
    }
}

tri_uct_wireup_event_t *tri_uct_wireup_collect(tri_uct_wireup_t *wireup)
{
    pthread_mutex_lock(&wireup->lock);
    tri_uct_wireup_event_t *events = wireup->first;
    const bool has_lost_an_event = wireup->has_lost_an_event;
    wireup->first = NULL;
    wireup->has_lost_an_event = false;
    atomic_store(&wireup->has_events, false);
    pthread_mutex_unlock(&wireup->lock);
    if (has_lost_an_event) {
        tri_worker_lacks_memory(wireup->worker, "a failed handshake");
    }
    return events;
}

tri_status_t tri_uct_wireup_start(tri_uct_wireup_t *wireup, tri_worker_t *worker,
                                  tri_component_t *component, tri_oob_address_t *address)
{
    *wireup = (tri_uct_wireup_t){.worker = worker,
                                 .endpoint = {wireup_on_request, wireup_on_reply},
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    return tri_oob_open(&wireup->endpoint, component, &worker->device->caps.ip, address);
}

void tri_uct_wireup_stop(tri_uct_wireup_t *wireup)
{
    tri_oob_close(&wireup->endpoint);
    while (NULL != wireup->first) {
        tri_uct_wireup_event_t *event = wireup->first;

        wireup->first = event->next;
        free(event);
    }
}
