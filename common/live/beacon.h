/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A beacon: a module's sign of life. It is a listening TCP socket, so the kernel answers for a
 * process that computes, is starved or is stopped in a debugger, and refuses for one that has
 * ended.
 */
#ifndef TRI_BEACON_H
#define TRI_BEACON_H

#include "../core/types.h"
#include "../route/listener.h"

/* All zeroes is one that is not lit. */
typedef struct tri_beacon {
    tri_listener_t listener;
    tri_beacon_address_t address;
} tri_beacon_t;

/* A module that cannot have one is simply not watched. */
void tri_beacon_light(tri_module_t *module);

/* From now on peers take the module for dead. */
void tri_beacon_darken(const tri_beacon_t *beacon);
void tri_beacon_close(tri_beacon_t *beacon);

/* Starts a knock at a peer's beacon. Returns its socket, or -1 with errno set. */
int tri_knock_start(const tri_ip_t *from, const tri_beacon_address_t *to);

/* 0 if the beacon answered, EINPROGRESS if it still may, or else why it did not. */
int tri_knock_result(int socket);

#endif
