/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The libfabric transport: reliable datagram endpoints, on one domain for each module. A context is
 * an endpoint, or a transmit and a receive context of a scalable one, with a completion queue.
 */
#ifndef TRI_BTL_OFI_H
#define TRI_BTL_OFI_H

#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/ip.h"
#include "opal/mca/common/trident/util/param.h"
#include "opal/mca/common/trident/util/text.h"

#include <errno.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

enum { TRI_OFI_CQ_READ_MAX = 1024, TRI_OFI_CONTEXT_BITS = 4, TRI_OFI_CAUSE_MAX = 400 };

_Static_assert(TRI_MAX_CONTEXTS <= 1 << TRI_OFI_CONTEXT_BITS, "an address can name each context");

/* The endpoint mode says how a module's contexts are made. In mode 0, each is a plain endpoint. */
enum {
    TRI_OFI_SCALABLE = 1,
    TRI_OFI_SHARED_TX = 2,
    TRI_OFI_SHARED_RX = 4,
};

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
    size_t ep_count;
    bool disable_inject;
    bool disable_multi_recv;
    bool disable_sep;
    bool disable_shared_tx;
    bool disable_shared_rx;
} tri_ofi_params_t;

/* What a provider does that no attribute shows. */
typedef struct tri_ofi_provider {
    const char *name;
    bool is_native; /* it is the interface that its fabric was built for */
    bool rma_needs_target;
    bool needs_event_queue;
    bool mishandles_multi_recv;
    bool splits_vectors;
    bool completes_writes_early; /* see read_back.c */
} tri_ofi_provider_t;

/* Unless the user gives an order, the provider of the highest tier is taken. */
typedef enum tri_ofi_tier {
    TRI_OFI_TIER_LAST_RESORT,
    TRI_OFI_TIER_TCP,
    TRI_OFI_TIER_DIRECT, /* RDMA or shared memory */
    TRI_OFI_TIER_NATIVE,
} tri_ofi_tier_t;

/* Describes a failure to open something. */
typedef struct tri_ofi_error {
    const char *call;
    int rc; /* a negative libfabric error */
} tri_ofi_error_t;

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
    bool is_borrowed; /* from the first context, which posted them to the shared receive context */
} tri_ofi_buffer_set_t;

/* The provider's context for a write, and then for the read that follows it. */
typedef struct tri_ofi_read_back {
    struct fi_context2 provider_context;
    struct tri_ofi_read_back *next; /* among the free or the unposted */
    tri_request_t *request;
    uint64_t address;
    uint64_t key;
    bool is_reading;
    uint8_t byte;
} tri_ofi_read_back_t;

/* Empty unless the provider completes writes early. */
typedef struct tri_ofi_read_backs {
    tri_ofi_read_back_t *all;
    size_t count;
    tri_mr_t mr;
    tri_ofi_read_back_t *free;
    tri_ofi_read_back_t *unposted; /* the provider had no room for their reads */
} tri_ofi_read_backs_t;

/* The times of the latest run of failures of one kind. */
typedef struct tri_ofi_run {
    uint64_t first;
    uint64_t last;
} tri_ofi_run_t;

typedef struct tri_ofi_context {
    tri_worker_t core;
    struct fid_ep *endpoint; /* that transmits */
    struct fid_ep *receiver; /* the same, or a receive context */
    struct fid_cq *cq;
    struct fid_av *av;
    struct fid_eq *eq; /* NULL unless the provider needs one */
    /* At zero, a poll reads the event queue and retries the read-backs. It then wraps around. */
    uint8_t polls_to_rare_work;
    int wait_descriptor; /* of the queue; negative if it has none */
    size_t send_slots;   /* operations with a completion that may still be posted */
    size_t spare_slots;  /* the last of them, kept for peers that hold hardly any */
    size_t cq_read_count;
    tri_ofi_run_t failed_accepts;
    tri_ofi_run_t posts_without_memory;
    tri_ofi_buffer_t *unposted;
    size_t buffers_in_service; /* posted, or waiting to be */
    tri_ofi_buffer_set_t multi;
    tri_ofi_buffer_set_t single;
    tri_ofi_read_backs_t read_backs;
    char **environment; /* see tri_ofi_endpoint_open */
    struct fi_cq_data_entry completions[];
} tri_ofi_context_t;

