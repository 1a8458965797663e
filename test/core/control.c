/* SPDX-License-Identifier: BSD-3-Clause */
/* The control service, over real sockets on loopback. */
#include <dirent.h>
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

enum { PATIENT_MS = 60000 };

typedef struct party {
    tri_oob_endpoint_t endpoint;
    tri_oob_address_t address;
    atomic_size_t requests;
    atomic_size_t replies;
    atomic_size_t failures;
    atomic_size_t most_connecting;
    char failure[TRI_MESSAGE_TEXT_MAX];
} party_t;

static const memory_config_t config = {0};
static party_t parties[3];

static tri_status_t add_one(tri_oob_endpoint_t *endpoint, const tri_oob_body_t *request,
                            tri_oob_body_t *reply)
{
    *reply = *request;
    ++*(uint64_t *) reply->bytes;
    ((party_t *) endpoint)->requests++;
    return TRI_OK;
}

static void check_reply(tri_oob_endpoint_t *endpoint, tri_name_t peer,
                        const tri_oob_body_t *request, const tri_oob_body_t *reply,
                        const char *failure)
{
    party_t *party = (party_t *) endpoint;

    CHECK(peer == *(const uint64_t *) request->bytes && (NULL == reply) != (NULL == failure));
    party->most_connecting = tri_max(party->most_connecting, endpoint->oob->service->connecting);
    if (NULL != failure) {
        snprintf(party->failure, sizeof(party->failure), "%s", failure);
        party->failures++;
        return;
    }
    CHECK(sizeof(peer) == reply->length && peer + 1 == *(const uint64_t *) reply->bytes);
    party->replies++;
}

static void open_party(party_t *party, unsigned rank)
{
    *party = (party_t){.endpoint = {add_one, check_reply}};
    CHECK_EQUAL(tri_oob_open(&party->endpoint, &world.ranks[rank].component, &TRI_LOOPBACK,
                             &party->address),
                TRI_OK);
    memset(party->address.hosts + 1, 0, sizeof(party->address.hosts) - sizeof(tri_ip_t));
}

static void start_parties(void)
{
    start(tri_count_of(parties), &config);
    for (unsigned rank = 0; rank < tri_count_of(parties); rank++) {
        open_party(&parties[rank], rank);
    }
}

static void finish_parties(void)
{
    for (size_t i = 0; i < tri_count_of(parties); i++) {
        tri_oob_close(&parties[i].endpoint);
    }
    finish();
}

static void call(party_t *from, unsigned to, uint64_t number, size_t timeout_ms)
{
    CHECK_EQUAL(tri_oob_call(&from->endpoint, number, &parties[to].address,
                             world.ranks[to].component.token, &number, sizeof(number), timeout_ms),
                TRI_OK);
}

static size_t open_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;

    CHECK(NULL != directory);
    while (NULL != readdir(directory)) {
        count++;
    }
    closedir(directory);
    return count;
}

/* Blocks until the kernel has the bytes. Returns the socket. */
static int connect_and_send(unsigned rank, const void *bytes, size_t length)
{
    struct sockaddr_storage address;
    const socklen_t size = tri_ip_to_socket(&TRI_LOOPBACK, parties[rank].address.port, &address);
    const int client = socket(AF_INET, SOCK_STREAM, 0);

    CHECK(client >= 0 && 0 == connect(client, (struct sockaddr *) &address, size));
    CHECK_EQUAL(send(client, bytes, length, MSG_NOSIGNAL), length);
    return client;
}

TEST(a_call_finds_the_address_that_works_over_either_version_of_ip)
{
    start_parties();
    parties[1].address.hosts[1] = parties[1].address.hosts[0];
    parties[1].address.hosts[0] = (tri_ip_t){4, 32, {255, 255, 255, 255}};
    call(&parties[0], 1, 7, PATIENT_MS);
    PROGRESS_UNTIL(1 == parties[0].replies);

    tri_ip_t loopback = {6, 128, {[15] = 1}};
    if (!tri_oob_is_local(&world.ranks[0].process.oob, &loopback)) {
        test_skip("this kernel has no IPv6");
    }
    parties[2].address.hosts[0] = loopback;
    call(&parties[0], 2, 8, PATIENT_MS);
    PROGRESS_UNTIL(2 == parties[0].replies);
    CHECK(1 == parties[1].requests && 1 == parties[2].requests);
    finish_parties();
}

TEST(a_call_to_an_ended_peer_fails_and_says_so)
{
    start_parties();
    tri_oob_refuse(&world.ranks[1].process.oob);
    call(&parties[0], 1, 7, 200);
    PROGRESS_UNTIL(1 == parties[0].failures);
    CHECK(NULL != strstr(parties[0].failure, "the peer may have ended"));
    finish_parties();
}

