/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into a program to damage what it transfers, so that its own checks can be tested. */
#include <mpi.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag,
                      MPI_Comm comm, MPI_Status *status)
{
    const int rc = PMPI_Recv(buffer, count, type, source, tag, comm, status);

    if (count > 0) {
        ((char *) buffer)[count / 2] ^= 1;
    }
    return rc;
}

/* A byte of the latest get or atomic, which is not there to damage until the flush. */
static char *fetched;

/* The buffer keeps the damage, since it may be read until the flush. */
EXPORTED int MPI_Put(const void *buffer, int count, MPI_Datatype type, int target,
                     MPI_Aint displacement, int target_count, MPI_Datatype target_type, MPI_Win win)
{
    if (count > 0) {
        ((char *) buffer)[count / 2] = '?';
    }
    return PMPI_Put(buffer, count, type, target, displacement, target_count, target_type, win);
}

EXPORTED int MPI_Get(void *buffer, int count, MPI_Datatype type, int target, MPI_Aint displacement,
                     int target_count, MPI_Datatype target_type, MPI_Win win)
{
    fetched = count > 0 ? (char *) buffer + count / 2 : NULL;
    return PMPI_Get(buffer, count, type, target, displacement, target_count, target_type, win);
}

EXPORTED int MPI_Fetch_and_op(const void *operand, void *result, MPI_Datatype type, int target,
                              MPI_Aint displacement, MPI_Op op, MPI_Win win)
{
    fetched = result;
    return PMPI_Fetch_and_op(operand, result, type, target, displacement, op, win);
}

EXPORTED int MPI_Win_flush(int target, MPI_Win win)
{
    const int rc = PMPI_Win_flush(target, win);

    if (NULL != fetched) {
        *fetched ^= 1;
        fetched = NULL;
    }
    return rc;
}
