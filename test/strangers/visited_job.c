/* SPDX-License-Identifier: BSD-3-Clause */
/* A job whose ranks are visited by strangers, between checked messages of every protocol. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <sys/wait.h>

#include "../mpi/job.h"
#include "listeners.h"
#include "opal/mca/common/trident/btl/btl.h"

enum { PATIENCE_S = 90, SMALL_EXCHANGES = 100, HELD_MAX = 4 * LISTENERS_MAX };

typedef enum visit {
    HANGS_UP = 1,
    STAYS_SILENT = 2,
    STOPS_SHORT = 4, /* of any header, and stays */
    SENDS_TEXT = 8,
    SENDS_NOISE = 16,
    EVERY_VISIT = 31,
} visit_t;

static int held[HELD_MAX];
static size_t held_count;
static uint64_t rounds;

static void exchange_each_protocol(void)
{
    static const size_t sizes[] = {8, 3 * KIB, 100 * KIB};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        exchange(sizes[i], 2 * rounds++);
    }
}

static bool all_agree(bool is_done)
{
    int everyone = is_done;

    MPI_Allreduce(MPI_IN_PLACE, &everyone, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return everyone;
}

#define EXCHANGE_UNTIL(condition)                                                               \
    for (const double limit_ = MPI_Wtime() + PATIENCE_S; !all_agree(condition);) {              \
        if (MPI_Wtime() > limit_) {                                                             \
            test_fail(__FILE__, __LINE__, "never %s; %d dropped", #condition, (int) dropped()); \
        }                                                                                       \
        exchange_each_protocol();                                                               \
    }

static uint64_t dropped(void)
{
    return counter_read("packets_dropped");
}

static int connect_to(const listener_t *listener)
{
    const int visitor = socket(listener->address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    CHECK(visitor >= 0 && held_count < HELD_MAX);
    CHECK_EQUAL(connect(visitor, &listener->address.any, sizeof(listener->address)), 0);
    return visitor;
}

/* All is right in these but the token. Returns how many. */
static size_t forge_requests(const listener_t *listener)
{
    const uint16_t endpoints = 4;

    for (uint16_t endpoint = 0; endpoint < endpoints; endpoint++) {
        const struct {
            tri_oob_header_t header;
            tri_rail_proposal_t proposal;
        } request = {tri_oob_header(0, endpoint, sizeof(request.proposal)), {.source = 0}};
        const int visitor = connect_to(listener);

        CHECK_EQUAL(send(visitor, &request, sizeof(request), MSG_NOSIGNAL), sizeof(request));
        held[held_count++] = visitor;
    }
    return endpoints;
}

static void pay_visit(const listener_t *listener, visit_t visit)
{
    static const char text[] = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
    const int visitor = connect_to(listener);
    char noise[4 * KIB];

    pattern_fill(noise, sizeof(noise), 1);
    if (STOPS_SHORT == visit || SENDS_TEXT == visit) {
        CHECK(send(visitor, text, STOPS_SHORT == visit ? 3 : strlen(text), MSG_NOSIGNAL) > 0);
    } else if (SENDS_NOISE == visit) {
        CHECK(send(visitor, noise, sizeof(noise), MSG_NOSIGNAL) > 0);
    }
    if (HANGS_UP == visit) {
        close(visitor);
    } else {
        held[held_count++] = visitor;
    }
}

static bool was_turned_away(int visitor)
{
    char byte;
    const ssize_t length = recv(visitor, &byte, 1, MSG_DONTWAIT);

    CHECK(length <= 0);
    return 0 == length || EAGAIN != errno;
}

/* For the listeners of libraries and of the kernel. */
static uint64_t visits_that_others_bear(void)
{
    return EVERY_VISIT - (test_setting("TEST_HANGS_UP", 1) ? 0 : HANGS_UP)
           - (test_setting("TEST_SENDS_BYTES", 1) ? 0 : STOPS_SHORT | SENDS_TEXT | SENDS_NOISE);
}

static void visit_own_listeners(void)
{
    static const char *const names[] = {"control", "iwarp", "library"};
    const uint64_t others_bear = visits_that_others_bear();
    listener_t listeners[LISTENERS_MAX];
    const size_t count = list_own_listeners(listeners);
    uint64_t refusals = 0;
    int at_control = -1;

    for (const listener_t *listener = listeners; listener < listeners + count; listener++) {
        const uint64_t visits = CONTROL == listener->kind ? EVERY_VISIT : others_bear;

        printf("rank %d visits its %s\n", rank, names[listener->kind]);
        for (unsigned visit = 1; visit <= visits; visit *= 2) {
            if (visits & visit) {
                pay_visit(listener, visit);
            }
        }
        if (CONTROL == listener->kind) {
            /* The text and the noise are long enough for a header. */
            refusals += 2 + forge_requests(listener);
            at_control = held[held_count - 1];
        }
    }
    EXCHANGE_UNTIL(dropped() >= refusals && was_turned_away(at_control));
    CHECK_EQUAL(dropped(), refusals);
}

static void end_visits(void)
{
    for (size_t i = 0; i < held_count; i++) {
        close(held[i]);
    }
}

/* It reads our card from the pipe, and lives until that closes. */
static pid_t start_other_job(int *pipe_end)
{
    char *const command[] = {getenv("TEST_OTHER_JOB"), (char *) "sends_to_a_stale_address", NULL};
    const tri_address_list_t *card = own_component()->addresses;
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t child;

    CHECK(NULL != command[0] && card->length <= PIPE_BUF && 0 == pipe2(ends, O_CLOEXEC));
    CHECK_EQUAL(write(ends[1], card->bytes, card->length), card->length);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    CHECK_EQUAL(posix_spawn(&child, command[0], &actions, NULL, command, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    *pipe_end = ends[1];
    return child;
}

static bool has_ended(pid_t *child)
{
    int status;

    if (0 != *child && *child == waitpid(*child, &status, WNOHANG)) {
        CHECK_EQUAL(status, 0);
        *child = 0;
    }
    return 0 == *child;
}

static void meet_other_job(void)
{
    const uint64_t expected = dropped() + (leads ? test_setting("TEST_REFUSALS", 1) : 0);
    int pipe_end = -1;
    pid_t child = leads ? start_other_job(&pipe_end) : 0;

    EXCHANGE_UNTIL(has_ended(&child) || dropped() >= expected);
    CHECK(dropped() >= expected);
    if (leads) {
        close(pipe_end);
    }
    EXCHANGE_UNTIL(has_ended(&child));
}

/* Harm to one would show only at its next turn. */
static void reuse_every_receive_buffer(void)
{
    for (int i = 0; i < SMALL_EXCHANGES; i++) {
        exchange(3 * KIB, 2 * rounds++);
    }
}

static void check_nothing_was_let_in(void)
{
    const tri_component_t *component = own_component();
    const char *carrier = counters_carrier();
    int has_message;

    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
    CHECK(!has_message);
    for (size_t i = 0; i < component->module_count; i++) {
        CHECK(component->modules[i]->peers.count <= (size_t) ranks);
        CHECK(component->modules[i]->context->stream_sets.count < (size_t) ranks);
    }
    CHECK(NULL == component->rail_maps || component->rail_maps->by_peer.count < (size_t) ranks);
    CHECK_EQUAL(counter_read("connection_failures"), 0);
    CHECK(NULL != carrier && 0 == strcmp(carrier, component->name));
}

/* The first visitors come before the ranks have connected, and stay to the end. */
TEST(strangers)
{
    job_start(MPI_THREAD_SINGLE);
    visit_own_listeners();
    meet_other_job();
    reuse_every_receive_buffer();
    end_visits();
    exchange_each_protocol();
    check_nothing_was_let_in();
    job_end();
}
