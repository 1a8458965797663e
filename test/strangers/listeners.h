/* SPDX-License-Identifier: BSD-3-Clause */
/* Where this process listens. Nothing else is ever visited. */
#ifndef TEST_LISTENERS_H
#define TEST_LISTENERS_H

#include <netinet/in.h>

#include "opal/mca/common/trident/btl/btl.h"

typedef enum listener_kind {
    CONTROL,
    IWARP, /* rdmacm's port, which is TCP's there */
    LIBRARY,
} listener_kind_t;

typedef struct listener {
    listener_kind_t kind;
    union {
        struct sockaddr any;
        struct sockaddr_in in;
        struct sockaddr_in6 in6;
    } address;
} listener_t;

enum { LISTENERS_MAX = 32 };

/* The running instance of the component that TEST_COMPONENT names. */
const tri_component_t *own_component(void);

/* Returns how many there are. */
size_t list_own_listeners(listener_t listeners[LISTENERS_MAX]);

#endif
