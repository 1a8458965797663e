/* SPDX-License-Identifier: BSD-3-Clause */
#include "workload.h"

#include "faults.h"

enum { ENTRIES_MAX = 4096 };

static uint64_t *dice;

static struct {
    const message_t *message;
    operation_t operation;
} sends[ENTRIES_MAX];
static size_t send_count;

static const transfer_t *transfers[ENTRIES_MAX];
static size_t transfer_count;

/* Mostly small, with every magnitude up to 128 KiB, and the limit itself. */
static size_t random_size(size_t limit)
{
    const size_t doublings = 0 == random_below(dice, 3) ? random_below(dice, 13) : 0;
    return tri_min(random_below(dice, (size_t) 32 << doublings), limit);
}

void workload_send(unsigned from, unsigned to)
{
    const send_way_t way = (send_way_t) random_below(dice, WAY_COUNT);
    const size_t limit = btl_of(from)->btl_eager_limit - MESSAGE_HEADER;
    /* OPAL packs every other byte slowly. */
    const size_t size = random_size(BY_STRIDED == way ? tri_min(limit, 2 * TRI_KIB) : limit);
    const uint8_t tag = 0 == random_below(dice, 3) ? TRI_TAG_FIN : TRI_TAG_MATCH;

    CHECK(send_count < ENTRIES_MAX);
    sends[send_count].operation = BY_SENDI == way ? IMMEDIATE_SEND : SEND;
    sends[send_count++].message = send_message(from, to, size, way, tag);
}

void workload_transfer(unsigned from, unsigned to)
{
    const bool is_put = random_below(dice, 2);

    CHECK(transfer_count < ENTRIES_MAX);
    transfers[transfer_count++] = transfer(from, to, is_put, random_size(SIZE_MAX));
}

static void answer_some(const message_t *message)
{
    const size_t choice = random_below(dice, 16);

    if (0 == choice) {
        workload_transfer(message->to, message->from);
    } else if (choice < 3) {
        workload_send(message->to, message->from);
    }
}

void workload_begin(uint64_t *seed)
{
    dice = seed;
    send_count = transfer_count = 0;
    traffic.on_arrival = answer_some;
}

bool workload_has_arrived(unsigned rank)
{
    for (size_t i = 0; i < send_count; i++) {
        if (rank == sends[i].message->to && 0 == sends[i].message->arrivals) {
            return false;
        }
    }
    return true;
}

bool workload_is_done(void)
{
    for (size_t i = 0; i < send_count; i++) {
        const message_t *message = sends[i].message;

        if (0 == message->arrivals && !faults_part(message->from, message->to)) {
            return false;
        }
    }
    return all_completed();
}

/* The callbacks have checked the payloads, and that nothing arrived or completed twice. */
void workload_check(void)
{
    CHECK(workload_is_done());
    for (size_t i = 0; i < send_count; i++) {
        const message_t *message = sends[i].message;

        faults_check_outcome(sends[i].operation, message->from, message->to, message->status);
    }
    for (size_t i = 0; i < transfer_count; i++) {
        const transfer_t *t = transfers[i];

        faults_check_outcome(t->is_put ? PUT : GET, t->from, t->to, t->status);
    }
}
