/* SPDX-License-Identifier: BSD-3-Clause */
/* The real btl_openib and core in one process of a lab guest, where something has run out or is
 * amiss. */
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../../btl_openib/btl_openib.h"
#include "../sim/startup.h"
#include "../sim/traffic.h"
#include "../support/rlimits.h"

static tri_ib_params_t params;

static void prepare(unsigned size)
{
    tri_params_set_defaults(tri_ib_param_table, &params);
    params.cpc_include = getenv("TEST_CPC");
    world_prepare(size);
    traffic_begin();
}

static void start(unsigned size)
{
    prepare(size);
    world_start_all(tri_ib_open_modules, &params);
}

/* Returns what the rank has shown, once it has. */
static const char *message_of(unsigned rank)
{
    PROGRESS_UNTIL(world.ranks[rank].shown > 0);
    printf("%s", world.ranks[rank].last_shown);
    return world.ranks[rank].last_shown;
}

static bool says(const char *message, const char *phrase)
{
    return NULL != strstr(message, phrase);
}

/* ---- TCP ports ---- */

/* Listens on this many of each four ephemeral ports. The caller has narrowed their range. */
static void occupy_ports(unsigned quarters)
{
    char range[32] = "";
    char *rest;
    const int file = open("/proc/sys/net/ipv4/ip_local_port_range", O_RDONLY);

    CHECK(read(file, range, sizeof(range) - 1) > 0);
    close(file);
    const unsigned long first = strtoul(range, &rest, 10);
    const unsigned long last = strtoul(rest, NULL, 10);

    for (unsigned long port = first; port <= last; port++) {
        const struct sockaddr_in address = {.sin_family = AF_INET,
                                            .sin_port = htons((uint16_t) port)};

        if (port % 4 < quarters) {
            const int listener = socket(AF_INET, SOCK_STREAM, 0);

            /* Soft-iWARP sets this too, and could take a port that an earlier case left. */
            CHECK_EQUAL(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
            const int rc = bind(listener, (const struct sockaddr *) &address, sizeof(address));

            CHECK(0 == rc ? 0 == listen(listener, 1) : EADDRINUSE == errno);
        }
    }
}

static void connect_all(void)
{
    for (unsigned from = 0; from < world.size; from++) {
        for (unsigned to = 0; to < world.size; to++) {
            if (from != to) {
                isend(from, to, 8);
            }
        }
    }
    settle();
    traffic_end();
}

TEST(listens_among_busy_tcp_ports)
{
    occupy_ports(3);
    start(8);
    isend(0, 1, 8);
    settle();
    traffic_end();
}

TEST(connects_among_busy_tcp_ports)
{
    start(4);
    occupy_ports(3);
    connect_all();
}

TEST(names_the_port_range_when_no_tcp_port_is_free)
{
    start(2);
    occupy_ports(4);
    isend(0, 1, 8);
    CHECK(says(remedy_in(message_of(0)), "ip_local_port_range"));
    traffic_end();
}

/* ---- Locked memory, and what must not be taken for it ---- */

TEST(both_sides_name_the_locked_memory_limit)
{
    obey_memlock_limit(8 * TRI_MIB);
    prepare(3);
    params.srq_rd_per_peer = 0;
    world_start_all(tri_ib_open_modules, &params);
    /* The first rank has its buffers before the limit is reached, and the second has none. */
    isend(0, 2, 8);
    settle();
    set_limit(RLIMIT_MEMLOCK, 64 * TRI_KIB);
    isend(0, 1, 8);
    for (unsigned rank = 0; rank < 2; rank++) {
        const char *message = message_of(rank);

        CHECK(says(message, "locked-memory limit") && says(remedy_in(message), "ulimit -l"));
        CHECK(!says(message, "network"));
    }
    traffic_end();
}

/* Needs the driver shim's no-queue-pairs. */
TEST(a_lack_of_queue_pairs_is_not_blamed_on_locked_memory)
{
    obey_memlock_limit(8 * TRI_MIB);
    start(2);
    isend(0, 1, 8);
    const char *message = message_of(0);
    CHECK(says(remedy_in(message), "max_qp") && !says(message, "locked"));
    traffic_end();
}

TEST(a_request_for_a_failed_link_is_not_blamed_on_memory)
{
    prepare(2);
    params.connect_timeout = 1000;
    world_start_all(tri_ib_open_modules, &params);
    /* The wrong token makes the second rank's own request fail. */
    ((tri_address_header_t *) world.ranks[0].addresses)->token++;
    isend(1, 0, 8);
    (void) message_of(1);
    ((tri_address_header_t *) world.ranks[0].addresses)->token--;

    isend(0, 1, 8);
    const char *message = message_of(0);
    CHECK(says(message, "its own end of the connection has failed") && !says(message, "memory"));
    traffic_end();
}

/* Needs the driver shim's truncating. */
TEST(a_truncated_packet_fails_the_connection)
{
    start(2);
    isend(0, 1, 8);
    CHECK(says(message_of(1), "too short"));
    traffic_end();
}

/* ---- Descriptors and address space ---- */

TEST(each_lack_of_descriptors_is_named)
{
    prepare(1);
    check_lack_of_descriptors_is_named(tri_ib_open_modules, &params);
}

TEST(each_lack_of_address_space_is_named)
{
    prepare(1);
    check_lack_of_address_space_is_named(tri_ib_open_modules, &params);
}

TEST(a_lack_of_address_space_for_a_large_stack_is_named)
{
    prepare(1);
    check_large_stack_is_named(tri_ib_open_modules, &params);
}

TEST(starts_without_room_for_a_thread)
{
    prepare(2);
    leave_no_room_for_a_thread();
    world_start_all(tri_ib_open_modules, &params);
    run_random_traffic(300);
}