static void ping(party_t *from, tri_oob_address_t to, size_t timeout_ms)
{
    const uint64_t number = 7;

    to.endpoint = TRI_OOB_PING;
    CHECK_EQUAL(tri_oob_call(&from->endpoint, number, &to, 0, &number, sizeof(number), timeout_ms),
                TRI_OK);
}

TEST(a_refused_ping_is_not_repeated)
{
    start_parties();
    tri_oob_refuse(&world.ranks[1].process.oob);
    ping(&parties[0], parties[1].address, PATIENT_MS);
    PROGRESS_UNTIL(1 == parties[0].failures);
    finish_parties();
}

/* A listener whose queue is full drops connections, as a firewall does. */
TEST(pings_pause_after_a_timeout_until_a_call_reaches_another_host)
{
    const tri_ip_t other_host = {4, 8, {127, 0, 0, 2}};
    tri_oob_address_t dropping = {.hosts = {other_host}};
    struct sockaddr_storage address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int filler = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t size = tri_ip_to_socket(&other_host, 0, &address);

    CHECK(0 == bind(listener, (struct sockaddr *) &address, size) && 0 == listen(listener, 0));
    dropping.port = tri_socket_port(listener);
    size = tri_ip_to_socket(&other_host, dropping.port, &address);
    CHECK_EQUAL(connect(filler, (struct sockaddr *) &address, size), 0);
    start_parties();
    ping(&parties[0], dropping, 1);
    PROGRESS_UNTIL(1 == parties[0].failures);
    ping(&parties[0], dropping, PATIENT_MS);
    PROGRESS_UNTIL(2 == parties[0].failures);
    CHECK(NULL != strstr(parties[0].failure, "an earlier ping"));

    parties[1].address.hosts[0] = other_host;
    call(&parties[0], 1, 7, PATIENT_MS);
    PROGRESS_UNTIL(1 == parties[0].replies);
    ping(&parties[0], dropping, 1);
    PROGRESS_UNTIL(3 == parties[0].failures);
    CHECK(NULL != strstr(parties[0].failure, "did not answer"));
    close(filler);
    close(listener);
    finish_parties();
}

TEST(a_forked_child_does_not_keep_the_control_port_open)
{
    int pair[2];
    char byte = 0;

    start(1, &config);
    open_party(&parties[0], 0);
    const tri_socket_address_t port = {parties[0].address.port, TRI_LOOPBACK};
    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    const pid_t child = fork();
    if (0 == child) {
        close(pair[0]);
        _exit(1 == write(pair[1], &byte, 1) && 0 == read(pair[1], &byte, 1) ? 0 : 1);
    }
    CHECK_EQUAL(read(pair[0], &byte, 1), 1);
    tri_oob_close(&parties[0].endpoint);
    finish();

    tri_probe_t probe = {.state = TRI_PROBE_FAILED};
    tri_probe_start(&probe, NULL, &port);
    while (TRI_PROBE_CONNECTING == tri_probe_advance(&probe)) {
    }
    CHECK(TRI_PROBE_FAILED == probe.state && ECONNREFUSED == probe.error);
    close(pair[0]);
    close(pair[1]);
    CHECK_EQUAL(waitpid(child, NULL, 0), child);
}

TEST(calls_wait_for_a_stopped_peer_and_hold_up_no_others)
{
    enum { CALLS = 3 * TRI_OOB_CONNECTING_MAX };
    tri_oob_service_t *stopped;

    start_parties();
    stopped = world.ranks[1].process.oob.service;
    CHECK_EQUAL(opal_event_del(stopped->event), 0);
    for (uint64_t i = 0; i < CALLS; i++) {
        call(&parties[0], 1, i, 1);
    }
    call(&parties[0], 2, 0, PATIENT_MS);
    PROGRESS_UNTIL(1 == parties[0].replies);
    /* Far longer than their timeout. */
    usleep(600000);
    CHECK(0 == parties[1].requests && 0 == parties[0].failures);

    CHECK_EQUAL(opal_event_add(stopped->event, NULL), 0);
    PROGRESS_UNTIL(1 + CALLS == parties[0].replies);
    CHECK_EQUAL(parties[1].requests, CALLS);
    finish_parties();
}

