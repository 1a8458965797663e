/* SPDX-License-Identifier: BSD-3-Clause */
/* Registered memory: our buffers and the user's. */
#include <errno.h>
#include <unistd.h>

#include "btl_openib.h"
#include "opal/util/sys_limits.h"

enum {
    PEER_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

static size_t page_size(void)
{
    return (size_t) opal_getpagesize();
}

/* The kernel pins whole pages, and counts a page again for each registration that touches it. */
size_t tri_ib_block_size(size_t size)
{
    return (size + page_size() - 1) / page_size() * page_size();
}

static size_t stride_of(size_t size)
{
    const size_t line = tri_cache_line_size();

    return (size + line - 1) / line * line;
}

size_t tri_ib_buffers_filling_pages(size_t size, size_t count)
{
    return tri_ib_block_size(stride_of(size) * count) / stride_of(size);
}

/* PCIe may then reorder the card's writes, which some processors need for full bandwidth. They are
 * all in place by a completion or a read. Memory that is polled, such as a window, must be strict.
 */
static int relaxed_ordering(const tri_ib_module_t *module)
{
    return module->params.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0;
}

static tri_ib_block_t *add_block(tri_ib_context_t *context, size_t size, size_t count, int access)
{
    const size_t total = tri_ib_block_size(size);
    tri_ib_block_t *block = calloc(1, sizeof(*block) + count * sizeof(tri_ib_buffer_t));
    int error = ENOMEM;

    if (NULL == block) {
        goto fail;
    }
    void *memory = aligned_alloc(page_size(), total);
    if (NULL == memory) {
        goto free_block;
    }
    block->mr = ibv_reg_mr(context->module->pd, memory, total, access);
    if (NULL == block->mr) {
        error = tri_ib_pinning_error(errno, total);
        goto free_memory;
    }
    block->next = context->blocks;
    context->blocks = block;
    context->uncounted_memory += total;
    return block;

free_memory:
    free(memory);
free_block:
    free(block);
fail:
    errno = error;
    return NULL;
}

/* Registers new buffers and returns them as a list. */
tri_ib_buffer_t *tri_ib_buffers_add(tri_ib_context_t *context, size_t size, size_t count)
{
    const size_t stride = stride_of(size);
    const bool is_bulk = size > tri_ib_buffer_size(context, TRI_LANE_MESSAGES);
    const int access = IBV_ACCESS_LOCAL_WRITE | (is_bulk ? relaxed_ordering(context->module) : 0);
    tri_ib_block_t *block = add_block(context, stride * count, count, access);

    if (NULL == block) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        block->buffers[i] = (tri_ib_buffer_t){.next = i + 1 < count ? &block->buffers[i + 1] : NULL,
                                              .data = (char *) block->mr->addr + i * stride,
                                              .lkey = block->mr->lkey};
    }
    return block->buffers;
}

/* Registers zeroed memory that peers may write and read. */
const struct ibv_mr *tri_ib_writable_add(tri_ib_context_t *context, size_t size)
{
    const tri_ib_block_t *block = add_block(context, size, 0, PEER_ACCESS);

    if (NULL == block) {
        return NULL;
    }
    memset(block->mr->addr, 0, tri_ib_block_size(size));
    return block->mr;
}

tri_ib_ctrl_t *tri_ib_ctrl_take(tri_ib_context_t *context)
{
    if (0 == context->free_ctrl_count) {
        const struct ibv_mr *mr = tri_ib_writable_add(context, page_size());
        if (NULL == mr) {
            return NULL;
        }
        context->ctrl_mr = mr;
        context->free_ctrl = mr->addr;
        context->free_ctrl_count = page_size() / sizeof(tri_ib_ctrl_t);
    }
    context->free_ctrl_count--;
    return context->free_ctrl++;
}

void tri_ib_writable_free(tri_ib_context_t *context, const struct ibv_mr *mr)
{
    tri_ib_block_t **at = &context->blocks;

    while (mr != (*at)->mr) {
        at = &(*at)->next;
    }
    tri_ib_block_t *block = *at;
    void *memory = mr->addr;

    *at = block->next;
    context->uncounted_memory -= mr->length;
    ibv_dereg_mr(block->mr);
    free(memory);
    free(block);
}

