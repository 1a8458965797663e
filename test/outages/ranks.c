/* SPDX-License-Identifier: BSD-3-Clause */
#include "ranks.h"

#include <semaphore.h>

#include "opal/mca/common/trident/proto/recovery.h"

/* A close blocks, so it has a thread, which runs only while the test's own waits. */
typedef struct life {
    uint64_t away_until;
    uint64_t served_at;
    enum { RUNNING, CLOSING, CLOSED, GONE } stage;
    pthread_t thread;
    sem_t turn;
} life_t;

static life_t *lives;
static sem_t turn_is_over;

void ranks_prepare(unsigned size, const network_config_t *config)
{
    world_prepare(size);
    network_begin(config);
    traffic_begin();
    lives = test_alloc(size * sizeof(*lives));
    sem_init(&turn_is_over, 0, 0);
}

void ranks_start(void)
{
    world_start_all(network_open_modules, NULL);
}

void ranks_finish(void)
{
    traffic_end();
    world_destroy();
    network_end();
    free(lives);
}

void rank_leave_mpi(unsigned rank, uint64_t until)
{
    lives[rank].away_until = until;
}

bool rank_is_in_mpi(unsigned rank)
{
    return RUNNING == lives[rank].stage && network_now() >= lives[rank].away_until;
}

static void await(sem_t *semaphore)
{
    while (0 != sem_wait(semaphore)) {
    }
}

static void yield_turn(void)
{
    sem_post(&turn_is_over);
    await(&lives[network_caller].turn);
}

static void *close_rank(void *argument)
{
    life_t *life = argument;

    network_caller = (unsigned) (life - lives);
    await(&life->turn);
    tri_component_drain(&world.ranks[network_caller].component);
    life->stage = CLOSED;
    sem_post(&turn_is_over);
    return NULL;
}

void rank_finalize(unsigned rank)
{
    life_t *life = &lives[rank];

    if (RUNNING == life->stage) {
        life->stage = CLOSING;
        network_yield_hook = yield_turn;
        sem_init(&life->turn, 0, 0);
        CHECK_EQUAL(pthread_create(&life->thread, NULL, close_rank, life), 0);
    }
}

bool rank_has_finalized(unsigned rank)
{
    return GONE == lives[rank].stage;
}

void rank_kill(unsigned rank)
{
    lives[rank].stage = GONE;
    network_exit(rank);
}

/* What the service thread's timers would do. */
static void serve(tri_context_t *context, bool has_ticked)
{
    if (network_now() >= context->service.deadline_ns) {
        tri_service_run(context);
    }
    if (context->watch.hurried_runs > 0 || tri_relay_has_packets(&context->relay)) {
        context->watch.hurried_runs--;
        tri_watchdog_run(context);
    } else if (has_ticked && context->watch.is_on) {
        tri_watchdog_run(context);
    }
}

static void serve_all_contexts(unsigned rank)
{
    const tri_component_t *component = &world.ranks[rank].component;
    const bool has_ticked = network_now() - lives[rank].served_at >= tri_tick_ns(component);

    if (has_ticked) {
        lives[rank].served_at = network_now();
    }
    for (size_t i = 0; i < component->module_count; i++) {
        TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
            serve(context, has_ticked);
        }
    }
}

void rank_take_turn(unsigned rank)
{
    life_t *life = &lives[rank];

    network_caller = rank;
    if (rank_is_in_mpi(rank)) {
        progress(rank);
    } else if (RUNNING == life->stage) {
        serve_all_contexts(rank);
    } else if (CLOSING == life->stage) {
        sem_post(&life->turn);
        await(&turn_is_over);
    }
    if (CLOSED == life->stage) {
        pthread_join(life->thread, NULL);
        rank_kill(rank);
    }
}

void ranks_run_once(uint64_t ns)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        rank_take_turn(rank);
    }
    network_advance(ns);
}

void ranks_run_for(uint64_t ns)
{
    for (const uint64_t end = network_now() + ns; network_now() < end;) {
        ranks_run_once(2 * MS);
    }
}

void ranks_finalize_and_finish(void)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        rank_finalize(rank);
    }
    for (unsigned rank = 0; rank < world.size; rank++) {
        RUN_UNTIL(rank_has_finalized(rank), 60 * SECOND);
    }
    ranks_finish();
}

static void print_stream(tri_stream_t *stream, TRI_UNUSED void *argument)
{
    const tri_context_t *context = stream->context;
    const tri_stream_set_t *set = tri_stream_set(stream);
    const tri_recovery_t *recovery = set->recovery;
    const tri_drain_t *drain = tri_set_drain(set);

    fprintf(stderr,
            "%u to %u, rail %u, context %u, lane %u: state %u, epoch %u, sent %u, acked %u, "
            "received %u, queued %d, posted %u, place %u, watched %d, dormant %d",
            tri_name_rank(context->self), tri_name_rank(set->node.key),
            context->module->device->index, context->index, stream->lane, stream->state, set->epoch,
            stream->sent, stream->acked, stream->received, tri_stream_has_unposted(stream),
            stream->posted, set->place, set->is_watched, set->is_dormant);
    if (NULL != recovery) {
        fprintf(stderr, "; stage %u, failures %u, carrier %u, fenced %d", recovery->stage,
                recovery->failures, recovery->carrier, recovery->is_fenced);
    }
    if (NULL != drain) {
        fprintf(stderr, "; stop %d and %d, done %d and %d", drain->sent_stop, drain->has_stop,
                drain->sent_done, drain->has_done);
    }
    fputc('\n', stderr);
}

void ranks_fail(const char *file, int line, const char *what)
{
    for (unsigned rank = 0; rank < tri_min(world.size, NETWORK_CUT_RANKS); rank++) {
        const tri_component_t *component = &world.ranks[rank].component;

        fprintf(stderr, "rank %u is at stage %u\n%s", rank, lives[rank].stage,
                world.ranks[rank].first_error);
        for (size_t i = 0; i < component->module_count; i++) {
            TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
                tri_streams_visit(context, print_stream, NULL);
            }
        }
    }
    test_fail(file, line, "%s", what);
}

tri_counters_t ranks_counters(void)
{
    tri_counters_t total = {0};

    for (unsigned rank = 0; rank < world.size; rank++) {
        const tri_counters_t own = counters_of(rank);

#define ADD(name, kind, help) total.name += own.name;
        TRI_COUNTERS(ADD)
#undef ADD
    }
    return total;
}

unsigned ranks_errors(void)
{
    unsigned errors = 0;

    for (unsigned rank = 0; rank < world.size; rank++) {
        errors += world.ranks[rank].errors + world.ranks[rank].has_ended_job;
    }
    return errors;
}
