/* SPDX-License-Identifier: BSD-3-Clause */
/* The libfabric transport: one reliable datagram endpoint for each domain. */
#ifndef TRI_BTL_OFI_H
#define TRI_BTL_OFI_H

#include "opal/mca/common/trident/mca/param.h"
#include "opal/mca/common/trident/route/ip.h"
#include "opal/mca/common/trident/transport.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

enum { TRI_OFI_CQ_READ_MAX = 1024 };

typedef enum tri_ofi_mode {
    TRI_OFI_ONE_SIDED,
    TRI_OFI_TWO_SIDED,
    TRI_OFI_BOTH_SIDES,
} tri_ofi_mode_t;

typedef struct tri_ofi_params {
    char *provider_include;
    char *provider_exclude;
    char *domain_include;
    char *domain_exclude;
    int mode;          /* tri_ofi_mode_t */
    int progress_mode; /* enum fi_progress */
    size_t num_cq_read;
    size_t rd_num;
    size_t num_contexts_per_module;
    bool disable_inject;
    bool disable_multi_recv;
    bool disable_sep;
} tri_ofi_params_t;

/* A receive buffer. A multi-receive buffer takes packet after packet until it is nearly full. */
typedef struct tri_ofi_buffer {
    struct fi_context2 provider_context;
    struct tri_ofi_buffer *next_unposted;
    struct iovec iov;
    void *descriptor;
    bool is_multi;
    bool released;  /* the provider will start no more packets in it */
    size_t arrived; /* bytes of the packets that have completed */
    size_t extent;  /* where the furthest of them ends */
} tri_ofi_buffer_t;

/* Buffers of one size, in one registered block. */
typedef struct tri_ofi_buffer_set {
    tri_ofi_buffer_t *buffers;
    size_t count;
    void *memory;
    tri_mr_t mr;
} tri_ofi_buffer_set_t;

typedef struct tri_ofi_context {
    tri_context_t core;
    struct fid_ep *endpoint;
    struct fid_cq *cq;
    size_t send_slots;  /* operations with a completion that may still be posted */
    size_t spare_slots; /* the last of them, kept for peers that hold hardly any */
    size_t cq_read_count;
    struct fi_cq_data_entry *completions;
    tri_ofi_buffer_t *unposted;
    size_t buffers_in_service; /* posted, or waiting to be */
    tri_ofi_buffer_set_t multi;
    tri_ofi_buffer_set_t single;
} tri_ofi_context_t;

typedef struct tri_ofi_module {
    tri_module_t core;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    uint64_t next_key;
    size_t rd_num;
    bool uses_monitor;
    tri_ofi_context_t context;
} tri_ofi_module_t;

typedef struct tri_ofi_conn {
    tri_conn_t core;
    fi_addr_t address;
} tri_ofi_conn_t;

/* What a registration handle's rkey holds. */
typedef struct tri_ofi_rkey {
    uint64_t key;
    uint64_t base; /* subtracted from an address, for providers that take offsets */
} tri_ofi_rkey_t;

_Static_assert(sizeof(tri_ofi_rkey_t) <= TRI_RKEY_MAX, "the key fits a handle");
_Static_assert(sizeof(struct fi_context2) <= sizeof(((tri_op_t *) NULL)->scratch),
               "an operation holds the provider's context");

/* params.c */
extern const tri_param_t tri_ofi_param_table[];
extern const char tri_ofi_default_exclude[];

/* select.c: opens a module for each domain that the parameters select. */
void tri_ofi_open_modules(tri_instance_t *instance, const void *param_values);

/* domains.c: returns whether any of the provider's domains opened. */
bool tri_ofi_open_domains(tri_instance_t *instance, const tri_ofi_params_t *params,
                          const char *provider);
bool tri_ofi_interface_of(const struct fi_info *info, tri_interface_t *interface);

/* query.c: each returns a list for fi_freeinfo, or NULL. */
struct fi_info *tri_ofi_query_all(const tri_ofi_params_t *params);
struct fi_info *tri_ofi_query_best(const tri_ofi_params_t *params, const char *provider);
struct fi_info *tri_ofi_query_names(void);
tri_medium_t tri_ofi_medium(const struct fi_info *info);
void tri_ofi_device_name(const struct fi_info *info, char *name, size_t size);

