/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-matrix's control messages. Whatever is accepted must encode to the same bytes. */
#include <stdlib.h>

#include "../../contrib/matrix/message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static message_t message;
    static uint8_t frame[FRAME_MAX];

    for (size_t used = 0; DECODED == message_decode(data, size, &message, &used);
         data += used, size -= used) {
        if (0 == used || used > size || used != message_encode(&message, frame)
            || 0 != memcmp(frame, data, used)) {
            abort();
        }
        /* A frame that is cut short is waited for, not refused. */
        if (INCOMPLETE != message_decode(data, used - 1, &message, &(size_t){0})) {
            abort();
        }
    }
    return 0;
}
