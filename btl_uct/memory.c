/* SPDX-License-Identifier: BSD-3-Clause */
/* Registering our memory, and unpacking the keys to a peer's. */
#include <errno.h>

#include "btl_uct.h"

enum { KEYS_PER_PEER = 16 };

static const tri_uct_iface_t *rdma_iface(const tri_module_t *core)
{
    return ((const tri_uct_module_t *) core)->first.lanes[TRI_LANE_BULK];
}

static unsigned access_flags(uint32_t access)
{
    return UCT_MD_MEM_FLAG_HIDE_ERRORS | UCT_MD_MEM_ACCESS_LOCAL_READ
           | (access & MCA_BTL_REG_FLAG_LOCAL_WRITE ? UCT_MD_MEM_ACCESS_LOCAL_WRITE : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_READ ? UCT_MD_MEM_ACCESS_REMOTE_GET : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_WRITE ? UCT_MD_MEM_ACCESS_REMOTE_PUT : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? UCT_MD_MEM_ACCESS_REMOTE_ATOMIC : 0);
}

tri_status_t tri_uct_register(tri_module_t *core, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr)
{
    uct_md_h md = rdma_iface(core)->md;

    /* UCT's verbs ask for write access whatever we say, so read-only memory fails for good. */
    errno = 0;
    if (UCS_OK != uct_md_mem_reg(md, base, size, access_flags(access), &mr->handle)) {
        return EFAULT == errno ? TRI_FAILED : TRI_AGAIN;
    }
    if (UCS_OK != uct_md_mkey_pack(md, mr->handle, mr->rkey)) {
        tri_uct_deregister(core, mr);
        return TRI_FAILED;
    }
    return TRI_OK;
}

void tri_uct_deregister(tri_module_t *core, tri_mr_t *mr)
{
    (void) uct_md_mem_dereg(rdma_iface(core)->md, mr->handle);
}

static const tri_uct_resource_t *resource_of(const tri_uct_conn_t *conn)
{
    return &rdma_iface(conn->core.context->module)->resource;
}

static void release_key(const tri_uct_conn_t *conn, tri_uct_key_t **at)
{
    tri_uct_key_t *key = *at;

    *at = key->next;
    if (resource_of(conn)->key_size > 0) {
        (void) uct_rkey_release(resource_of(conn)->component, &key->bundle);
    }
    conn->core.context->counters.memory -= sizeof(*key);
    free(key);
}

static TRI_NOINLINE tri_uct_key_t *unpack_key(tri_uct_conn_t *conn, const uint8_t *packed)
{
    tri_uct_key_t *key = malloc(sizeof(*key));
    ucs_status_t status = NULL != key ? UCS_OK : UCS_ERR_NO_MEMORY;

    if (NULL != key) {
        *key = (tri_uct_key_t){.bundle.rkey = UCT_INVALID_RKEY};
        memcpy(key->packed, packed, TRI_RKEY_MAX);
    }
    if (NULL != key && resource_of(conn)->key_size > 0) {
        status = uct_rkey_unpack(resource_of(conn)->component, packed, &key->bundle);
    }
    if (UCS_OK != status) {
        tri_uct_break(conn, "unpacking a remote key", ucs_status_string(status));
        free(key);
        return NULL;
    }
    conn->core.context->counters.memory += sizeof(*key);
    return key;
}

tri_uct_key_t *tri_uct_key_find(tri_uct_conn_t *conn, const uint8_t *packed)
{
    tri_uct_key_t **at = &conn->keys;
    tri_uct_key_t *key;

    if (tri_unlikely(conn->is_broken)) {
        (void) tri_uct_refuse(conn);
        return NULL;
    }
    for (size_t seen = 1; NULL != (key = *at) && 0 != memcmp(key->packed, packed, TRI_RKEY_MAX);
         seen++) {
        if (seen >= KEYS_PER_PEER && 0 == key->users) {
            release_key(conn, at);
        } else {
            at = &key->next;
        }
    }
    if (NULL != key) {
        *at = key->next;
    } else {
        key = unpack_key(conn, packed);
    }
    if (NULL != key) {
        key->next = conn->keys;
        conn->keys = key;
    }
    return key;
}

void tri_uct_keys_release(tri_uct_conn_t *conn)
{
    while (NULL != conn->keys) {
        release_key(conn, &conn->keys);
    }
}
