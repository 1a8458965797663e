/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * UCX aborts if a device reports twice that a queue pair being destroyed has gone quiet, and
 * Soft-RoCE reports that for each packet that still arrives. UCX reads those reports on its one
 * thread, so holding that in a handler of ours keeps them unread until the queue pairs are gone.
 */
#include <errno.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

#include "btl_uct.h"

typedef struct pause {
    sem_t has_begun;
    sem_t may_end;
} pause_t;

static void await(sem_t *semaphore)
{
    while (0 != sem_wait(semaphore) && EINTR == errno) {
    }
}

static void hold_thread(int descriptor, TRI_UNUSED ucs_event_set_types_t events, void *argument)
{
    pause_t *pause = argument;
    eventfd_t count;

    if (0 == eventfd_read(descriptor, &count)) {
        sem_post(&pause->has_begun);
        await(&pause->may_end);
    }
}

void tri_uct_while_paused(void (*call)(tri_uct_context_t *context), tri_uct_context_t *context)
{
    const int descriptor = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    pause_t pause;

    sem_init(&pause.has_begun, 0, 0);
    sem_init(&pause.may_end, 0, 0);
    const bool pauses = descriptor >= 0
                        && UCS_OK
                               == ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                                              descriptor, UCS_EVENT_SET_EVREAD,
                                                              hold_thread, &pause, NULL);
    if (pauses) {
        await(&pause.has_begun);
    }
    call(context);
    if (pauses) {
        sem_post(&pause.may_end);
        (void) ucs_async_remove_handler(descriptor, true);
    }
    if (descriptor >= 0) {
        close(descriptor);
    }
    sem_destroy(&pause.may_end);
    sem_destroy(&pause.has_begun);
}
