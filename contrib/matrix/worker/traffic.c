/* SPDX-License-Identifier: BSD-3-Clause */
/* The course of a case that moves data. */
#include <pthread.h>

#include "compat.h"
#include "exercise.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/util/threads.h"

static void prepare_nothing(TRI_UNUSED const assignment_t *assignment)
{
}

static void run_nothing(TRI_UNUSED size_t thread)
{
}

static const char *name_the_device(void)
{
    static char remark[sizeof(fabric.module->caps.name)];

    return memcpy(remark, fabric.module->caps.name, sizeof(remark));
}

/* Every case begins with one message on each context, and this one is no more than that. */
static const exercise_t connect_exercise = {prepare_nothing, run_nothing, name_the_device};

static const exercise_t *const exercises[] = {
    [CONNECT] = &connect_exercise, [SEND] = &message_exercise, [INJECT] = &message_exercise,
    [PUT] = &transfer_exercise,    [GET] = &transfer_exercise, [ATOMIC] = &atomic_exercise};

static const exercise_t *exercise;
static size_t threads;
static atomic_size_t first_messages;
static atomic_bool may_run;

static void take_first_message(TRI_UNUSED const mca_btl_base_segment_t *segment)
{
    first_messages++;
}

DEFINE_HANDLER(receive_first_message, take_first_message)

static void greeted(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                    TRI_UNUSED mca_btl_base_descriptor_t *des, int status)
{
    fabric_require("the first send", status);
}

/* A thread's first send gives it the next context, and has the core open that. */
static void greet(void)
{
    mca_btl_base_module_t *btl = fabric.btl;
    mca_btl_base_descriptor_t *des;
    int rc;

    while (NULL
           == (des = btl->btl_alloc(btl, fabric.peer, MCA_BTL_NO_ORDER, sizeof(uint64_t),
                                    MCA_BTL_DES_FLAGS_BTL_OWNERSHIP))) {
        fabric_progress();
    }
    memset(des->des_segments->seg_addr.pval, 0, sizeof(uint64_t));
    des->des_cbfunc = greeted;
    do {
        rc = btl->btl_send(btl, fabric.peer, des, MCA_BTL_TAG_USR);
    } while (fabric_must_repeat("btl_send", rc));
}

/* Until then the core would quietly carry every thread on the first context. */
static void await_contexts(void)
{
    const unsigned further = (1U << threads) - 2;

    while (first_messages < threads || further != (atomic_load(&fabric.peer->wired_up) & further)) {
        tri_setup_lock();
        const bool is_refused = fabric.module->refuses_contexts;
        tri_setup_unlock();
        if (is_refused) {
            worker_conclude(FAILED,
                            "the device refused one of %zu contexts; the component's verbose "
                            "parameter shows why",
                            threads);
        }
        fabric_progress();
    }
}

static void *run_thread(void *number)
{
    greet();
    while (!may_run) {
        fabric_progress();
    }
    exercise->run((uintptr_t) number);
    return NULL;
}

static void run_threads(void)
{
    const size_t count = threads;
    pthread_t others[CONTEXTS_MAX];

    worker_enter(CONNECTING);
    for (uintptr_t number = 1; number < count; number++) {
        const int error = pthread_create(&others[number], NULL, run_thread, (void *) number);

        if (0 != error) {
            worker_conclude(FAILED, "cannot start a thread: %s", strerror(error));
        }
    }
    greet();
    await_contexts();
    fabric_barrier();
    worker_enter(RUNNING);
    may_run = true;
    exercise->run(0);
    for (size_t number = 1; number < count; number++) {
        pthread_join(others[number], NULL);
    }
}

void run_traffic(const assignment_t *assignment)
{
    exercise = exercises[assignment->trial.operation];
    threads = assignment->trial.contexts;
    mca_btl_base_active_message_trigger[MCA_BTL_TAG_USR].cbfunc = receive_first_message;

    fabric_open(assignment);
    fabric_meet();
    worker_enter(PREPARING);
    exercise->prepare(assignment);
    fabric_barrier();
    run_threads();
    worker_enter(WAITING);
    fabric_barrier();

    worker_enter(CHECKING);
    const char *remark = exercise->check();
    /* So that only a side that is at fault can fail the check. */
    fabric_barrier();
    fabric_close();
    worker_conclude(PASSED, "%s", remark);
}
