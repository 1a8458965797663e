/* SPDX-License-Identifier: BSD-3-Clause */
#include "epoch.h"

#include "faults.h"

enum { ENTRIES_MAX = 2048, TRANSFER_MAX = 3000, FIELD_BITS = 2, FIELD_MASK = 3 };

typedef struct entry {
    access_t access;
    operation_t operation;
    unsigned shift; /* of an atomic's field */
    bool fetches;
    bool was_refused;
} entry_t;

/* Atomics contend for a word, in which each raises a field of its own from 0 to 1. */
typedef struct word {
    size_t offset;
    unsigned free_bits;
} word_t;

static uint64_t *dice;
static entry_t entries[ENTRIES_MAX];
static size_t entry_count;

static struct {
    size_t used;
    word_t narrow;
    word_t wide;
} layouts[WINDOW_RANKS_MAX];

void epoch_begin(uint64_t *seed)
{
    dice = seed;
    entry_count = 0;
    memset(layouts, 0, sizeof(layouts));
    windows_open();
}

void epoch_end(void)
{
    windows_close();
}

static size_t reserve(unsigned rank, size_t size)
{
    const size_t offset = layouts[rank].used;

    layouts[rank].used += tri_wire_align(size);
    CHECK(layouts[rank].used <= WINDOW_SIZE);
    return offset;
}

static char *local_of(const entry_t *entry)
{
    return windows[entry->access.from].bytes + entry->access.local;
}

static char *remote_of(const entry_t *entry)
{
    return windows[entry->access.to].bytes + entry->access.remote;
}

static uint64_t mark_of(const entry_t *entry)
{
    return (uint64_t) (entry - entries);
}

static unsigned field_in(const char *word, const entry_t *entry)
{
    uint32_t narrow;
    uint64_t wide;

    memcpy(&narrow, word, sizeof(narrow));
    memcpy(&wide, word, sizeof(wide));
    return (sizeof(wide) == entry->access.size ? wide : narrow) >> entry->shift & FIELD_MASK;
}

/* The local buffer is then the user's again, who overwrites it. */
static void check_completion(const access_t *access)
{
    const entry_t *entry = (const entry_t *) access;

    if (OPAL_SUCCESS == access->status && ATOMIC == entry->operation) {
        CHECK_EQUAL(field_in(remote_of(entry), entry), 1);
        CHECK(!entry->fetches || 0 == field_in(local_of(entry), entry));
    } else if (OPAL_SUCCESS == access->status) {
        CHECK(pattern_matches(PUT == entry->operation ? remote_of(entry) : local_of(entry),
                              access->size, mark_of(entry)));
    }
    pattern_fill(local_of(entry), access->size, ~mark_of(entry));
}

static void start_transfer_in_window(entry_t *entry)
{
    access_t *access = &entry->access;
    const bool has_room = tri_max(layouts[access->from].used, layouts[access->to].used)
                          < WINDOW_SIZE / 2;

    access->size = 1
                   + random_below(dice, has_room && 0 == random_below(dice, 4) ? TRANSFER_MAX : 16);
    access->local = reserve(access->from, access->size);
    access->remote = reserve(access->to, access->size);
    pattern_fill(PUT == entry->operation ? local_of(entry) : remote_of(entry), access->size,
                 mark_of(entry));
    (PUT == entry->operation ? access_put : access_get)(access);
}

/* One that replaces the whole word gets a word to itself. */
static void place_atomic(entry_t *entry, bool replaces)
{
    access_t *access = &entry->access;
    const bool is_wide = random_below(dice, 2);
    word_t own = {0};
    word_t *shared = is_wide ? &layouts[access->to].wide : &layouts[access->to].narrow;
    word_t *word = replaces ? &own : shared;

    access->size = is_wide ? sizeof(uint64_t) : sizeof(uint32_t);
    if (0 == word->free_bits) {
        *word = (word_t){reserve(access->to, access->size), 8 * access->size};
    }
    word->free_bits -= FIELD_BITS;
    entry->shift = word->free_bits;
    access->remote = word->offset;
    access->local = reserve(access->from, access->size);
    memset(local_of(entry), 0xff, access->size);
}

