/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What containers separate between two processes of one host.
 *
 * A rank can try only its own way into a peer, and the way back may differ. So each publishes what
 * decides both ways, and the two compare the same numbers.
 */
#ifndef TRI_ISOLATION_H
#define TRI_ISOLATION_H

#include "../wire.h"

#define TRI_SHARES(kind) (1U << TRI_ISOLATION_##kind)

/* What two processes must share to open each other's files in /dev/shm. */
#define TRI_SHARES_DEV_SHM (TRI_SHARES(DEV_SHM) | TRI_SHARES(USER))

/* And to use process_vm_readv on each other, or each other's descriptors in /proc. */
#define TRI_SHARES_PROCESS_ACCESS \
    (TRI_SHARES(USER_NAMESPACE) | TRI_SHARES(PID_NAMESPACE) | TRI_SHARES(USER) | TRI_SHARES(PTRACE))

void tri_isolation_read(uint32_t isolation[TRI_ISOLATION_KINDS]);

/* A bit for each kind that separates the two. */
unsigned tri_isolation_between(const tri_card_header_t *a, const tri_card_header_t *b);

/* The first kind among the bits, in words that follow "two ranks which". */
const char *tri_isolation_describe(unsigned kinds);

#endif
