/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Lets a verbs device register the simulated accelerator's memory. The device gets the view under
 * the accelerator's address, so work requests pass unchanged, and one that goes inline faults.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "simulated_accelerator.h"

#undef ibv_reg_mr
#define REAL(function) ((__typeof__(&(function))) simulated_real("libibverbs.so.1", #function))

enum { REGIONS_MAX = 256, CUDA_HANDLE_DMA_BUF = 1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t region_count;
static struct region {
    struct ibv_mr *mr;
    allocation_t *allocation;
} regions[REGIONS_MAX];

static struct ibv_mr *register_view(struct ibv_pd *pd, const void *base, size_t size,
                                    unsigned access)
{
    allocation_t *allocation = simulated_pages(base, size);
    const int refusal = simulated_pin(allocation);

    if (0 != refusal) {
        errno = refusal;
        return NULL;
    }
    struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, simulated_view(allocation, base), size,
                                               (uintptr_t) base, access);
    pthread_mutex_lock(&lock);
    REQUIRE(NULL != mr && region_count < REGIONS_MAX);
    regions[region_count++] = (struct region){mr, allocation};
    pthread_mutex_unlock(&lock);
    return mr;
}

/* Without a peer-memory module, the kernel refuses the address. */
EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned access)
{
    if (!simulated_owns(addr) || simulated_setting_is("TEST_REGISTERS_BY", "dma-buf")
        || simulated_setting_is("TEST_REGISTERS_BY", "")) {
        return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
    }
    REQUIRE((uintptr_t) addr == iova);
    return register_view(pd, addr, length, access);
}

EXPORTED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t) addr, (unsigned) access);
}

/* The real registration stays, because Soft-RoCE may repeat a read that has completed. */
EXPORTED int ibv_dereg_mr(struct ibv_mr *mr)
{
    allocation_t *allocation = NULL;

    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < region_count; i++) {
        if (mr == regions[i].mr) {
            allocation = regions[i].allocation;
            regions[i].allocation = NULL;
            REQUIRE(NULL != allocation);
        }
    }
    pthread_mutex_unlock(&lock);
    if (NULL == allocation) {
        return REAL(ibv_dereg_mr)(mr);
    }
    simulated_unpin(allocation);
    return 0;
}

/* Every registration must have been given up by now. */
EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < region_count; i++) {
        if (NULL != regions[i].mr && pd == regions[i].mr->pd) {
            REQUIRE(NULL == regions[i].allocation);
            REAL(ibv_dereg_mr)(regions[i].mr);
            regions[i].mr = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return REAL(ibv_dealloc_pd)(pd);
}

/* ---- dma-buf. The tests link this library to the names of the runtimes. ---- */

/* What a descriptor reads as. */
typedef struct dma_buf {
    uintptr_t base;
    size_t size;
} dma_buf_t;

EXPORTED int cuMemGetHandleForAddressRange(void *descriptor, unsigned long long base, size_t size,
                                           int kind, unsigned long long flags);
EXPORTED int hsa_amd_portable_export_dmabuf(const void *base, size_t size, int *descriptor,
                                            uint64_t *offset);

static int export(dma_buf_t buffer)
{
    static int last = -1;
    static struct stat last_status;
    struct stat status;

    const bool last_is_open = 0 == fstat(last, &status) && last_status.st_dev == status.st_dev
                              && last_status.st_ino == status.st_ino;
    REQUIRE(!last_is_open);
    last = memfd_create("dma-buf", MFD_CLOEXEC);
    REQUIRE(sizeof(buffer) == write(last, &buffer, sizeof(buffer)));
    REQUIRE(0 == fstat(last, &last_status));
    return last;
}

int cuMemGetHandleForAddressRange(void *descriptor, unsigned long long base, size_t size, int kind,
                                  unsigned long long flags)
{
    REQUIRE(simulated_setting_is("TEST_ACCELERATOR", "cuda"));
    REQUIRE(CUDA_HANDLE_DMA_BUF == kind && 0 == flags);
    REQUIRE(0 == (base | size) % (size_t) sysconf(_SC_PAGESIZE));
    *(int *) descriptor = export((dma_buf_t){base, size});
    return 0;
}

/* ROCm exports the whole allocation. */
int hsa_amd_portable_export_dmabuf(const void *base, size_t size, int *descriptor, uint64_t *offset)
{
    const size_t page = (size_t) sysconf(_SC_PAGESIZE);
    const uintptr_t start = (uintptr_t) simulated_pages(base, size)->memory / page * page;

    REQUIRE(simulated_setting_is("TEST_ACCELERATOR", "rocm"));
    *offset = (uintptr_t) base - start;
    *descriptor = export((dma_buf_t){start, *offset + size});
    return 0;
}

EXPORTED struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                          uint64_t iova, int fd, int access)
{
    dma_buf_t buffer;

    if (!simulated_setting_is("TEST_REGISTERS_BY", "dma-buf")) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    REQUIRE(sizeof(buffer) == pread(fd, &buffer, sizeof(buffer), 0));
    REQUIRE(buffer.base + offset == iova && offset + length <= buffer.size);
    return register_view(pd, (void *) (uintptr_t) iova, length, (unsigned) access);
}
