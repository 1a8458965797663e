/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Polling places in memory that peers write to. Each busy one gets a look at every poll. The idle
 * ones share one look, so that their number costs progress nothing.
 */
#ifndef TRI_ROTA_H
#define TRI_ROTA_H

#include "base.h"

enum { TRI_ROTA_IDLE_POLLS = 4096 };

typedef struct tri_rota_member {
    struct tri_rota_member *next;
    uint32_t last_use; /* the owner's count of polls, which it notes here at each find */
} tri_rota_member_t;

typedef struct tri_rota {
    tri_rota_member_t *busy;
    tri_rota_member_t *idle;
    tri_rota_member_t *last_idle; /* meaningless while none is */
    size_t count;
} tri_rota_t;

/* Returns what it found. It must not change the rota. */
typedef int (*tri_rota_look_fn_t)(tri_rota_member_t *member);

static inline void tri_rota_place(tri_rota_t *rota, tri_rota_member_t *member, uint32_t now)
{
    if (now - member->last_use <= TRI_ROTA_IDLE_POLLS) {
        member->next = rota->busy;
        rota->busy = member;
    } else {
        member->next = NULL;
        *(NULL != rota->idle ? &rota->last_idle->next : &rota->idle) = member;
        rota->last_idle = member;
    }
}

static inline void tri_rota_add(tri_rota_t *rota, tri_rota_member_t *member, uint32_t now)
{
    member->last_use = now;
    rota->count++;
    tri_rota_place(rota, member, now);
}

TRI_INLINE int tri_rota_poll(tri_rota_t *rota, uint32_t now, tri_rota_look_fn_t look)
{
    tri_rota_member_t *member;
    int found = 0;

    for (tri_rota_member_t **at = &rota->busy; NULL != (member = *at);) {
        found += look(member);
        if (tri_likely(now - member->last_use <= TRI_ROTA_IDLE_POLLS)) {
            at = &member->next;
        } else {
            *at = member->next;
            tri_rota_place(rota, member, now);
        }
    }
    if (NULL != (member = rota->idle)) {
        rota->idle = member->next;
        found += look(member);
        tri_rota_place(rota, member, now);
    }
    return found;
}

/* Gives every member a look, which may free it if the rota is not used again. */
static inline int tri_rota_visit(const tri_rota_t *rota, tri_rota_look_fn_t look)
{
    tri_rota_member_t *const lists[] = {rota->busy, rota->idle};
    int found = 0;

    for (size_t i = 0; i < tri_count_of(lists); i++) {
        for (tri_rota_member_t *member = lists[i], *next; NULL != member; member = next) {
            next = member->next;
            found += look(member);
        }
    }
    return found;
}

#endif
