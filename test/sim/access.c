/* SPDX-License-Identifier: BSD-3-Clause */
#include "access.h"

#include "opal/runtime/opal_progress.h"

window_t *windows;

static struct mca_btl_base_endpoint_t *endpoints[WINDOW_RANKS_MAX][WINDOW_RANKS_MAX];

mca_btl_base_module_t *osc_of(unsigned rank)
{
    return &world.ranks[rank].component.osc->btl;
}

struct mca_btl_base_endpoint_t *osc_endpoint_of(unsigned from, unsigned to)
{
    return endpoints[from][to];
}

static int progress_everyone(void)
{
    progress_all(1);
    return 0;
}

void windows_open(void)
{
    CHECK(world.size <= WINDOW_RANKS_MAX);
    windows = aligned_alloc(_Alignof(window_t), world.size * sizeof(window_t));
    CHECK(NULL != windows);
    memset(windows, 0, world.size * sizeof(window_t));
    for (unsigned from = 0; from < world.size; from++) {
        for (unsigned to = 0; to < world.size; to++) {
            CHECK(from == to || NULL != endpoint_of(from, to));
            endpoints[from][to] = add_peer(osc_of(from), to);
            CHECK(NULL != endpoints[from][to]);
        }
        windows[from].handle = osc_of(from)->btl_register_mem(osc_of(from), MCA_BTL_ENDPOINT_ANY,
                                                              windows[from].bytes, WINDOW_SIZE,
                                                              MCA_BTL_REG_FLAG_ACCESS_ANY);
        CHECK(NULL != windows[from].handle);
    }
    opal_progress_register(progress_everyone);
}

void windows_close(void)
{
    opal_progress_unregister(progress_everyone);
    for (unsigned rank = 0; rank < world.size; rank++) {
        osc_of(rank)->btl_deregister_mem(osc_of(rank), windows[rank].handle);
    }
    free(windows);
}

static void completed(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                      TRI_UNUSED void *local, TRI_UNUSED mca_btl_base_registration_handle_t *handle,
                      TRI_UNUSED void *context, void *data, int status)
{
    access_t *access = data;

    CHECK(btl == osc_of(access->from) && endpoint == endpoints[access->from][access->to]);
    access->status = status;
    CHECK_EQUAL(++access->completions, 1);
    if (NULL != access->on_completion) {
        access->on_completion(access);
    }
}

#define ORIGIN(a) osc_of((a)->from), endpoints[(a)->from][(a)->to]
#define REMOTE(a) ((uintptr_t) windows[(a)->to].bytes + (a)->remote)
#define BOTH_SIDES(a)                                                            \
    windows[(a)->from].bytes + (a)->local, REMOTE(a), windows[(a)->from].handle, \
        windows[(a)->to].handle
#define ENDING(a, flags) flags, MCA_BTL_NO_ORDER, completed, NULL, a

void access_put(access_t *a)
{
    CHECK_EQUAL(osc_of(a->from)->btl_put(ORIGIN(a), BOTH_SIDES(a), a->size, ENDING(a, 0)), 0);
}

void access_get(access_t *a)
{
    CHECK_EQUAL(osc_of(a->from)->btl_get(ORIGIN(a), BOTH_SIDES(a), a->size, ENDING(a, 0)), 0);
}

static int width_of(const access_t *access)
{
    return sizeof(uint32_t) == access->size ? MCA_BTL_ATOMIC_FLAG_32BIT : 0;
}

static int try_fetch(access_t *a, int op, uint64_t operand, uint64_t compare)
{
    const mca_btl_base_module_t *btl = osc_of(a->from);

    return COMPARE_AND_SWAP == op
               ? btl->btl_atomic_cswap(ORIGIN(a), BOTH_SIDES(a), compare, operand,
                                       ENDING(a, width_of(a)))
               : btl->btl_atomic_fop(ORIGIN(a), BOTH_SIDES(a), op, operand, ENDING(a, width_of(a)));
}

/* Now and then an atomic on the rank's own window is refused, so that osc/rdma polls. That may
 * happen twice in a row. */
int access_fetch(access_t *a, int op, uint64_t operand, uint64_t compare)
{
    int rc;

    do {
        rc = try_fetch(a, op, operand, compare);
    } while (a->from == a->to && OPAL_ERR_OUT_OF_RESOURCE == rc);
    return rc;
}

int access_try_update(access_t *a, int op, uint64_t operand)
{
    return osc_of(a->from)->btl_atomic_op(ORIGIN(a), REMOTE(a), windows[a->to].handle, op, operand,
                                          ENDING(a, width_of(a)));
}

