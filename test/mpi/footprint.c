/* SPDX-License-Identifier: BSD-3-Clause */
#include "footprint.h"

#include "../support/usage.h"
#include "job.h"

const char *const gauge_names[GAUGES] = {"resident", "heap",        "pinned",     "trident",
                                         "mappings", "descriptors", "connections"};

footprint_t footprint_now(void)
{
    return (footprint_t){{[RESIDENT] = (double) usage_resident(),
                          [HEAP] = (double) usage_heap(),
                          [PINNED] = (double) usage_pinned(),
                          [TRIDENT] = (double) counter_read("memory"),
                          [MAPPINGS] = (double) usage_mappings(),
                          [DESCRIPTORS] = (double) usage_descriptors(),
                          [CONNECTIONS] = (double) counter_read("connections")}};
}

footprint_t footprint_growth(const footprint_t *before, const footprint_t *after, int parts)
{
    footprint_t growth;

    for (gauge_t gauge = 0; gauge < GAUGES; gauge++) {
        growth.of[gauge] = (after->of[gauge] - before->of[gauge]) / parts;
    }
    return growth;
}

void footprint_print_heading(void)
{
    if (0 == rank) {
        printf("%-32s", "mean of the ranks; sizes in KiB");
        for (gauge_t gauge = 0; gauge < GAUGES; gauge++) {
            printf("%12s", gauge_names[gauge]);
        }
        printf("\n");
    }
}

void footprint_print_mean(const char *label, footprint_t footprint)
{
    footprint_t sum;

    MPI_Reduce(footprint.of, sum.of, GAUGES, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (0 == rank) {
        printf("%-32s", label);
        for (gauge_t gauge = 0; gauge < GAUGES; gauge++) {
            printf("%12.2f", sum.of[gauge] / ranks / (double) (gauge <= TRIDENT ? KIB : 1));
        }
        printf("\n");
        fflush(stdout);
    }
}
