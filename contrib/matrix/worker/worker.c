/* SPDX-License-Identifier: BSD-3-Clause */
#include "worker.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

static channel_t *parent;
static pthread_mutex_t parent_lock = PTHREAD_MUTEX_INITIALIZER;
static message_t conclusion = {.kind = MESSAGE_VERDICT};

void worker_begin(channel_t *channel)
{
    parent = channel;
}

void worker_tell(const message_t *message)
{
    pthread_mutex_lock(&parent_lock);
    channel_send(parent, message);
    pthread_mutex_unlock(&parent_lock);
}

void worker_enter(stage_t stage)
{
    conclusion.verdict.stage = stage;
    worker_tell(&(message_t){.kind = MESSAGE_STAGE, .stage = stage});
}

void worker_swap(share_t *share, void (*idle)(void))
{
    message_t message = {.kind = MESSAGE_SHARE, .share = *share};

    worker_tell(&message);
    while (!channel_receive(parent, &message,
                            NULL != idle ? NO_WAIT : seconds_from_now(TIMEOUT_MAX))) {
        if (NULL != parent->fault) {
            _exit(EXIT_FAILURE);
        }
        if (NULL != idle) {
            idle();
        }
    }
    *share = message.share;
}

void worker_count(size_t claimed, size_t opened)
{
    conclusion.verdict.claimed = claimed;
    conclusion.verdict.opened = opened;
}

void worker_conclude(outcome_t outcome, const char *format, ...)
{
    va_list arguments;

    /* Never released: the first verdict stands. */
    pthread_mutex_lock(&parent_lock);
    conclusion.verdict.outcome = outcome;
    va_start(arguments, format);
    vsnprintf(conclusion.verdict.detail, sizeof(conclusion.verdict.detail), format, arguments);
    va_end(arguments);
    channel_send(parent, &conclusion);
    if (PASSED == outcome) {
        exit(EXIT_SUCCESS);
    }
    /* Were we to go first, the other side would report our going as a failure of its own. */
    for (;;) {
        pause();
    }
}

void *worker_allocate(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (MAP_FAILED == memory) {
        worker_conclude(FAILED,
                        "cannot allocate %zu bytes: %s; choose a smaller size or fewer contexts",
                        size, strerror(errno));
    }
    return memory;
}
