/* SPDX-License-Identifier: BSD-3-Clause */
#include "matching.h"

#include <pthread.h>
#include <string.h>

#include "../support/check.h"

enum { RANKS = 16, NUMBERS = UINT16_MAX + 1 };

typedef struct pair {
    uint32_t sent;
    uint32_t matched;
    uint32_t waiting;
    uint32_t *early; /* the messages that wait, by their 16-bit number */
} pair_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pair_t pairs[RANKS][RANKS];
static uint32_t farthest;

void matching_reset(void)
{
    for (size_t i = 0; i < (size_t) RANKS * RANKS; i++) {
        pair_t *pair = &pairs[i / RANKS][i % RANKS];

        if (pair->waiting > 0) {
            memset(pair->early, 0, NUMBERS * sizeof(*pair->early));
        }
        *pair = (pair_t){.early = pair->early};
    }
    farthest = 0;
}

uint32_t matching_number(unsigned from, unsigned to)
{
    uint32_t number = 0;

    pthread_mutex_lock(&lock);
    if (from < RANKS && to < RANKS) {
        number = ++pairs[from][to].sent;
    }
    pthread_mutex_unlock(&lock);
    return number;
}

void matching_arrive(unsigned from, unsigned to, uint32_t number)
{
    pair_t *pair = &pairs[from][to];

    pthread_mutex_lock(&lock);
    if (NULL == pair->early) {
        pair->early = test_alloc(NUMBERS * sizeof(*pair->early));
    }
    const uint32_t lead = number - pair->matched - 1;
    farthest = lead > farthest ? lead : farthest;
    CHECK(lead < NUMBERS / 2);
    CHECK_EQUAL(pair->early[(uint16_t) number], 0);
    pair->early[(uint16_t) number] = number;
    pair->waiting++;

    while (0 != pair->early[(uint16_t) (pair->matched + 1)]) {
        uint32_t *next = &pair->early[(uint16_t) ++pair->matched];

        CHECK_EQUAL(*next, pair->matched);
        *next = 0;
        pair->waiting--;
    }
    pthread_mutex_unlock(&lock);
}

uint32_t matching_farthest(void)
{
    return farthest;
}
