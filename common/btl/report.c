/* SPDX-License-Identifier: BSD-3-Clause */
/* The job's report under MPI: each rank publishes its summary at finalize, and rank 0 prints. */
#include <inttypes.h>
#include <unistd.h>

#include "../util/text.h"
#include "btl.h"
#include "launcher.h"
#include "opal/util/output.h"

enum { POLL_US = 500, SHORT_NAME_MAX = 96, SKIP_ENTRIES_MAX = 24 };

typedef enum { FENCE_WAITING, FENCE_PASSED, FENCE_FAILED } fence_state_t;

/* Devices that one component left unused for one cause. */
typedef struct skip_entry {
    char component[32];
    char devices[128];
    char cause[232];
    bool has_remedy;
} skip_entry_t;

typedef struct skip_list {
    size_t count;
    skip_entry_t entries[SKIP_ENTRIES_MAX];
} skip_list_t;

/* This is static because a fence's callback may run after wait_for_fence has timed out. */
static struct {
    skip_list_t *skips; /* NULL unless a report is due */
    tri_process_t *process;
    uint64_t timeout_ns;
    unsigned runs;
    _Atomic fence_state_t fence;
} pending;

/* Removes the address from a device's name, so that identical hosts write identical lines. */
static void shorten_device_name(const char *device, char name[SHORT_NAME_MAX])
{
    static const char transport[] = " (transport ";
    const char *detail = strstr(device, transport);
    const int length = (int) strcspn(device, " ");

    if (NULL == detail) {
        snprintf(name, SHORT_NAME_MAX, "%.*s", length, device);
        return;
    }
    detail += strlen(transport);
    snprintf(name, SHORT_NAME_MAX, "%.*s/%.*s", (int) strcspn(detail, ",)"), detail, length,
             device);
}

/* Records a skip reason, or drops it if the list is full. */
static void device_skipped(TRI_UNUSED tri_runtime_t *runtime, const tri_skip_reason_t *reason)
{
    skip_list_t *skips = pending.skips;
    skip_entry_t wanted = {.has_remedy = NULL != reason->remedy};
    skip_entry_t *entry = skips->entries;
    char name[SHORT_NAME_MAX];

    snprintf(wanted.component, sizeof(wanted.component), "%s", reason->component);
    snprintf(wanted.cause, sizeof(wanted.cause), "%s", reason->cause);
    while (entry < skips->entries + skips->count
           && (0 != strcmp(entry->component, wanted.component)
               || 0 != strcmp(entry->cause, wanted.cause))) {
        entry++;
    }
    if (entry == skips->entries + SKIP_ENTRIES_MAX) {
        return;
    }
    if (entry == skips->entries + skips->count) {
        skips->entries[skips->count++] = wanted;
    }
    if (NULL != reason->device) {
        shorten_device_name(reason->device, name);
        tri_list_add(entry->devices, sizeof(entry->devices), name);
    }
}

static void add_totals(tri_summary_totals_t *totals, tri_component_t *component)
{
    const tri_counters_t counters = tri_component_counters(component);

    totals->messages += counters.messages_sent;
    totals->packets += counters.packets_sent;
    totals->bytes += counters.bytes_sent;
    totals->puts += counters.puts;
    totals->gets += counters.gets;
    totals->atomics += counters.atomics;
    totals->rma_bytes += counters.put_bytes + counters.get_bytes;
    totals->connections += counters.connections;
    totals->failures += counters.connection_failures;
    totals->retries += counters.retries;
    totals->dropped += counters.packets_dropped;
    totals->failovers += counters.failovers;
    totals->reconnections += counters.reconnections;
    totals->evictions += counters.evictions;
    totals->retransmissions += counters.retransmissions;
}

static void write_path(FILE *out, tri_summary_section_t section, const tri_module_t *module)
{
    const tri_caps_t *caps = &module->caps;

    fprintf(out, "%c%s, %s on %.*s (%s)%c", section, module->component->name, caps->protocol,
            (int) strcspn(caps->name, " "), caps->name, tri_device_type_name(caps->device_type),
            '\0');
}

static void write_rail(FILE *out, const tri_module_t *module)
{
    const tri_counters_t counters = tri_module_counters(module);
    const uint64_t bytes = counters.bytes_sent + counters.rdma_bytes;
    const tri_caps_t *caps = &module->caps;

    if (bytes > 0) {
        fprintf(out, "%c%" PRIu64 " %s, %s on %.*s%c", TRI_SECTION_RAIL, bytes,
                module->component->name, caps->protocol, (int) strcspn(caps->name, " "), caps->name,
                '\0');
    }
}

static void write_module(FILE *out, const tri_module_t *module)
{
    const bool between = atomic_load(&module->has_connected[false]);
    const bool within = atomic_load(&module->has_connected[true]);

    if (between) {
        write_path(out, TRI_SECTION_BETWEEN_HOSTS, module);
    }
    if (within || !between) {
        write_path(out, within ? TRI_SECTION_WITHIN_HOSTS : TRI_SECTION_IDLE, module);
    }
}

static void write_lines(FILE *out, const skip_list_t *skips, const tri_process_t *process)
{
    TRI_FOR_EACH_COMPONENT (each, process) {
        for (size_t i = 0; i < each->module_count; i++) {
            write_module(out, each->modules[i]);
            write_rail(out, each->modules[i]);
        }
        tri_health_write_lines(each, out);
    }
    if (atomic_load(&process->misses_a_host)) {
        fprintf(out, "%canother BTL, where Trident found no path%c", TRI_SECTION_BETWEEN_HOSTS,
                '\0');
    }
    for (size_t i = 0; i < skips->count; i++) {
        const skip_entry_t *entry = &skips->entries[i];

        fprintf(out, "%c%s%s%s: %s%c",
                entry->has_remedy ? TRI_SECTION_UNUSABLE : TRI_SECTION_PASSED_OVER,
                entry->component, '\0' != entry->devices[0] ? ", " : "", entry->devices,
                entry->cause, '\0');
    }
}

