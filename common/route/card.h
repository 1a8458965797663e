/* SPDX-License-Identifier: BSD-3-Clause */
/* A card: what one process publishes about its modules. */
#ifndef TRI_CARD_H
#define TRI_CARD_H

#include "../core/types.h"

typedef struct tri_card {
    void *bytes; /* owned */
    size_t length;
    tri_card_header_t header;
    const tri_card_entry_t *entries[TRI_MAX_MODULES]; /* each is followed by its address */
} tri_card_t;

bool tri_card_build(tri_card_t *card, const tri_instance_t *instance);

/* Takes over malloc'ed bytes, valid or not. Release the card either way. */
TRI_API bool tri_card_parse(tri_card_t *card, void *bytes, size_t length);
TRI_API void tri_card_release(tri_card_t *card);

#endif
