/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the matrix must know of one component and its library. Each adapter is a library of its own,
 * so that a host without one transport's library still tests the others. Traffic never passes
 * through an adapter.
 */
#ifndef MATRIX_ADAPTER_H
#define MATRIX_ADAPTER_H

#include "../../../common/transport.h"
#include "../message.h"

#define ADAPTER_SYMBOL "tri_matrix_adapter"
#define COMPONENT_SYMBOL "mca_btl_" TRI_QUOTE(TRI_NAME) "_component"

enum { RESOURCE_COUNT = OPERATION_COUNT - OPEN_QUEUES };

/* Many objects of one kind, on an open module's device. */
typedef struct stock {
    tri_device_t *module;
    size_t wanted;
    void *shared[2];     /* what they all need, made by the first open */
    const char *refusal; /* the library's last error */
} stock_t;

typedef struct resource {
    const char *plural;
    /* Sets the device's limit, 0 if it states none. False if it has no such objects. */
    bool (*claim)(tri_device_t *module, size_t *claimed);
    void *(*open)(stock_t *stock, size_t index);
    bool (*close)(stock_t *stock, void *object);
    /* Optional. Closes what is shared. */
    bool (*release)(stock_t *stock);
} resource_t;

typedef void (*offer_fn_t)(const char *transport, const char *device, bool transport_is_allowed,
                           bool device_is_allowed);

typedef struct adapter {
    const char *component_symbol;

    /* Tells of all that the library lists, and what the site's parameters say of it. May repeat.
     * Returns NULL, or why something that should be there could not be listed. */
    const char *(*list)(const void *params, offer_fn_t offer);

    /* Returns the parameters narrowed to the match and the form. MCA owns the originals, so these
     * are a copy, which points into the match. */
    const void *(*aim)(const void *params, const match_t *match, form_t form);

    /* Of a module with several contexts. NULL if that is always ENDPOINTS. */
    form_t (*form_of)(tri_device_t *module);

    resource_t resources[RESOURCE_COUNT]; /* from OPEN_QUEUES on */
} adapter_t;

TRI_API extern const adapter_t tri_matrix_adapter;

/* For a pair of parameters that name devices or their ports. */
static inline bool lists_allow_port(const char *include, const char *exclude, const char *port)
{
    return tri_list_is_empty(include) ? !tri_list_names(exclude, port, ":")
                                      : tri_list_names(include, port, ":");
}

static inline void aim_lists(char **include, char **exclude, const char *name)
{
    if ('\0' != name[0]) {
        *include = (char *) name;
        *exclude = NULL;
    }
}

#endif
