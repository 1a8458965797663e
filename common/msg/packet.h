/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing packets, and the bookkeeping that goes with posting one. */
#ifndef TRI_PACKET_H
#define TRI_PACKET_H

#include "../transport.h"

/* Memory that is a multiple of TRI_WIRE_ALIGN long and holds `length` bytes is cleared at its end
 * before it is filled, so that padding shows nothing of what was there. */
TRI_INLINE void tri_clear_padding(void *body, size_t length)
{
    if (tri_likely(length > 0)) {
        memset((char *) body + tri_wire_align(length) - TRI_WIRE_ALIGN, 0, TRI_WIRE_ALIGN);
    }
}

/* Most headers and many payloads have 8 to 32 bytes, for which a call costs more than the copy. */
TRI_INLINE void tri_copy(char *to, const char *from, size_t length)
{
    if (length - 8 <= 8) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length - 16 <= 16) {
        memcpy(to, from, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length > 0) {
        memcpy(to, from, length);
    }
}

/* Makes an operation whose segments are filled into a record. */
TRI_INLINE void tri_record_seal(tri_op_t *op, tri_record_kind_t kind, uint8_t tag)
{
    const size_t length = op->segments[0].seg_len
                          + (op->des.des_segment_count > 1 ? op->segments[1].seg_len : 0);

    *tri_op_record(op) = (tri_record_header_t){(uint32_t) length, (uint8_t) kind, tag, 0};
    op->length = (uint32_t) (sizeof(tri_record_header_t) + tri_wire_align(length));
    op->ends_request = TRI_RECORD_MESSAGE == kind && tri_tag_ends_request(tag);
}

/* One of the core's own records, whose body is still to be filled, or NULL without memory. Its
 * connection is the lane of `conn` that takes its size. */
TRI_INLINE tri_op_t *tri_record_make(tri_conn_t *conn, tri_record_kind_t kind, uint8_t tag,
                                     size_t size)
{
    tri_context_t *context = conn->context;
    tri_conn_t *carrier = tri_conn_on_lane(
        conn, tri_module_lane(context->module, TRI_PACKET_OVERHEAD + tri_wire_align(size)));
    tri_op_t *op = NULL != carrier
                       ? tri_op_alloc(&context->pools, size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)
                       : NULL;

    if (NULL != op) {
        op->conn = carrier;
        tri_record_seal(op, kind, tag);
    }
    return op;
}

TRI_INLINE size_t tri_op_packet_length(const tri_op_t *op)
{
    return sizeof(tri_packet_header_t) + op->length;
}

/* Lists the pieces of a sealed operation's packet in its iov. */
TRI_INLINE void tri_op_list_pieces(tri_op_t *op)
{
    static const uint8_t padding[TRI_WIRE_ALIGN] = {0};
    const size_t length = tri_op_packet_length(op);
    const size_t own = TRI_PACKET_OVERHEAD + op->segments[0].seg_len;

    if (1 == op->des.des_segment_count) {
        memset((char *) tri_op_packet(op) + own, 0, length - own);
        op->iov[0] = (struct iovec){tri_op_packet(op), length};
        op->iov_count = 1;
        return;
    }
    op->iov[0] = (struct iovec){tri_op_packet(op), own};
    op->iov[1] = (struct iovec){op->segments[1].seg_addr.pval, op->segments[1].seg_len};
    op->iov[2] = (struct iovec){(void *) padding, length - own - op->segments[1].seg_len};
    op->iov_count = op->iov[2].iov_len > 0 ? 3 : 2;
}

TRI_INLINE uint32_t tri_packet_ack(const tri_conn_t *conn)
{
    return tri_unlikely(tri_kept_is_full(&conn->context->kept)) ? conn->reported : conn->received;
}

/* The request with the longest lag that covers what we await, so that one ack serves many packets.
 */
static inline uint32_t tri_packet_ack_request(const tri_conn_t *conn, size_t length)
{
    const uint32_t end = conn->sent + (uint32_t) length;
    uint32_t request = TRI_ACK_REQUEST_MASK;

    while (request > 1 && tri_offset_after(conn->awaited, end - tri_ack_request_lag(request))) {
        request--;
    }
    return request;
}

TRI_INLINE void tri_packet_stamp(const tri_conn_t *conn, tri_packet_header_t *header, size_t length)
{
    const tri_instance_t *instance = conn->context->module->instance;

    header->token = conn->token;
    header->source = instance->directory->self;
    header->sequence = conn->sent;
    header->ack = tri_packet_ack(conn);
    if (tri_unlikely(conn->awaited != conn->confirmed)) {
        header->ack |= tri_packet_ack_request(conn, length);
    }
}

/* Accounts for the outcome of posting a packet, and returns it. */
TRI_INLINE tri_status_t tri_packet_posted(tri_conn_t *conn, size_t length, tri_status_t status)
{
    tri_counters_t *counters = &conn->context->counters;

    if (tri_likely(TRI_OK == status)) {
        conn->sent += length > sizeof(tri_packet_header_t) ? (uint32_t) length : 0;
        conn->reported = tri_packet_ack(conn);
        counters->packets_sent++;
        counters->bytes_sent += length;
    } else if (TRI_AGAIN == status) {
        counters->retries++;
    }
    return status;
}

TRI_INLINE tri_status_t tri_packet_inject(tri_conn_t *conn, tri_packet_header_t *packet,
                                          size_t length)
{
    tri_packet_stamp(conn, packet, length);
    return tri_packet_posted(conn, length,
                             conn->context->module->transport->inject(conn, packet, length));
}

/* Injects a sealed operation that has one segment. */
TRI_INLINE tri_status_t tri_op_inject(tri_conn_t *conn, tri_op_t *op)
{
    const size_t used = op->segments[0].seg_len;

    memset((char *) op->segments[0].seg_addr.pval + used, 0, tri_wire_align(used) - used);
    return tri_packet_inject(conn, tri_op_packet(op), tri_op_packet_length(op));
}

#endif
