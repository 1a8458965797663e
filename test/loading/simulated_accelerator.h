/* SPDX-License-Identifier: BSD-3-Clause */
/* An accelerator whose memory faults at any touch. The tests find it as a preloaded library. */
#ifndef TEST_SIMULATED_ACCELERATOR_H
#define TEST_SIMULATED_ACCELERATOR_H

#include <stdbool.h>
#include <stddef.h>

typedef struct simulated_accelerator {
    char *memory; /* what MPI is given */
    char *view;   /* the same bytes, for the test to fill and check */
    size_t size;
    bool refuses_copies;
} simulated_accelerator_t;

/* Call after MPI_Init. Returns NULL without memory. */
__attribute__((visibility("default"))) simulated_accelerator_t *simulated_accelerator(size_t size);

#endif
