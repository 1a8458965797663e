/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A benchmark: how the core's message rate grows with threads, where no library and no ob1 stands
 * in the way. Each thread sends windows of small messages from rank 0 and takes them in at rank 1.
 */
#include "figures.h"
#include "memory.h"
#include "traffic.h"

enum { WINDOW = 64, THREADS_MAX = 2 };

typedef struct note {
    uint32_t thread;
    uint32_t number;
} note_t;

static struct {
    _Alignas(128) atomic_uint arrived;
    atomic_uint sum;
    uint64_t messages;
} tallies[THREADS_MAX];

static uint64_t run_ns;

static void delivered(const mca_btl_base_segment_t *segment)
{
    const note_t *note = segment->seg_addr.pval;

    tallies[note->thread].sum += note->number;
    tallies[note->thread].arrived++;
}

#if OPAL_MAJOR_VERSION >= 5
static void receive(TRI_UNUSED mca_btl_base_module_t *btl,
                    const mca_btl_base_receive_descriptor_t *des)
#else
static void receive(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED mca_btl_base_tag_t tag,
                    mca_btl_base_descriptor_t *des, TRI_UNUSED void *data)
#endif
{
    delivered(des->des_segments);
}

static void send_note(mca_btl_base_module_t *btl, tri_peer_t *peer, note_t note)
{
    mca_btl_base_descriptor_t *des;

    if (OPAL_SUCCESS
        != btl->btl_sendi(btl, peer, NULL, &note, sizeof(note), 0, MCA_BTL_NO_ORDER,
                          MCA_BTL_DES_FLAGS_BTL_OWNERSHIP, TRI_TAG_MATCH, &des)) {
        memcpy(des->des_segments->seg_addr.pval, &note, sizeof(note));
        CHECK(btl->btl_send(btl, peer, des, TRI_TAG_MATCH) >= 0);
    }
}

static void *stream(void *index)
{
    const uint32_t thread = (uint32_t) (uintptr_t) index;
    tri_peer_t *peer = endpoint_of(0, 1);

    for (const uint64_t end = tri_now_ns() + run_ns; tri_now_ns() < end;) {
        for (uint32_t number = 0; number < WINDOW; number++) {
            send_note(btl_of(0), peer, (note_t){thread, number});
        }
        PROGRESS_UNTIL(WINDOW == tallies[thread].arrived);
        CHECK_EQUAL(atomic_exchange(&tallies[thread].sum, 0), WINDOW * (WINDOW - 1) / 2);
        tallies[thread].arrived = 0;
        tallies[thread].messages += WINDOW;
    }
    return NULL;
}

/* In millions of messages a second. */
static double measure(unsigned threads)
{
    const memory_config_t config = {.inject_size = 128};

    world_prepare(2);
    world.settings.contexts = THREADS_MAX;
    traffic_begin();
    mca_btl_base_active_message_trigger[TRI_TAG_MATCH].cbfunc = receive;
    world_start_all(memory_open_modules, &config);
    memset(tallies, 0, sizeof(tallies));

    const uint64_t start = tri_now_ns();
    run_threads(threads, stream);
    const double microseconds = (double) (tri_now_ns() - start) / TRI_NS_PER_US;
    world_destroy();
    return (double) (tallies[0].messages + tallies[1].messages) / microseconds;
}

TEST(scaling)
{
    const size_t rounds = tri_max(1, test_setting("TEST_ROUNDS", 15));
    double *rates = test_alloc(THREADS_MAX * rounds * sizeof(double));

    run_ns = test_setting("TEST_MILLISECONDS", 200) * TRI_NS_PER_MS;
    opal_set_using_threads(true);
    for (size_t i = 0; i < THREADS_MAX * rounds; i++) {
        rates[i % THREADS_MAX * rounds + i / THREADS_MAX] = measure(1 + i % THREADS_MAX);
    }

    const double one = figures_median(rates, rounds);
    const double two = figures_median(rates + rounds, rounds);
    printf("million messages/s: one thread %.2f, two threads %.2f, ratio %.2f\n", one, two,
           two / one);
    free(rates);
}
