/* SPDX-License-Identifier: BSD-3-Clause */
/* The findings for people. */
#include "opal/mca/common/trident/util/text.h"
#include "../toolkit/escape.h"
#include "info.h"

static void put(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    write_escaped(out, FOR_TERMINAL, text);
    fputs(after, out);
}

static void write_sizes(const info_t *info, const path_t *path, FILE *out)
{
    char size[TRI_SIZE_TEXT_MAX];

    fprintf(out, "          For %zu busy peer%s: %s of Trident's own memory in each context\n",
            info->peers, info->peers > 1 ? "s" : "", tri_format_size(path->memory, size));
    for (size_t i = 0; i < path->queue_sizes.count; i++) {
        const struct tri_queue_size *queue = &path->queue_sizes.queues[i];

        fprintf(out, "            %-28s %8zu", queue->name, queue->entries);
        if (0 != queue->entry_size) {
            fprintf(out, " of %s", tri_format_size(queue->entry_size, size));
        }
        fputc('\n', out);
    }
}

static void write_component(const info_t *info, const component_t *component, FILE *out)
{
    const bool is_renamed = '\0' != component->name[0]
                            && 0 != strcmp(component->name, component->plain_name);

    fprintf(out, "\n%s%s%s\n", component->plain_name, is_renamed ? ", installed as " : "",
            is_renamed ? component->name : "");
    for (const path_t *path = component->paths; path < component->paths + component->path_count;
         path++) {
        put(out, "  uses    ", path->caps.name, ": ");
        fprintf(out, "%s%s\n", tri_device_type_name(path->caps.device_type),
                path->caps.host_only ? ", within this host" : "");
        if (0 != info->peers) {
            write_sizes(info, path, out);
        }
    }
    write_ranks_as_text(component, out);
    for (size_t i = 0; i < component->finding_count; i++) {
        const finding_t *finding = &component->findings[i];
        const bool has_remedy = '\0' != finding->remedy[0];

        put(out, has_remedy ? "  cannot  " : "  skips   ", finding->device,
            '\0' != finding->device[0] ? ": " : "");
        put(out, "", finding->cause, "\n");
        if (has_remedy) {
            put(out, "          Remedy: ", finding->remedy, "\n");
        }
    }
}

void write_text(const info_t *info, FILE *out)
{
    put(out, "Trident on ", info->host, "");
    fprintf(out, ", for Open MPI %d.%d\n", OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        write_component(info, &info->components[i], out);
    }
    for (size_t i = 0; i < info->trap_count; i++) {
        put(out, "\nBeware: ", info->traps[i].cause, "\n");
        put(out, "Remedy: ", info->traps[i].remedy, "\n");
    }
    if (NULL == info->best) {
        fputs("\nNo component can run here.\n", out);
        return;
    }
    if (info->best_path->caps.yields_to_tcp && !info->best_path->caps.host_only) {
        put(out, "\nOpen MPI's own btl/tcp is faster than ", info->best_path->caps.protocol,
            ", so the line below prefers it for messages.\n");
    }
    fprintf(out, "\nTo run on %s%s:\n    %s ./app\n",
            tri_device_type_name(info->best_path->caps.device_type),
            info->best_path->caps.host_only ? ", within this host" : "", info->command);
}
