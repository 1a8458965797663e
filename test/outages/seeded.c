/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Seeded jobs whose links are killed at chosen steps of the protocol. TEST_SEED=N TEST_SEEDS=1
 * replays one, and TEST_SHOW=1 lists its faults. TEST_PLANT=duplicate or loss puts that fault into
 * the core, and the run must then fail.
 */
#include "../sim/epoch.h"
#include "../sim/workload.h"
#include "opal/mca/common/trident/proto/recv.h"
#include "ranks.h"

enum { FAULTS_MAX = 5, THREADS = 3, RANKS_MAX = 4 };

#define SILENCE_MAX (4 * SECOND)
#define HANG_NS (120 * SECOND)

typedef enum fault_kind {
    RESET,
    RESET_BOTH_SIDES,
    SILENCE,
    SILENCE_OUTWARD,
    SILENCE_INWARD,
    RESET_IN_SILENCE, /* so the other side does not hear of it */
    FAULT_KINDS
} fault_kind_t;

typedef struct fault {
    fault_kind_t kind;
    protocol_step_t step;
    unsigned countdown; /* of such steps */
    bool lets_it_pass;  /* the step, and strikes just after */
    bool is_for_good;
    uint64_t duration;
    enum { WAITING, DUE, SILENT, OVER } stage;
    unsigned rail;
    unsigned from;
    unsigned to;
    uint64_t end;
} fault_t;

static struct {
    uint64_t dice;
    network_config_t config;
    unsigned active_rails;
    unsigned steps;
    bool has_rail_cut_for_good;
    bool has_struck;
    size_t fault_count;
    fault_t faults[FAULTS_MAX];
} job;

static uint64_t kills[PROTOCOL_STEPS];
static tri_counters_t totals;
static unsigned ended_by_atomics;

static const char *const step_names[PROTOCOL_STEPS] = {
    "a connect",   "an accept",         "a message", "an ack",
    "RDMA",        "RMA over messages", "a wireup",  "a retransmission",
    "a status",    "a relayed packet",  "a stop",    "a done",
    "a disconnect"};

static size_t roll(size_t limit)
{
    return random_below(&job.dice, limit);
}

/* ---- Faults ---- */

static void count_step(protocol_step_t step, unsigned rail, unsigned from, unsigned to)
{
    for (fault_t *fault = job.faults; fault < job.faults + job.fault_count; fault++) {
        if (WAITING == fault->stage && step == fault->step && 0 == fault->countdown--) {
            fault->stage = DUE;
            fault->rail = rail;
            fault->from = from;
            fault->to = to;
        }
    }
}

static void plan_faults(void)
{
    job.fault_count = 0 == roll(16) ? 0 : 1 + roll(FAULTS_MAX);
    for (fault_t *fault = job.faults; fault < job.faults + job.fault_count; fault++) {
        /* The steps of a recovery come only after a first fault. */
        const size_t steps = fault == job.faults ? STEP_RETRANSMISSION : PROTOCOL_STEPS;

        *fault = (fault_t){.kind = roll(FAULT_KINDS), .step = roll(steps)};
        fault->countdown = (unsigned) roll((size_t) 1 << roll(6));
        fault->lets_it_pass = 0 == roll(3);
        fault->duration = 1 + roll(SILENCE_MAX >> roll(3) * roll(4));
        fault->is_for_good = 0 == roll(4);
    }
    network_step_hook = count_step;
}

static void for_each_direction(const fault_t *fault,
                               void (*change)(unsigned rail, unsigned from, unsigned to))
{
    if (SILENCE_INWARD != fault->kind) {
        change(fault->rail, fault->from, fault->to);
    }
    if (SILENCE_OUTWARD != fault->kind) {
        change(fault->rail, fault->to, fault->from);
    }
}

static void strike(fault_t *fault)
{
    kills[fault->step]++;
    job.has_struck = true;
    fault->stage = fault->kind >= SILENCE ? SILENT : OVER;
    fault->end = network_now() + fault->duration;
    if (SILENT == fault->stage && fault->is_for_good && job.config.rails > 1
        && !job.has_rail_cut_for_good) {
        job.has_rail_cut_for_good = true;
        fault->end = UINT64_MAX;
    }
    if (test_setting("TEST_SHOW", 0)) {
        fprintf(stderr, "at %.3f s, fault %u at %s from %u to %u on rail %u, until %.3f s\n",
                (double) network_now() / SECOND, fault->kind, step_names[fault->step], fault->from,
                fault->to, fault->rail, (double) fault->end / SECOND);
    }
    if (SILENT == fault->stage) {
        for_each_direction(fault, network_silence);
    }
    if (RESET_BOTH_SIDES == fault->kind) {
        network_reset(fault->rail, fault->to, fault->from);
    }
    if (SILENT != fault->stage || RESET_IN_SILENCE == fault->kind) {
        const bool at_source = roll(2);

        network_reset(fault->rail, at_source ? fault->from : fault->to,
                      at_source ? fault->to : fault->from);
    }
}

