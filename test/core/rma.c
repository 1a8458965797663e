/* SPDX-License-Identifier: BSD-3-Clause */
/* Put and get, by the transport and over messages. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"

static void transfer_all_sizes(void)
{
    static const size_t sizes[] = {0, 1, 7, 8, 100, 16335, 16336, 16337, 32672, 200000, 3000001};

    for (size_t i = 0; i < tri_count_of(sizes); i++) {
        transfer(0, 1, true, sizes[i]);
        transfer(0, 1, false, sizes[i]);
    }
    settle();
    CHECK(tri_count_of(sizes) == counters_of(0).puts && tri_count_of(sizes) == counters_of(0).gets);
}

TEST(put_and_get_use_rdma_where_there_is_some)
{
    const memory_config_t config = {.rdma = true, .registered_buffers = true};

    start(2, &config);
    transfer_all_sizes();
    CHECK_EQUAL(counters_of(0).packets_sent, 0);
    finish();
}

/* Installing them later crashes any thread that is in munmap at that moment. */
TEST(memory_hooks_are_installed_before_any_traffic)
{
    const memory_config_t config = {.rdma = true};

    start(2, &config);
    CHECK(NULL != tri_module_of(btl_of(0))->rcache.opal);
    finish();
}

TEST(the_heap_is_watched_with_or_without_ucx)
{
    void *in_heap = test_alloc(1);

    CHECK(tri_hooks_retain() && tri_hooks_watch(in_heap));
    tri_hooks_release();
    free(in_heap);
}

/* Without address space for its trial mapping, the core cannot show that the hooks hear anything.
 */
TEST(unwatched_memory_is_kept_from_every_cache)
{
    enum { PAGE = 4096 };
    static char below_the_break[PAGE];
    const memory_config_t config = {.rdma = true};
    struct rlimit limit;

    start(2, &config);
    CHECK(0 == getrlimit(RLIMIT_AS, &limit));
    CHECK(0 == setrlimit(RLIMIT_AS, &(struct rlimit){0, limit.rlim_max}));
    const bool is_watched = tri_hooks_watch(below_the_break);
    CHECK(0 == setrlimit(RLIMIT_AS, &limit) && !is_watched);

    mca_btl_base_module_t *btl = btl_of(0);
    for (int round = 0; round < 3; round++) {
        tri_module_of(btl)->device->caps.library_caches = 2 == round;
        mca_btl_base_registration_handle_t *handle = btl->btl_register_mem(
            btl, NULL, below_the_break, PAGE, MCA_BTL_REG_FLAG_ACCESS_ANY);
        CHECK_EQUAL(handle->has_rkey, round < 2);
        btl->btl_deregister_mem(btl, handle);
    }
    CHECK_EQUAL(counters_of(0).registrations, 2);
    finish();
}

static void *ask_about_the_heap(void *stop)
{
    while (!atomic_load((atomic_bool *) stop)) {
        CHECK(tri_hooks_watch(stop));
    }
    return NULL;
}

/* Where UCX is loaded, sbrk(0) sets the break to what it was a moment ago. */
TEST(asking_about_the_heap_does_not_harm_a_thread_that_grows_it)
{
    enum { BLOCKS = 8, SIZE = 100 * 1024 };
    atomic_bool stop = false;
    pthread_t asker;

    CHECK(tri_hooks_retain());
    CHECK_EQUAL(pthread_create(&asker, NULL, ask_about_the_heap, &stop), 0);
    for (uint64_t round = 0; round < 1000; round++) {
        char *blocks[BLOCKS];

        for (size_t i = 0; i < BLOCKS; i++) {
            blocks[i] = test_alloc(SIZE);
            pattern_fill(blocks[i], SIZE, round);
        }
        for (size_t i = BLOCKS; i-- > 0; free(blocks[i])) {
            CHECK(pattern_matches(blocks[i], SIZE, round));
        }
    }
    atomic_store(&stop, true);
    pthread_join(asker, NULL);
    tri_hooks_release();
}

