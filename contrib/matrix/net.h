/* SPDX-License-Identifier: BSD-3-Clause */
/* The control socket. */
#ifndef MATRIX_NET_H
#define MATRIX_NET_H

#include "message.h"
#include "problem.h"

typedef struct address {
    char host[HOSTNAME_MAX];
    char port[8];
} address_t;

/* Each returns a socket, or -1. Listening fills in the numeric address that it got. */
int net_listen(address_t *address, problem_t *problem);
int net_connect(const address_t *address, problem_t *problem);
int net_accept(int listener, address_t *peer);

#endif
