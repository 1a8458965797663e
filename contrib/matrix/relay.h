/* SPDX-License-Identifier: BSD-3-Clause */
/* One side of one case: starts its worker, passes shares on, and swaps verdicts. */
#ifndef MATRIX_RELAY_H
#define MATRIX_RELAY_H

#include "worker/worker.h"

/* Gives both sides' verdicts. If the link is lost, its fault is set and the other's is FAILED. */
void relay_case(channel_t *link, const assignment_t *assignment, verdict_t verdicts[SIDE_COUNT]);

#endif
