/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A context: one independently polled set of queues.
 *
 * Its lock guards the context, its pools and streams, and every call into its transport. In a job
 * with threads that is a mutex, and otherwise a lock biased against the service thread
 * (util/threads.h). It is never held across a call to the upper layer, which re-enters us, so
 * completed work waits in a queue for its callbacks. The first context's lock may be held while
 * another's is taken.
 */
#ifndef TRI_CONTEXT_H
#define TRI_CONTEXT_H

#include "../util/poll_set.h"
#include "../util/threads.h"
#include "process.h"

/* Which thread holds a context. It is TRI_CALLER_MPI whenever the lock is free. */
typedef enum tri_caller {
    TRI_CALLER_MPI,
    TRI_CALLER_PROGRESS, /* progress_thread.c */
    TRI_CALLER_SERVICE,  /* service.c */
} tri_caller_t;

/* The latest unbroken run of large packets to one peer; see buffer.c. */
typedef struct tri_large_run {
    const tri_stream_t *stream;
    uint32_t end; /* the sequence number after its last packet */
    uint64_t bytes;
    uint64_t time_ns;
} tri_large_run_t;

/* The transport's get whose time is being taken, if any; see bounce.c. */
typedef struct tri_timed_get {
    tri_op_t *get;
    uint64_t start_ns;
} tri_timed_get_t;

/* Records that arrived while no thread was in MPI, in order, for the next thread that is. */
typedef struct tri_deferred {
    struct tri_deferred_record *first;
    struct tri_deferred_record *last;
    size_t bytes;
} tri_deferred_t;

/* A context that has deferred this much sends no new acks, so each peer stops within its flow
 * window. Our threads also stop polling it, unless buffered sends of our own need the peers' acks.
 * One peer alone meets its reorder window long before. */
#define TRI_DEFERRED_LIMIT (32 * TRI_MIB)

/* The progress thread hands up this much, and then defers messages until the rank is back in MPI.
 * The upper layer keeps those that match no receive, and ob1 spends about 1 KiB more on each. */
#define TRI_HANDED_UP_LIMIT (32 * TRI_MIB)
#define TRI_HANDED_UP_OVERHEAD TRI_KIB

/* The longest that a message is held, unless coalesce_gap is longer. */
#define TRI_HOLD_LIMIT_US ((size_t) 1000)

/* The service thread and the progress thread are one thread of this name. It is not OPAL's shared
 * thread, which must stay free to answer probes and connect requests. */
#define TRI_SERVICE_THREAD_NAME "trident progress"

typedef enum tri_service_state {
    TRI_SERVICE_IDLE,
    TRI_SERVICE_DUE,     /* the timer expires within the hold limit */
    TRI_SERVICE_WAITING, /* the work waits for a peer, so the thread looks less and less often */
} tri_service_state_t;

/* This changes only under the context's lock. The service thread reads the atomics without it, and
 * then takes the lock to act, so they are relaxed. */
typedef struct tri_service {
    _Atomic tri_service_state_t state;
    uint32_t waiting_streams; /* that have work queued */
    size_t buffered_bytes;    /* of the buffers that hold buffered sends */
    _Atomic uint64_t deadline_ns;
    uint64_t pause_ns;
    uint32_t extended_at; /* the context's poll count; see tri_service_extend */
    int timer;
    opal_event_t *event; /* NULL until the first request */
    bool is_unavailable;
} tri_service_t;

/* What the progress thread keeps for a context, under its lock. */
typedef struct tri_progress_state {
    bool is_on;
    bool is_asleep;   /* only the transport's descriptor will wake the thread */
    bool was_visited; /* by a thread in MPI, since the progress thread last looked */
    bool may_call_ob1;
    size_t handed_up;    /* bytes of messages, since that visit */
    opal_event_t *event; /* the progress thread's alone */
    tri_queue_t finished;
} tri_progress_state_t;

enum { TRI_KEEPALIVE_PROBES_MAX = 32 };

typedef struct tri_keepalive_probe {
    tri_stream_t *stream;
    tri_probe_t connection;
    bool is_first; /* made before we connected */
    bool is_on_other_rail;
    uint32_t sent;
    uint64_t deadline;
} tri_keepalive_probe_t;

/* The failure detector; see keepalive.c. All zeroes is one that watches nobody yet. */
typedef struct tri_detector {
    uint64_t period; /* between ticks */
    uint64_t last_tick;
    char *unattributed_error; /* an error that named no peer */
    unsigned error_age;
    unsigned released_ticks;    /* for which a stream that has been freed still explains an error */
    tri_stream_t *first_queued; /* of the streams that wait for room in `probes` */
    tri_stream_t *last_queued;
    size_t probe_count;
    tri_keepalive_probe_t probes[TRI_KEEPALIVE_PROBES_MAX];
} tri_detector_t;

