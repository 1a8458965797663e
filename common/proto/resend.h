/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream's resend buffer holds each packet until the peer has acked it, so that a new link can
 * carry it again. It is a ring of chunks, which are recycled only when the newest is full. So a
 * small packet costs one test and two stores, and an ack costs nothing.
 */
#ifndef TRI_RESEND_H
#define TRI_RESEND_H

#include "stream.h"

/* A packet follows, or else a pointer to the operation that holds it. */
typedef struct tri_resend_entry {
    uint32_t length;
    uint32_t is_in_op;
} tri_resend_entry_t;

typedef struct tri_resend_chunk {
    struct tri_resend_chunk *next; /* a newer one; the newest points to the oldest */
    char *free;
    char *end;
    uint32_t sequence; /* of its first packet */
    uint32_t size_class;
    tri_resend_entry_t entries[];
} tri_resend_chunk_t;

/* The start of a set's tri_recovery_t. */
typedef struct tri_resend_buffers {
    tri_resend_chunk_t *newest[2]; /* for each lane */
} tri_resend_buffers_t;

/* Only for a stream that has connected, in a module that resumes. */
TRI_INLINE tri_resend_chunk_t **tri_resend_newest(const tri_stream_t *stream)
{
    return &((tri_resend_buffers_t *) tri_stream_set(stream)->recovery)->newest[stream->lane];
}

/* A whole packet in plain memory, which takes no new sequence number: a retransmission, a status,
 * or one that is relayed. It is in no pool, so the service thread can make it. */
typedef struct tri_packet_copy {
    tri_op_t op;
    tri_list_node_t in_posted; /* among its context's, while the transport has it */
    tri_name_t peer;           /* if it is on its way out through a carrier */
    uint32_t relay_tag;        /* 0 unless it is */
    uint8_t lane;              /* these two if it has arrived through a carrier */
    uint8_t carrier;
    bool is_posted;
    bool follows_large_packets; /* on the carrier's lane for those, whatever its own size */
    tri_packet_header_t header; /* the records follow */
} tri_packet_copy_t;

TRI_INLINE tri_packet_copy_t *tri_packet_copy_of(tri_op_t *op)
{
    return (tri_packet_copy_t *) op;
}

/* Its packet is still to be filled in. Without memory this ends the job. */
tri_packet_copy_t *tri_packet_copy_make(tri_context_t *context, size_t length);
void tri_packet_copy_free(tri_packet_copy_t *copy);
void tri_packet_copies_free(tri_queue_t *copies);

TRI_NOINLINE void *tri_resend_grow(tri_stream_t *stream, size_t size);

/* Returns room for the next packet, or NULL if the stream must wait for acks. */
TRI_INLINE void *tri_resend_reserve(tri_stream_t *stream, size_t size)
{
    const tri_resend_chunk_t *chunk = *tri_resend_newest(stream);

    if (tri_likely(NULL != chunk && (size_t) (chunk->end - chunk->free) > size)) {
        return chunk->free + sizeof(tri_resend_entry_t);
    }
    return tri_resend_grow(stream, size);
}

/* The packet in that room has been posted. */
TRI_INLINE void tri_resend_commit(tri_stream_t *stream, size_t length)
{
    tri_resend_chunk_t *chunk = *tri_resend_newest(stream);

    *(tri_resend_entry_t *) chunk->free = (tri_resend_entry_t){.length = (uint32_t) length};
    chunk->free += sizeof(tri_resend_entry_t) + length;
}

/* The same two for an operation whose pieces are listed. A fragment of a large message is not
 * copied: it stays in its operation, which then completes only when it is acked. */
tri_status_t tri_resend_reserve_op(tri_stream_t *stream, tri_op_t *op);
void tri_resend_commit_op(tri_stream_t *stream, tri_op_t *op);

/* Copies the listed pieces of an operation's packet. */
void tri_op_copy_pieces(const tri_op_t *op, void *to);

/* Returns copies of the packets that are not acked, in order. */
tri_queue_t tri_resend_copy_unacked(tri_stream_t *stream);

void tri_resend_clear(tri_stream_t *stream);

/* Frees the context's spare chunks, and the copies that its stopped transport never completed. */
void tri_resend_destroy(tri_context_t *context);

#endif
