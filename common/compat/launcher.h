/* SPDX-License-Identifier: BSD-3-Clause */
/* What differs between Open MPI's release series in talking to the launcher. */
#ifndef TRI_COMPAT_LAUNCHER_H
#define TRI_COMPAT_LAUNCHER_H

#include "ompi.h"
#include "opal/runtime/opal.h"

static inline bool tri_modex_publish(char *key, const void *bytes, size_t length)
{
    int rc;

#if OPAL_MAJOR_VERSION >= 5
    OPAL_MODEX_SEND_STRING(rc, PMIX_GLOBAL, key, bytes, length);
#else
    OPAL_MODEX_SEND_STRING(rc, OPAL_PMIX_GLOBAL, key, bytes, length);
#endif
    return OPAL_SUCCESS == rc;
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

/* What this host's launcher has of the process under the key, for the caller to free; or NULL. */
static inline void *tri_modex_peek(char *key, opal_process_name_t name, size_t *length)
{
#if OPAL_MAJOR_VERSION >= 5
    uint8_t *bytes = NULL;
    int rc;

    OPAL_MODEX_RECV_STRING_IMMEDIATE(rc, key, &name, &bytes, length);
    return OPAL_SUCCESS == rc ? bytes : NULL;
#else
    opal_value_t *option = OBJ_NEW(opal_value_t);
    opal_value_t *value = NULL;
    void *bytes = NULL;
    opal_list_t options;

    if (NULL == option) {
        return NULL;
    }
    option->key = strdup(OPAL_PMIX_OPTIONAL);
    option->type = OPAL_BOOL;
    option->data.flag = true;
    OBJ_CONSTRUCT(&options, opal_list_t);
    opal_list_append(&options, &option->super);
    if (NULL != option->key && OPAL_SUCCESS == opal_pmix.get(&name, key, &options, &value)
        && NULL != value && OPAL_BYTE_OBJECT == value->type) {
        bytes = value->data.bo.bytes;
        *length = (size_t) value->data.bo.size;
        value->data.bo.bytes = NULL;
    }
    if (NULL != value) {
        OBJ_RELEASE(value);
    }
    OPAL_LIST_DESTRUCT(&options);
    return bytes;
#endif
}

/* The same, but asks the process's own host too, which never answers if the process has left. */
static inline void *tri_modex_fetch(char *key, opal_process_name_t name, size_t *length)
{
    void *bytes = tri_modex_peek(key, name, length);

#if OPAL_MAJOR_VERSION >= 5
    if (NULL == bytes && tri_modex_refresh_if_remote(key, name)) {
        bytes = tri_modex_peek(key, name, length);
    }
#endif
    return bytes;
}

/* The same, but waits for a process that has yet to publish. */
static inline void *tri_modex_receive(char *key, opal_process_name_t name, size_t *length)
{
    uint8_t *bytes = NULL;
    int rc;

#if OPAL_MAJOR_VERSION >= 5
    bytes = tri_modex_peek(key, name, length);
    if (NULL != bytes) {
        return bytes;
    }
    if (tri_modex_refresh_if_remote(key, name)) {
        return tri_modex_peek(key, name, length);
    }
#endif
    OPAL_MODEX_RECV_STRING(rc, key, &name, &bytes, length);
    return OPAL_SUCCESS == rc ? bytes : NULL;
}

/* Starts to swap what the job's ranks have published. Another thread makes the call at the end. */
static inline bool tri_modex_start_fence(void (*ended)(int status, void *argument))
{
#if OPAL_MAJOR_VERSION >= 5
    static pmix_info_t collect;

    PMIX_INFO_LOAD(&collect, PMIX_COLLECT_DATA, NULL, PMIX_BOOL);
    return PMIX_SUCCESS == PMIx_Commit()
           && PMIX_SUCCESS == PMIx_Fence_nb(NULL, 0, &collect, 1, ended, NULL);
#else
    return NULL != opal_pmix.fence_nb && OPAL_SUCCESS == opal_pmix.commit()
           && OPAL_SUCCESS == opal_pmix.fence_nb(NULL, true, ended, NULL);
#endif
}

/* From 5.0 the BTLs close after the launcher is left. In 4.1 their closing is early enough. */
static inline void tri_before_leaving_the_launcher(TRI_UNUSED void (*call)(void *))
{
#if OPAL_MAJOR_VERSION >= 5
    opal_finalize_append_cleanup(call, "trident", NULL);
#endif
}

static inline void tri_abort_job(const char *cause)
{
#if OPAL_MAJOR_VERSION >= 5
    (void) PMIx_Abort(1, cause, NULL, 0);
#else
    (void) opal_pmix.abort(1, cause, NULL);
#endif
}

/* Has the launcher remove a file once this process has ended, however it ends. */
static inline void tri_launcher_remove_later(char *path)
{
#if OPAL_MAJOR_VERSION >= 5
    (void) opal_pmix_register_cleanup(path, false, false, false);
#else
    if (NULL != opal_pmix.register_cleanup) {
        (void) opal_pmix.register_cleanup(path, false, false, false);
    }
#endif
}

#if OPAL_MAJOR_VERSION < 5
/* What the launcher says of the whole job under a key, or 0. */
static inline unsigned tri_job_number(const char *key)
{
    const opal_process_name_t job = {OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
    opal_value_t *value = NULL;

    /* OPAL's macro for this does not check what it allocates. */
    if (OPAL_SUCCESS != opal_pmix.get(&job, key, NULL, &value) || NULL == value) {
        return 0;
    }
    const unsigned number = OPAL_UINT32 == value->type ? value->data.uint32 : 0;
    OBJ_RELEASE(value);
    return number;
}
#endif

/* 0 if the launcher does not say. */
static inline unsigned tri_job_size(void)
{
#if OPAL_MAJOR_VERSION >= 5
    return opal_process_info.num_procs;
#else
    return tri_job_number(OPAL_PMIX_JOB_SIZE);
#endif
}

#endif
