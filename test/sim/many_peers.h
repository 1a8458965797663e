/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Many peers for a few ranks under test, all with the default settings.
 *
 * So many processes cannot each have a socket. So a peer runs only while it is being contacted, and
 * its address names the control port of one responder, which answers for them all.
 */
#ifndef TEST_MANY_PEERS_H
#define TEST_MANY_PEERS_H

#include "traffic.h"

typedef enum contact {
    ADDED,      /* and never contacted */
    EAGER,      /* small messages both ways */
    RENDEZVOUS, /* a get too, so both lanes are open and keepalive probes go on for as long as it
                   lasts */
} contact_t;

/* Starts ranks from 0 as the subjects, and leaves room for this many peers among them. */
void many_peers_open(unsigned subjects, size_t peers);
void many_peers_close(void);

/* Gives the subject further peers, and leaves it idle. */
void many_peers_add(unsigned subject, size_t peers, contact_t contact);

#endif
