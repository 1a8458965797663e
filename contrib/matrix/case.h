/* SPDX-License-Identifier: BSD-3-Clause */
/* The matrix's axes, a case, and what a side says of it. The enums' values go over the wire. */
#ifndef MATRIX_CASE_H
#define MATRIX_CASE_H

#include "opal/mca/common/trident/util/text.h"
#include "trident_transports.h"

#define CASE_SIZE_MAX (64 * TRI_MIB)

enum {
    LABEL_MAX = 72,
    DETAIL_MAX = 1024,
    CONTEXTS_MAX = 16,
    TIMEOUT_MAX = 3600,
    CAP_MAX = 65536,
    MATCHES_MAX = 256,
};

/* A position among configure.ac's transports. */
typedef unsigned component_t;

enum { COMPONENT_COUNT = TRI_TRANSPORT_COUNT };

typedef enum operation {
    CONNECT,
    SEND,
    INJECT,
    PUT,
    GET,
    ATOMIC,
    OPEN_QUEUES,
    OPEN_CONTEXTS,
    OPEN_ENDPOINTS,
    OPERATION_COUNT,
} operation_t;

typedef enum form { PLAIN, SCALABLE, SHARED_TX, SHARED_RX, SHARED, ENDPOINTS, FORM_COUNT } form_t;

/* Of two sides' outcomes, the later here stands for the case. */
typedef enum outcome { PASSED, STOPPED, UNSUPPORTED, TIMED_OUT, FAILED, OUTCOME_COUNT } outcome_t;

typedef enum side { CLIENT, SERVER, SIDE_COUNT } side_t;

typedef enum stage {
    LISTING,
    OPENING,
    MEETING,
    PREPARING,
    CONNECTING,
    RUNNING,
    WAITING,
    CHECKING,
    CLOSING,
    STAGE_COUNT,
} stage_t;

typedef struct match {
    component_t component;
    char transport[LABEL_MAX];
    char device[LABEL_MAX]; /* empty for all that the site allows */
} match_t;

/* What is done on a match. */
typedef struct trial {
    operation_t operation;
    form_t form;
    size_t contexts;
    size_t size;
    size_t cap;
    size_t timeout; /* in seconds */
} trial_t;

typedef struct verdict {
    outcome_t outcome;
    stage_t stage;
    size_t claimed; /* of a resource; 0 if no limit is stated */
    size_t opened;
    char detail[DETAIL_MAX];
} verdict_t;

/* Each ends with NULL. */
extern const char *const component_names[];
extern const char *const operation_names[];
extern const char *const form_names[];
extern const char *const outcome_names[];
extern const char *const side_names[];
extern const char *const stage_names[];

static inline bool is_resource(operation_t operation)
{
    return operation >= OPEN_QUEUES;
}

static inline bool has_size(operation_t operation)
{
    return CONNECT != operation && !is_resource(operation);
}

static inline side_t opposite(side_t side)
{
    return CLIENT == side ? SERVER : CLIENT;
}

/* Whether the axes agree with each other. */
bool trial_is_coherent(const trial_t *trial);

/* Keeps the stage and the counts. */
void verdict_set(verdict_t *verdict, outcome_t outcome, const char *format, ...) TRI_PRINTF(3, 4);

#endif
