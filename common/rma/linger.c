/* SPDX-License-Identifier: BSD-3-Clause */
#include "linger.h"

#include <unistd.h>

#include "../transport.h"

enum { COUNT_MAX = 256 };

/* The latest stays whatever its size. */
#define BYTES_MAX (128 * TRI_MIB)

typedef struct tri_linger {
    size_t first;
    size_t count;
    size_t bytes;
    tri_mr_t mrs[COUNT_MAX];
    size_t sizes[COUNT_MAX];
} linger_t;

void tri_linger_open(tri_module_t *module)
{
    if (TRI_MEDIUM_RDMA == module->caps.medium && 0 == access("/sys/module/rdma_rxe", F_OK)) {
        module->linger = calloc(1, sizeof(linger_t));
    }
}

void tri_linger_close(tri_module_t *module)
{
    while (tri_linger_evict(module)) {
    }
    free(module->linger);
    module->linger = NULL;
}

static void deregister(tri_module_t *module, tri_mr_t *mr, size_t size)
{
    module->registered_bytes -= size;
    module->transport->dereg(module, mr);
}

bool tri_linger_evict(tri_module_t *module)
{
    linger_t *linger = module->linger;

    if (NULL == linger || 0 == linger->count) {
        return false;
    }
    const size_t oldest = linger->first;
    linger->first = (oldest + 1) % COUNT_MAX;
    linger->count--;
    linger->bytes -= linger->sizes[oldest];
    deregister(module, &linger->mrs[oldest], linger->sizes[oldest]);
    return true;
}

void tri_linger_deregister(tri_module_t *module, tri_mr_t *mr, size_t size, bool peers_could_read)
{
    linger_t *linger = module->linger;

    if (NULL == linger || !peers_could_read) {
        deregister(module, mr, size);
        return;
    }
    while ((COUNT_MAX == linger->count || linger->bytes + size > BYTES_MAX)
           && tri_linger_evict(module)) {
    }
    const size_t slot = (linger->first + linger->count++) % COUNT_MAX;
    linger->mrs[slot] = *mr;
    linger->sizes[slot] = size;
    linger->bytes += size;
}
