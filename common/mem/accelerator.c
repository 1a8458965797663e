/* SPDX-License-Identifier: BSD-3-Clause */
/* What kind of memory an address names, and what an accelerator's runtime says of it. */
#include <dlfcn.h>

#include "mem.h"
#include "opal/util/sys_limits.h"

/* No runtime aligns an allocation less strictly. */
enum { ALLOCATION_ALIGNMENT = 256 };

static tri_memory_type_t selected_type(void)
{
    static const char *const names[] = {[TRI_MEMORY_HOST] = "null",
                                        [TRI_MEMORY_CUDA] = "cuda",
                                        [TRI_MEMORY_ROCM] = "rocm",
                                        [TRI_MEMORY_ZE] = "ze"};

    for (size_t type = 0; type < tri_count_of(names); type++) {
        if (0 == strcmp(tri_accelerator_name(), names[type])) {
            return (tri_memory_type_t) type;
        }
    }
    return TRI_MEMORY_OTHER;
}

bool tri_has_accelerator(void)
{
    return '\0' != tri_accelerator_name()[0] && TRI_MEMORY_HOST != selected_type();
}

tri_memory_type_t tri_accelerator_for_rdma(const tri_component_t *component)
{
    const tri_settings_t *settings = &component->settings;
    const tri_memory_type_t type = selected_type();

    if (!settings->accelerator_rdma || settings->software_rma || TRI_MEMORY_OTHER == type) {
        return TRI_MEMORY_HOST;
    }
    return type;
}

tri_memory_t tri_memory_on_accelerator(const void *address, int device, bool is_unified)
{
    const tri_memory_type_t type = selected_type();

    /* Unified memory moves between the host and the accelerator, and so cannot be pinned. */
    return (tri_memory_t){.type = is_unified || TRI_MEMORY_HOST == type ? TRI_MEMORY_OTHER : type,
                          .device = device,
                          .address = address};
}

tri_memory_t tri_memory_of_widened(const void *base, size_t size)
{
    const size_t page = (size_t) opal_getpagesize();
    const bool may_be_widened = size > 0 && 0 == ((uintptr_t) base | size) % page
                                && TRI_MEMORY_HOST != selected_type();
    tri_memory_t memory = {.type = TRI_MEMORY_HOST};

    for (size_t offset = ALLOCATION_ALIGNMENT;
         may_be_widened && TRI_MEMORY_HOST == memory.type && offset < page;
         offset += ALLOCATION_ALIGNMENT) {
        memory = tri_memory_of((const char *) base + offset, size - offset);
    }
    return memory;
}

bool tri_memory_allocation_id(const tri_memory_t *memory, const void *base, size_t size,
                              uint64_t *id)
{
    const size_t page = (size_t) opal_getpagesize();
    void *start = NULL;
    size_t length = 0;

    if (!tri_accelerator_allocation(memory->device, memory->address, &start, &length)) {
        return false;
    }
    const uintptr_t end_of_pages = ((uintptr_t) start + length + page - 1) / page * page;
    return (uintptr_t) base + size <= end_of_pages
           && tri_accelerator_buffer_id(memory->device, memory->address, id);
}

bool tri_memory_is_allocated(const tri_memory_t *memory, uint64_t id)
{
    uint64_t current = 0;

    /* Asking for the id of freed memory would print an error. */
    return tri_is_on_accelerator(memory->address)
           && tri_accelerator_buffer_id(memory->device, memory->address, &current) && id == current;
}

/* ---- dma-buf, which Open MPI's accelerator framework does not offer ---- */

/* cuMemGetHandleForAddressRange and hsa_amd_portable_export_dmabuf. Both return 0 for success. */
typedef int (*cuda_export_fn_t)(void *descriptor, unsigned long long base, size_t size, int kind,
                                unsigned long long flags);
typedef int (*rocm_export_fn_t)(const void *base, size_t size, int *descriptor, uint64_t *offset);

enum { CUDA_HANDLE_DMA_BUF = 1 };

static int export_from_cuda(void *library, const void *base, size_t size, uint64_t *offset)
{
    const cuda_export_fn_t export = dlsym(library, "cuMemGetHandleForAddressRange");
    int descriptor = -1;

    if (NULL == export
        || 0 != export(&descriptor, (uintptr_t) base, size, CUDA_HANDLE_DMA_BUF, 0)) {
        return -1;
    }
    *offset = 0;
    return descriptor;
}

static int export_from_rocm(void *library, const void *base, size_t size, uint64_t *offset)
{
    const rocm_export_fn_t export = dlsym(library, "hsa_amd_portable_export_dmabuf");
    int descriptor = -1;

    if (NULL == export || 0 != export(base, size, &descriptor, offset)) {
        return -1;
    }
    return descriptor;
}

int tri_memory_export(const tri_memory_t *memory, const void *base, size_t size, uint64_t *offset)
{
    static const struct exporter {
        const char *library;
        int (*export)(void *library, const void *base, size_t size, uint64_t *offset);
    } exporters[TRI_MEMORY_OTHER + 1] = {
        [TRI_MEMORY_CUDA] = {"libcuda.so.1", export_from_cuda},
        [TRI_MEMORY_ROCM] = {"libhsa-runtime64.so.1", export_from_rocm},
    };
    const struct exporter *exporter = &exporters[memory->type];

    if (NULL == exporter->library) {
        return -1;
    }
    /* The runtime that made the memory is loaded already. */
    void *library = dlopen(exporter->library, RTLD_LAZY | RTLD_NOLOAD);
    if (NULL == library) {
        return -1;
    }
    const int descriptor = exporter->export(library, base, size, offset);
    dlclose(library);
    return descriptor;
}
