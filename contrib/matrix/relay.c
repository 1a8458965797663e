/* SPDX-License-Identifier: BSD-3-Clause */
#include "relay.h"

#include <errno.h>
#include <unistd.h>

#include "child.h"

typedef struct relay {
    channel_t *link;
    child_t worker;
    uint64_t deadline;
    verdict_t *own; /* STOPPED until there is another */
    verdict_t *other;
    bool has_other;
    size_t shares_given;
    size_t shares_taken;
} relay_t;

static void hear_worker(relay_t *relay)
{
    message_t message;

    while (channel_receive(&relay->worker.channel, &message, NO_WAIT)) {
        if (MESSAGE_STAGE == message.kind) {
            relay->own->stage = message.stage;
        } else if (MESSAGE_VERDICT == message.kind) {
            *relay->own = message.verdict;
        } else {
            channel_send(relay->link, &message);
            relay->shares_given++;
        }
    }
}

/* Takes one message, and returns whether it is a share. */
static bool hear_other_side(relay_t *relay, message_t *message, uint64_t deadline)
{
    if (!channel_receive(relay->link, message, deadline)) {
        return false;
    }
    if (relay->has_other || (MESSAGE_VERDICT != message->kind && MESSAGE_SHARE != message->kind)) {
        channel_reject(relay->link);
        return false;
    }
    if (MESSAGE_VERDICT == message->kind) {
        *relay->other = message->verdict;
        relay->has_other = true;
    }
    return !relay->has_other;
}

static bool is_called_off(const relay_t *relay)
{
    const outcome_t other = relay->has_other ? relay->other->outcome : PASSED;

    if (NULL != relay->link->fault) {
        return true;
    }
    /* Our worker goes as far as it can alone, to show whether both sides lack the thing. */
    return UNSUPPORTED == other ? relay->shares_given > relay->shares_taken : PASSED != other;
}

/* Returns whether the worker is still there. */
static bool follow_worker(relay_t *relay)
{
    verdict_t *own = relay->own;
    message_t message;

    do {
        while (tri_now_ns() < relay->deadline && hear_other_side(relay, &message, NO_WAIT)) {
            channel_send(&relay->worker.channel, &message);
            relay->shares_taken++;
        }
        hear_worker(relay);
        if (own->outcome > STOPPED) {
            return true;
        }
        if (PASSED == own->outcome || NULL != relay->worker.channel.fault) {
            child_finish(&relay->worker, relay->deadline, own);
            return false;
        }
        if (is_called_off(relay)) {
            verdict_set(own, STOPPED, "stopped while %s", stage_names[own->stage]);
            child_stop(&relay->worker, own);
            return false;
        }
    } while (channel_wait(&relay->worker.channel, relay->link, relay->deadline));
    verdict_set(own, TIMED_OUT, "still %s at the time limit", stage_names[own->stage]);
    return true;
}

static void swap_verdicts(relay_t *relay)
{
    const uint64_t deadline = relay->deadline + seconds_to_ns(GRACE_SECONDS);
    message_t message = {.kind = MESSAGE_VERDICT, .verdict = *relay->own};

    channel_send(relay->link, &message);
    while (!relay->has_other && tri_now_ns() < deadline
           && hear_other_side(relay, &message, deadline)) {
        /* A share for a worker that is done. */
    }
    if (!relay->has_other) {
        channel_give_up(relay->link);
        verdict_set(relay->other, FAILED, "no verdict came: %s", relay->link->fault);
    }
}

static _Noreturn void work(relay_t *relay, const assignment_t *assignment)
{
    close(relay->link->socket);
    worker_begin(&relay->worker.channel);
    if (is_resource(assignment->trial.operation)) {
        run_resources(assignment);
    }
    run_traffic(assignment);
}

void relay_case(channel_t *link, const assignment_t *assignment, verdict_t verdicts[SIDE_COUNT])
{
    relay_t relay = {.link = link,
                     .deadline = seconds_from_now(assignment->trial.timeout),
                     .own = &verdicts[assignment->side],
                     .other = &verdicts[opposite(assignment->side)]};
    bool has_worker = child_start(&relay.worker);

    *relay.own = *relay.other = (verdict_t){.outcome = STOPPED, .stage = OPENING};
    if (!has_worker) {
        verdict_set(relay.own, FAILED, "cannot start a process: %s", strerror(errno));
    } else if (0 == relay.worker.pid) {
        work(&relay, assignment);
    } else {
        has_worker = follow_worker(&relay);
    }
    /* A worker that has failed outlasts the other side's, which would report its going. */
    swap_verdicts(&relay);
    if (has_worker) {
        child_stop(&relay.worker, relay.own);
    }
}