static void let_time_pass(uint64_t ns)
{
    for (fault_t *fault = job.faults; fault < job.faults + job.fault_count; fault++) {
        if (DUE == fault->stage && fault->lets_it_pass) {
            fault->lets_it_pass = false;
        } else if (DUE == fault->stage) {
            strike(fault);
        } else if (SILENT == fault->stage && network_now() >= fault->end) {
            for_each_direction(fault, network_mend);
            fault->stage = OVER;
        }
    }
    network_advance(ns);
}

/* ---- Planted faults ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(tri_sequence_accept_any) __real_tri_sequence_accept_any, __wrap_tri_sequence_accept_any;

/* A duplicate is delivered, or a packet behind a gap is acked and dropped. */
bool __wrap_tri_sequence_accept_any(tri_stream_t *stream, uint32_t sequence, uint32_t length)
{
    const char *plant = getenv("TEST_PLANT");
    const bool is_new = __real_tri_sequence_accept_any(stream, sequence, length);

    return NULL != plant ? 0 == strcmp(plant, "duplicate") : is_new;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* ---- The job ---- */

static void configure(void)
{
    static const size_t inject_sizes[] = {0, 64, 128, 4096};
    static const uint64_t retry_times[] = {100 * MS, 700 * MS, 8 * SECOND};
    network_config_t *config = &job.config;

    *config = (network_config_t){.seed = job.dice, .kind = roll(NETWORK_KINDS)};
    config->rails = 1 + (unsigned) roll(RAILS_MAX);
    config->last_rail_is_slow = RAILS_MAX == config->rails || 0 == roll(3);
    config->message_size = (size_t) 1024 << roll(6);
    config->inject_size = inject_sizes[roll(tri_count_of(inject_sizes))];
    config->refuse_percent = 20 * (unsigned) roll(2);
    config->delay_percent = 30 * (unsigned) roll(3);
    config->shares_sockets = roll(2);
    config->refuses_second_socket = TCP_THAT_HIDES == config->kind && roll(2);
    config->tells_of_disconnect = roll(2);
    config->retry_ns = retry_times[roll(tri_count_of(retry_times))];
    config->has_atomics = QUEUE_PAIRS == config->kind && 0 == roll(6);
    job.active_rails = config->rails - (config->rails > 1 && config->last_rail_is_slow);

    opal_set_using_threads(0 == roll(5));
    ranks_prepare(2 + (unsigned) roll(RANKS_MAX - 1), config);
    world.settings.contexts = opal_using_threads() ? THREADS : 1;
    world.settings.max_connections = roll(2) * (1 + roll(2));
    world.settings.handover_window = 40 * TRI_KIB * roll(3);
    world.settings.buffer_limit = 100 * TRI_KIB * roll(3);
    ranks_start();
}

static void act(unsigned from, unsigned to)
{
    const size_t choice = roll(12);

    for (size_t run = 1 + roll(2) * roll(6); run > 0; run--) {
        network_caller = from;
        traffic.rail = (unsigned) roll(job.active_rails);
        if (choice >= 6 || !rank_is_in_mpi(from)) {
            rank_take_turn(from);
        } else if (choice < 3 && from != to) {
            workload_send(from, to);
        } else if (choice < 4 && from != to) {
            workload_transfer(from, to);
        } else {
            epoch_access(from, to);
        }
    }
}

static void run_all_once(void)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        if (0 != roll(4)) {
            rank_take_turn(rank);
        }
    }
    let_time_pass(roll(8 * MS));
}