/* module.c */
bool tri_ofi_module_open(tri_instance_t *instance, const tri_ofi_params_t *params,
                         const struct fi_info *info);

/* send.c */
void tri_ofi_connect(tri_conn_t *conn, const void *address, size_t length);
tri_status_t tri_ofi_inject(tri_conn_t *conn, const void *packet, size_t length);
tri_status_t tri_ofi_send(tri_conn_t *conn, tri_op_t *op);
TRI_COLD tri_status_t tri_ofi_post_failed(tri_conn_t *conn, const char *call, ssize_t rc);

/* rma.c */
tri_status_t tri_ofi_put(tri_conn_t *conn, tri_rma_t *first, size_t *count);
tri_status_t tri_ofi_get(tri_conn_t *conn, tri_rma_t *get);

/* memory.c: tri_ofi_mr_open returns 0 or a libfabric error. */
int tri_ofi_mr_open(tri_ofi_module_t *module, void *base, size_t size, uint64_t access,
                    tri_mr_t *mr);
tri_status_t tri_ofi_register(tri_module_t *module, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr);
void tri_ofi_deregister(tri_module_t *module, tri_mr_t *mr);

/* monitor.c: has OPAL's memory hooks serve libfabric's own cache, if there are any. Calls nest. */
bool tri_ofi_monitor_retain(void);
void tri_ofi_monitor_release(void);

/* receive.c: tri_ofi_receive_start returns 0 or a libfabric error. */
bool tri_ofi_multi_recv_enable(tri_ofi_module_t *module);
int tri_ofi_receive_start(tri_ofi_module_t *module, bool multi);
void tri_ofi_buffers_deregister(tri_ofi_module_t *module);
void tri_ofi_buffers_free(tri_ofi_context_t *context);
void tri_ofi_post_buffers(tri_ofi_context_t *context);
void tri_ofi_received(tri_ofi_context_t *context, const struct fi_cq_data_entry *completion);
void tri_ofi_receive_failed(tri_ofi_context_t *context, const struct fi_cq_err_entry *error);

/* poll.c */
int tri_ofi_poll(tri_context_t *core);

TRI_INLINE tri_ofi_module_t *tri_ofi_module_of(tri_module_t *module)
{
    return (tri_ofi_module_t *) module;
}

TRI_INLINE tri_ofi_context_t *tri_ofi_context_of(tri_context_t *context)
{
    return (tri_ofi_context_t *) context;
}

TRI_INLINE fi_addr_t tri_ofi_address_of(const tri_conn_t *conn)
{
    return ((const tri_ofi_conn_t *) conn)->address;
}

TRI_INLINE void *tri_ofi_descriptor_of(const tri_op_t *op)
{
    return NULL != op->mr ? op->mr->descriptor : NULL;
}

/* The status of a call that makes no completion. */
TRI_INLINE tri_status_t tri_ofi_injected(tri_conn_t *conn, const char *call, ssize_t rc)
{
    if (tri_likely(0 == rc)) {
        return TRI_OK;
    }
    return -FI_EAGAIN == rc ? TRI_AGAIN : tri_ofi_post_failed(conn, call, rc);
}

/* A peer that is outside MPI completes nothing, and must not take the slots that others need. */
TRI_INLINE bool tri_ofi_has_slot(const tri_conn_t *conn)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(conn->context);
    return context->send_slots > (conn->posted < 2 ? 0 : context->spare_slots);
}

/* The status of a call that makes one. Check tri_ofi_has_slot before the call. */
TRI_INLINE tri_status_t tri_ofi_posted(tri_conn_t *conn, const char *call, ssize_t rc)
{
    tri_ofi_context_of(conn->context)->send_slots -= 0 == rc;
    return tri_ofi_injected(conn, call, rc);
}

/* Providers do not agree on the flags of a completion, so its context tells what it is for. */
TRI_INLINE bool tri_ofi_is_buffer(const tri_ofi_context_t *context, const void *op_context)
{
    const uintptr_t at = (uintptr_t) op_context;
    return at - (uintptr_t) context->multi.buffers < context->multi.count * sizeof(tri_ofi_buffer_t)
           || at - (uintptr_t) context->single.buffers
                  < context->single.count * sizeof(tri_ofi_buffer_t);
}

#endif