typedef struct tri_ofi_module {
    tri_device_t core;
    struct fi_info *info;
    const tri_ofi_provider_t *provider;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    unsigned ep_mode;
    struct fid_ep *scalable;
    struct fid_av *scalable_av;
    struct fid_stx *shared_tx;
    struct fid_ep *shared_rx;
    _Atomic uint64_t next_key;
    size_t rd_num;
    size_t cq_read_count;
    bool allows_multi_recv;
    bool sends_eagerly; /* see tri_ofi_rxm_can_send_eagerly */
    bool has_progress_thread;
    bool uses_monitor;
} tri_ofi_module_t;

typedef struct tri_ofi_link {
    tri_link_t core;
    fi_addr_t address; /* with the index of the receive context, on a scalable endpoint */
    fi_addr_t entry;   /* in the address vector */
    bool has_entry;
} tri_ofi_link_t;

_Static_assert(sizeof(tri_ofi_rkey_t) <= TRI_RKEY_MAX, "the key fits a handle");
_Static_assert(sizeof(struct fi_context2) <= sizeof(((tri_request_t *) NULL)->scratch),
               "an operation holds the provider's context");

/* params.c */
extern const tri_param_t tri_ofi_param_table[];
extern const char tri_ofi_default_exclude[];

/* select.c: opens a module for each domain that the parameters select. */
void tri_ofi_open_modules(tri_component_t *component, const void *param_values);

/* device.c */
bool tri_ofi_interface_of(const struct fi_info *info, tri_interface_t *interface);

/* Each query returns a list for fi_freeinfo, or NULL. */
struct fi_info *tri_ofi_query_all(const tri_ofi_params_t *params, int *rc);
struct fi_info *tri_ofi_query_best(const tri_component_t *component, const tri_ofi_params_t *params,
                                   const char *provider);
struct fi_info *tri_ofi_query_hmem(const tri_ofi_params_t *params, const struct fi_info *plain);
struct fi_info *tri_ofi_query_ep_mode(const struct fi_info *plain, unsigned ep_mode,
                                      size_t contexts);
struct fi_info *tri_ofi_query_names(void);
void tri_ofi_device_name(const struct fi_info *info, char *name, size_t size);

/* providers.c: tri_ofi_provider_of never returns NULL. */
const tri_ofi_provider_t *tri_ofi_provider_of(const struct fi_info *info);
/* Whether the list names the provider, or the one that it is layered on. */
bool tri_ofi_has_core_provider(const struct fi_info *info, const char *list);
tri_device_type_t tri_ofi_device_type(const struct fi_info *info);
bool tri_ofi_is_psm3_on_sockets(const struct fi_info *info);
tri_ofi_tier_t tri_ofi_tier_of(const struct fi_info *info);
/* Whether the entry is a second name for a card that the provider also lists plainly. */
bool tri_ofi_is_alias(const struct fi_info *info);
/* Call once the first context is open. */
bool tri_ofi_rma_needs_target(const tri_ofi_module_t *module);

/* quirks.c: tri_ofi_shm_has_room records why shm is skipped if /dev/shm is too small. */
void tri_ofi_shm_describe(tri_caps_t *caps);
bool tri_ofi_shm_has_room(tri_component_t *component, size_t endpoints);
void tri_ofi_shm_set_name(const tri_ofi_module_t *module, const tri_ofi_context_t *context);
bool tri_ofi_needs_late_options(const tri_ofi_module_t *module);
bool tri_ofi_refuses_multi_recv_in_flood(const struct fi_info *info);
bool tri_ofi_overruns_multi_recv(const struct fi_info *info);
bool tri_ofi_refuses_valid_atomics(const char *provider);
bool tri_ofi_can_close_failed_ep(const struct fi_info *info);
bool tri_ofi_rxm_can_send_eagerly(const struct fi_info *info);
int tri_ofi_endpoint_open(const tri_ofi_module_t *module, tri_ofi_context_t *context);
bool tri_ofi_can_resume(const tri_ofi_module_t *module);
bool tri_ofi_means_lost_connection(const struct fi_info *info, int error);
size_t tri_ofi_rendezvous_size(const tri_ofi_module_t *module);
/* Returns whether it set the variable, which the caller then unsets to restore the environment. */
bool tri_ofi_rxm_set_queue_length(void);
void tri_ofi_rxm_unset_queue_length(void);
enum fi_threading tri_ofi_threading_for_contexts(const char *provider);

