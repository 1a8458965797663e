/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Barriers for memory that a peer reads or writes by RDMA while we poll it. On Arm, C11's fences
 * order accesses only among the processors, and a card lies outside that domain.
 */
#ifndef TRI_IB_BARRIERS_H
#define TRI_IB_BARRIERS_H

#include <stdatomic.h>

#include "opal/mca/common/trident/util/base.h"

/* Keeps later accesses behind the loads that found the card's write. */
TRI_INLINE void tri_ib_acquire_barrier(void)
{
#ifdef __aarch64__
    __asm__ volatile("dmb oshld" ::: "memory");
#else
    atomic_thread_fence(memory_order_acquire);
#endif
}

/* For a store that a post follows: lets the card see it before any load that follows the post. A
 * doorbell does that on x86. Elsewhere it orders only stores. */
TRI_INLINE void tri_ib_store_load_barrier(void)
{
#if defined(__aarch64__)
    __asm__ volatile("dmb osh" ::: "memory");
#elif defined(__x86_64__)
    atomic_signal_fence(memory_order_seq_cst);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif
