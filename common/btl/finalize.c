/* SPDX-License-Identifier: BSD-3-Clause */
/* Open MPI frees its communicators and ob1, and leaves the launcher, before it tells a BTL that it
 * is finalizing. The progress thread needs all three, so it must have halted by then. */
#include <dlfcn.h>

#include "btl.h"
#include "opal/runtime/opal.h"
#include "opal/runtime/opal_progress.h"

#if OPAL_MAJOR_VERSION >= 5

static void halt_thread(void *process)
{
    tri_progress_thread_halt(process);
}

/* Cleanups run in reverse order, and the communicators have registered theirs. */
void tri_finalize_watch(tri_process_t *process)
{
    opal_finalize_register_cleanup_arg(halt_thread, process);
}

void tri_finalize_stop_watching(void)
{
}

#else

/* Open MPI 4.1 has no cleanups. But MPI_Finalized says so before the last barrier, which calls
 * progress while it waits. */
static int (*mpi_finalized)(int *flag);
static tri_process_t *watched;

/* Without the function, ob1 is never called. */
static bool is_finalizing(TRI_UNUSED tri_runtime_t *runtime)
{
    int flag = 1;

    if (NULL != mpi_finalized) {
        (void) mpi_finalized(&flag);
    }
    return 0 != flag;
}

static int halt_thread_if_finalizing(void)
{
    if (is_finalizing(watched->runtime)) {
        tri_progress_thread_halt(watched);
    }
    return 0;
}

void tri_finalize_watch(tri_process_t *process)
{
    mpi_finalized = (int (*)(int *)) dlsym(RTLD_DEFAULT, "PMPI_Finalized");
    watched = process;
    process->runtime->is_finalizing = is_finalizing;
    (void) opal_progress_register(halt_thread_if_finalizing);
}

void tri_finalize_stop_watching(void)
{
    if (NULL != watched) {
        (void) opal_progress_unregister(halt_thread_if_finalizing);
        watched = NULL;
    }
}

#endif
