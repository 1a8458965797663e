/* SPDX-License-Identifier: BSD-3-Clause */
/* What a host has to offer. */
#ifndef MATRIX_INVENTORY_H
#define MATRIX_INVENTORY_H

#include "channel.h"
#include "library.h"

typedef struct inventory {
    size_t count;
    offer_t offers[MATCHES_MAX];
    verdict_t verdicts[COMPONENT_COUNT]; /* PASSED if the component listed something */
    unsigned forms[COMPONENT_COUNT];     /* as in library_t; only in this side's own inventory */
} inventory_t;

/* Each covers the components that the client's hello asks for. */
void inventory_take(inventory_t *inventory, const installation_t *installation,
                    const hello_t *hello);
void inventory_send(const inventory_t *inventory, channel_t *link, const hello_t *hello);

/* False with the link's fault set. */
bool inventory_receive(inventory_t *inventory, channel_t *link, const hello_t *hello);

#endif
