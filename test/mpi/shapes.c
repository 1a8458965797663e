/* SPDX-License-Identifier: BSD-3-Clause */
/* Windows on other communicators, and of no size. */
#include "job.h"

/* Only the last rank has memory, and all add to it. */
static void count_members(MPI_Comm comm)
{
    const int64_t one = 1;
    int64_t total = 0;
    int member, members;
    MPI_Win win;

    MPI_Comm_rank(comm, &member);
    MPI_Comm_size(comm, &members);
    const bool owns = members - 1 == member;
    MPI_Win_create(owns ? &total : NULL, owns ? sizeof(total) : 0, 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_lock(MPI_LOCK_SHARED, members - 1, 0, win);
    MPI_Accumulate(&one, 1, MPI_INT64_T, members - 1, 0, 1, MPI_INT64_T, MPI_SUM, win);
    MPI_Win_unlock(members - 1, win);
    MPI_Win_free(&win);
    CHECK_EQUAL(total, owns ? members : 0);
}

MPI_TEST(windows_on_parts_of_the_job)
{
    const int colours[] = {rank / 2, rank % 2, rank, 0};

    for (size_t i = 0; i < COUNT_OF(colours); i++) {
        MPI_Comm part;

        MPI_Comm_split(MPI_COMM_WORLD, colours[i], -rank, &part);
        count_members(part);
        MPI_Comm_free(&part);
    }
    CHECK(counter_read("atomics") > 0);
}

MPI_TEST(a_window_with_spawned_ranks)
{
    MPI_Comm others, all;

    MPI_Comm_get_parent(&others);
    const bool is_parent = MPI_COMM_NULL == others;
    if (is_parent) {
        MPI_Comm_spawn(job_argv[0], job_argv + 1, ranks, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(others, !is_parent, &all);
    count_members(all);
    CHECK(!is_parent || counter_read("atomics") > 0);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}
