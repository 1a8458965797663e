/* SPDX-License-Identifier: BSD-3-Clause */
/* Every size, alignment, datatype and send mode. */
#include "job.h"

/* Sends all sizes in a range at once, so that slow transports get through many. */
static void sweep(size_t first, size_t last, size_t step)
{
    const size_t count = (last - first) / step + 1;
    char *buffers = test_alloc(count * last);
    MPI_Request *requests = test_alloc(count * sizeof(MPI_Request));

    for (int turn = 0; turn < 2; turn++) {
        const bool sends = leads == (0 == turn);

        memset(buffers, 0, count * last);
        for (size_t i = 0, size = first; i < count; i++, size += step) {
            if (sends) {
                pattern_fill(buffers + i * last, size, size + (size_t) turn);
                MPI_Isend(buffers + i * last, (int) size, MPI_BYTE, partner, 1, MPI_COMM_WORLD,
                          &requests[i]);
            } else {
                MPI_Irecv(buffers + i * last, (int) size, MPI_BYTE, partner, 1, MPI_COMM_WORLD,
                          &requests[i]);
            }
        }
        MPI_Waitall((int) count, requests, MPI_STATUSES_IGNORE);
        for (size_t i = 0, size = first; i < count; i++, size += step) {
            CHECK(pattern_matches(buffers + i * last, size, size + (size_t) turn));
        }
    }
    free(requests);
    free(buffers);
}

MPI_TEST(sizes)
{
    /* Each protocol boundary lies within a header's length of one of these. */
    static const size_t boundaries[] = {KIB,      2 * KIB,  4 * KIB, 8 * KIB,
                                        12 * KIB, 16 * KIB, 64 * KIB};

    sweep(0, 300, 1);
    for (size_t i = 0; i < COUNT_OF(boundaries); i++) {
        sweep(boundaries[i] - 130, boundaries[i] + 130, test_setting("TEST_SWEEP_STEP", 1));
    }
    /* One at a time, each message finds the connection idle. */
    for (size_t size = 0; size <= 100; size++) {
        exchange(size, size);
    }
    for (size_t size = 128; size <= test_setting("TEST_LARGEST", 64 * MIB); size *= 2) {
        exchange(size - 1, size);
        exchange(size, size);
        exchange(size + 1, size);
    }
}

