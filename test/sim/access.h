/* SPDX-License-Identifier: BSD-3-Clause */
/* An upper layer that uses the one-sided BTL as osc/rdma does. */
#ifndef TEST_ACCESS_H
#define TEST_ACCESS_H

#include "traffic.h"

enum { WINDOW_RANKS_MAX = 8, WINDOW_SIZE = 64 * 1024, COMPARE_AND_SWAP = 0x7fff };

/* Each rank has one, and may use any rank's as a local buffer too. */
typedef struct window {
    union {
        _Alignas(4096) char bytes[WINDOW_SIZE];
        uint64_t words[WINDOW_SIZE / sizeof(uint64_t)];
    };
    mca_btl_base_registration_handle_t *handle;
} window_t;

typedef struct access {
    unsigned from;
    unsigned to;
    size_t local; /* offsets in the two ranks' windows */
    size_t remote;
    size_t size;
    _Atomic unsigned completions;
    _Atomic int status;
    void (*on_completion)(const struct access *access); /* optional */
} access_t;

extern window_t *windows;

/* For a started world. A flush progresses the other ranks too, through OPAL. */
void windows_open(void);
void windows_close(void);

mca_btl_base_module_t *osc_of(unsigned rank);
struct mca_btl_base_endpoint_t *osc_endpoint_of(unsigned from, unsigned to);

void access_put(access_t *access);
void access_get(access_t *access);

/* `op` is an mca_btl_base_atomic_op_t, or COMPARE_AND_SWAP. These return the BTL's status. */
int access_fetch(access_t *access, int op, uint64_t operand, uint64_t compare);
int access_try_update(access_t *access, int op, uint64_t operand);

/* Progresses until the update is accepted, as osc/rdma does. */
int access_update(access_t *access, int op, uint64_t operand);

void access_flush(unsigned rank);

/* Every atomic of both sizes, against plain C, from one rank on another's window. */
void check_each_atomic(unsigned from, unsigned to);

/* All ranks add to two halves of one word of the owner's, and to a whole one, many at a time. */
void check_contended_atomics(unsigned owner);

#endif