static bool follows_unanswered_update(const entry_t *entry)
{
    const access_t *access = &entry->access;

    for (const entry_t *other = entries; other < entry; other++) {
        if (ATOMIC == other->operation && !other->fetches && !other->was_refused
            && 0 == other->access.completions && other->access.from == access->from
            && other->access.to == access->to && other->access.remote == access->remote) {
            return true;
        }
    }
    return false;
}

static void start_atomic(entry_t *entry)
{
    static const int ops[] = {MCA_BTL_ATOMIC_ADD, MCA_BTL_ATOMIC_ADD, MCA_BTL_ATOMIC_XOR,
                              MCA_BTL_ATOMIC_SWAP, COMPARE_AND_SWAP};
    const int op = ops[random_below(dice, tri_count_of(ops))];
    const bool replaces = MCA_BTL_ATOMIC_SWAP == op || COMPARE_AND_SWAP == op;

    place_atomic(entry, replaces);
    entry->fetches = replaces || random_below(dice, 2);

    const uint64_t one = UINT64_C(1) << entry->shift;
    const int rc = entry->fetches ? access_fetch(&entry->access, op, one, 0)
                                  : access_try_update(&entry->access, op, one);
    entry->was_refused = OPAL_ERR_OUT_OF_RESOURCE == rc
                         && (!entry->fetches || follows_unanswered_update(entry));
    CHECK(OPAL_SUCCESS == rc || entry->was_refused);
}

void epoch_access(unsigned from, unsigned to)
{
    static const operation_t operations[] = {PUT, GET, ATOMIC, ATOMIC};

    CHECK(entry_count < ENTRIES_MAX);
    entry_t *entry = &entries[entry_count++];
    *entry = (entry_t){{.from = from, .to = to, .on_completion = check_completion},
                       operations[random_below(dice, tri_count_of(operations))]};
    (ATOMIC == entry->operation ? start_atomic : start_transfer_in_window)(entry);
}

bool epoch_is_done(void)
{
    for (const entry_t *entry = entries; entry < entries + entry_count; entry++) {
        if (!entry->was_refused && 0 == entry->access.completions) {
            return false;
        }
    }
    return true;
}

static void check_effect(const entry_t *entry)
{
    const access_t *access = &entry->access;
    const bool succeeded = OPAL_SUCCESS == access->status;
    /* Where the target answers a get with a put that needs no key, nothing can call that back. */
    const bool may_land_late = !succeeded && GET == entry->operation
                               && tri_module_of(btl_of(access->from))->caps.rma_needs_no_keys;

    CHECK(may_land_late || pattern_matches(local_of(entry), access->size, ~mark_of(entry)));
    if (ATOMIC == entry->operation) {
        const unsigned effects = field_in(remote_of(entry), entry);
        CHECK(1 == effects || (0 == effects && !succeeded));
    } else {
        CHECK(!succeeded || pattern_matches(remote_of(entry), access->size, mark_of(entry)));
    }
}

void epoch_check(void)
{
    for (const entry_t *entry = entries; entry < entries + entry_count; entry++) {
        const access_t *access = &entry->access;

        if (entry->was_refused) {
            CHECK(0 == access->completions && 0 == field_in(remote_of(entry), entry));
        } else {
            check_effect(entry);
            faults_check_outcome(entry->operation, access->from, access->to, access->status);
        }
    }
}

void epoch_check_atomics_at_most_once(void)
{
    for (const entry_t *entry = entries; entry < entries + entry_count; entry++) {
        CHECK(ATOMIC != entry->operation || field_in(remote_of(entry), entry) <= 1);
    }
}
