/* SPDX-License-Identifier: BSD-3-Clause */
/* What differs between Open MPI's release series in asking about the allocation. PMIx's keys count
 * only the job's own hosts. But mpirun has a daemon on every host, and lists its daemons. */
#ifndef TRI_COMPAT_ALLOCATION_H
#define TRI_COMPAT_ALLOCATION_H

#include <errno.h>
#include <semaphore.h>

#include "launcher.h"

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
    opal_process_name_t job = {OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
    char *keys[] = {(char[]){PMIX_QUERY_PROC_TABLE}, NULL};
    char *daemons = NULL;
    pmix_info_t which;
    pmix_query_t query = {.keys = keys, .qualifiers = &which, .nqual = 1};
    pmix_info_t *answers = NULL;
    size_t count = 0;
    size_t hosts = 0;
    int rc;

    OPAL_MODEX_RECV_VALUE_OPTIONAL(rc, PMIX_SERVER_NSPACE, &job, &daemons, PMIX_STRING);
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
