/* SPDX-License-Identifier: BSD-3-Clause */
#include "opal_config.h"

#include "simulated_accelerator.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ADDRESS_SPACE = 64 << 20, ALLOCATIONS_MAX = 256 };

static char *address_space;
static allocation_t allocations[ALLOCATIONS_MAX];
static atomic_size_t allocation_count;
static atomic_int registrations;

void simulated_violation(const char *condition)
{
    fprintf(stderr, "the simulated accelerator requires %s\n", condition);
    abort();
}

bool simulated_setting_is(const char *variable, const char *value)
{
    const char *setting = getenv(variable);

    return NULL != setting && 0 == strcmp(setting, value);
}

void *simulated_real(const char *library, const char *name)
{
    void *function = dlsym(dlopen(library, RTLD_LAZY), name);

    REQUIRE(NULL != function);
    return function;
}

static size_t page_size(void)
{
    return (size_t) sysconf(_SC_PAGESIZE);
}

static allocation_t *allocate(size_t offset, size_t size)
{
    const size_t skew = offset % page_size();
    char *pages = mmap(NULL, skew + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                       0);
    const size_t index = allocation_count;

    REQUIRE(NULL != address_space && offset + size <= ADDRESS_SPACE);
    REQUIRE(MAP_FAILED != pages && index < ALLOCATIONS_MAX);
    allocations[index] = (allocation_t){
        .memory = address_space + offset, .view = pages + skew, .size = size, .id = index + 1};
    allocation_count++;
    return &allocations[index];
}

/* The view stays, so a stale registration moves the wrong bytes as it would on a GPU. */
static void release(allocation_t *allocation)
{
    allocation->is_freed = true;
}

static simulated_accelerator_t simulated = {.allocate = allocate, .release = release};

simulated_accelerator_t *simulated_accelerator(void)
{
    return &simulated;
}

bool simulated_owns(const void *address)
{
    return NULL != address_space && (uintptr_t) address - (uintptr_t) address_space < ADDRESS_SPACE;
}

/* Returns the allocation that holds the range once it is widened to this alignment, or NULL. */
static allocation_t *find(const void *base, size_t size, size_t alignment)
{
    for (size_t i = 0; simulated_owns(base) && i < allocation_count; i++) {
        allocation_t *each = &allocations[i];
        const uintptr_t start = (uintptr_t) each->memory / alignment * alignment;
        const uintptr_t end = ((uintptr_t) each->memory + each->size + alignment - 1) / alignment
                              * alignment;

        if (!each->is_freed && start <= (uintptr_t) base && (uintptr_t) base + size <= end) {
            return each;
        }
    }
    return NULL;
}

allocation_t *simulated_pages(const void *base, size_t size)
{
    allocation_t *allocation = find(base, size, page_size());

    REQUIRE(NULL != allocation);
    return allocation;
}

char *simulated_view(const allocation_t *allocation, const void *address)
{
    return allocation->view + ((const char *) address - allocation->memory);
}

int simulated_pin(allocation_t *allocation)
{
    REQUIRE(!allocation->is_unified);
    simulated.registration_attempts++;
    if (0 != simulated.refusal) {
        return simulated.refusal;
    }
    if (0 != simulated.max_registrations && registrations >= simulated.max_registrations) {
        return ENOMEM;
    }
    registrations++;
    allocation->registrations++;
    return 0;
}

void simulated_unpin(allocation_t *allocation)
{
    registrations--;
    allocation->registrations--;
}

#if OPAL_MAJOR_VERSION >= 5
#include "opal/constants.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/threads/thread_usage.h"

/* Returns the allocation at this address, or NULL. */
static allocation_t *look_up(const void *address)
{
    REQUIRE(opal_using_threads() || getpid() == gettid());
    return find(address, 1, 1);
}

static int check_address(const void *address, int *device, uint64_t *flags)
{
    const allocation_t *allocation = look_up(address);

    *device = NULL != allocation ? SIMULATED_DEVICE : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = NULL != allocation && allocation->is_unified ? MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY
                                                          : 0;
    return NULL != allocation;
}

/* Returns where the CPU finds the address, and shortens *size to what follows it there. */
static char *reach(const char *address, size_t *size)
{
    const allocation_t *allocation = look_up(address);

    if (NULL == allocation) {
        return (char *) (uintptr_t) address;
    }
    const size_t left = (size_t) (allocation->memory + allocation->size - address);
    *size = left < *size ? left : *size;
    return simulated_view(allocation, address);
}

/* A buffer may span allocations that adjoin, as mapped virtual memory does. */
static int copy(int to_device, int from_device, void *to, const void *from, size_t size,
                opal_accelerator_transfer_type_t type)
{
    (void) to_device;
    (void) from_device;
    (void) type;
    if (simulated.refuses_copies) {
        return OPAL_ERROR;
    }
    simulated.copies++;
    for (size_t done = 0; done < size;) {
        size_t piece = size - done;
        char *destination = reach((char *) to + done, &piece);
        const char *source = reach((const char *) from + done, &piece);

        memmove(destination, source, piece);
        done += piece;
    }
    return OPAL_SUCCESS;
}

/* For these two, Open MPI's CUDA component prints an error if the address is not allocated. */
static int get_address_range(int device, const void *address, void **base, size_t *size)
{
    const allocation_t *allocation = look_up(address);

    (void) device;
    REQUIRE(NULL != allocation);
    *base = allocation->memory;
    *size = allocation->size;
    return OPAL_SUCCESS;
}

static int get_buffer_id(int device, const void *address, opal_accelerator_buffer_id_t *id)
{
    const allocation_t *allocation = look_up(address);

    (void) device;
    REQUIRE(NULL != allocation);
    *id = simulated.hides_ids ? 0 : allocation->id;
    return OPAL_SUCCESS;
}

/* The null component's streams and events stay. */
EXPORTED int opal_accelerator_base_select(void)
{
    const __typeof__(&opal_accelerator_base_select) real = dlsym(RTLD_NEXT, __func__);
    const char *name = getenv("TEST_ACCELERATOR");
    const int rc = real();

    address_space = mmap(NULL, ADDRESS_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(MAP_FAILED != address_space && NULL != name);
    snprintf(opal_accelerator_base_selected_component.base_version.mca_component_name,
             MCA_BASE_MAX_COMPONENT_NAME_LEN, "%s", name);
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = copy;
    opal_accelerator.mem_move = copy;
    opal_accelerator.get_address_range = get_address_range;
    opal_accelerator.get_buffer_id = get_buffer_id;
    return rc;
}
#endif
