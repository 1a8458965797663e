/* SPDX-License-Identifier: BSD-3-Clause */
/* What a host has to offer. */
#ifndef MATRIX_SURVEY_H
#define MATRIX_SURVEY_H

#include "channel.h"
#include "library.h"

typedef struct survey {
    size_t count;
    offer_t offers[MATCHES_MAX];
    verdict_t verdicts[COMPONENT_COUNT]; /* PASSED if the component listed something */
    unsigned forms[COMPONENT_COUNT];     /* as in library_t; only in this side's own survey */
} survey_t;

/* Each covers the components that the client's hello asks for. */
void survey_take(survey_t *survey, const installation_t *installation, const hello_t *wish);
void survey_send(const survey_t *survey, channel_t *link, const hello_t *wish);

/* False with the link's fault set. */
bool survey_receive(survey_t *survey, channel_t *link, const hello_t *wish);

#endif
