/* SPDX-License-Identifier: BSD-3-Clause */
#include "kept.h"

#include "../transport.h"
#include "receive.h"

typedef struct tri_kept_record {
    struct tri_kept_record *next;
    tri_conn_t *conn;
    tri_record_header_t header;
    uint64_t body[];
} kept_record_t;

void tri_kept_add(tri_conn_t *conn, tri_record_header_t header, const void *body)
{
    tri_kept_t *kept = &conn->context->kept;
    kept_record_t *record = malloc(sizeof(*record) + header.length);

    if (NULL == record) {
        tri_conn_fail(conn, "out of memory for an arriving message");
        return;
    }
    *record = (kept_record_t){.conn = conn, .header = header};
    memcpy(record->body, body, header.length);
    if (NULL == kept->first) {
        kept->first = record;
    } else {
        kept->last->next = record;
    }
    kept->last = record;
    kept->bytes += sizeof(*record) + header.length;
    conn->context->counters.memory += sizeof(*record) + header.length;
}

int tri_kept_dispatch(tri_context_t *context)
{
    tri_kept_t *kept = &context->kept;
    int count = 0;

    for (; NULL != kept->first; count++) {
        kept_record_t *record = kept->first;

        kept->first = record->next;
        kept->bytes -= sizeof(*record) + record->header.length;
        context->counters.memory -= sizeof(*record) + record->header.length;
        tri_record_dispatch(record->conn, &record->header);
        free(record);
    }
    return count;
}

void tri_kept_destroy(tri_kept_t *kept)
{
    while (NULL != kept->first) {
        kept_record_t *record = kept->first;

        kept->first = record->next;
        free(record);
    }
}