MPI_TEST(over_4_gib)
{
    const size_t count = 4096 * MIB / sizeof(uint64_t) + 12345;
    uint64_t *buffer = test_alloc(count * sizeof(*buffer));

    if (leads) {
        pattern_fill(buffer, count * sizeof(*buffer), 4);
        MPI_Send(buffer, (int) count, MPI_UINT64_T, partner, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, (int) count, MPI_UINT64_T, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(pattern_matches(buffer, count * sizeof(*buffer), 4));
        CHECK_EQUAL(counter_read("get_bytes"), count * sizeof(*buffer));
    }
    free(buffer);
}

MPI_TEST(alignment)
{
    static const size_t sizes[] = {1, 13, 255, 3001, 40001, 300007};
    static const size_t offsets[] = {1, 2, 3, 5, 7, 63, 4095};
    char *buffer = aligned_alloc(4096, MIB);

    CHECK(NULL != buffer);
    for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(offsets); i++) {
        const size_t size = sizes[i / COUNT_OF(offsets)];
        char *at = buffer + offsets[(i + (size_t) rank) % COUNT_OF(offsets)];

        memset(buffer, 0x5a, MIB);
        if (leads) {
            pattern_fill(at, size, i);
            MPI_Send(at, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(at, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        CHECK(pattern_matches(at, size, i) && 0x5a == at[-1] && 0x5a == at[size]);
    }
    free(buffer);
}

enum { LAYOUT_COUNT = 4, GROUP = 6, SPREAD = 3 };

/* Each layout holds `groups` times GROUP ints, within SPREAD times as many. */
static MPI_Datatype make_layout(int layout, int groups)
{
    static const int lengths[] = {1, 3, 2};
    static const int places[] = {9, 0, 5};
    MPI_Datatype group, spaced, type;

    if (0 == layout) {
        MPI_Type_contiguous(groups * GROUP, MPI_INT, &type);
    } else if (1 == layout) {
        MPI_Type_vector(groups * GROUP, 1, SPREAD, MPI_INT, &type);
    } else if (2 == layout) {
        MPI_Type_create_indexed_block(1, groups * GROUP, (const int[]){5}, MPI_INT, &type);
    } else {
        MPI_Type_indexed(3, lengths, places, MPI_INT, &group);
        MPI_Type_create_resized(group, 0, (MPI_Aint) sizeof(int) * GROUP * SPREAD, &spaced);
        MPI_Type_contiguous(groups, spaced, &type);
        MPI_Type_free(&group);
        MPI_Type_free(&spaced);
    }
    MPI_Type_commit(&type);
    return type;
}

MPI_TEST(datatypes)
{
    static const int group_counts[] = {1, 3, 40, 170, 2000, 2731, 100000};

    for (size_t i = 0; i < COUNT_OF(group_counts) * LAYOUT_COUNT * LAYOUT_COUNT; i++) {
        const int groups = group_counts[i / LAYOUT_COUNT / LAYOUT_COUNT];
        const size_t bytes = sizeof(int) * GROUP * (size_t) groups;
        MPI_Datatype type = make_layout((int) (leads ? i : i / LAYOUT_COUNT) % LAYOUT_COUNT,
                                        groups);
        char *packed = test_alloc(bytes);
        char *expected = test_alloc(bytes * SPREAD);
        char *received = test_alloc(bytes * SPREAD);
        int position = 0;

        pattern_fill(packed, bytes, i);
        MPI_Unpack(packed, (int) bytes, &position, expected, 1, type, MPI_COMM_WORLD);
        if (leads) {
            MPI_Send(expected, 1, type, partner, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(received, 1, type, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (size_t at = 0; at < bytes * SPREAD; at++) {
                if (received[at] != expected[at]) {
                    test_fail(__FILE__, __LINE__, "case %zu differs from byte %zu", i, at);
                }
            }
        }
        free(received);
        free(expected);
        free(packed);
        MPI_Type_free(&type);
    }
}

typedef int (*blocking_fn_t)(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int (*request_fn_t)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

enum { MODE_COUNT = 4, FORM_COUNT = 3 };

static void send_in_mode(size_t mode, size_t form, const char *buffer, int size)
{
    static const blocking_fn_t blocking[] = {MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend};
    static const request_fn_t immediate[] = {MPI_Isend, MPI_Ibsend, MPI_Issend, MPI_Irsend};
    static const request_fn_t persistent[] = {MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init,
                                              MPI_Rsend_init};
    MPI_Request request;

    if (0 == form) {
        blocking[mode](buffer, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        return;
    }
    (1 == form ? immediate : persistent)[mode](buffer, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                                               &request);
    if (2 == form) {
        MPI_Start(&request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (2 == form) {
        MPI_Request_free(&request);
    }
}

MPI_TEST(send_modes)
{
    static const size_t sizes[] = {0, 8, 300, 5000, 70000, 2 * MIB};
    int attached_size = 16 * MIB;
    void *attached = test_alloc((size_t) attached_size);
    char *buffer = test_alloc(2 * MIB);

    MPI_Buffer_attach(attached, attached_size);
    for (size_t i = 0; i < COUNT_OF(sizes) * MODE_COUNT * FORM_COUNT; i++) {
        const size_t size = sizes[i / MODE_COUNT / FORM_COUNT];
        MPI_Request request;

        if (leads) {
            pattern_fill(buffer, size, i);
            MPI_Barrier(MPI_COMM_WORLD);
            send_in_mode(i % MODE_COUNT, i / MODE_COUNT % FORM_COUNT, buffer, (int) size);
        } else {
            MPI_Irecv(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(pattern_matches(buffer, size, i));
        }
        memset(buffer, 0, size);
    }
    MPI_Buffer_detach(&attached, &attached_size);
    free(buffer);
    free(attached);
}

MPI_TEST(probes)
{
    for (size_t size = 1; size <= MIB; size *= 7) {
        MPI_Message message;
        MPI_Status status;
        int count;

        if (leads) {
            send_pattern(size, size, partner, MPI_COMM_WORLD);
            continue;
        }
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK_EQUAL(count, size);
        char *buffer = test_alloc(size);
        MPI_Mrecv(buffer, count, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        CHECK(pattern_matches(buffer, size, size));
        free(buffer);
    }
}

/* For runs whose settings must lead to one protocol; TEST_COUNTER names its counter. */
MPI_TEST(large_messages_by_the_expected_protocol)
{
    const char *counter = getenv("TEST_COUNTER");

    for (size_t size = 100000; size <= test_setting("TEST_LARGEST", 40 * MIB); size *= 7) {
        exchange(size, size);
    }
    CHECK(NULL != counter && counter_read(counter) > 0);
    CHECK(0 != strcmp(counter, "packets_sent") || 0 == counter_read("puts") + counter_read("gets"));
}

/* The first rank sends 1 message of the first size, 2 of the second, and so on. */
MPI_TEST(sizes_at_the_edges_of_their_classes)
{
    static const size_t sizes[] = {64, 65, 513, 4 * KIB, 32 * KIB, 256 * KIB + 1, 16 * MIB + 1};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t copy = 0; copy <= i; copy++) {
            (leads ? send_pattern : receive_pattern)(sizes[i], copy, partner, MPI_COMM_WORLD);
        }
    }
}
