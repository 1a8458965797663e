/* SPDX-License-Identifier: BSD-3-Clause */
/* Everything that differs between Open MPI's release series, and what we know of ob1's tags. */
#ifndef TRI_COMPAT_OMPI_H
#define TRI_COMPAT_OMPI_H

#include "../util/base.h"

#include <stdio.h>
#include <stdlib.h>

#include "opal/class/opal_free_list.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#include "opal/mca/threads/mutex.h"
#include "opal/util/event.h"
#define TRI_MODEX_GLOBAL PMIX_GLOBAL
#define TRI_CONVERTOR_ON_DEVICE CONVERTOR_ACCELERATOR
#define TRI_BTL_FLAG_REMOTE_COMPLETION MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
#define TRI_ATOMIC_FLAG_MIXES_WITH_CPU MCA_BTL_ATOMIC_SUPPORTS_GLOB
#define TRI_OSC_CAN_SEND true /* osc/rdma falls back on messages */
#else
#include "opal/mca/event/event.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/threads/mutex.h"
#define TRI_MODEX_GLOBAL OPAL_PMIX_GLOBAL
#define TRI_CONVERTOR_ON_DEVICE CONVERTOR_CUDA
#define TRI_BTL_FLAG_REMOTE_COMPLETION 0
/* With this among the atomic flags, 4.1's osc/rdma takes a BTL that misses one rank. */
#define TRI_ATOMIC_FLAG_MIXES_WITH_CPU 0
#define TRI_OSC_CAN_SEND false
#endif

/* From 6.0 a built-in component announces itself with this macro. */
#ifdef MCA_BASE_COMPONENT_INIT
#define TRI_COMPONENT_INIT(name) MCA_BASE_COMPONENT_INIT(opal, btl, name)
#else
#define TRI_COMPONENT_INIT(name)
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

/* Whether the message is half of an exchange. One with TRI_TAG_CID has 32 bytes that name a
 * communicator, and then perhaps another message, which starts with its tag. */
TRI_INLINE bool tri_message_is_in_exchange(mca_btl_base_tag_t tag, const void *message,
                                           size_t length)
{
    enum { CID_HEADER = 32 };

    if (tri_likely(TRI_TAG_CID != tag)) {
        return TRI_TAG_MATCH != tag;
    }
    return length > CID_HEADER && TRI_TAG_MATCH != ((const uint8_t *) message)[CID_HEADER];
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

#if OPAL_MAJOR_VERSION >= 5
/* Asked for a key that a rank on another host never published, PRRTE waits for ever. A refresh
 * waits only for what the rank did publish. For a rank on this host, PMIx has a time limit. */
static inline bool tri_modex_refresh_if_remote(const char *key, opal_process_name_t name)
{
    uint16_t locality = 0;
    uint16_t *place = &locality;
    pmix_value_t *value = NULL;
    pmix_proc_t proc;
    pmix_info_t refresh;
    int rc;

    OPAL_MODEX_RECV_VALUE_OPTIONAL(rc, PMIX_LOCALITY, &name, &place, PMIX_UINT16);
    if (OPAL_SUCCESS == rc && OPAL_PROC_ON_LOCAL_NODE(locality)) {
        return false;
    }
    OPAL_PMIX_CONVERT_NAME(&proc, &name);
    PMIX_INFO_LOAD(&refresh, PMIX_GET_REFRESH_CACHE, NULL, PMIX_BOOL);
    (void) PMIx_Get(&proc, key, &refresh, 1, &value);
    PMIX_INFO_DESTRUCT(&refresh);
    if (NULL != value) {
        PMIX_VALUE_RELEASE(value);
    }
    return true;
}
#endif

/* What the process published under the key, for the caller to free; or NULL. */
static inline void *tri_modex_receive(char *key, opal_process_name_t name, size_t *length)
{
    uint8_t *bytes = NULL;
    int rc;

#if OPAL_MAJOR_VERSION >= 5
    OPAL_MODEX_RECV_STRING_IMMEDIATE(rc, key, &name, &bytes, length);
    if (OPAL_SUCCESS == rc) {
        return bytes;
    }
    if (tri_modex_refresh_if_remote(key, name)) {
        OPAL_MODEX_RECV_STRING_IMMEDIATE(rc, key, &name, &bytes, length);
        return OPAL_SUCCESS == rc ? bytes : NULL;
    }
#endif
    OPAL_MODEX_RECV_STRING(rc, key, &name, &bytes, length);
    return OPAL_SUCCESS == rc ? bytes : NULL;
}

static inline void tri_abort_job(const char *cause)
{
#if OPAL_MAJOR_VERSION >= 5
    (void) PMIx_Abort(1, cause, NULL, 0);
#else
    (void) opal_pmix.abort(1, cause, NULL);
#endif
}

/* 0 if the launcher does not say. */
static inline unsigned tri_job_size(void)
{
#if OPAL_MAJOR_VERSION >= 5
    return opal_process_info.num_procs;
#else
    const opal_process_name_t job = {OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
    opal_value_t *value = NULL;

    /* OPAL's macro for this does not check what it allocates. */
    if (OPAL_SUCCESS != opal_pmix.get(&job, OPAL_PMIX_JOB_SIZE, NULL, &value) || NULL == value) {
        return 0;
    }
    const unsigned size = OPAL_UINT32 == value->type ? value->data.uint32 : 0;
    OBJ_RELEASE(value);
    return size;
#endif
}

static inline void tri_proc_hostname(const opal_proc_t *proc, char *name, size_t size)
{
    char *found = opal_get_proc_hostname(proc);
    snprintf(name, size, "%s", NULL != found ? found : "unknown");
#if OPAL_MAJOR_VERSION >= 5
    free(found);
#endif
}

#endif
