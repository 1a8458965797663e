/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into a program to damage what it receives, so that its own checks can be tested. */
#include <mpi.h>

__attribute__((visibility("default"))) int MPI_Recv(void *buffer, int count, MPI_Datatype type,
                                                    int source, int tag, MPI_Comm comm,
                                                    MPI_Status *status)
{
    const int rc = PMPI_Recv(buffer, count, type, source, tag, comm, status);

    if (count > 0) {
        ((char *) buffer)[count / 2] ^= 1;
    }
    return rc;
}
