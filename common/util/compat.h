/* SPDX-License-Identifier: BSD-3-Clause */
/* What differs between Open MPI's release series in the BTL interface, and what we know of ob1's
 * tags. */
#ifndef TRI_COMPAT_H
#define TRI_COMPAT_H

#include "base.h"

#include "opal/class/opal_free_list.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"
#include "opal/mca/threads/mutex.h"
#include "opal/util/event.h"
#define TRI_CONVERTOR_ON_DEVICE CONVERTOR_ACCELERATOR
#define TRI_BTL_FLAG_REMOTE_COMPLETION MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
#define TRI_BTL_FLAG_ACCELERATOR_GET MCA_BTL_FLAGS_ACCELERATOR_GET
#define TRI_SHARED_MEMORY_BTL "sm"
#define TRI_OSC_CAN_SEND true /* osc/rdma falls back on messages */
#define TRI_OSC_RELOCKS false
#else
#include "opal/mca/event/event.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/threads/mutex.h"
#define TRI_CONVERTOR_ON_DEVICE CONVERTOR_CUDA
#define TRI_BTL_FLAG_REMOTE_COMPLETION 0
#define TRI_BTL_FLAG_ACCELERATOR_GET 0
#define TRI_SHARED_MEMORY_BTL "vader"
#define TRI_OSC_CAN_SEND false
#define TRI_OSC_RELOCKS true /* see btl/osc_quirks.c */
#endif

/* From 6.0 a built-in component announces itself with this macro. */
#ifdef MCA_BASE_COMPONENT_INIT
#define TRI_COMPONENT_INIT(name) MCA_BASE_COMPONENT_INIT(opal, btl, name)
#define TRI_BUILT_IN_COMPONENT(entry) (*(entry))
#else
#define TRI_COMPONENT_INIT(name)
#define TRI_BUILT_IN_COMPONENT(entry) (entry)
#endif

/* ob1's headers are not installed. These values are the same from 4.1 to 6.0. */
enum tri_ob1_tag {
    TRI_TAG_MATCH = MCA_BTL_TAG_PML + 1,
    TRI_TAG_RNDV = MCA_BTL_TAG_PML + 2,
    TRI_TAG_RGET = MCA_BTL_TAG_PML + 3,
    TRI_TAG_ACK = MCA_BTL_TAG_PML + 4,
    TRI_TAG_PUT = MCA_BTL_TAG_PML + 8,
    TRI_TAG_FIN = MCA_BTL_TAG_PML + 9,
    TRI_TAG_CID = MCA_BTL_TAG_PML + 10,
};

/* ob1 takes the size of its largest header off the eager limit. */
#define TRI_OB1_HEADER_ROOM ((size_t) 128)

/* ob1's handler for TRI_TAG_CID writes at offset 34, even into a 32-byte message. */
#define TRI_CID_HANDLER_REACH 64

/* Whether the completion of a message with this tag can be what ends an MPI request. */
TRI_INLINE bool tri_tag_ends_request(mca_btl_base_tag_t tag)
{
    return TRI_TAG_RNDV != tag && TRI_TAG_RGET != tag && TRI_TAG_ACK != tag && TRI_TAG_PUT != tag
           && TRI_TAG_FIN != tag;
}

/* A message with TRI_TAG_CID has this many bytes that name a communicator, and then perhaps another
 * message, which starts with its tag. */
#define TRI_CID_HEADER ((size_t) 32)

/* Whether ob1 has given the message one of its 16-bit sequence numbers. */
TRI_INLINE bool tri_message_is_numbered(mca_btl_base_tag_t tag, size_t length)
{
    return tri_likely(TRI_TAG_MATCH == tag) || TRI_TAG_RNDV == tag || TRI_TAG_RGET == tag
           || (TRI_TAG_CID == tag && length > TRI_CID_HEADER);
}

/* ob1's match header, and where a rendezvous header has the length of its MPI message. */
enum {
    TRI_MATCH_HEADER =
        OPAL_ENABLE_HETEROGENEOUS_SUPPORT || (OPAL_ENABLE_DEBUG && OPAL_MAJOR_VERSION >= 5) ? 16
                                                                                            : 14,
    TRI_RNDV_LENGTH_AT = 16,
};

/* If these bytes, and `rest` more, start an MPI message, gives its size. */
static inline bool tri_message_size(mca_btl_base_tag_t tag, const void *start, size_t length,
                                    size_t rest, uint64_t *size)
{
    const uint8_t *header = start;

    if (TRI_TAG_CID == tag && length > TRI_CID_HEADER) {
        header += TRI_CID_HEADER;
        length -= TRI_CID_HEADER;
        tag = header[0];
    }
    if (TRI_TAG_MATCH == tag && length >= TRI_MATCH_HEADER) {
        *size = length - TRI_MATCH_HEADER + rest;
        return true;
    }
    if ((TRI_TAG_RNDV == tag || TRI_TAG_RGET == tag)
        && length >= TRI_RNDV_LENGTH_AT + sizeof(*size)) {
        memcpy(size, header + TRI_RNDV_LENGTH_AT, sizeof(*size));
        return true;
    }
    return false;
}

/* Whether the message is part of a rendezvous, in which each side waits for the other. */
TRI_INLINE bool tri_message_expects_reply(mca_btl_base_tag_t tag, const void *message,
                                          size_t length)
{
    if (tri_likely(TRI_TAG_CID != tag)) {
        return TRI_TAG_MATCH != tag;
    }
    return length > TRI_CID_HEADER && TRI_TAG_MATCH != ((const uint8_t *) message)[TRI_CID_HEADER];
}

TRI_INLINE bool tri_tag_has_handler(mca_btl_base_tag_t tag)
{
    return tag < MCA_BTL_TAG_MAX && NULL != mca_btl_base_active_message_trigger[tag].cbfunc;
}

TRI_INLINE void tri_call_handler(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer,
                                 mca_btl_base_tag_t tag, void *data, size_t length)
{
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = data, .seg_len = length};

#if OPAL_MAJOR_VERSION >= 5
    const mca_btl_base_receive_descriptor_t received = {peer, &segment, 1, tag, handler->cbdata};
    handler->cbfunc(btl, &received);
#else
    mca_btl_base_descriptor_t received;
    received.des_segments = &segment;
    received.des_segment_count = 1;
    handler->cbfunc(btl, tag, &received, handler->cbdata);
    (void) peer;
#endif
}

/* The convertor's next bytes, if memcpy can read them in one piece; otherwise NULL. */
TRI_INLINE void *tri_convertor_bytes(const opal_convertor_t *convertor)
{
    void *bytes = NULL;
    if (tri_likely(!opal_convertor_need_buffers(convertor)
                   && 0 == (convertor->flags & TRI_CONVERTOR_ON_DEVICE))) {
        opal_convertor_get_current_pointer(convertor, &bytes);
    }
    return bytes;
}

static inline void tri_proc_hostname(const opal_proc_t *proc, char *name, size_t size)
{
    char *found = opal_get_proc_hostname(proc);
    snprintf(name, size, "%s", NULL != found ? found : "unknown");
#if OPAL_MAJOR_VERSION >= 5
    free(found);
#endif
}

/* Memory of a GPU or another accelerator, which the CPU cannot reach. Open MPI 4.1 has no such
 * framework: its ob1 copies that memory itself, and its osc/rdma takes none. */

#if OPAL_MAJOR_VERSION >= 5

TRI_INLINE bool tri_is_on_accelerator(const void *address)
{
    int device;
    uint64_t flags;

    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

/* The same, and fills in the last two if it returns true. */
TRI_INLINE bool tri_accelerator_holds(const void *address, int *device, bool *is_unified)
{
    uint64_t flags;

    if (opal_accelerator.check_addr(address, device, &flags) <= 0) {
        return false;
    }
    *is_unified = flags & MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY;
    return true;
}

/* The component that Open MPI has selected. It is empty in a tool that has selected none. */
static inline const char *tri_accelerator_name(void)
{
    return opal_accelerator_base_selected_component.base_version.mca_component_name;
}

static inline bool tri_accelerator_allocation(int device, const void *address, void **base,
                                              size_t *size)
{
    return OPAL_SUCCESS == opal_accelerator.get_address_range(device, address, base, size);
}

static inline bool tri_accelerator_buffer_id(int device, const void *address, uint64_t *id)
{
    return OPAL_SUCCESS == opal_accelerator.get_buffer_id(device, address, id);
}

/* One side at least must be on an accelerator. Returns false if the copy fails. */
static inline bool tri_accelerator_copy(void *to, const void *from, size_t size)
{
    /* Asking about an address also gives a thread of ours the CUDA context that the copy needs. */
    return (tri_is_on_accelerator(to) || tri_is_on_accelerator(from))
           && OPAL_SUCCESS
                  == opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID,
                                               MCA_ACCELERATOR_NO_DEVICE_ID, to, from, size,
                                               MCA_ACCELERATOR_TRANSFER_UNSPEC);
}
#else
TRI_INLINE bool tri_is_on_accelerator(TRI_UNUSED const void *address)
{
    return false;
}

TRI_INLINE bool tri_accelerator_holds(TRI_UNUSED const void *address, TRI_UNUSED int *device,
                                      TRI_UNUSED bool *is_unified)
{
    return false;
}

static inline const char *tri_accelerator_name(void)
{
    return "null";
}

static inline bool tri_accelerator_allocation(TRI_UNUSED int device, TRI_UNUSED const void *address,
                                              TRI_UNUSED void **base, TRI_UNUSED size_t *size)
{
    return false;
}

static inline bool tri_accelerator_buffer_id(TRI_UNUSED int device, TRI_UNUSED const void *address,
                                             TRI_UNUSED uint64_t *id)
{
    return false;
}

static inline bool tri_accelerator_copy(TRI_UNUSED void *to, TRI_UNUSED const void *from,
                                        TRI_UNUSED size_t size)
{
    return false;
}
#endif

#endif
