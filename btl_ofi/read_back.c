/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes a put visible where the provider completes a write once the target's card has it. The data
 * may then still be on its way to memory. A read through the same card cannot pass it, so the put
 * completes only when its last byte has been read back.
 *
 * The read follows the write's completion, because ofi_rxm promises no order between the two.
 */
#include "btl_ofi.h"

enum { READ_BACKS_MAX = 256 };

int tri_ofi_read_backs_open(tri_ofi_context_t *context)
{
    tri_ofi_read_backs_t *set = &context->read_backs;
    const size_t count = tri_min(context->send_slots, READ_BACKS_MAX);

    set->all = calloc(count, sizeof(*set->all));
    if (NULL == set->all) {
        return -FI_ENOMEM;
    }
    for (; set->count < count; set->count++) {
        set->all[set->count].next = set->free;
        set->free = &set->all[set->count];
    }
    context->core.counters.memory += count * sizeof(*set->all);
    return tri_ofi_mr_open(tri_ofi_module_of(context->core.device), set->all,
                           count * sizeof(*set->all), FI_READ, &set->mr);
}

void *tri_ofi_read_back_prepare(tri_ofi_context_t *context, tri_request_t *request,
                                const struct fi_rma_iov *target)
{
    tri_ofi_read_back_t *read_back = context->read_backs.free;

    tri_assert(target->len > 0);
    read_back->request = request;
    read_back->address = target->addr + target->len - 1;
    read_back->key = target->key;
    read_back->is_reading = false;
    return read_back;
}

void tri_ofi_read_back_commit(tri_ofi_context_t *context)
{
    context->read_backs.free = context->read_backs.free->next;
}

tri_request_t *tri_ofi_read_back_release(tri_ofi_context_t *context, tri_ofi_read_back_t *read_back)
{
    read_back->next = context->read_backs.free;
    context->read_backs.free = read_back;
    context->send_slots++;
    return read_back->request;
}

/* The read keeps the write's send slot. */
static void read_back_post(tri_ofi_context_t *context, tri_ofi_read_back_t *read_back)
{
    tri_link_t *link = read_back->request->link;
    const ssize_t rc = fi_read(context->endpoint, &read_back->byte, sizeof(read_back->byte),
                               context->read_backs.mr.descriptor, tri_ofi_address_of(link),
                               read_back->address, read_back->key, read_back);

    if (-FI_EAGAIN == rc) {
        read_back->next = context->read_backs.unposted;
        context->read_backs.unposted = read_back;
        context->polls_to_rare_work = 1;
    } else if (0 != rc) {
        (void) tri_ofi_post_failed(link, "fi_read", rc);
        tri_request_complete(tri_ofi_read_back_release(context, read_back), OPAL_ERR_UNREACH);
    }
}

void tri_ofi_read_back_advance(tri_ofi_context_t *context, tri_ofi_read_back_t *read_back)
{
    if (read_back->is_reading) {
        tri_request_complete(tri_ofi_read_back_release(context, read_back), OPAL_SUCCESS);
    } else {
        read_back->is_reading = true;
        read_back_post(context, read_back);
    }
}

void tri_ofi_read_backs_retry(tri_ofi_context_t *context)
{
    tri_ofi_read_back_t *read_back = context->read_backs.unposted;

    context->read_backs.unposted = NULL;
    for (tri_ofi_read_back_t *next; NULL != read_back; read_back = next) {
        next = read_back->next;
        read_back_post(context, read_back);
    }
}
