/* SPDX-License-Identifier: BSD-3-Clause */
#include "message.h"

#include <endian.h>

static const uint8_t magic[] = {'T', 'R', 'M', 'X'};

#define HEADER_LENGTH (sizeof(magic) + 2 * sizeof(uint64_t))

/* Each layout is written once, and serves both directions. */
typedef struct codec {
    const uint8_t *input; /* NULL when encoding */
    uint8_t *output;
    size_t at;
    size_t end;
    bool is_broken;
} codec_t;

static void code_bytes(codec_t *codec, void *bytes, size_t length)
{
    codec->is_broken |= length > codec->end - codec->at;
    if (codec->is_broken) {
        return;
    }
    if (NULL != codec->input) {
        memcpy(bytes, codec->input + codec->at, length);
    } else if (NULL != codec->output) {
        memcpy(codec->output + codec->at, bytes, length);
    }
    codec->at += length;
}

/* Returns the number that the frame holds, or `least` once it is broken. */
static uint64_t code_number(codec_t *codec, uint64_t value, uint64_t least, uint64_t most)
{
    uint64_t wire = htole64(value);

    code_bytes(codec, &wire, sizeof(wire));
    value = le64toh(wire);
    codec->is_broken |= value < least || value > most;
    return codec->is_broken ? least : value;
}

#define CODE(field, least, most) \
    ((field) = (__typeof__(field)) code_number(codec, field, least, most))

static void code_text(codec_t *codec, char *text, size_t size)
{
    const size_t length = code_number(codec, strnlen(text, size), 0, size - 1);

    code_bytes(codec, text, length);
    text[length] = '\0';
    codec->is_broken |= strlen(text) != length;
}

static void code_hello(codec_t *codec, hello_t *hello)
{
    CODE(hello->host.id, 0, UINT64_MAX);
    code_text(codec, hello->host.name, sizeof(hello->host.name));
    CODE(hello->components, 0, (1U << COMPONENT_COUNT) - 1);
    CODE(hello->timeout, 1, TIMEOUT_MAX);
}

static void code_offer(codec_t *codec, offer_t *offer)
{
    CODE(offer->match.component, 0, COMPONENT_COUNT - 1);
    code_text(codec, offer->match.transport, sizeof(offer->match.transport));
    code_text(codec, offer->match.device, sizeof(offer->match.device));
    CODE(offer->transport_is_allowed, false, true);
    CODE(offer->device_is_allowed, false, true);
}

static void code_order(codec_t *codec, order_t *order)
{
    CODE(order->offer, 0, MATCHES_MAX - 1);
    CODE(order->on_any_device, false, true);
    CODE(order->trial.operation, 0, OPERATION_COUNT - 1);
    CODE(order->trial.form, 0, FORM_COUNT - 1);
    CODE(order->trial.contexts, 1, CONTEXTS_MAX);
    CODE(order->trial.size, 0, CASE_SIZE_MAX);
    CODE(order->trial.cap, 1, CAP_MAX);
    CODE(order->trial.timeout, 1, TIMEOUT_MAX);
    codec->is_broken |= !trial_is_coherent(&order->trial);
}

static void code_verdict(codec_t *codec, verdict_t *verdict)
{
    CODE(verdict->outcome, 0, OUTCOME_COUNT - 1);
    CODE(verdict->stage, 0, STAGE_COUNT - 1);
    CODE(verdict->claimed, 0, SIZE_MAX);
    CODE(verdict->opened, 0, CAP_MAX);
    code_text(codec, verdict->detail, sizeof(verdict->detail));
}

static void code_body(codec_t *codec, message_t *message)
{
    switch (CODE(message->kind, 0, MESSAGE_KIND_COUNT - 1)) {
    case MESSAGE_HELLO:
        code_hello(codec, &message->hello);
        break;
    case MESSAGE_OFFER:
        code_offer(codec, &message->offer);
        break;
    case MESSAGE_ORDER:
        code_order(codec, &message->order);
        break;
    case MESSAGE_SHARE:
        code_bytes(codec, message->share.bytes, CODE(message->share.length, 0, SHARE_MAX));
        break;
    case MESSAGE_VERDICT:
        code_verdict(codec, &message->verdict);
        break;
    case MESSAGE_STAGE:
        CODE(message->stage, 0, STAGE_COUNT - 1);
        break;
    default:
        break;
    }
}

size_t message_encode(const message_t *message, uint8_t frame[FRAME_MAX])
{
    codec_t header = {.output = frame, .at = sizeof(magic), .end = HEADER_LENGTH};
    codec_t body = {.output = frame, .at = HEADER_LENGTH, .end = FRAME_MAX};
    message_t copy = *message;

    code_body(&body, &copy);
    memcpy(frame, magic, sizeof(magic));
    code_number(&header, PROTOCOL_VERSION, 0, UINT64_MAX);
    code_number(&header, body.at - HEADER_LENGTH, 0, UINT64_MAX);
    return body.is_broken ? 0 : body.at;
}

decoding_t message_decode(const uint8_t *bytes, size_t length, message_t *message, size_t *used)
{
    codec_t codec = {.input = bytes, .at = sizeof(magic), .end = length};

    if (length > 0 && 0 != memcmp(bytes, magic, tri_min(length, sizeof(magic)))) {
        return MALFORMED;
    }
    if (length < HEADER_LENGTH) {
        return INCOMPLETE;
    }
    if (PROTOCOL_VERSION != code_number(&codec, 0, 0, UINT64_MAX)) {
        return OTHER_VERSION;
    }
    codec.end = HEADER_LENGTH + code_number(&codec, 0, 0, FRAME_MAX - HEADER_LENGTH);
    if (codec.end > length) {
        return INCOMPLETE;
    }
    memset(message, 0, sizeof(*message));
    code_body(&codec, message);
    *used = codec.end;
    return codec.is_broken || codec.at != codec.end ? MALFORMED : DECODED;
}
