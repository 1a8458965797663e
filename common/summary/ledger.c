/* SPDX-License-Identifier: BSD-3-Clause */
#include "ledger.h"

#include "../core/instance.h"
#include "../core/module.h"
#include "../util/text.h"

enum { SHORT_NAME_MAX = 96 };

/* Hosts that are alike must write the same lines, so a device goes without its address. */
static void shorten(const char *device, char name[SHORT_NAME_MAX])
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

void tri_ledger_note(tri_ledger_t *ledger, const tri_omission_t *omission)
{
    tri_ledger_entry_t wanted = {.has_remedy = NULL != omission->remedy};
    tri_ledger_entry_t *entry = ledger->entries;
    char name[SHORT_NAME_MAX];

    snprintf(wanted.component, sizeof(wanted.component), "%s", omission->component);
    snprintf(wanted.cause, sizeof(wanted.cause), "%s", omission->cause);
    while (entry < ledger->entries + ledger->count
           && (0 != strcmp(entry->component, wanted.component)
               || 0 != strcmp(entry->cause, wanted.cause))) {
        entry++;
    }
    if (entry == ledger->entries + TRI_LEDGER_ENTRIES) {
        return;
    }
    if (entry == ledger->entries + ledger->count) {
        ledger->entries[ledger->count++] = wanted;
    }
    if (NULL != omission->device) {
        shorten(omission->device, name);
        tri_list_add(entry->devices, sizeof(entry->devices), name);
    }
}

static void add_totals(tri_summary_totals_t *totals, tri_instance_t *instance)
{
    const tri_counters_t counters = tri_instance_counters(instance);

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
}

static void write_path(FILE *out, tri_summary_section_t section, const tri_module_t *module)
{
    const tri_caps_t *caps = &module->caps;

    fprintf(out, "%c%s, %s on %.*s (%s)%c", section, tri_instance_name(module->instance),
            caps->protocol, (int) strcspn(caps->device, " "), caps->device,
            tri_medium_name(caps->medium), '\0');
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

static void write_lines(FILE *out, const tri_ledger_t *ledger, const tri_instance_t *instances)
{
    for (const tri_instance_t *each = instances; NULL != each; each = each->next_rival) {
        for (size_t i = 0; i < each->module_count; i++) {
            write_module(out, each->modules[i]);
        }
        if (atomic_load(&each->misses_a_host)) {
            fprintf(out, "%canother BTL, where Trident found no path%c", TRI_SECTION_BETWEEN_HOSTS,
                    '\0');
        }
    }
    for (size_t i = 0; i < ledger->count; i++) {
        const tri_ledger_entry_t *entry = &ledger->entries[i];

        fprintf(out, "%c%s%s%s: %s%c",
                entry->has_remedy ? TRI_SECTION_UNUSABLE : TRI_SECTION_PASSED_OVER,
                entry->component, '\0' != entry->devices[0] ? ", " : "", entry->devices,
                entry->cause, '\0');
    }
}

void *tri_ledger_summarize(const tri_ledger_t *ledger, const tri_directory_t *directory,
                           tri_instance_t *instances, size_t *length)
{
    tri_summary_header_t header = {.version = TRI_WIRE_VERSION};
    char *summary = NULL;
    FILE *out = open_memstream(&summary, length);

    if (NULL == out) {
        return NULL;
    }
    snprintf(header.host, sizeof(header.host), "%s", directory->hostname);
    for (tri_instance_t *each = instances; NULL != each; each = each->next_rival) {
        add_totals(&header.totals, each);
    }
    fwrite(&header, sizeof(header), 1, out);
    write_lines(out, ledger, instances);
    if (0 != fclose(out)) {
        free(summary);
        return NULL;
    }
    return summary;
}
