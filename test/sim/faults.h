/* SPDX-License-Identifier: BSD-3-Clause */
/* What goes wrong in a seeded run, and which failures that excuses. */
#ifndef TEST_FAULTS_H
#define TEST_FAULTS_H

#include "world.h"

typedef enum operation { SEND, IMMEDIATE_SEND, PUT, GET, ATOMIC, OPERATIONS } operation_t;

/* For a started world. Some runs get none. */
void faults_plan(uint64_t *seed, unsigned steps);

/* Call before each step, and once more after the last. */
void faults_strike(unsigned step);

/* The rank is outside MPI, and makes no progress. */
bool faults_is_stalled(unsigned rank);

/* Whether a fault has come between the two. */
bool faults_part(unsigned from, unsigned to);

/* Counts an operation's end. A failure needs a fault to explain it, and a report. */
void faults_check_outcome(operation_t operation, unsigned from, unsigned to, int status);

/* A rank reports each failed connection, and blames only a peer that it has lost. */
void faults_check_reports(unsigned rank);

/* Of all runs so far. */
void faults_print_outcomes(void);

#endif