enum { TRI_RESEND_CLASSES = 14 };

/* Free chunks of resend buffers, by size; see resend.c. */
typedef struct tri_resend_cache {
    struct tri_resend_chunk *chunks[TRI_RESEND_CLASSES];
    size_t bytes;
} tri_resend_cache_t;

/* Packets that other contexts have passed to this one; see relay.c. */
typedef struct tri_relay_queue {
    atomic_bool has_packets;
    uint8_t carrier;      /* by which the packet being handled came, or TRI_NO_MODULE */
    pthread_mutex_t lock; /* guards the queue; no other lock is taken under it */
    tri_queue_t packets;
} tri_relay_queue_t;

/* The sets that wait for their peers; see watchdog.c. */
typedef struct tri_watch {
    tri_linked_list_t sets;
    uint64_t last_look; /* at the clock */
    uint64_t last_tick;
    uint64_t sockets_seen_at; /* all sets share one look at the process's sockets */
    bool has_silent_sockets;
    atomic_bool is_on;
    atomic_int hurried_runs;     /* that the service thread has yet to make */
    _Atomic uint32_t rank_polls; /* a recent copy of the context's count */
    uint32_t polls_at_tick;      /* these two are the service thread's */
    uint32_t polls_at_hurry;
} tri_watch_t;

/* The sets that have links or want them; see evict.c. */
typedef struct tri_link_table {
    bool tracks_use; /* otherwise the limit is out of reach, and `in_use` is in order of age */
    size_t limit;
    tri_map_t entries;        /* by the peer's name; none where no link is ever evicted */
    tri_linked_list_t in_use; /* the least recently used first */
    tri_linked_list_t waiting;
    size_t evicting;
    size_t overdue;       /* of those */
    size_t last_forced;   /* waiting sets that were last admitted without room */
    uint64_t admitted_at; /* the last waiting set */
    uint64_t refused_at;  /* by the device; 0 unless that has lowered the limit */
} tri_link_table_t;

struct tri_context {
    tri_module_t *module;
    tri_worker_t *worker;
    tri_stream_t *active; /* streams with something for progress to do */
    tri_queue_t finished;
    tri_stream_t *last_source; /* packets come in runs, so this saves most lookups */
    tri_name_t self;           /* these two are copies, for the fast path */
    uint64_t token;
    void *aligned_packet; /* a copy of the last one that arrived misaligned */
    size_t aligned_capacity;
    tri_poll_set_t fastboxes;
    unsigned new_failures; /* failed streams that nobody has been told about */
    bool polling;
    bool failed;
    unsigned upcalls; /* threads that have dropped the lock outside a poll, and hold streams */
    tri_bias_t bias;
    tri_caller_t caller;
    tri_deferred_t deferred;
    tri_service_t service;
    uint32_t last_burst_us;  /* when a burst was last weighed */
    uint32_t packet_cost_ns; /* the time that posting a packet took lately */
    uint32_t polls;
    unsigned idle_calls;
    tri_large_run_t large_run;
    tri_op_t *reserved_positions;  /* see tri_reorder_take_in_burst; NULL after any flush */
    char *failure;                 /* why the whole context failed; NULL without memory to say */
    const char *lacked_memory_for; /* in a thread of ours, which must not end the job itself */
    tri_counters_t counters;
    unsigned index;
    tri_map_t stream_sets;      /* by the peer's name */
    tri_map_t released_sets;    /* by the peer's name; see release.c */
    tri_map_t drains;           /* by the peer's name; see epoch.c */
    tri_map_t failures;         /* by the peer's name, the cause of its first lane to fail */
    tri_map_t remote_addresses; /* in a further context, by the peer's name; see wireup.c */
    tri_map_t early_packets;    /* see sequence.c */
    tri_map_t transfers;        /* puts, gets and atomics under way over messages */
    uint64_t next_transfer;
    /* A window's operations are counted by the parity of the epoch in which they began. */
    uint32_t flush_epoch;
    uint32_t unflushed[2];
    uint32_t atomic_draws;            /* see pick_atomic in rma.c; it may wrap */
    const tri_rma_t *awaited_release; /* see must_await_release in rma.c */
    tri_timed_get_t timed_get;
    tri_progress_state_t progress;
    tri_link_table_t links;
    tri_watch_t watch;
    tri_relay_queue_t relay;
    tri_resend_cache_t resend_cache;
    tri_linked_list_t posted_copies;
    tri_pools_t pools;
    tri_arena_t stream_memory[2]; /* for each lane */
    opal_mutex_t lock;
    _Atomic uintptr_t owner; /* in a debug build, the thread that holds the lock */
    tri_detector_t detector;

