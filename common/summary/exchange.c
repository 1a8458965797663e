/* SPDX-License-Identifier: BSD-3-Clause */
#include "exchange.h"

#include <unistd.h>

#include "../compat/launcher.h"
#include "../msg/drain.h"
#include "digest.h"
#include "ledger.h"
#include "opal/util/output.h"

enum { POLL_US = 500 };

typedef enum { FENCE_WAITING, FENCE_PASSED, FENCE_FAILED } fence_state_t;

/* The components share this library, and so make one report. */
static struct {
    tri_ledger_t *ledger; /* NULL unless a report is due */
    tri_directory_t *directory;
    tri_instance_t **running;
    uint64_t patience_ns;
    unsigned runs;
    _Atomic fence_state_t fence; /* static, as a fence may end after we have given up */
} exchange;

static void finish(void);

static void note(TRI_UNUSED tri_directory_t *directory, const tri_omission_t *omission)
{
    tri_ledger_note(exchange.ledger, omission);
}

static void clean_up(TRI_UNUSED void *argument)
{
    finish();
}

static void leave(TRI_UNUSED tri_directory_t *directory)
{
    finish();
}

void tri_exchange_join(tri_instance_t *instance, tri_instance_t **running)
{
    if (NULL == exchange.ledger) {
        exchange.ledger = calloc(1, sizeof(*exchange.ledger));
        exchange.directory = instance->directory;
        exchange.running = running;
        exchange.patience_ns = instance->settings.drain_timeout_ms * TRI_NS_PER_MS;
        tri_before_leaving_the_launcher(clean_up);
    }
    if (NULL != exchange.ledger) {
        instance->directory->note = note;
        instance->directory->leave = leave;
    }
}

static void fence_ended(int status, TRI_UNUSED void *argument)
{
    atomic_store(&exchange.fence, 0 == status ? FENCE_PASSED : FENCE_FAILED);
}

/* A rank without Trident, or without the parameter, never comes. */
static bool meet_the_others(uint64_t patience_ns)
{
    const uint64_t start = tri_now_ns();

    atomic_store(&exchange.fence, FENCE_WAITING);
    if (!tri_modex_start_fence(fence_ended)) {
        return false;
    }
    while (FENCE_WAITING == atomic_load(&exchange.fence) && tri_now_ns() - start < patience_ns) {
        (void) usleep(POLL_US);
    }
    return FENCE_PASSED == atomic_load(&exchange.fence);
}

/* A fence counts a rank that has tired of waiting and left. That rank misses the next one. */
static bool gather_the_others(void)
{
    for (unsigned fence = 0; fence < 2; fence++) {
        if (!meet_the_others(exchange.patience_ns)) {
            return false;
        }
    }
    return true;
}

static void collect(tri_digest_t *digest, char *key, bool are_all_here)
{
    const tri_directory_t *directory = exchange.directory;
    const uint64_t start = tri_now_ns();

    /* PMIx 5.0 loses what a later fence brings, and then each remote rank costs a round trip. */
    for (unsigned rank = 1;
         rank < directory->job_size && tri_now_ns() - start < exchange.patience_ns; rank++) {
        const opal_process_name_t name = tri_name_to_opal(directory->self + rank);
        size_t length = 0;
        void *summary = are_all_here ? tri_modex_fetch(key, name, &length)
                                     : tri_modex_peek(key, name, &length);

        if (NULL != summary) {
            (void) tri_digest_add(digest, summary, length);
        }
        free(summary);
    }
}

static void print(char *key, const void *own, size_t own_length, bool are_all_here)
{
    tri_digest_t *digest = calloc(1, sizeof(*digest));
    char *text = NULL;
    size_t length;
    FILE *out = NULL != digest ? open_memstream(&text, &length) : NULL;

    if (NULL != out) {
        (void) tri_digest_add(digest, own, own_length);
        collect(digest, key, are_all_here);
        tri_digest_write(digest, exchange.directory->job_size, out);
        tri_digest_clear(digest);
    }
    opal_output(0, "%s",
                NULL != out && 0 == fclose(out) ? text : "Trident has no memory for its report");
    free(text);
    free(digest);
}

/* Does nothing if no instance has joined since the last call. Drains the running instances. */
static void finish(void)
{
    tri_ledger_t *ledger = exchange.ledger;
    size_t length = 0;
    char key[64];

    if (NULL == ledger) {
        return;
    }
    exchange.ledger = NULL;
    void *summary = tri_ledger_summarize(ledger, exchange.directory, *exchange.running, &length);
    free(ledger);

    /* Without MPI_Finalize's fence, a peer may still need what we have queued. */
    for (tri_instance_t *each = *exchange.running; NULL != each; each = each->next_rival) {
        tri_drain(each);
    }
    snprintf(key, sizeof(key), "btl.trident.report.%u", ++exchange.runs);
    const bool has_company = exchange.directory->job_size > 1;
    if (has_company && NULL != summary) {
        (void) tri_modex_publish(key, summary, length);
    }
    const bool are_all_here = has_company && gather_the_others();
    if (0 == tri_name_rank(exchange.directory->self) && NULL != summary) {
        print(key, summary, length, are_all_here);
    }
    /* The ranks stay for as long as the first may ask their hosts about them. */
    if (are_all_here) {
        (void) meet_the_others(2 * exchange.patience_ns);
    }
    free(summary);
}
