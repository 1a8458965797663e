/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Control messages, between the two sides and between a side and its child processes.
 *
 * A frame is "TRMX", the protocol's version, the body's length, and the body: the kind and then
 * its fields. Numbers are 64-bit and little-endian; text and bytes follow their length.
 *
 *     client                       server
 *     HELLO                 <->    HELLO
 *                            <-    OFFER ..., VERDICT   (for each component that is wanted)
 *     ORDER                  ->                         (these four for each case)
 *                            <-    READY
 *     SHARE ...             <->    SHARE ...
 *     VERDICT               <->    VERDICT
 *     END                    ->
 *
 * An order holds only bounded numbers: it names a match by its place among the offers.
 */
#ifndef MATRIX_MESSAGE_H
#define MATRIX_MESSAGE_H

#include "case.h"

enum { PROTOCOL_VERSION = 1, SHARE_MAX = 32768, FRAME_MAX = SHARE_MAX + 64, HOSTNAME_MAX = 256 };

typedef enum message_kind {
    MESSAGE_HELLO,
    MESSAGE_OFFER,
    MESSAGE_END,
    MESSAGE_ORDER,
    MESSAGE_READY,
    MESSAGE_SHARE,
    MESSAGE_VERDICT,
    MESSAGE_STAGE, /* only from a child */
    MESSAGE_KIND_COUNT,
} message_kind_t;

typedef struct host {
    uint64_t id;
    char name[HOSTNAME_MAX];
} host_t;

typedef struct hello {
    host_t host;
    unsigned components; /* to list: a bit for each, or 0 for all */
    size_t timeout;      /* for listing each */
} hello_t;

typedef struct offer {
    match_t match;
    bool transport_is_allowed; /* by the site's parameters */
    bool device_is_allowed;
} offer_t;

typedef struct order {
    size_t offer;
    bool on_any_device; /* of the offer's transport */
    trial_t trial;
} order_t;

/* Addresses and keys for the other side's child. An empty one is a barrier. */
typedef struct share {
    size_t length;
    uint8_t bytes[SHARE_MAX];
} share_t;

typedef struct message {
    message_kind_t kind;
    union {
        hello_t hello;
        offer_t offer;
        order_t order;
        share_t share;
        verdict_t verdict;
        stage_t stage;
    };
} message_t;

typedef enum decoding { DECODED, INCOMPLETE, MALFORMED, OTHER_VERSION } decoding_t;

/* Returns the frame's length, or 0 if a field is out of range. */
size_t message_encode(const message_t *message, uint8_t frame[FRAME_MAX]);

/* Decodes the first frame of the bytes, and sets *used to its length. Reads nothing else. */
decoding_t message_decode(const uint8_t *bytes, size_t length, message_t *message, size_t *used);

#endif
