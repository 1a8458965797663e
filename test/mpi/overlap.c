/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends that must move while their sender, or their receiver, is outside MPI. */
#include <sched.h>

#include "job.h"

enum { BURST_MAX = 64 };

/* The sender computes, so that the service thread has to take the core from it. */
static void spin_until_received(int round)
{
    while (!signal_is_raised("received", round)) {
    }
}

static void keep_to_one_core(void)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    CHECK_EQUAL(sched_setaffinity(0, sizeof(cores), &cores), 0);
}

static void burst_without_waiting(int round, int count, size_t size)
{
    char *buffers = test_alloc(count * size);
    MPI_Request requests[BURST_MAX];

    exchange(8, 0);
    for (int i = 0; i < count; i++) {
        pattern_fill(buffers + i * size, size, (uint64_t) round + i);
    }
    for (int i = 0; i < count; i++) {
        if (leads) {
            MPI_Isend(buffers + i * size, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                      &requests[i]);
        } else {
            receive_pattern(size, (uint64_t) round + i, partner, MPI_COMM_WORLD);
        }
    }
    if (leads) {
        spin_until_received(round);
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    } else {
        signal_raise("received", round);
    }
    free(buffers);
}

static void send_bursts_without_waiting(int thread_level)
{
    static const size_t sizes[] = {8, 1000, 3000};
    static const int counts[] = {2, 3, 8, BURST_MAX};
    const size_t large_eager = (size_t) test_setting("TEST_LARGE_EAGER", 0);
    int round = 0;

    /* Before MPI_Init, so that its threads inherit the core. */
    keep_to_one_core();
    job_start(thread_level);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < COUNT_OF(counts); j++) {
            burst_without_waiting(round++, counts[j], sizes[i]);
        }
    }
    if (0 != large_eager) {
        burst_without_waiting(round, 1, large_eager);
    }
    job_check_carrier();
    job_end();
}

TEST(a_burst_leaves_while_its_sender_computes)
{
    send_bursts_without_waiting(MPI_THREAD_SINGLE);
}

TEST(a_burst_leaves_while_its_threaded_sender_computes)
{
    send_bursts_without_waiting(MPI_THREAD_MULTIPLE);
}