/* Returns this rank's summary as wire.h has it, for the caller to free, or NULL. */
static void *summarize(const skip_list_t *skips, const tri_process_t *process, size_t *length)
{
    tri_summary_header_t header = {.version = TRI_WIRE_VERSION};
    char *summary = NULL;
    FILE *out = open_memstream(&summary, length);

    if (NULL == out) {
        return NULL;
    }
    snprintf(header.host, sizeof(header.host), "%s", process->runtime->hostname);
    TRI_FOR_EACH_COMPONENT (each, process) {
        add_totals(&header.totals, each);
    }
    for (size_t i = 0; i < TRI_SIZE_CLASSES; i++) {
        header.totals.message_sizes[i] = atomic_load(&process->message_sizes[i]);
    }
    fwrite(&header, sizeof(header), 1, out);
    write_lines(out, skips, process);
    if (0 != fclose(out)) {
        free(summary);
        return NULL;
    }
    return summary;
}

static void fence_ended(int status, TRI_UNUSED void *argument)
{
    atomic_store(&pending.fence, 0 == status ? FENCE_PASSED : FENCE_FAILED);
}

/* The wait has a timeout, because a rank without Trident or without the report parameter never
 * enters the fence. */
static bool wait_for_fence(uint64_t timeout_ns)
{
    const uint64_t start = tri_now_ns();

    atomic_store(&pending.fence, FENCE_WAITING);
    if (!tri_modex_start_fence(true, fence_ended)) {
        return false;
    }
    while (FENCE_WAITING == atomic_load(&pending.fence) && tri_now_ns() - start < timeout_ns) {
        (void) usleep(POLL_US);
    }
    return FENCE_PASSED == atomic_load(&pending.fence);
}

/* A fence also counts a rank that entered it, timed out and exited. That rank misses the second
 * fence, so two fences show that all ranks are still there. */
static bool wait_for_all_ranks(void)
{
    for (unsigned fence = 0; fence < 2; fence++) {
        if (!wait_for_fence(pending.timeout_ns)) {
            return false;
        }
    }
    return true;
}

static void collect_summaries(tri_report_t *report, char *key, bool are_all_here)
{
    const tri_runtime_t *runtime = pending.process->runtime;
    const uint64_t start = tri_now_ns();

    /* PMIx 5.0 loses what a later fence brings, and then each remote rank costs a round trip. */
    for (unsigned rank = 1; rank < runtime->job_size && tri_now_ns() - start < pending.timeout_ns;
         rank++) {
        const opal_process_name_t name = tri_name_to_opal(runtime->self + rank);
        size_t length = 0;
        void *summary = are_all_here ? tri_modex_fetch(key, name, &length)
                                     : tri_modex_peek(key, name, &length);

        if (NULL != summary) {
            (void) tri_report_add(report, summary, length);
        }
        free(summary);
    }
}

static void print_report(char *key, const void *own, size_t own_length, bool are_all_here)
{
    tri_report_t *report = calloc(1, sizeof(*report));
    char *text = NULL;
    size_t length;
    FILE *out = NULL != report ? open_memstream(&text, &length) : NULL;

    if (NULL != out) {
        (void) tri_report_add(report, own, own_length);
        collect_summaries(report, key, are_all_here);
        tri_report_write(report, pending.process->runtime->job_size, out);
        tri_report_clear(report);
    }
    opal_output(0, "%s",
                NULL != out && 0 == fclose(out) ? text : "Trident has no memory for its report");
    free(text);
    free(report);
}

/* Drains the components and makes the report, if one is due. */
static void finish_report(TRI_UNUSED void *argument)
{
    skip_list_t *skips = pending.skips;
    size_t length = 0;
    char key[64];

    if (NULL == skips) {
        return;
    }
    pending.skips = NULL;
    void *summary = summarize(skips, pending.process, &length);
    free(skips);

    /* Without MPI_Finalize's fence, a peer may still need what we have queued. */
    TRI_FOR_EACH_COMPONENT (each, pending.process) {
        tri_component_drain(each);
    }
    snprintf(key, sizeof(key), "btl.trident.report.%u", ++pending.runs);
    const bool has_other_ranks = pending.process->runtime->job_size > 1;
    if (has_other_ranks && NULL != summary) {
        (void) tri_modex_publish(key, summary, length);
    }
    const bool are_all_here = has_other_ranks && wait_for_all_ranks();
    if (0 == tri_name_rank(pending.process->runtime->self) && NULL != summary) {
        print_report(key, summary, length, are_all_here);
    }
    /* The other ranks must not exit while rank 0 may still fetch their summaries. */
    if (are_all_here) {
        (void) wait_for_fence(2 * pending.timeout_ns);
    }
    free(summary);
}

static void before_close(TRI_UNUSED tri_runtime_t *runtime)
{
    finish_report(NULL);
}

void tri_report_enable(const tri_component_t *component)
{
    if (NULL == pending.skips) {
        pending.skips = calloc(1, sizeof(*pending.skips));
        pending.process = component->process;
        pending.timeout_ns = component->settings.drain_timeout_ms * TRI_NS_PER_MS;
        tri_before_leaving_the_launcher(finish_report);
    }
    if (NULL != pending.skips) {
        component->runtime->device_skipped = device_skipped;
        component->runtime->before_close = before_close;
    }
}