/* module.c */
tri_status_t tri_ofi_module_open(tri_component_t *component, const tri_ofi_params_t *params,
                                 const struct fi_info *info);

/* In Mbit/s, or 0 if unknown. */
uint32_t tri_ofi_bandwidth(const struct fi_info *info, const tri_interface_t *interface);

/* ep.c: tri_ofi_ep_modes lists the modes to try, best first. The last is plain endpoints. */
enum { TRI_OFI_EP_MODES_MAX = 5 };
size_t tri_ofi_ep_modes(const struct fi_info *info, const tri_ofi_params_t *params, size_t contexts,
                        unsigned ep_modes[TRI_OFI_EP_MODES_MAX]);
size_t tri_ofi_max_contexts(const struct fi_info *info, unsigned ep_mode);
const char *tri_ofi_ep_mode_name(unsigned ep_mode);
tri_status_t tri_ofi_shared_open(tri_ofi_module_t *module, tri_ofi_error_t *error);
void tri_ofi_shared_stop(tri_ofi_module_t *module);
void tri_ofi_shared_close(tri_ofi_module_t *module);
tri_status_t tri_ofi_context_create(tri_ofi_module_t *module, unsigned index,
                                    tri_worker_t **created, tri_ofi_error_t *error);
tri_worker_t *tri_ofi_context_open(tri_device_t *core, unsigned index);
void tri_ofi_context_stop(tri_ofi_context_t *context);
void tri_ofi_context_destroy(tri_ofi_context_t *context);

/* send.c */
void tri_ofi_connect(tri_link_t *link, const tri_remote_t *remote);
void tri_ofi_disconnect(tri_link_t *link);
tri_status_t tri_ofi_inject(tri_link_t *link, const void *packet, size_t length);
tri_status_t tri_ofi_send(tri_link_t *link, tri_request_t *request);
uint16_t tri_ofi_tcp_port(const void *address, size_t length);
TRI_COLD void tri_ofi_report_error(tri_link_t *link, int error, const char *cause);
TRI_COLD tri_status_t tri_ofi_post_failed(tri_link_t *link, const char *call, ssize_t rc);
/* For a post that returned -FI_EAGAIN. Returns TRI_AGAIN. */
tri_status_t tri_ofi_post_refused(tri_link_t *link);
/* Adds a failure to the run, and returns whether the run is too long for a passing shortage. */
TRI_COLD bool tri_ofi_shortage_lasts(tri_ofi_run_t *run);

/* rma.c */
tri_status_t tri_ofi_put(tri_link_t *link, tri_transfer_t *first, size_t *count);
tri_status_t tri_ofi_get(tri_link_t *link, tri_transfer_t *get);
void tri_ofi_describe_atomics(tri_ofi_module_t *module);
tri_status_t tri_ofi_atomic(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step);

/* read_back.c: tri_ofi_read_backs_open returns 0 or a libfabric error. */
int tri_ofi_read_backs_open(tri_ofi_context_t *context);
/* Returns the context for a write that ends in `target`. One must be free. Commit it once the write
 * is posted. */
void *tri_ofi_read_back_prepare(tri_ofi_context_t *context, tri_request_t *request,
                                const struct fi_rma_iov *target);
void tri_ofi_read_back_commit(tri_ofi_context_t *context);
/* Acts on the completion of the write or of the read. */
void tri_ofi_read_back_advance(tri_ofi_context_t *context, tri_ofi_read_back_t *read_back);
/* Frees it and its send slot, and returns its put. */
tri_request_t *tri_ofi_read_back_release(tri_ofi_context_t *context,
                                         tri_ofi_read_back_t *read_back);
void tri_ofi_read_backs_retry(tri_ofi_context_t *context);

/* memory.c: tri_ofi_mr_open returns 0 or a libfabric error. */
int tri_ofi_mr_open(tri_ofi_module_t *module, void *base, size_t size, uint64_t access,
                    tri_mr_t *mr);
tri_status_t tri_ofi_register(tri_device_t *module, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr);
tri_status_t tri_ofi_register_accelerator(tri_device_t *module, const tri_memory_t *memory,
                                          void *base, size_t size, uint32_t access, tri_mr_t *mr);