static void take_steps(void)
{
    /* This gives the thread its context, so that a seed replays. */
    network_caller = 0;
    (void) tri_affinity_choose(tri_module_of(btl_of(0)), endpoint_of(0, 1));
    for (unsigned step = 0; step < job.steps && 0 == ranks_errors(); step++) {
        const unsigned a = (unsigned) roll(world.size);
        const unsigned b = (unsigned) roll(world.size);

        act(a, b);
        if (roll(2)) {
            act(b, a);
        }
        if (0 == roll(60)) {
            rank_leave_mpi(a, network_now() + roll(3 * SECOND));
        }
        let_time_pass(roll(MS));
        /* Now and then the program waits, so that it meets every stage of an outage. */
        for (size_t idle = 0 == roll(8) ? roll((size_t) 2 << roll(8)) : 0; idle > 0; idle--) {
            run_all_once();
        }
    }
}

#define AWAIT(condition)                                                                       \
    for (const uint64_t limit_ = network_now() + HANG_NS; 0 == ranks_errors() && !(condition); \
         run_all_once()) {                                                                     \
        if (network_now() > limit_) {                                                          \
            ranks_fail(__FILE__, __LINE__, "hang: never " #condition);                         \
        }                                                                                      \
    }

/* A rank finalizes once it has all that was sent to it. Its own messages may be far from there. */
static bool all_have_finalized(void)
{
    bool all = true;

    for (unsigned rank = 0; rank < world.size; rank++) {
        if (rank_is_in_mpi(rank) && workload_has_arrived(rank)) {
            rank_finalize(rank);
        }
        all = all && rank_has_finalized(rank);
    }
    return all;
}

static bool ends_for_an_atomic(void)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        if (NULL != strstr(world.ranks[rank].first_error, "_software_atomics to 1")) {
            return job.config.has_atomics && job.has_struck;
        }
    }
    return false;
}

static void add_counters(void)
{
    const tri_counters_t counters = ranks_counters();

    CHECK_EQUAL(counters.packets_dropped, 0);
    CHECK(job.has_struck || 0 == counters.failovers);
    totals.failovers += counters.failovers;
    totals.reconnections += counters.reconnections;
    totals.evictions += counters.evictions;
    totals.retransmissions += counters.retransmissions;
}

static void end_job(void)
{
    AWAIT(all_completed() && epoch_is_done());
    traffic.on_arrival = NULL;
    AWAIT(all_completed());
    AWAIT(all_have_finalized());
    if (0 == ranks_errors()) {
        workload_check();
        epoch_check();
    } else if (ends_for_an_atomic()) {
        epoch_check_atomics_at_most_once();
        ended_by_atomics++;
        for (unsigned rank = 0; rank < world.size; rank++) {
            network_exit(rank);
        }
    } else {
        ranks_fail(__FILE__, __LINE__, "a rank has reported an error");
    }
}

static void *run_part(void *part)
{
    take_steps();
    if (THREADS - 1 == *(unsigned *) part) {
        end_job();
    }
    return NULL;
}

static void run_job(uint64_t seed)
{
    memset(&job, 0, sizeof(job));
    job.dice = seed;
    configure();
    workload_begin(&job.dice);
    epoch_begin(&job.dice);
    plan_faults();
    job.steps = 6 + (unsigned) roll(30);
    /* Each thread has a context of its own. They take turns, and the last ends the job. */
    for (unsigned part = 0; part < THREADS; part++) {
        if (opal_using_threads()) {
            pthread_t thread;

            CHECK_EQUAL(pthread_create(&thread, NULL, run_part, &part), 0);
            pthread_join(thread, NULL);
        } else {
            run_part(&part);
        }
    }
    add_counters();
    epoch_end();
    ranks_finish();
}

TEST(jobs_survive_links_killed_at_every_step)
{
    const uint64_t first = test_setting("TEST_SEED", 1);
    const uint64_t seeds = test_setting("TEST_SEEDS", 300);

    for (uint64_t seed = first; seed < first + seeds; seed++) {
        fprintf(stderr, "seed %llu\n", (unsigned long long) seed);
        run_job(seed);
    }
    for (protocol_step_t step = 0; step < PROTOCOL_STEPS; step++) {
        printf("%llu faults at %s\n", (unsigned long long) kills[step], step_names[step]);
        CHECK(kills[step] > 0 || seeds < 1000);
    }
    printf("%llu failovers, %llu reconnections, %llu evictions, %llu retransmissions\n",
           (unsigned long long) totals.failovers, (unsigned long long) totals.reconnections,
           (unsigned long long) totals.evictions, (unsigned long long) totals.retransmissions);
    printf("%u jobs ended at a device's atomic\n", ended_by_atomics);
}
