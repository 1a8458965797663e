/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into a program to damage what it transfers, so that its own checks can be tested. */
#include <mpi.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

static char *middle_of(void *buffer, int count, MPI_Datatype type)
{
    int size;

    PMPI_Type_size(type, &size);
    const size_t bytes = (size_t) count * (size_t) size;
    return bytes > 0 ? (char *) buffer + bytes / 2 : NULL;
}

static void damage(char *byte)
{
    if (NULL != byte) {
        *byte ^= 1;
    }
}

EXPORTED int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag,
                      MPI_Comm comm, MPI_Status *status)
{
    const int rc = PMPI_Recv(buffer, count, type, source, tag, comm, status);

    damage(middle_of(buffer, count, type));
    return rc;
}

/* A byte of the latest non-blocking receive. */
static _Thread_local char *awaited;

EXPORTED int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int source, int tag,
                       MPI_Comm comm, MPI_Request *request)
{
    awaited = middle_of(buffer, count, type);
    return PMPI_Irecv(buffer, count, type, source, tag, comm, request);
}

EXPORTED int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
    const int rc = PMPI_Waitall(count, requests, statuses);

    damage(awaited);
    awaited = NULL;
    return rc;
}

EXPORTED int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    return MPI_Waitall(1, request, MPI_STATUS_IGNORE == status ? MPI_STATUSES_IGNORE : status);
}

EXPORTED int MPI_Accumulate(const void *buffer, int count, MPI_Datatype type, int target,
                            MPI_Aint displacement, int target_count, MPI_Datatype target_type,
                            __attribute__((unused)) MPI_Op op, MPI_Win win)
{
    return PMPI_Accumulate(buffer, count, type, target, displacement, target_count, target_type,
                           MPI_PROD, win);
}

EXPORTED int MPI_Alltoall(const void *outgoing, int send_count, MPI_Datatype send_type,
                          void *incoming, int count, MPI_Datatype type, MPI_Comm comm)
{
    const int rc = PMPI_Alltoall(outgoing, send_count, send_type, incoming, count, type, comm);

    damage(middle_of(incoming, count, type));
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

    damage(fetched);
    fetched = NULL;
    return rc;
}