/* A task farm: two messages for the worker, then the master's own share. */
MPI_TEST(a_farm_stops_being_held)
{
    enum { STEPS = 30, LEARNING_STEPS = 5 };
    uint64_t task[2];
    uint64_t late = 0;
    MPI_Request requests[2];

    for (int step = 0; step < STEPS; step++) {
        exchange(8, 0);
        late = LEARNING_STEPS == step ? counter_read("late_bursts") : late;
        for (int i = 0; i < 2; i++) {
            pattern_fill(&task[i], sizeof(task[i]), (uint64_t) step + i);
        }
        for (int i = 0; i < 2 && leads; i++) {
            MPI_Isend(&task[i], sizeof(task[i]), MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        for (int i = 0; i < 2 && !leads; i++) {
            receive_pattern(sizeof(task[i]), (uint64_t) step + i, partner, MPI_COMM_WORLD);
        }
        if (leads) {
            usleep(2000);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        }
    }
    /* On a busy machine the first steps may have had no burst to learn from. */
    CHECK(counter_read("late_bursts") <= late + 1);
}

static void send_to_a_sleeper(int round, size_t size, bool is_buffered)
{
    const size_t count = MIB / size + 1;
    char *buffer = test_alloc(size);

    for (size_t i = 0; leads && i < count; i++) {
        pattern_fill(buffer, size, i);
        (is_buffered ? MPI_Bsend : MPI_Send)(buffer, (int) size, MPI_BYTE, partner, 0,
                                             MPI_COMM_WORLD);
    }
    (leads ? signal_raise : signal_await)("sent", round);
    for (size_t i = 0; !leads && i < count; i++) {
        receive_pattern(size, i, partner, MPI_COMM_WORLD);
    }
    (leads ? signal_await : signal_raise)("received", round);
    free(buffer);
}

/* The two ranks are never in MPI at the same time. The first round is their first contact. */
MPI_TEST(a_mebibyte_completes_while_its_receiver_sleeps)
{
    const size_t sizes[] = {1024, 100, 7000, test_setting("TEST_LARGE_EAGER", 30000)};
    int attached_size = 4 * MIB;
    void *attached = test_alloc((size_t) attached_size);

    MPI_Buffer_attach(attached, attached_size);
    for (int round = 0; round < 2 * (int) COUNT_OF(sizes); round++) {
        send_to_a_sleeper(round, sizes[round / 2], 0 == round % 2);
        exchange(8, 0);
    }
    CHECK(!leads || counter_read("buffered_sends") > 0);
    MPI_Buffer_detach(&attached, &attached_size);
    free(attached);
}

/* ---- Large messages ---- */

typedef struct rendezvous {
    size_t size;
    bool is_strided;
    bool idler_sends;       /* the rank that computes is the sender */
    bool header_has_waited; /* the receive is posted only after the send */
} rendezvous_t;

static void start_side(const rendezvous_t *each, bool sends, char *buffer, MPI_Request *request)
{
    MPI_Datatype type;

    MPI_Type_vector((int) (each->size / KIB), KIB, each->is_strided ? 2 * KIB : KIB, MPI_BYTE,
                    &type);
    MPI_Type_commit(&type);
    if (sends) {
        MPI_Issend(buffer, 1, type, partner, 0, MPI_COMM_WORLD, request);
    } else {
        MPI_Irecv(buffer, 1, type, partner, 0, MPI_COMM_WORLD, request);
    }
    MPI_Type_free(&type);
}

/* The first rank waits in MPI. The other computes until that wait has ended. */
static void pass_while_one_computes(const rendezvous_t *each, int round)
{
    const bool sends = each->idler_sends != leads;
    const size_t stride = each->is_strided ? 2 * KIB : KIB;
    char *buffer = test_alloc(2 * each->size);
    MPI_Request request;

    for (size_t block = 0; block < each->size / KIB; block++) {
        pattern_fill(buffer + block * stride, KIB, sends ? round + block : 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (sends == each->header_has_waited) {
        start_side(each, sends, buffer, &request);
        signal_raise("started", round);
    } else {
        signal_await("started", round);
        /* The progress thread takes the header meanwhile, and goes back to sleep. */
        usleep(5000);
        start_side(each, sends, buffer, &request);
    }
    if (!leads) {
        spin_until_received(round);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (leads) {
        signal_raise("received", round);
    }
    for (size_t block = 0; block < each->size / KIB; block++) {
        CHECK(pattern_matches(buffer + block * stride, KIB, round + block));
    }
    free(buffer);
}

/* For a job with the progress thread, and no window. */
MPI_TEST(a_rendezvous_advances_while_its_rank_computes)
{
    static const size_t sizes[] = {KIB, 100 * KIB, 4 * MIB};
    int round = 0;

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (unsigned form = 0; form < 8; form++) {
            pass_while_one_computes(&(rendezvous_t){sizes[i], form & 1, form & 2, form & 4},
                                    round++);
        }
    }
}

/* Sends that follow each other at once look like a stream, whose sender would stay in MPI. */
static void fetch_a_run(int round)
{
    enum { RUN = 3 };
    char *buffers = test_alloc(RUN * MIB);
    MPI_Request requests[RUN];

    for (int i = 0; i < RUN; i++) {
        pattern_fill(buffers + i * MIB, MIB, i);
    }
    for (int i = 0; i < RUN; i++) {
        if (leads) {
            receive_pattern(MIB, i, partner, MPI_COMM_WORLD);
        } else {
            MPI_Isend(buffers + i * MIB, MIB, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    if (leads) {
        signal_raise("received", round);
    } else {
        spin_until_received(round);
        MPI_Waitall(RUN, requests, MPI_STATUSES_IGNORE);
    }
    free(buffers);
}

/* For a transport whose get needs no CPU at its target. */
MPI_TEST(a_receiver_fetches_from_a_sender_that_computes)
{
    static const size_t sizes[] = {100 * KIB, MIB, 3 * MIB, 12 * MIB};
    int round = 0;

    /* This connects the bulk lane too. */
    exchange(20 * MIB, 0);
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        pass_while_one_computes(&(rendezvous_t){sizes[i / 2], .idler_sends = true}, round++);
    }
    fetch_a_run(round);
}

/* The thread and the rank hand ob1 the messages of one stream in turns. */
MPI_TEST(steps_of_any_length_share_messages_with_the_thread)
{
    static const size_t sizes[] = {8, 3000, 200 * KIB, 40, 70 * KIB};
    enum { COUNT = COUNT_OF(sizes) };
    MPI_Request requests[2 * COUNT];
    char *buffers[2 * COUNT];

    for (uint64_t step = 0; step < test_setting("TEST_STEPS", 300); step++) {
        MPI_Comm comm;

        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (size_t i = 0; i < COUNT; i++) {
            buffers[i] = test_alloc(sizes[i]);
            pattern_fill(buffers[i], sizes[i], step + i);
            MPI_Isend(buffers[i], (int) sizes[i], MPI_BYTE, partner, 0, comm, &requests[i]);
        }
        usleep((useconds_t) (step * (370 + 140 * (uint64_t) rank) % 3000));
        for (size_t i = 0; i < COUNT; i++) {
            buffers[COUNT + i] = test_alloc(sizes[i]);
            MPI_Irecv(buffers[COUNT + i], (int) sizes[i], MPI_BYTE, MPI_ANY_SOURCE, 0, comm,
                      &requests[COUNT + i]);
        }
        usleep((useconds_t) (step * 230 % 2500));
        MPI_Waitall(2 * COUNT, requests, MPI_STATUSES_IGNORE);
        for (size_t i = 0; i < COUNT; i++) {
            CHECK(pattern_matches(buffers[COUNT + i], sizes[i], step + i));
            free(buffers[i]);
            free(buffers[COUNT + i]);
        }
        MPI_Comm_free(&comm);
    }
}

/* Nobody receives these, so they are still arriving while Open MPI frees ob1. */
TEST(messages_arrive_during_finalize)
{
    static const char bytes[64];
    MPI_Request request;

    job_start(MPI_THREAD_SINGLE);
    exchange(8, 0);
    job_check_carrier();
    for (int i = 0; i < 200 && !leads; i++) {
        MPI_Isend(bytes, sizeof(bytes), MPI_BYTE, partner, 1, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
    job_end();
}

#if OMPI_MAJOR_VERSION >= 5
/* A peer's first message on such a communicator may come while ob1 is still adding it. */
MPI_TEST(communicators_come_from_groups)
{
    MPI_Group group;
    char tag[32];

    MPI_Comm_group(MPI_COMM_WORLD, &group);
    for (int i = 0; i < 120; i++) {
        MPI_Comm comm;

        snprintf(tag, sizeof(tag), "group %d", i);
        MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        (leads ? send_pattern : receive_pattern)(100, i, partner, comm);
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&group);
}
#endif
