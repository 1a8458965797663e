/* SPDX-License-Identifier: BSD-3-Clause */
/* A resource case: as many objects at once as the device claims, up to the cap. */
#include "fabric.h"

static size_t open_all(const resource_t *resource, stock_t *stock, void **objects, size_t wanted)
{
    size_t opened = 0;

    while (opened < wanted && NULL != (objects[opened] = resource->open(stock, opened))) {
        opened++;
    }
    return opened;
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

static void describe(char *text, size_t size, const resource_t *resource, const stock_t *stock,
                     size_t claimed, size_t opened, size_t cap)
{
    char limit[LABEL_MAX] = "no limit claimed";

    if (0 != claimed) {
        snprintf(limit, sizeof(limit), "%zu claimed", claimed);
    }
    snprintf(text, size, "opened %zu of %zu %s (%s, cap %zu)%s%s", opened, stock->wanted,
             resource->plural, limit, cap, opened < stock->wanted ? "; the next was refused: " : "",
             opened < stock->wanted ? stock->refusal : "");
}

void run_resources(const assignment_t *assignment)
{
    const adapter_t *adapter =
        assignment->installation->libraries[assignment->match.component].adapter;
    const resource_t *resource = &adapter->resources[assignment->trial.operation - OPEN_QUEUES];
    const size_t cap = assignment->trial.cap;
    void **objects = worker_allocate(cap * sizeof(*objects));
    char account[DETAIL_MAX];
    size_t claimed = 0;

    fabric_open(assignment);
    if (!resource->claim(fabric.module, &claimed)) {
        worker_conclude(UNSUPPORTED, "the device has no %s", resource->plural);
    }
    worker_enter(RUNNING);
    stock_t stock = {.module = fabric.module, .wanted = 0 != claimed ? tri_min(claimed, cap) : cap};
    const size_t opened = open_all(resource, &stock, objects, stock.wanted);

    worker_count(claimed, opened);
    describe(account, sizeof(account), resource, &stock, claimed, opened, cap);
    /* A device is shared with the other side and with other jobs, so fewer is no fault. */
    if (0 == opened) {
        worker_conclude(FAILED, "%s", account);
    }
    worker_enter(CLOSING);
    close_all(resource, &stock, objects, opened);
    fabric_close();
    worker_conclude(PASSED, "%s", account);
}
