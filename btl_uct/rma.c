/* SPDX-License-Identifier: BSD-3-Clause */
/* Put and get, each in the cheapest form that takes its size. */
#include "btl_uct.h"

/* Above this a copy costs more than a completion. */
#define BUFFERED_MAX TRI_KIB

/* The largest size of each form, or 0 if the interface lacks it. */
typedef struct forms {
    size_t max_short;
    size_t max_bcopy;
    size_t min_zcopy;
    size_t max_zcopy;
} forms_t;

#define FORMS_OF(attributes, op, OP)                                                              \
    ((forms_t){                                                                                   \
        (attributes).cap.flags & UCT_IFACE_FLAG_##OP##_SHORT ? (attributes).cap.op.max_short : 0, \
        (attributes).cap.flags & UCT_IFACE_FLAG_##OP##_BCOPY ? (attributes).cap.op.max_bcopy : 0, \
        (attributes).cap.op.min_zcopy,                                                            \
        (attributes).cap.flags & UCT_IFACE_FLAG_##OP##_ZCOPY ? (attributes).cap.op.max_zcopy : 0})

static size_t limit_of(const tri_uct_resource_t *resource, forms_t forms)
{
    const size_t copied = tri_max(forms.max_short, forms.max_bcopy);
    const bool needs_keys = resource->domain_flags & TRI_UCT_NEEDS_KEYS;

    /* A domain that needs keys and cannot register reaches only the memory that it allocated. */
    if ((needs_keys && !(resource->domain_flags & UCT_MD_FLAG_REG))
        || resource->key_size > TRI_RKEY_MAX) {
        return 0;
    }
    const size_t limit = forms.min_zcopy <= 1 || forms.min_zcopy - 1 <= copied
                             ? tri_max(copied, forms.max_zcopy)
                             : copied;
    /* Messages do as well as transfers that are no larger. */
    return limit >= TRI_MIB ? limit : 0;
}

size_t tri_uct_put_limit(const tri_uct_resource_t *resource)
{
    return limit_of(resource, FORMS_OF(resource->attributes, put, PUT));
}

size_t tri_uct_get_limit(const tri_uct_resource_t *resource)
{
    return limit_of(resource, FORMS_OF(resource->attributes, get, GET));
}

static bool is_buffered(forms_t forms, size_t size)
{
    return size <= forms.max_bcopy
           && (size <= BUFFERED_MAX || size < forms.min_zcopy || size > forms.max_zcopy);
}

static uct_iov_t local_iov(const tri_rma_t *rma)
{
    return (uct_iov_t){rma->local, rma->size,
                       NULL != rma->op.mr ? rma->op.mr->handle : UCT_MEM_HANDLE_NULL, 0, 1};
}

static size_t pack(void *buffer, void *argument)
{
    const tri_rma_t *put = argument;

    memcpy(buffer, put->local, put->size);
    return put->size;
}

static void unpack(void *local, const void *data, size_t length)
{
    memcpy(local, data, length);
}

static const uct_iface_attr_t *attributes_of(const tri_uct_conn_t *conn)
{
    return &tri_uct_conn_context(&conn->core)->lanes[TRI_LANE_BULK]->resource.attributes;
}

static tri_status_t post_put(tri_uct_conn_t *conn, tri_rma_t *put, uct_rkey_t rkey)
{
    const forms_t forms = FORMS_OF(*attributes_of(conn), put, PUT);
    const uct_iov_t iov = local_iov(put);

    if (put->size <= forms.max_short) {
        return tri_uct_posted(
            conn, "uct_ep_put_short",
            uct_ep_put_short(conn->ep, put->local, (unsigned) put->size, put->remote, rkey));
    }
    if (is_buffered(forms, put->size)) {
        return tri_uct_posted(
            conn, "uct_ep_put_bcopy",
            tri_uct_status_of(uct_ep_put_bcopy(conn->ep, pack, put, put->remote, rkey)));
    }
    return tri_uct_posted(conn, "uct_ep_put_zcopy",
                          uct_ep_put_zcopy(conn->ep, &iov, 1, put->remote, rkey, NULL));
}

/* A put's own completion says only that its buffer is free. So a run of puts ends in one flush. */
tri_status_t tri_uct_put(tri_conn_t *core, tri_rma_t *first, size_t *count)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(core);
    tri_uct_key_t *key = tri_uct_key_find(conn, first->target.rkey);
    tri_rma_t *last = first;
    size_t taken = 1;

    if (NULL == key || TRI_OK != post_put(conn, first, key->bundle.rkey)) {
        return TRI_AGAIN;
    }
    for (; taken < *count; taken++) {
        tri_rma_t *next = tri_rma_of(last->op.next);

        if (0 != memcmp(next->target.rkey, key->packed, TRI_RKEY_MAX)
            || TRI_OK != post_put(conn, next, key->bundle.rkey)) {
            break;
        }
        last = next;
    }
    *count = taken;
    key->users++;
    tri_uct_request_begin(&last->op, key);
    tri_uct_end_after_flush(&last->op);
    return TRI_OK;
}

static ucs_status_t post_get(tri_uct_conn_t *conn, tri_rma_t *get, uct_rkey_t rkey,
                             uct_completion_t *completion)
{
    const forms_t forms = FORMS_OF(*attributes_of(conn), get, GET);
    const uct_iov_t iov = local_iov(get);

    if (get->size <= forms.max_short) {
        return uct_ep_get_short(conn->ep, get->local, (unsigned) get->size, get->remote, rkey);
    }
    if (is_buffered(forms, get->size)) {
        return uct_ep_get_bcopy(conn->ep, unpack, get->local, get->size, get->remote, rkey,
                                completion);
    }
    return uct_ep_get_zcopy(conn->ep, &iov, 1, get->remote, rkey, completion);
}

tri_status_t tri_uct_fetch_posted(tri_op_t *op, ucs_status_t status)
{
    tri_uct_request_t *request = tri_uct_request_of(op);

    if (UCS_OK == status) {
        tri_uct_completed(&request->completion);
    }
    request->key->users += !UCS_STATUS_IS_ERR(status);
    return tri_uct_posted(tri_uct_conn_of(op->conn), tri_op_name(op), status);
}

tri_status_t tri_uct_get(tri_conn_t *core, tri_rma_t *get)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(core);
    tri_uct_key_t *key = tri_uct_key_find(conn, get->target.rkey);

    if (NULL == key) {
        return TRI_AGAIN;
    }
    uct_completion_t *completion = tri_uct_request_begin(&get->op, key);
    return tri_uct_fetch_posted(&get->op, post_get(conn, get, key->bundle.rkey, completion));
}
