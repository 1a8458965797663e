/* SPDX-License-Identifier: BSD-3-Clause */
/* The findings as JSON. Within a format, members are only ever added. */
#include "../toolkit/escape.h"
#include "info.h"

enum { JSON_FORMAT = 1 };

static const char *boolean(bool value)
{
    return value ? "true" : "false";
}

static void write_findings(const finding_t *findings, size_t count, FILE *out)
{
    fputc('[', out);
    for (size_t i = 0; i < count; i++) {
        write_member(out, 0 == i ? "\n      {" : ",\n      {", "device", findings[i].device);
        write_member(out, ", ", "cause", findings[i].cause);
        write_member(out, ", ", "remedy", findings[i].remedy);
        fputc('}', out);
    }
    fputc(']', out);
}

static void write_sizes(const path_t *path, FILE *out)
{
    fprintf(out, ", \"memory\": %zu, \"queues\": [", path->memory);
    for (size_t i = 0; i < path->queue_sizes.count; i++) {
        const struct tri_queue_size *queue = &path->queue_sizes.queues[i];

        write_member(out, 0 == i ? "{" : ", {", "name", queue->name);
        fprintf(out, ", \"entries\": %zu, \"entry_size\": %zu}", queue->entries, queue->entry_size);
    }
    fputc(']', out);
}

static void write_component(const info_t *info, const component_t *component, FILE *out)
{
    write_member(out, component == info->components ? "\n    {" : ",\n    {", "component",
                 component->plain_name);
    write_member(out, ", ", "name", component->name);
    fprintf(out, ", \"hidden\": %s, \"used\": [", boolean(component->is_hidden));
    for (size_t i = 0; i < component->path_count; i++) {
        const path_t *path = &component->paths[i];

        write_member(out, 0 == i ? "\n      {" : ",\n      {", "device", path->caps.name);
        write_member(out, ", ", "transport", path->caps.protocol);
        write_member(out, ", ", "medium", tri_device_type_name(path->caps.device_type));
        fprintf(out, ", \"reaches_other_hosts\": %s, \"eager_limit\": %zu",
                boolean(!path->caps.host_only), path->eager_limit);
        if (0 != info->peers) {
            write_sizes(path, out);
        }
        fputc('}', out);
    }
    fputs("], \"ranks\": ", out);
    write_ranks_as_json(component, out);
    fputs(", \"unused\": ", out);
    write_findings(component->findings, component->finding_count, out);
    fputc('}', out);
}

void write_json(const info_t *info, FILE *out)
{
    fprintf(out, "{\n  \"format\": %d", JSON_FORMAT);
    write_member(out, ",\n  ", "host", info->host);
    fprintf(out, ",\n  \"open_mpi\": \"%d.%d\",\n  \"components\": [", OPAL_MAJOR_VERSION,
            OPAL_MINOR_VERSION);
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        write_component(info, &info->components[i], out);
    }
    fputs("\n  ],\n  \"traps\": ", out);
    write_findings(info->traps, info->trap_count, out);
    write_member(out, ",\n  ", "command", info->command);
    fputs("\n}\n", out);
}