    /* A thread whose own context this is has been here lately. Other threads read this often, so it
     * lies apart from all that changes. */
    char padding_before[TRI_CACHE_LINE_MAX];
    atomic_bool is_in_use;
    char padding_after[TRI_CACHE_LINE_MAX];
};

/* ---- The lock ---- */

#define tri_assert_locked(context) tri_assert((uintptr_t) pthread_self() == (context)->owner)

TRI_INLINE void tri_context_note_locked(tri_context_t *context)
{
    if (TRI_DEBUG) {
        tri_assert(0 == context->owner);
        context->owner = (uintptr_t) pthread_self();
    }
}

TRI_INLINE void tri_context_note_unlocking(tri_context_t *context)
{
    if (TRI_DEBUG) {
        tri_assert_locked(context);
        context->owner = 0;
    }
}

/* This is apart so that the fast path computes no argument for the wait. */
TRI_COLD void tri_context_wait_for_service(tri_context_t *context);

/* The next four are for callers that know whether the job has threads. */
TRI_INLINE void tri_context_lock_biased(tri_context_t *context)
{
    if (tri_unlikely(!tri_bias_try_enter(&context->bias))) {
        tri_context_wait_for_service(context);
    }
    tri_context_note_locked(context);
}

TRI_INLINE void tri_context_unlock_biased(tri_context_t *context)
{
    tri_context_note_unlocking(context);
    tri_bias_leave(&context->bias);
}

TRI_INLINE void tri_context_lock_mutex(tri_context_t *context)
{
    opal_mutex_lock(&context->lock);
    tri_context_note_locked(context);
}

TRI_INLINE void tri_context_unlock_mutex(tri_context_t *context)
{
    tri_context_note_unlocking(context);
    opal_mutex_unlock(&context->lock);
}

TRI_INLINE void tri_context_lock(tri_context_t *context)
{
    if (tri_unlikely(opal_using_threads())) {
        tri_context_lock_mutex(context);
    } else {
        tri_context_lock_biased(context);
    }
}

TRI_INLINE void tri_context_unlock(tri_context_t *context)
{
    if (tri_unlikely(opal_using_threads())) {
        tri_context_unlock_mutex(context);
    } else {
        tri_context_unlock_biased(context);
    }
}

/* These two go around whatever may drop the lock while the progress thread holds it. */
TRI_INLINE tri_caller_t tri_context_suspend_caller(tri_context_t *context)
{
    const tri_caller_t caller = context->caller;

    tri_assert(TRI_CALLER_SERVICE != caller);
    context->caller = TRI_CALLER_MPI;
    return caller;
}

TRI_INLINE void tri_context_resume_caller(tri_context_t *context, tri_caller_t caller)
{
    context->caller = caller;
}

/* Fails only in a job with threads. */
TRI_INLINE bool tri_context_try_lock(tri_context_t *context)
{
    if (!opal_using_threads()) {
        tri_context_lock_biased(context);
        return true;
    }
    if (0 != opal_mutex_trylock(&context->lock)) {
        return false;
    }
    tri_context_note_locked(context);
    return true;
}

/* ---- context.c ---- */

/* Returns NULL without memory. */
tri_context_t *tri_context_create(tri_module_t *module, tri_worker_t *worker, unsigned index);
void tri_context_destroy(tri_context_t *context);

/* Posts what waits, polls, and runs the callbacks. Hold the lock. */
int tri_context_progress(tri_context_t *context);

/* As tri_context_progress, but runs no callback and reports no failure. */
int tri_context_poll(tri_context_t *context);

/* Drops the lock to run the callbacks of these operations, and releases those that are ours. */
int tri_context_run_callbacks(tri_context_t *context, tri_queue_t finished);

/* Queues an operation, and those coalesced in it, for their callbacks. */
void tri_op_finish(tri_context_t *context, tri_op_t *op, int status);

TRI_INLINE bool tri_deferred_is_full(const tri_deferred_t *deferred)
{
    return deferred->bytes >= TRI_DEFERRED_LIMIT;
}

/* Whether a thread of ours may take more arrivals. */
TRI_INLINE bool tri_context_may_defer_more(const tri_context_t *context)
{
    return !tri_deferred_is_full(&context->deferred) || context->service.buffered_bytes > 0;
}