TEST(put_and_get_work_without_rdma)
{
    const memory_config_t config = {SOCKET_LIKE, .reorder = true, .lane_packet = 2048};

    start(2, &config);
    transfer_all_sizes();
    CHECK_EQUAL(counters_of(0).software_puts, counters_of(0).puts);
    CHECK_EQUAL(counters_of(0).software_gets, counters_of(0).gets);
    CHECK(NULL == tri_module_of(btl_of(0))->rcache.opal);
    finish();
}

TEST(memory_that_cannot_be_registered_is_reached_over_messages)
{
    const memory_config_t config = {
        .rdma = true, .registered_buffers = true, .refuse_registration = true};

    start(2, &config);
    transfer_all_sizes();
    CHECK_EQUAL(counters_of(0).software_gets, counters_of(0).gets);
    finish();
}

static void check_refused(transfer_t *t, const char *untouched, size_t size)
{
    start_transfer(t);
    PROGRESS_UNTIL(all_completed());
    progress_all(10);
    CHECK_EQUAL(t->status, OPAL_ERR_BAD_PARAM);
    for (size_t i = 0; i < size; i++) {
        CHECK_EQUAL(untouched[i], 0);
    }
}

TEST(a_get_is_served_by_a_put_where_there_is_only_put)
{
    const memory_config_t config = {SOCKET_LIKE, .put_only = true};

    start(2, &config);
    transfer_all_sizes();
    CHECK(counters_of(1).put_bytes > 3000000 && counters_of(1).bytes_sent < 100000);
    CHECK_EQUAL(counters_of(0).registrations + counters_of(1).registrations, 0);
    finish();
}

TEST(put_and_get_go_over_messages_to_a_peer_that_rdma_does_not_reach)
{
    const memory_config_t config = {.rdma = true, .rdma_reaches_nobody = true};

    start(2, &config);
    transfer_all_sizes();
    CHECK_EQUAL(counters_of(0).software_puts, counters_of(0).puts);
    CHECK_EQUAL(counters_of(0).software_gets, counters_of(0).gets);
    finish();
}

static void check_bad_accesses(const memory_config_t *config, bool with_puts)
{
    enum { SIZE = 100000 };

    start(2, config);
    mca_btl_base_module_t *target = btl_of(1);
    for (int fault = 0; fault < 8; fault += with_puts ? 1 : 2) {
        const bool is_put = fault % 2;
        const uint32_t access = is_put ? MCA_BTL_REG_FLAG_REMOTE_WRITE
                                       : MCA_BTL_REG_FLAG_REMOTE_READ;
        transfer_t *t = prepare_transfer(0, 1, is_put, SIZE);

        /* The region starts late, ends early, is open for the other access, or has another key. */
        target->btl_deregister_mem(target, t->remote_handle);
        t->remote_handle = target->btl_register_mem(target, NULL, t->remote + (0 == fault / 2),
                                                    SIZE - (fault / 2 <= 1),
                                                    2 == fault / 2 ? ~access : access);
        t->remote_handle->region += 3 == fault / 2 ? 1000 : 0;
        check_refused(t, is_put ? t->remote : t->local, SIZE);
    }
    CHECK_EQUAL(world.ranks[0].errors, 0);
    finish();
}

TEST(a_bad_access_fails_at_the_origin_and_touches_nothing)
{
    check_bad_accesses(&(memory_config_t){SOCKET_LIKE}, true);
    check_bad_accesses(&(memory_config_t){SOCKET_LIKE, .put_only = true}, false);
}

TEST(a_transfer_past_the_limit_is_rejected)
{
    const memory_config_t config = {.rdma = true};

    prepare(2);
    world.settings.put_limit = 1000;
    world_start_all(memory_open_modules, &config);
    transfer_t *t = prepare_transfer(0, 1, true, 1001);
    CHECK_EQUAL(btl_of(0)->btl_put(btl_of(0), endpoint_of(0, 1), t->local, (uintptr_t) t->remote,
                                   t->local_handle, t->remote_handle, t->size, 0, 0, NULL, NULL,
                                   NULL),
                OPAL_ERR_BAD_PARAM);
    CHECK(btl_of(0)->btl_rdma_pipeline_frag_size <= 1000);
    finish();
}