void tri_ofi_deregister(tri_device_t *module, tri_mr_t *mr);

/* Feeds OPAL's memory hooks to libfabric's cache, and returns whether there are any. Calls nest. */
bool tri_ofi_monitor_retain(void);
void tri_ofi_monitor_release(void);

/* recv.c: tri_ofi_receive_start returns 0 or a libfabric error. */
tri_status_t tri_ofi_multi_recv_enable(const tri_ofi_context_t *context);
int tri_ofi_receive_start(tri_ofi_context_t *context, bool multi);
void tri_ofi_buffers_deregister(tri_ofi_context_t *context);
void tri_ofi_buffers_free(tri_ofi_context_t *context);
int tri_ofi_poll(tri_worker_t *core);
int tri_ofi_arm(tri_worker_t *core);

/* Converts libfabric's return code, and describes the call in *error if it failed. */
static inline tri_status_t tri_ofi_check(tri_ofi_error_t *error, const char *call, int rc)
{
    if (0 == rc) {
        return TRI_OK;
    }
    *error = (tri_ofi_error_t){call, rc};
    return TRI_FAILED;
}

TRI_INLINE tri_ofi_module_t *tri_ofi_module_of(tri_device_t *module)
{
    return (tri_ofi_module_t *) module;
}

TRI_INLINE tri_ofi_context_t *tri_ofi_context_of(tri_worker_t *context)
{
    return (tri_ofi_context_t *) context;
}

TRI_INLINE void tri_ofi_close(void *object)
{
    if (NULL != object) {
        (void) fi_close(object);
    }
}

TRI_INLINE fi_addr_t tri_ofi_address_of(const tri_link_t *link)
{
    return ((const tri_ofi_link_t *) link)->address;
}

TRI_INLINE void *tri_ofi_descriptor_of(const tri_request_t *request)
{
    return NULL != request->mr ? request->mr->descriptor : NULL;
}

/* Returns the endpoint for a post whose result goes to tri_ofi_injected or tri_ofi_posted. While
 * posts seem to lack memory, it clears errno, which the program may have set. */
TRI_INLINE struct fid_ep *tri_ofi_begin_post(const tri_link_t *link)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(link->worker);

    if (tri_unlikely(0 != context->posts_without_memory.last)) {
        errno = 0;
    }
    return context->endpoint;
}

/* Converts the result of a call that generates no completion. */
TRI_INLINE tri_status_t tri_ofi_injected(tri_link_t *link, const char *call, ssize_t rc)
{
    if (tri_likely(0 == rc)) {
        return TRI_OK;
    }
    return -FI_EAGAIN == rc ? tri_ofi_post_refused(link) : tri_ofi_post_failed(link, call, rc);
}

/* A peer that is outside MPI completes nothing, and must not take the slots that others need. */
TRI_INLINE bool tri_ofi_has_slot(const tri_link_t *link)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(link->worker);

    return tri_likely(context->send_slots > context->spare_slots)
           || (context->send_slots > 0 && tri_link_posted_requests(link) < 2);
}

/* Converts the result of a call that generates a completion. Check tri_ofi_has_slot first. */
TRI_INLINE tri_status_t tri_ofi_posted(tri_link_t *link, const char *call, ssize_t rc)
{
    if (tri_likely(0 == rc)) {
        tri_ofi_context_t *context = tri_ofi_context_of(link->worker);

        context->send_slots--;
        /* This took one of ofi_rxm's send buffers. A small inject needs none. */
        context->posts_without_memory.last = 0;
    }
    return tri_ofi_injected(link, call, rc);
}

/* Providers do not agree on the flags of a completion, so its context tells what it is for. */
TRI_INLINE bool tri_ofi_is_buffer(const tri_ofi_context_t *context, const void *op_context)
{
    const uintptr_t at = (uintptr_t) op_context;
    return at - (uintptr_t) context->multi.buffers < context->multi.count * sizeof(tri_ofi_buffer_t)
           || at - (uintptr_t) context->single.buffers
                  < context->single.count * sizeof(tri_ofi_buffer_t);
}

TRI_INLINE bool tri_ofi_is_read_back(const tri_ofi_context_t *context, const void *op_context)
{
    return (uintptr_t) op_context - (uintptr_t) context->read_backs.all
           < context->read_backs.count * sizeof(tri_ofi_read_back_t);
}

#endif
