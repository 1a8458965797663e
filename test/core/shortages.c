/* SPDX-License-Identifier: BSD-3-Clause */
/* What the core does and says when memory or descriptors are short. */
#include <errno.h>
#include <unistd.h>

#include "../sim/startup.h"
#include "../support/rlimits.h"
#include "fixture.h"
#include "opal/mca/common/trident/util/threads.h"

static void check_remedy(tri_device_type_t device_type, const char *cause, const char *remedy)
{
    static const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    connect_pair();
    obey_memlock_limit(64 * TRI_KIB);
    tri_module_of(btl_of(0))->caps.device_type = device_type;
    WITHIN(0, tri_stream_fail(endpoint_of(0, 1)->messages, "%s", cause));
    PROGRESS_UNTIL(world.ranks[0].shown > 0);
    printf("%s", world.ranks[0].last_shown);
    CHECK(NULL != strstr(world.ranks[0].last_shown, cause));
    CHECK(NULL != strstr(world.ranks[0].last_shown, remedy));
    finish();
}

TEST(a_librarys_lack_of_memory_on_an_rdma_device_names_the_locked_memory_limit)
{
    check_remedy(TRI_DEVICE_RDMA, strerror(ENOMEM), "ulimit -l");
    check_remedy(TRI_DEVICE_RDMA, "uct_ep_create failed: Out of memory", "ulimit -l");
}

TEST(a_lack_of_ordinary_memory_is_not_blamed_on_the_locked_memory_limit)
{
    check_remedy(TRI_DEVICE_TCP, strerror(ENOMEM), "free some memory");
    check_remedy(TRI_DEVICE_RDMA, "out of memory for an arriving message", "free some memory");
}

TEST(a_limit_on_address_space_that_leaves_room_is_not_blamed)
{
    set_limit(RLIMIT_AS, (rlim_t) 1 << 50);
    check_remedy(TRI_DEVICE_TCP, "Connection reset by peer", "the network");
}

TEST(an_event_thread_is_refused_until_libevent_has_its_descriptors)
{
    static const memory_config_t config = {SOCKET_LIKE};
    opal_event_base_t *events;

    start(1, &config);
    const int highest = leave_no_descriptors(128);
    int last = highest;
    for (errno = 0; NULL == (events = tri_event_thread_retain("short")); errno = 0) {
        CHECK(EMFILE == errno && highest - last < 16);
        close(last--);
    }
    CHECK(last < highest);
    tri_event_thread_release("short", events);
    for (int i = 0; i < 16; i++) {
        close(last - i);
    }
    finish();
}

TEST(an_event_thread_that_cannot_start_sets_errno)
{
    static const memory_config_t config = {SOCKET_LIKE};

    start(1, &config);
    set_thread_stack((size_t) 1 << 60);
    CHECK(NULL == tri_event_thread_retain("short"));
    CHECK_EQUAL(errno, EAGAIN);
    finish();
}

TEST(a_progress_thread_without_room_names_the_stack)
{
    static const memory_config_t config = {SOCKET_LIKE};

    prepare(1);
    world.settings.progress_thread = true;
    CHECK(world_start(0, memory_open_modules, &config));
    leave_no_room_for_a_thread();
    tri_progress_thread_start(&world.ranks[0].process);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "the progress thread could not start"));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "ulimit -s"));
    finish();
}
