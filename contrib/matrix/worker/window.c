/* SPDX-License-Identifier: BSD-3-Clause */
#include "window.h"

void window_open(window_t *window, mca_btl_base_module_t *btl, void *base, size_t size)
{
    const uint64_t address = (uintptr_t) base;
    const size_t handle_size = btl->btl_registration_handle_size;
    share_t share = {.length = sizeof(address) + handle_size};

    window->btl = btl;
    window->handle = btl->btl_register_mem(btl, MCA_BTL_ENDPOINT_ANY, base, size,
                                           MCA_BTL_REG_FLAG_ACCESS_ANY);
    if (NULL == window->handle) {
        worker_conclude(
            FAILED, "cannot register %zu bytes; check the locked-memory limit (ulimit -l)", size);
    }
    memcpy(share.bytes, &address, sizeof(address));
    memcpy(share.bytes + sizeof(address), window->handle, handle_size);
    worker_swap(&share, fabric_progress);
    if (sizeof(address) + handle_size != share.length) {
        worker_conclude(FAILED, "the other side's memory handle has another size; install the same "
                                "Trident release on both hosts");
    }
    memcpy(&window->remote_base, share.bytes, sizeof(address));
    window->remote_handle = memcpy(worker_allocate(handle_size), share.bytes + sizeof(address),
                                   handle_size);
}

void window_close(window_t *window)
{
    window->btl->btl_deregister_mem(window->btl, window->handle);
}

void window_count_completion(TRI_UNUSED mca_btl_base_module_t *btl,
                             TRI_UNUSED struct mca_btl_base_endpoint_t *endpoint,
                             TRI_UNUSED void *local,
                             TRI_UNUSED mca_btl_base_registration_handle_t *handle,
                             TRI_UNUSED void *context, void *completed, int status)
{
    fabric_require("a one-sided operation", status);
    atomic_fetch_add((atomic_size_t *) completed, 1);
}

const char *window_remark(uint64_t operations, uint64_t in_software)
{
    if (0 == in_software) {
        return "by the transport";
    }
    return in_software >= operations ? "by messages" : "partly by messages";
}
