/* SPDX-License-Identifier: BSD-3-Clause */
/* What differs between Open MPI's release series in talking to the launcher. */
#ifndef TRI_LAUNCHER_H
#define TRI_LAUNCHER_H

#include <errno.h>
#include <semaphore.h>

#include "../util/compat.h"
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

#if OPAL_MAJOR_VERSION < 5
/* Returns a value to release, or NULL. OPAL's macro for this does not check what it allocates. */
static inline opal_value_t *tri_modex_peek_value(const char *key, opal_process_name_t name)
{
    opal_value_t *option = OBJ_NEW(opal_value_t);
    opal_value_t *value = NULL;
    opal_list_t options;

    if (NULL == option) {
        return NULL;
    }
    option->key = strdup(OPAL_PMIX_OPTIONAL);
    option->type = OPAL_BOOL;
    option->data.flag = true;
    OBJ_CONSTRUCT(&options, opal_list_t);
    opal_list_append(&options, &option->super);
    if (NULL != option->key && OPAL_SUCCESS != opal_pmix.get(&name, key, &options, &value)
        && NULL != value) {
        OBJ_RELEASE(value);
    }
    OPAL_LIST_DESTRUCT(&options);
    return value;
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
    opal_value_t *value = tri_modex_peek_value(key, name);
    void *bytes = NULL;

    if (NULL != value && OPAL_BYTE_OBJECT == value->type) {
        bytes = value->data.bo.bytes;
        *length = (size_t) value->data.bo.size;
        value->data.bo.bytes = NULL;
    }
    if (NULL != value) {
        OBJ_RELEASE(value);
    }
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

/* Starts a barrier through the launcher, which may also swap what the job's ranks have published.
 * Another thread makes the call at the end. */
static inline bool tri_modex_start_fence(bool collects, void (*ended)(int status, void *argument))
{
#if OPAL_MAJOR_VERSION >= 5
    static pmix_info_t collect;

    PMIX_INFO_LOAD(&collect, PMIX_COLLECT_DATA, NULL, PMIX_BOOL);
    return (!collects || PMIX_SUCCESS == PMIx_Commit())
           && PMIX_SUCCESS
                  == PMIx_Fence_nb(NULL, 0, collects ? &collect : NULL, collects, ended, NULL);
#else
    return NULL != opal_pmix.fence_nb && (!collects || OPAL_SUCCESS == opal_pmix.commit())
           && OPAL_SUCCESS == opal_pmix.fence_nb(NULL, collects, ended, NULL);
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

/* Text that the launcher has given us about a rank of this job, for the caller to free; or NULL. */
static inline char *tri_launcher_text(const char *key, opal_vpid_t rank)
{
    opal_process_name_t name = {OPAL_PROC_MY_NAME.jobid, rank};
    char *text = NULL;
#if OPAL_MAJOR_VERSION >= 5
    int rc;

    OPAL_MODEX_RECV_VALUE_OPTIONAL(rc, key, &name, &text, PMIX_STRING);
    return OPAL_SUCCESS == rc ? text : NULL;
#else
    opal_value_t *value = tri_modex_peek_value(key, name);

    if (NULL != value && OPAL_STRING == value->type) {
        text = value->data.string;
        value->data.string = NULL;
    }
    if (NULL != value) {
        OBJ_RELEASE(value);
    }
    return text;
#endif
}

/* The ranks of the job on this host, as in "0,1,4". */
static inline char *tri_local_ranks(void)
{
#if OPAL_MAJOR_VERSION >= 5
    return tri_launcher_text(PMIX_LOCAL_PEERS, OPAL_VPID_WILDCARD);
#else
    return tri_launcher_text(OPAL_PMIX_LOCAL_PEERS, OPAL_VPID_WILDCARD);
#endif
}

/* Where the launcher has bound one of them, as in "SK0:L30:CR1:HT2-3:NM0". */
static inline char *tri_locality_string(opal_vpid_t rank)
{
#if OPAL_MAJOR_VERSION >= 5
    return tri_launcher_text(PMIX_LOCALITY_STRING, rank);
#else
    return tri_launcher_text(OPAL_PMIX_LOCALITY_STRING, rank);
#endif
}

/* The allocation. PMIx's keys count only the job's own hosts. But mpirun has a daemon on every
 * host, and lists its daemons. */

/* The slots of all hosts, or 0 if the launcher does not say. */
static inline unsigned tri_allocation_slots(void)
{
#if OPAL_MAJOR_VERSION >= 5
    return opal_process_info.univ_size;
#else
    return tri_job_number(OPAL_PMIX_UNIV_SIZE);
#endif
}

#if OPAL_MAJOR_VERSION >= 5
/* 0 if the launcher does not say. */
static inline size_t tri_allocation_hosts(void)
{
    opal_process_name_t self = OPAL_PROC_MY_NAME;
    char *keys[] = {(char[]){PMIX_QUERY_PROC_TABLE}, NULL};
    char *daemons = NULL;
    pmix_info_t which;
    pmix_query_t query = {.keys = keys, .qualifiers = &which, .nqual = 1};
    pmix_info_t *answers = NULL;
    size_t count = 0;
    size_t hosts = 0;
    int rc;

    OPAL_MODEX_RECV_VALUE_OPTIONAL(rc, PMIX_SERVER_NSPACE, &self, &daemons, PMIX_STRING);
    if (OPAL_SUCCESS != rc || NULL == daemons) {
        return 0;
    }
    PMIX_INFO_CONSTRUCT(&which);
    PMIX_INFO_LOAD(&which, PMIX_NSPACE, daemons, PMIX_STRING);
    if (PMIX_SUCCESS == PMIx_Query_info(&query, 1, &answers, &count) && 1 == count
        && PMIX_DATA_ARRAY == answers->value.type && NULL != answers->value.data.darray) {
        hosts = answers->value.data.darray->size;
    }
    if (NULL != answers) {
        PMIX_INFO_FREE(answers, count);
    }
    PMIX_INFO_DESTRUCT(&which);
    free(daemons);
    return hosts;
}
#else
typedef struct tri_daemon_count {
    sem_t answered;
    size_t daemons;
} tri_daemon_count_t;

static inline void tri_count_daemons(int status, opal_list_t *answers, void *argument,
                                     opal_pmix_release_cbfunc_t release, void *release_argument)
{
    tri_daemon_count_t *count = argument;

    if (OPAL_SUCCESS == status && NULL != answers && 1 == opal_list_get_size(answers)) {
        const opal_value_t *table = (opal_value_t *) opal_list_get_first(answers);

        if (OPAL_PTR == table->type && NULL != table->data.ptr) {
            opal_list_t *daemons = table->data.ptr;

            count->daemons = opal_list_get_size(daemons);
            OPAL_LIST_RELEASE(daemons);
        }
    }
    if (NULL != release) {
        release(release_argument);
    }
    (void) sem_post(&count->answered);
}

/* 0 if the launcher does not say. */
static inline size_t tri_allocation_hosts(void)
{
    /* The upper half of a job's id names its mpirun, whose daemons are job 0. */
    const opal_jobid_t daemons = OPAL_PROC_MY_NAME.jobid & 0xffff0000U;
    tri_daemon_count_t count = {.daemons = 0};
    char name[16];
    opal_pmix_query_t query;
    opal_value_t which;
    opal_list_t queries;

    if (NULL == opal_pmix.query || 0 != sem_init(&count.answered, 0, 0)) {
        return 0;
    }
    snprintf(name, sizeof(name), "%u", daemons);
    OBJ_CONSTRUCT(&which, opal_value_t);
    which.key = (char[]){OPAL_PMIX_NSPACE};
    which.type = OPAL_STRING;
    which.data.string = name;
    OBJ_CONSTRUCT(&query, opal_pmix_query_t);
    query.keys = (char *[]){(char[]){OPAL_PMIX_QUERY_PROC_TABLE}, NULL};
    opal_list_append(&query.qualifiers, &which.super);
    OBJ_CONSTRUCT(&queries, opal_list_t);
    opal_list_append(&queries, &query.super);

    /* All of the query lies on this stack, so none of it is destructed. */
    opal_pmix.query(&queries, tri_count_daemons, &count);
    while (0 != sem_wait(&count.answered) && EINTR == errno) {
    }
    (void) sem_destroy(&count.answered);
    return count.daemons;
}
#endif

#endif
