/* SPDX-License-Identifier: BSD-3-Clause */
/* Windows of every kind, behind one interface. */
#ifndef TEST_WINDOW_H
#define TEST_WINDOW_H

#include "job.h"

typedef enum window_kind { CREATED, ALLOCATED, DYNAMIC, WINDOW_KINDS } window_kind_t;

typedef struct window {
    MPI_Win win;
    window_kind_t kind;
    char *memory;     /* zeroed */
    MPI_Aint *starts; /* the displacement of each rank's memory */
} window_t;

/* Collective. With `intrinsic`, osc/rdma hands single accumulates to the BTL's atomics. */
window_t window_open(window_kind_t kind, size_t size, bool intrinsic);
void window_close(window_t *window);

/* Checks by the counters that the job has started "puts", "gets" or "atomics" in the component
 * that TEST_COMPONENT names. TEST_DEVICE_DOES lists those that must have gone to the device, and
 * the rest must not have. Collective. */
void window_check_form(const char *operations);

#endif