int access_update(access_t *a, int op, uint64_t operand)
{
    int rc;

    PROGRESS_UNTIL(OPAL_ERR_OUT_OF_RESOURCE != (rc = access_try_update(a, op, operand)));
    return rc;
}

void access_flush(unsigned rank)
{
    CHECK_EQUAL(osc_of(rank)->btl_flush(osc_of(rank), NULL), OPAL_SUCCESS);
}

static void check_atomic(access_t access, int op, uint64_t old, uint64_t operand, uint64_t expected,
                         bool fetches)
{
    const uint64_t neighbours = UINT64_C(0x5a5a5a5a5a5a5a5a);
    uint64_t image[3] = {neighbours, neighbours, neighbours};
    char *result = windows[access.from].bytes + access.local;

    memcpy((char *) image + access.remote, &old, access.size);
    memcpy(windows[access.to].bytes, image, sizeof(image));
    memset(result, 0x5a, 2 * sizeof(uint64_t));
    CHECK_EQUAL(
        fetches ? access_fetch(&access, op, operand, 6) : access_update(&access, op, operand), 0);
    PROGRESS_UNTIL(1 == access.completions);
    CHECK_EQUAL(access.status, OPAL_SUCCESS);
    memcpy((char *) image + access.remote, &expected, access.size);
    CHECK(0 == memcmp(windows[access.to].bytes, image, sizeof(image)));
    CHECK((!fetches || 0 == memcmp(result, &old, access.size)) && 0x5a == result[access.size]);
}

void check_each_atomic(unsigned from, unsigned to)
{
    static const size_t places[][2] = {{8, 8}, {8, 4}, {12, 4}};
    static const uint64_t pairs[][2] = {{0, 3}, {6, 0}, {6, UINT64_MAX}, {UINT64_MAX - 2, 7}};

    for (size_t i = 0; i < tri_count_of(places) * tri_count_of(pairs); i++) {
        const size_t *place = places[i % tri_count_of(places)];
        const uint64_t a = pairs[i / tri_count_of(places)][0];
        const uint64_t b = pairs[i / tri_count_of(places)][1];
        const struct {
            int op;
            uint64_t expected;
        } cases[] = {{MCA_BTL_ATOMIC_ADD, a + b},       {MCA_BTL_ATOMIC_AND, a & b},
                     {MCA_BTL_ATOMIC_OR, a | b},        {MCA_BTL_ATOMIC_XOR, a ^ b},
                     {MCA_BTL_ATOMIC_LAND, a && b},     {MCA_BTL_ATOMIC_LOR, a || b},
                     {MCA_BTL_ATOMIC_LXOR, !a != !b},   {MCA_BTL_ATOMIC_SWAP, b},
                     {COMPARE_AND_SWAP, 6 == a ? b : a}};

        for (size_t k = 0; k < tri_count_of(cases); k++) {
            check_atomic((access_t){from, to, 64, place[0], place[1]}, cases[k].op, a, b,
                         cases[k].expected, COMPARE_AND_SWAP == cases[k].op || 0 != (i + k) % 4);
        }
    }
}

void check_contended_atomics(unsigned owner)
{
    enum { COUNT = 90, RESULTS = 64 };
    static const size_t places[][2] = {{0, 4}, {4, 4}, {8, 8}};
    access_t accesses[COUNT];
    uint64_t seen[tri_count_of(places)] = {0};

    CHECK(owner < world.size);
    for (unsigned rank = 0; rank < world.size; rank++) {
        memset(windows[rank].bytes, 0, RESULTS + COUNT * sizeof(uint64_t));
    }
    for (unsigned i = 0; i < COUNT; i++) {
        const size_t *place = places[i % tri_count_of(places)];

        accesses[i] = (access_t){i / 3 % world.size, owner, RESULTS + 8 * i, place[0], place[1]};
        CHECK_EQUAL(access_fetch(&accesses[i], MCA_BTL_ATOMIC_ADD, 1, 0), 0);
    }
    for (unsigned i = 0; i < COUNT; i++) {
        PROGRESS_UNTIL(1 == accesses[i].completions);
        seen[i % 3] |= UINT64_C(1) << windows[accesses[i].from].words[RESULTS / 8 + i];
    }
    for (size_t i = 0; i < tri_count_of(places); i++) {
        CHECK_EQUAL(seen[i], (UINT64_C(1) << COUNT / 3) - 1);
    }
    CHECK_EQUAL(windows[owner].words[0], COUNT / 3 * UINT64_C(0x100000001));
    CHECK_EQUAL(windows[owner].words[1], COUNT / 3);
}
