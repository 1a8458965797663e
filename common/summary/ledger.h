/* SPDX-License-Identifier: BSD-3-Clause */
/* One rank's part of the job's report. */
#ifndef TRI_LEDGER_H
#define TRI_LEDGER_H

#include "../core/types.h"
#include "../directory.h"

enum { TRI_LEDGER_ENTRIES = 24 };

/* Devices that one component left unused for one cause. */
typedef struct tri_ledger_entry {
    char component[32];
    char devices[128];
    char cause[232];
    bool has_remedy;
} tri_ledger_entry_t;

typedef struct tri_ledger {
    size_t count;
    tri_ledger_entry_t entries[TRI_LEDGER_ENTRIES];
} tri_ledger_t;

/* Keeps the first that fit. */
void tri_ledger_note(tri_ledger_t *ledger, const tri_omission_t *omission);

/* Returns a summary as wire.h has it, for the caller to free, or NULL. The instances are linked as
 * rivals, and there may be none. */
void *tri_ledger_summarize(const tri_ledger_t *ledger, const tri_directory_t *directory,
                           tri_instance_t *instances, size_t *length);

#endif
