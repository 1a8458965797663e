/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Many peers for a few ranks under test, all with the default settings.
 *
 * So many instances cannot each have a socket. So a peer's instance lasts only while the peer is
 * being met, and its card names the keepalive listener of one keeper, which answers for them all.
 */
#ifndef TEST_CROWD_H
#define TEST_CROWD_H

#include "traffic.h"

typedef enum acquaintance {
    ADDED,      /* and never contacted */
    EAGER,      /* small messages both ways */
    RENDEZVOUS, /* a get too, so both lanes are open and keepalive probes go on for as long as it
                   lasts */
} acquaintance_t;

/* Starts ranks from 0 as the subjects, and leaves room for this many peers among them. */
void crowd_open(unsigned subjects, size_t peers);
void crowd_close(void);

/* Gives the subject further peers, and leaves it idle. */
void crowd_meet(unsigned subject, size_t peers, acquaintance_t acquaintance);

#endif