/* Relaxed, because the queue is then read under its lock. */
TRI_INLINE bool tri_relay_has_packets(const tri_relay_queue_t *queue)
{
    return atomic_load_explicit(&queue->has_packets, memory_order_relaxed);
}

/* ---- service.c ---- */

/* Call once all components have opened their modules: that patches munmap, which a new thread
 * calls. Only the first call acts. If the thread cannot start, nothing is held or buffered. */
void tri_service_start(tri_process_t *process);
void tri_service_stop(tri_process_t *process);

/* Has the thread look at the context within the hold limit. Returns whether it will. */
bool tri_service_schedule(tri_context_t *context);

/* For a thread in MPI that has just posted all it could. */
void tri_service_postpone(tri_context_t *context);

/* For a thread in MPI that is posting without a poll: pushes back a timer that is about to expire.
 * It does so once between polls, because only a poll moves what lies in the library. */
void tri_service_extend(tri_context_t *context, uint64_t now_ns);

/* What the thread does when the timer expires. Hold no lock. */
void tri_service_run(tri_context_t *context);

/* For the service thread: does the work under the context's lock, unless the context is busy. */
bool tri_service_try(tri_context_t *context, void (*work)(tri_context_t *context));

/* For such work: posts, and polls for a while. Returns whether anything moved. */
bool tri_service_poll(tri_context_t *context);

TRI_INLINE bool tri_context_service_is(const tri_context_t *context, tri_service_state_t state)
{
    return state == atomic_load_explicit(&context->service.state, memory_order_relaxed);
}

/* Returns whether the service thread will look at the context within the hold limit. */
TRI_INLINE bool tri_context_request_service(tri_context_t *context)
{
    return tri_context_service_is(context, TRI_SERVICE_DUE) || tri_service_schedule(context);
}

/* ---- watchdog.c; stream.h has the rest ---- */

/* The service thread's start and stop call these. Its other timers close between the last two. */
void tri_watchdog_open(tri_process_t *process);
void tri_watchdog_stop(tri_process_t *process);
void tri_watchdog_close(tri_process_t *process);

/* Polls between two calls of tri_context_run_timers. */
enum { TRI_TIMER_POLLS = 16 };

/* Does what is due for the keepalive, for recovery and for eviction. It may drop the lock. */
void tri_context_run_timers(tri_context_t *context);

/* Has the context's ticks run, until nothing waits. */
void tri_watchdog_start(tri_context_t *context);

/* Has the service thread poll the context often for a while, unless the rank does. Needs no lock.
 */
void tri_watchdog_hurry(tri_context_t *context);

/* What the thread does for a context that its rank has left. Hold no lock. */
void tri_watchdog_run(tri_context_t *context);

/* ---- progress_thread.c ---- */

/* Starts the thread if any component has the setting. It serves only those that do. */
void tri_progress_thread_start(tri_process_t *process);
void tri_progress_thread_stop(tri_process_t *process);

/* Once this returns, the thread does no more work. Hold no lock. */
void tri_progress_thread_halt(tri_process_t *process);

/* Call once no transport can wake the thread. */
void tri_progress_thread_destroy(tri_progress_thread_t *thread);

/* For a thread in MPI that starts work whose end may raise no event. Hold the lock. */
TRI_INLINE void tri_progress_thread_wake(tri_context_t *context)
{
    if (tri_unlikely(context->progress.is_asleep)) {
        context->progress.is_asleep = false;
        tri_worker_wake(context->worker);
    }
}

/* For a thread in MPI: takes the completions that the progress thread has left. */
void tri_progress_thread_take_over(tri_context_t *context);

/* ---- affinity.c ---- */

/* Returns one for each core that the process may use if it has threads in MPI, and otherwise one.
 */
size_t tri_affinity_default_contexts(void);

tri_context_t *tri_affinity_choose(tri_module_t *module, tri_peer_t *peer);

/* Locks and returns the calling thread's context for the peer. */
TRI_INLINE tri_context_t *tri_affinity_enter(tri_module_t *module, tri_peer_t *peer)
{
    tri_context_t *context = module->caps.contexts > 1 ? tri_affinity_choose(module, peer)
                                                       : module->context;

    tri_context_lock(context);
    return context;
}

/* The same for the context of this index, if it is wired up to the peer. */
tri_context_t *tri_affinity_enter_at(tri_peer_t *peer, unsigned index);

/* Progresses the calling thread's context, and those that their own threads have left alone. */
int tri_affinity_progress(tri_module_t *module);

#endif
