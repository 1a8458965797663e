/* SPDX-License-Identifier: BSD-3-Clause */
/* What a rank holds at one moment. */
#ifndef TEST_FOOTPRINT_H
#define TEST_FOOTPRINT_H

#include <stdint.h>

typedef enum gauge {
    RESIDENT,
    HEAP,
    PINNED,
    TRIDENT, /* its `memory` counter */
    MAPPINGS,
    DESCRIPTORS,
    CONNECTIONS,
    GAUGES,
} gauge_t;

typedef struct footprint {
    double of[GAUGES];
} footprint_t;

extern const char *const gauge_names[GAUGES];

footprint_t footprint_now(void);

/* (after - before) / parts */
footprint_t footprint_growth(const footprint_t *before, const footprint_t *after, int parts);

/* Collective: rank 0 prints a table's row with the mean over the ranks. */
void footprint_print_heading(void);
void footprint_print_mean(const char *label, footprint_t footprint);

#endif
