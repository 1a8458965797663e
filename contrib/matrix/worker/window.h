/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory that each side opens to the other. */
#ifndef MATRIX_WINDOW_H
#define MATRIX_WINDOW_H

#include "fabric.h"

typedef struct window {
    mca_btl_base_module_t *btl;
    mca_btl_base_registration_handle_t *handle;
    uint64_t remote_base;
    mca_btl_base_registration_handle_t *remote_handle;
} window_t;

void window_open(window_t *window, mca_btl_base_module_t *btl, void *base, size_t size);
void window_close(window_t *window);

/* The callback of a put, a get or an atomic. Its data is an atomic_size_t to count in. */
void window_count_completion(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                             void *local, mca_btl_base_registration_handle_t *handle, void *context,
                             void *completed, int status);

const char *window_remark(uint64_t operations, uint64_t in_software);

#endif
