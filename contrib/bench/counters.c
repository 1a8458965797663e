/* SPDX-License-Identifier: BSD-3-Clause */
#include "counters.h"

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { COUNTERS_MAX = 256, NAME_LENGTH = 128 };

typedef struct counter {
    char component[NAME_LENGTH];
    char name[NAME_LENGTH];
    MPI_T_pvar_handle handle;
} counter_t;

static MPI_T_pvar_session session;
static counter_t counters[COUNTERS_MAX];
static int counter_count;

/* Trident's are those named btl_COMPONENT_NAME, of this type, bound to no object. */
static bool describe(int index, counter_t *counter)
{
    char name[NAME_LENGTH];
    int length = sizeof(name);
    int no_description = 0;
    int verbosity, pvar_class, bind, read_only, continuous, atomic;
    MPI_Datatype type;
    MPI_T_enum enumeration;

    return MPI_SUCCESS
               == MPI_T_pvar_get_info(index, name, &length, &verbosity, &pvar_class, &type,
                                      &enumeration, NULL, &no_description, &bind, &read_only,
                                      &continuous, &atomic)
           && MPI_UNSIGNED_LONG_LONG == type && MPI_T_BIND_NO_OBJECT == bind
           && 2 == sscanf(name, "btl_%127[^_]_%127s", counter->component, counter->name);
}

void counters_open(void)
{
    int provided, total, values;

    counter_count = 0;
    /* Open MPI takes this as the thread level of the whole library, so keep it as it is. */
    int initialized = 0;
    int level = MPI_THREAD_SINGLE;
    MPI_Initialized(&initialized);
    if (initialized) {
        MPI_Query_thread(&level);
    }
    MPI_T_init_thread(level, &provided);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_num(&total);
    for (int index = 0; index < total && counter_count < COUNTERS_MAX; index++) {
        counter_t *counter = &counters[counter_count];
        if (describe(index, counter)
            && MPI_SUCCESS
                   == MPI_T_pvar_handle_alloc(session, index, NULL, &counter->handle, &values)) {
            counter_count++;
        }
    }
}

void counters_close(void)
{
    for (int i = 0; i < counter_count; i++) {
        MPI_T_pvar_handle_free(session, &counters[i].handle);
    }
    counter_count = 0;
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
}

static uint64_t value_of(const counter_t *counter)
{
    unsigned long long value = 0;
    MPI_T_pvar_read(session, counter->handle, &value);
    return value;
}

uint64_t counter_read_of(const char *component, const char *name)
{
    uint64_t sum = 0;

    for (int i = 0; i < counter_count; i++) {
        if (0 == strcmp(counters[i].name, name)
            && (NULL == component || 0 == strcmp(counters[i].component, component))) {
            sum += value_of(&counters[i]);
        }
    }
    return sum;
}

uint64_t counter_read(const char *name)
{
    return counter_read_of(NULL, name);
}

const char *counters_carrier(void)
{
    const char *carrier = NULL;
    uint64_t most = 0;

    for (int i = 0; i < counter_count; i++) {
        const bool counts_messages = 0
                                     == strncmp(counters[i].name, "messages_", strlen("messages_"));
        const uint64_t value = counts_messages ? value_of(&counters[i]) : 0;
        if (value > most) {
            most = value;
            carrier = counters[i].component;
        }
    }
    return carrier;
}
