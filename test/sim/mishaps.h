/* SPDX-License-Identifier: BSD-3-Clause */
/* What goes wrong in a seeded run, and which failures that excuses. */
#ifndef TEST_MISHAPS_H
#define TEST_MISHAPS_H

#include "world.h"

typedef enum operation { SEND, IMMEDIATE_SEND, PUT, GET, ATOMIC, OPERATIONS } operation_t;

/* For a started world. Some runs get none. */
void mishaps_plan(uint64_t *seed, unsigned steps);

/* Call before each step, and once more after the last. */
void mishaps_strike(unsigned step);

/* The rank is outside MPI, and makes no progress. */
bool mishaps_is_stalled(unsigned rank);

/* Whether a mishap has come between the two. */
bool mishaps_part(unsigned from, unsigned to);

/* Counts an operation's end. A failure needs a mishap to explain it, and a report. */
void mishaps_check_outcome(operation_t operation, unsigned from, unsigned to, int status);

/* A rank reports each failed connection, and blames only a peer that it has lost. */
void mishaps_check_reports(unsigned rank);

/* Of all runs so far. */
void mishaps_print_outcomes(void);

#endif
