/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A set of rings that peers write to, and that we must poll. Each busy ring is polled on every
 * call. The idle ones take turns, one on each call, so that their number costs progress nothing.
 */
#ifndef TRI_POLL_SET_H
#define TRI_POLL_SET_H

#include "base.h"

enum { TRI_POLL_SET_IDLE_POLLS = 4096 };

typedef struct tri_poll_member {
    struct tri_poll_member *next;
    uint32_t last_use; /* the owner's count of polls, stored whenever a poll finds work */
} tri_poll_member_t;

typedef struct tri_poll_set {
    tri_poll_member_t *busy;
    tri_poll_member_t *idle;
    tri_poll_member_t *last_idle; /* valid only while some member is idle */
    size_t count;
} tri_poll_set_t;

/* Returns the number of events that it found. It must not change the set. */
typedef int (*tri_poll_fn_t)(tri_poll_member_t *member);

static inline void tri_poll_set_place(tri_poll_set_t *set, tri_poll_member_t *member, uint32_t now)
{
    if (now - member->last_use <= TRI_POLL_SET_IDLE_POLLS) {
        member->next = set->busy;
        set->busy = member;
        return;
    }
    member->next = NULL;
    if (NULL == set->idle) {
        set->idle = member;
    } else {
        set->last_idle->next = member;
    }
    set->last_idle = member;
}

static inline void tri_poll_set_add(tri_poll_set_t *set, tri_poll_member_t *member, uint32_t now)
{
    member->last_use = now;
    set->count++;
    tri_poll_set_place(set, member, now);
}

/* Takes a member off the list if it is there. Returns the last member that stays, or NULL. */
static inline tri_poll_member_t *tri_poll_list_remove(tri_poll_member_t **at,
                                                      const tri_poll_member_t *member)
{
    tri_poll_member_t *last = NULL;

    while (NULL != *at) {
        if (member == *at) {
            *at = member->next;
        } else {
            last = *at;
            at = &last->next;
        }
    }
    return last;
}

static inline void tri_poll_set_remove(tri_poll_set_t *set, const tri_poll_member_t *member)
{
    (void) tri_poll_list_remove(&set->busy, member);
    set->last_idle = tri_poll_list_remove(&set->idle, member);
    set->count--;
}

TRI_INLINE int tri_poll_set_poll(tri_poll_set_t *set, uint32_t now, tri_poll_fn_t poll_member)
{
    tri_poll_member_t *member;
    int found = 0;

    for (tri_poll_member_t **at = &set->busy; NULL != (member = *at);) {
        const int events = poll_member(member);

        found += events;
        if (events > 0 || tri_likely(now - member->last_use <= TRI_POLL_SET_IDLE_POLLS)) {
            at = &member->next;
        } else {
            *at = member->next;
            tri_poll_set_place(set, member, now);
        }
    }
    if (NULL != (member = set->idle)) {
        set->idle = member->next;
        found += poll_member(member);
        tri_poll_set_place(set, member, now);
    }
    return found;
}

/* Polls every member. The function may free the member if the set is not used again. */
static inline int tri_poll_set_visit(const tri_poll_set_t *set, tri_poll_fn_t poll_member)
{
    tri_poll_member_t *const lists[] = {set->busy, set->idle};
    int found = 0;

    for (size_t i = 0; i < tri_count_of(lists); i++) {
        for (tri_poll_member_t *member = lists[i], *next; NULL != member; member = next) {
            next = member->next;
            found += poll_member(member);
        }
    }
    return found;
}

#endif
