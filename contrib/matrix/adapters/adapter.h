/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The objects of one transport's library that the open-* cases count, and its forms. A transport
 * needs no adapter for the other cases. Each adapter is a library of its own, so that a host
 * without one transport's library still tests the others.
 */
#ifndef MATRIX_ADAPTER_H
#define MATRIX_ADAPTER_H

#include "../message.h"
#include "opal/mca/common/trident/transport.h"

#define ADAPTER_SYMBOL "tri_matrix_adapter"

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

typedef struct adapter {
    /* These two are NULL unless the transport has forms besides PLAIN and ENDPOINTS. The first
     * returns a copy of the parameters that allows only this form, as MCA owns the originals. The
     * second returns the form of a module with several contexts. */
    const void *(*params_for_form)(const void *params, form_t form);
    form_t (*form_of)(tri_device_t *module);

    resource_t resources[RESOURCE_COUNT]; /* from OPEN_QUEUES on */
} adapter_t;

TRI_API extern const adapter_t tri_matrix_adapter;

#endif
