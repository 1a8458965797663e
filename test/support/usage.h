/* SPDX-License-Identifier: BSD-3-Clause */
/* What this process holds, as malloc and the kernel count it. */
#ifndef TEST_USAGE_H
#define TEST_USAGE_H

#include <stdint.h>

/* Bytes that malloc has handed out, with its own overhead. A sanitizer's malloc is not counted. */
int64_t usage_heap(void);

int64_t usage_resident(void);

/* Bytes registered with an RDMA device. */
int64_t usage_pinned(void);

/* Bytes of writable mappings that are shared, whether touched or not. */
int64_t usage_shared(void);

int64_t usage_mappings(void);
int64_t usage_descriptors(void);

#endif