/* Frees all the buffers that one call of tri_ib_buffers_add returned. */
void tri_ib_buffers_free(tri_ib_context_t *context, tri_ib_buffer_t *first)
{
    tri_ib_writable_free(context, tri_container_of(first, tri_ib_block_t, buffers)->mr);
}

void tri_ib_blocks_free(tri_ib_context_t *context)
{
    while (NULL != context->blocks) {
        tri_ib_writable_free(context, context->blocks->mr);
    }
}

static int access_flags(const tri_ib_module_t *module, uint32_t access)
{
    /* On iWARP the answer to a read arrives as a write. */
    const uint32_t written_by_peer = MCA_BTL_REG_FLAG_REMOTE_WRITE
                                     | (module->port.is_iwarp ? MCA_BTL_REG_FLAG_LOCAL_WRITE : 0);
    const bool has_atomics = (access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC)
                             && tri_device_has_atomics(&module->core);
    /* Only one-sided communication asks for atomics. */
    int flags = access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? 0 : relaxed_ordering(module);

    /* Set only the flags that were requested, because a send buffer may be read-only memory. */
    if (access & MCA_BTL_REG_FLAG_LOCAL_WRITE) {
        flags |= IBV_ACCESS_LOCAL_WRITE;
    }
    if (access & MCA_BTL_REG_FLAG_REMOTE_READ) {
        flags |= IBV_ACCESS_REMOTE_READ;
    }
    if (access & written_by_peer) {
        flags |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    }
    if (has_atomics) {
        flags |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return flags;
}

tri_status_t tri_ib_register(tri_device_t *core, void *base, size_t size, uint32_t access,
                             tri_mr_t *mr)
{
    tri_ib_module_t *module = tri_ib_module_of(core);
    struct ibv_mr *region = ibv_reg_mr(module->pd, base, size, access_flags(module, access));

    if (NULL == region) {
        return tri_ib_is_temporary(errno) ? TRI_AGAIN : TRI_FAILED;
    }
    mr->handle = region;
    memcpy(mr->rkey, &region->rkey, sizeof(region->rkey));
    return TRI_OK;
}

/* Call once max_inline is known. No attribute tells whether a registration will work. */
void tri_ib_describe_accelerator(tri_ib_module_t *module)
{
    /* mlx5 may put a reply of this size in the completion, for its library to copy out. */
    const size_t scattered_max = 64;
    tri_caps_t *caps = &module->core.caps;

    caps->registers_accelerator = TRI_MEMORY_HOST
                                  != tri_accelerator_for_rdma(module->core.component);
    caps->atomics_reach_accelerator = true;
    caps->max_inline_rma = tri_max(module->max_inline, scattered_max);
}

/* A peer-memory module takes the address as it is. It is tried first because, unlike a dma-buf,
 * it lets go of memory as soon as that is freed. */
tri_status_t tri_ib_register_accelerator(tri_device_t *core, const tri_memory_t *memory, void *base,
                                         size_t size, uint32_t access, tri_mr_t *mr)
{
    tri_ib_module_t *module = tri_ib_module_of(core);
    const tri_status_t by_address = tri_ib_register(core, base, size, access, mr);
    uint64_t offset = 0;

    if (TRI_OK == by_address) {
        return TRI_OK;
    }
    const int dma_buf = tri_memory_export(memory, base, size, &offset);
    if (dma_buf < 0) {
        return by_address;
    }
    struct ibv_mr *region = ibv_reg_dmabuf_mr(module->pd, offset, size, (uintptr_t) base, dma_buf,
                                              access_flags(module, access));
    const int error = errno;

    close(dma_buf);
    if (NULL == region) {
        return tri_ib_is_temporary(error) ? TRI_AGAIN : by_address;
    }
    mr->handle = region;
    memcpy(mr->rkey, &region->rkey, sizeof(region->rkey));
    return TRI_OK;
}

void tri_ib_deregister(TRI_UNUSED tri_device_t *core, tri_mr_t *mr)
{
    ibv_dereg_mr(mr->handle);
}
