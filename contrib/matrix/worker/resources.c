/* SPDX-License-Identifier: BSD-3-Clause */
/* A resource case: as many objects at once as the device claims, up to the cap. */
#include <sys/resource.h>
#include <unistd.h>

#include "fabric.h"

/* An endpoint of ofi_rxm takes tens of MiB, and a test must not drive its host out of memory. */
enum { MEMORY_SHARES = 16 };

static size_t peak_memory(void)
{
    struct rusage usage = {.ru_maxrss = 0};

    (void) getrusage(RUSAGE_SELF, &usage);
    return (size_t) usage.ru_maxrss * TRI_KIB;
}

/* Returns the number opened, and says what ended it early. */
static size_t open_all(const resource_t *resource, stock_t *stock, void **objects,
                       problem_t *shortfall)
{
    const size_t budget = (size_t) sysconf(_SC_PHYS_PAGES) * (size_t) sysconf(_SC_PAGESIZE)
                          / MEMORY_SHARES;
    const size_t before = peak_memory();

    for (size_t opened = 0; opened < stock->wanted; opened++) {
        if (peak_memory() - before > budget) {
            problem_set(shortfall, "; they took the %zu MiB of memory that a case may use",
                        budget / TRI_MIB);
            return opened;
        }
        objects[opened] = resource->open(stock, opened);
        if (NULL == objects[opened]) {
            problem_set(shortfall, "; the next was refused: %s", stock->refusal);
            return opened;
        }
    }
    return stock->wanted;
}

static void close_all(const resource_t *resource, stock_t *stock, void **objects, size_t count)
{
    bool closed = true;

    while (closed && count > 0) {
        closed = resource->close(stock, objects[--count]);
    }
    if (!closed || (NULL != resource->release && !resource->release(stock))) {
        worker_conclude(FAILED, "cannot close the %s: %s", resource->plural, stock->refusal);
    }
    memset(stock->shared, 0, sizeof(stock->shared));
}

void run_resources(const assignment_t *assignment)
{
    const adapter_t *adapter =
        assignment->installation->libraries[assignment->match.component].adapter;
    const resource_t *resource = &adapter->resources[assignment->trial.operation - OPEN_QUEUES];
    const size_t cap = assignment->trial.cap;
    void **objects = worker_allocate(cap * sizeof(*objects));
    char limit[LABEL_MAX] = "no limit";
    problem_t shortfall = {""};
    size_t claimed = 0;

    fabric_open(assignment);
    if (NULL == resource->claim) {
        worker_conclude(UNSUPPORTED, "trident-matrix has no adapter for the component");
    }
    if (!resource->claim(fabric.module->device, &claimed)) {
        worker_conclude(UNSUPPORTED, "the device has no %s", resource->plural);
    }
    worker_enter(RUNNING);
    stock_t stock = {.module = fabric.module->device,
                     .wanted = 0 != claimed ? tri_min(claimed, cap) : cap};
    const size_t opened = open_all(resource, &stock, objects, &shortfall);

    worker_count(claimed, opened);
    worker_enter(CLOSING);
    close_all(resource, &stock, objects, opened);
    fabric_close();
    if (0 != claimed) {
        snprintf(limit, sizeof(limit), "%zu", claimed);
    }
    /* A device is shared with the other side and with other jobs, so fewer is no fault. */
    worker_conclude(opened > 0 ? PASSED : FAILED, "opened %zu of %zu %s (%s claimed, cap %zu)%s",
                    opened, stock.wanted, resource->plural, limit, cap, shortfall.text);
}
