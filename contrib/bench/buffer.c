/* SPDX-License-Identifier: BSD-3-Clause */
#include "buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "payload.h"

enum { BLOCK = 64, STRIDE = 128, SENDERS_GAP = 0xff };

static size_t strided_offset(size_t offset)
{
    return offset / BLOCK * STRIDE + offset % BLOCK;
}

/* Never 0, which cannot be mapped. */
static size_t extent_of(const buffer_t *buffer)
{
    if (buffer->is_strided) {
        return (buffer->size / BLOCK + 1) * STRIDE;
    }
    return buffer->size > 0 ? buffer->size : 1;
}

/* A vector, and a shorter block after it if the size leaves one. */
static MPI_Datatype make_strided_type(size_t size)
{
    MPI_Datatype type;

    MPI_Type_vector((int) (size / BLOCK), BLOCK, STRIDE, MPI_BYTE, &type);
    if (0 != size % BLOCK) {
        MPI_Datatype parts[] = {type, MPI_BYTE};
        const int lengths[] = {1, (int) (size % BLOCK)};
        const MPI_Aint offsets[] = {0, (MPI_Aint) (size / BLOCK * STRIDE)};

        MPI_Type_create_struct(2, lengths, offsets, parts, &type);
        MPI_Type_free(&parts[0]);
    }
    MPI_Type_commit(&type);
    return type;
}

static void scatter(buffer_t *buffer, size_t start, size_t length)
{
    for (size_t i = start; i < start + length; i++) {
        buffer->memory[strided_offset(i)] = buffer->packed[i];
    }
}

static void gather(buffer_t *buffer, size_t start, size_t length)
{
    for (size_t i = start; i < start + length; i++) {
        buffer->packed[i] = buffer->memory[strided_offset(i)];
    }
}

static void copy_stamps(buffer_t *buffer, void (*copy)(buffer_t *, size_t, size_t))
{
    const size_t length = buffer->size < sizeof(uint64_t) ? buffer->size : sizeof(uint64_t);

    copy(buffer, 0, length);
    copy(buffer, buffer->size - length, length);
}

static void map(buffer_t *buffer)
{
    buffer->memory = mmap(NULL, extent_of(buffer), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (MAP_FAILED == buffer->memory) {
        give_up(EXIT_FAILURE, "cannot map %zu bytes (%s); choose smaller sizes", extent_of(buffer),
                strerror(errno));
    }
}

/* The old pages stay until now, so that the last message can be checked off the clock. */
static void replace_pages(buffer_t *buffer)
{
    munmap(buffer->memory, extent_of(buffer));
    map(buffer);
}

void buffer_open(buffer_t *buffer, const job_t *job, bool is_outgoing)
{
    const bool is_strided = STRIDED_SENDS == job->test->traffic;

    *buffer = (buffer_t){.count = is_strided ? 1 : (int) job->size,
                         .type = is_strided ? make_strided_type(job->size) : MPI_BYTE,
                         .is_strided = is_strided,
                         .size = job->size,
                         .packed = allocate(job->size)};
    map(buffer);
    if (is_outgoing) {
        fill_bodies(buffer->packed, buffer->size, 1);
    }
    if (is_outgoing && is_strided) {
        memset(buffer->memory, SENDERS_GAP, extent_of(buffer));
        scatter(buffer, 0, buffer->size);
    }
}

void buffer_close(buffer_t *buffer)
{
    if (buffer->is_strided) {
        MPI_Type_free(&buffer->type);
    }
    munmap(buffer->memory, extent_of(buffer));
    free(buffer->packed);
}

void buffer_prepare_send(buffer_t *buffer, uint64_t number)
{
    stamp(buffer->packed, buffer->size, number);
    if (buffer->is_strided) {
        copy_stamps(buffer, scatter);
    } else {
        replace_pages(buffer);
        memcpy(buffer->memory, buffer->packed, buffer->size);
    }
}

void buffer_prepare_receive(buffer_t *buffer)
{
    if (!buffer->is_strided) {
        replace_pages(buffer);
    }
}

bool buffer_has_stamp(buffer_t *buffer, uint64_t number)
{
    if (!buffer->is_strided) {
        return has_stamp(buffer->memory, buffer->size, number);
    }
    copy_stamps(buffer, gather);
    return has_stamp(buffer->packed, buffer->size, number);
}

void buffer_wipe(buffer_t *buffer)
{
    memset(buffer->memory, 0, extent_of(buffer));
}

bool buffer_body_is_intact(buffer_t *buffer)
{
    if (!buffer->is_strided) {
        return bodies_are_intact(buffer->memory, buffer->size, 1);
    }
    for (size_t i = 0; i < extent_of(buffer); i++) {
        const bool is_gap = i % STRIDE >= BLOCK || i >= strided_offset(buffer->size);
        if (is_gap && 0 != buffer->memory[i]) {
            return false;
        }
    }
    gather(buffer, 0, buffer->size);
    return bodies_are_intact(buffer->packed, buffer->size, 1);
}
