/* SPDX-License-Identifier: BSD-3-Clause */
/* What the ranks on the simulated network do when they are not sending. */
#ifndef TEST_RANKS_H
#define TEST_RANKS_H

#include "../sim/traffic.h"
#include "network.h"

/* The settings may be changed between the two. */
void ranks_prepare(unsigned size, const network_config_t *config);
void ranks_start(void);
void ranks_finish(void);

/* Until then the rank is outside MPI, and only its service thread acts. */
void rank_leave_mpi(unsigned rank, uint64_t until);
bool rank_is_in_mpi(unsigned rank);

/* From now on the rank's turns go to its close, and after that its process ends. */
void rank_finalize(unsigned rank);
bool rank_has_finalized(unsigned rank);
void rank_kill(unsigned rank);

void rank_take_turn(unsigned rank);

/* Gives each rank a turn, and lets this much time pass. */
void ranks_run_once(uint64_t ns);

/* Fails the test if the condition is still false after this much simulated time. */
#define RUN_UNTIL(condition, ns)                                        \
    for (const uint64_t limit_ = network_now() + (ns); !(condition);) { \
        if (network_now() > limit_) {                                   \
            ranks_fail(__FILE__, __LINE__, "hang: never " #condition);  \
        }                                                               \
        ranks_run_once(2 * MS);                                         \
    }

void ranks_run_for(uint64_t ns);

/* Finalizes the ranks that still run, and then does as ranks_finish. */
void ranks_finalize_and_finish(void);

/* Prints where each stream stands, and fails the test. */
_Noreturn void ranks_fail(const char *file, int line, const char *what);

/* The sums over all ranks. */
tri_counters_t ranks_counters(void);
unsigned ranks_errors(void);

#endif
