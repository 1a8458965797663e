/* SPDX-License-Identifier: BSD-3-Clause */
/* The results as text and as JSON. Within a format, members are only ever added. */
#include "../toolkit/escape.h"
#include "fabric.h"

enum { JSON_FORMAT = 1, SHOWN_FINDINGS = 40 };

const char *outcome_name(outcome_t outcome)
{
    static const char *const names[OUTCOMES] = {[MEASURED] = "measured",
                                                [NO_PATH] = "no path",
                                                [NO_ANSWER] = "no answer",
                                                [DAMAGED] = "damaged data"};

    return names[outcome];
}

static void write_end(const fabric_t *fabric, const finding_t *finding, int host, FILE *out)
{
    if (OTHER_HOSTS == host) {
        fprintf(out, "%zu of %zu hosts", finding->bad_count, finding->link_count);
    } else {
        write_escaped(out, FOR_TERMINAL, fabric->hosts[host]);
    }
}

static void write_finding(const fabric_t *fabric, const finding_t *finding, FILE *out)
{
    const link_t *link = finding->worst;

    fputs("  from ", out);
    write_end(fabric, finding, finding->from, out);
    fputs(" to ", out);
    write_end(fabric, finding, finding->to, out);
    fputs(" on ", out);
    write_escaped(out, FOR_TERMINAL, fabric->rails[link->rail].name);
    fputs(finding->bad_count > 1 ? ", at worst: " : ": ", out);
    if (MEASURED != link->outcome) {
        fprintf(out, "%s\n", outcome_name(link->outcome));
    } else if (latency_ratio(fabric, link) > bandwidth_ratio(fabric, link)) {
        fprintf(out, "%.2f us, %.1f times the typical latency\n", link->latency_us,
                latency_ratio(fabric, link));
    } else {
        fprintf(out, "%.1f MB/s, %.1f times slower than is typical\n", link->megabytes_per_s,
                bandwidth_ratio(fabric, link));
    }
}

void write_text(const fabric_t *fabric, FILE *out)
{
    fprintf(out, "%zu hosts. What is typical of each rail:\n", fabric->host_count);
    for (const rail_t *rail = fabric->rails; rail < fabric->rails + fabric->rail_count; rail++) {
        fputs("  ", out);
        write_escaped(out, FOR_TERMINAL, rail->name);
        if (rail->measured_count > 0) {
            fprintf(out, ": %.2f us, %.1f MB/s", rail->latency_us, rail->megabytes_per_s);
        }
        if (rail->link_count > 0) {
            fprintf(out, "; %zu of %zu links work", rail->measured_count, rail->link_count);
        }
        if (rail->unused_count > 0) {
            fputs("; a rail to no host on ", out);
            write_escaped(out, FOR_TERMINAL, fabric->hosts[rail->first_unused]);
        }
        if (rail->unused_count > 1) {
            fprintf(out, " and %zu more", rail->unused_count - 1);
        }
        fputc('\n', out);
    }
    if (0 == fabric->finding_count) {
        fputs("No outliers.\n", out);
        return;
    }
    fputs("Outliers:\n", out);
    for (size_t i = 0; i < tri_min(fabric->finding_count, SHOWN_FINDINGS); i++) {
        write_finding(fabric, &fabric->findings[i], out);
    }
    if (fabric->finding_count > SHOWN_FINDINGS) {
        fprintf(out, "  and %zu more; --json lists all, and --heat-map draws them\n",
                fabric->finding_count - SHOWN_FINDINGS);
    }
}

static void write_figures(bool has_them, double latency_us, double megabytes_per_s, FILE *out)
{
    if (has_them) {
        fprintf(out, ", \"latency_us\": %.3f, \"megabytes_per_s\": %.3f}", latency_us,
                megabytes_per_s);
    } else {
        fputs(", \"latency_us\": null, \"megabytes_per_s\": null}", out);
    }
}

static void write_ends(const fabric_t *fabric, bool is_first, int from, int to, FILE *out)
{
    write_member(out, is_first ? "\n    {" : ",\n    {", "from",
                 OTHER_HOSTS == from ? "" : fabric->hosts[from]);
    write_member(out, ", ", "to", OTHER_HOSTS == to ? "" : fabric->hosts[to]);
}

static void write_link(const fabric_t *fabric, const link_t *link, FILE *out)
{
    write_member(out, ", ", "rail", fabric->rails[link->rail].name);
    write_member(out, ", ", "outcome", outcome_name(link->outcome));
    write_figures(MEASURED == link->outcome, link->latency_us, link->megabytes_per_s, out);
}

void write_json(const fabric_t *fabric, FILE *out)
{
    fprintf(out, "{\n  \"format\": %d,\n  \"hosts\": [", JSON_FORMAT);
    for (size_t i = 0; i < fabric->host_count; i++) {
        fputs(0 == i ? "\"" : ", \"", out);
        write_escaped(out, FOR_JSON, fabric->hosts[i]);
        fputc('"', out);
    }
    fputs("],\n  \"rails\": [", out);
    for (const rail_t *rail = fabric->rails; rail < fabric->rails + fabric->rail_count; rail++) {
        write_member(out, rail == fabric->rails ? "\n    {" : ",\n    {", "name", rail->name);
        fprintf(out, ", \"unused_on_hosts\": %zu", rail->unused_count);
        write_figures(rail->measured_count > 0, rail->latency_us, rail->megabytes_per_s, out);
    }
    fputs("],\n  \"outliers\": [", out);
    for (size_t i = 0; i < fabric->finding_count; i++) {
        const finding_t *finding = &fabric->findings[i];

        write_ends(fabric, 0 == i, finding->from, finding->to, out);
        fprintf(out, ", \"bad_links\": %zu, \"links\": %zu", finding->bad_count,
                finding->link_count);
        write_link(fabric, finding->worst, out);
    }
    fputs("],\n  \"links\": [", out);
    for (const link_t *link = fabric->links; link < fabric->links + fabric->link_count; link++) {
        write_ends(fabric, link == fabric->links, link->from, link->to, out);
        fprintf(out, ", \"outlier\": %s", link->is_outlier ? "true" : "false");
        write_link(fabric, link, out);
    }
    fputs("]\n}\n", out);
}