TEST(strangers_make_the_control_service_hold_little_and_keep_nobody_out)
{
    enum { STRANGERS = 4 * TRI_OOB_INBOUND_MAX };
    const tri_oob_header_t forged = tri_oob_header(0, 1, 0);
    int clients[STRANGERS];
    char byte;

    start_parties();
    const size_t before = open_descriptors();
    for (size_t i = 0; i < STRANGERS; i++) {
        clients[i] = connect_and_send(1, "GET", 3);
    }
    tri_oob_serve(&world.ranks[1].process.oob);
    CHECK(open_descriptors() <= before + STRANGERS + TRI_OOB_INBOUND_MAX);
    call(&parties[0], 1, 7, PATIENT_MS);
    PROGRESS_UNTIL(1 == parties[0].replies);

    const int forger = connect_and_send(1, &forged, sizeof(forged));
    CHECK(recv(forger, &byte, 1, 0) <= 0);
    CHECK(1 == counters_of(1).packets_dropped && 1 == parties[1].requests);
    close(forger);
    for (size_t i = 0; i < STRANGERS; i++) {
        close(clients[i]);
    }
    PROGRESS_UNTIL(open_descriptors() == before);
    finish_parties();
}

/* All the requests are in the kernel before the rank serves the first, which is the worst case. So
 * many ranks cannot each keep a socket here, and each closes its own once it has sent. */
TEST(four_thousand_ranks_connect_to_one_that_is_stopped)
{
    enum { RANKS = 4096 };
    static const tri_ip_t ips[] = {{4, 8, {127, 0, 0, 2}}, {0}};
    static const memory_config_t routed = {.ips = ips};
    char limit[32];
    uint64_t backlog;

    CHECK(tri_read_line("/proc/sys/net/core/somaxconn", limit, sizeof(limit))
          && tri_parse_number(tri_word_of(limit), &backlog));
    start(1, &routed);
    tri_component_t *component = &world.ranks[0].component;
    parties[0].address = component->rail_maps->address;
    const size_t before = open_descriptors();

    CHECK_EQUAL(opal_event_del(component->oob->service->event), 0);
    for (unsigned rank = 1; rank <= RANKS; rank++) {
        const struct {
            tri_oob_header_t header;
            tri_rail_proposal_t proposal;
        } request = {
            tri_oob_header(component->token, parties[0].address.endpoint, sizeof(request.proposal)),
            {.source = rank}};

        close(connect_and_send(0, &request, sizeof(request)));
        if (0 == rank % backlog) {
            tri_oob_serve(component->oob);
        }
    }
    tri_oob_serve(component->oob);
    CHECK_EQUAL(component->rail_maps->by_peer.count, RANKS);
    CHECK(before == open_descriptors() && 0 == counters_of(0).packets_dropped);
    finish();
}

TEST(four_thousand_calls_to_one_rank_are_each_served_once)
{
    enum { CALLS = 4096 };

    start_parties();
    for (uint64_t i = 0; i < CALLS; i++) {
        call(&parties[1 + i % 2], 0, i, PATIENT_MS);
    }
    PROGRESS_UNTIL(CALLS == parties[1].replies + parties[2].replies);
    CHECK_EQUAL(parties[0].requests, CALLS);
    CHECK(parties[1].most_connecting <= TRI_OOB_CONNECTING_MAX);
    finish_parties();
}

TEST(closing_an_endpoint_drops_its_calls)
{
    start_parties();
    for (uint64_t round = 0; round < 200; round++) {
        party_t party;

        open_party(&party, 0);
        for (uint64_t i = 0; i < 2 * (uint64_t) TRI_OOB_CONNECTING_MAX; i++) {
            call(&party, 1, i, PATIENT_MS);
        }
        usleep((useconds_t) round);
        tri_oob_close(&party.endpoint);
    }
    call(&parties[0], 1, 7, PATIENT_MS);
    PROGRESS_UNTIL(1 == parties[0].replies);
    finish_parties();
}

TEST(ranks_share_a_port_range_and_one_too_many_says_so)
{
    enum { FIRST = 21500 };

    prepare(3);
    world.settings.peer_timeout_ms = PATIENT_MS;
    world.settings.port_min = FIRST;
    world.settings.port_range = 2;
    CHECK(world_start(0, memory_open_modules, &config)
          && world_start(1, memory_open_modules, &config));
    CHECK(FIRST + 1 == world.ranks[0].process.oob.port && FIRST == world.ranks[1].process.oob.port);
    CHECK(!world_start(2, memory_open_modules, &config));
    CHECK(NULL != strstr(world.ranks[2].last_shown, "no TCP port from 21500 to 21501 is free"));
    CHECK(NULL != strstr(world.ranks[2].last_shown, "btl_test_port_range"));
    finish();
}

/* Each pause is a little longer, so that some stops come just as the thread enters its loop. */
TEST(the_control_service_stops_however_soon_after_it_starts)
{
    start(1, &config);
    for (uint64_t round = 0; round < 2000; round++) {
        CHECK_EQUAL(tri_oob_start(&world.ranks[0].component, false), TRI_OK);
        for (const uint64_t end = tri_now_ns() + round * 50; tri_now_ns() < end;) {
        }
        tri_oob_stop(&world.ranks[0].process.oob);
    }
    finish();
}
