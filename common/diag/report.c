/* SPDX-License-Identifier: BSD-3-Clause */
/* Merging the ranks' summaries, and writing the job's report. */
#include <inttypes.h>

#include "../util/text.h"
#include "diag.h"

enum { SHOWN_LINES = 12, WORD_BITS = 64 };

/* A set of the report's lines. */
typedef struct line_set {
    uint64_t words[TRI_REPORT_LINES / WORD_BITS];
} line_set_t;

struct tri_report_host {
    tri_map_node_t node;
    tri_report_host_t *next;
    size_t ranks;
    line_set_t lines;
    char name[sizeof(((tri_summary_header_t *) NULL)->host)];
};

static void include(line_set_t *set, size_t line)
{
    set->words[line / WORD_BITS] |= UINT64_C(1) << line % WORD_BITS;
}

static bool have_in_common(const line_set_t *a, const line_set_t *b)
{
    uint64_t common = 0;

    for (size_t i = 0; i < tri_count_of(a->words); i++) {
        common |= a->words[i] & b->words[i];
    }
    return 0 != common;
}

/* Replaces unprintable bytes, so that another host's text cannot send escape codes to the terminal.
 */
static void copy_printable(char *to, size_t size, const char *from)
{
    snprintf(to, size, "%s", from);
    for (; '\0' != *to; to++) {
        *to = *to >= ' ' && *to <= '~' ? *to : '?';
    }
}

static tri_report_host_t *host_named(tri_report_t *report, const char *name)
{
    const uint64_t key = tri_hash(TRI_HASH_SEED, name, strlen(name));
    tri_map_node_t *node = tri_map_find(&report->hosts_by_name, key);
    tri_report_host_t *host = NULL != node ? tri_container_of(node, tri_report_host_t, node)
                                           : calloc(1, sizeof(*host));

    if (NULL == node && NULL != host) {
        copy_printable(host->name, sizeof(host->name), name);
        tri_map_insert(&report->hosts_by_name, &host->node, key);
        if (NULL == report->last_host) {
            report->first_host = host;
        } else {
            report->last_host->next = host;
        }
        report->last_host = host;
        report->host_count++;
    }
    return host;
}

static void add_line(tri_report_t *report, tri_report_host_t *host, const char *bytes)
{
    /* Idle and skipped devices may fill only half of the lines, so paths and faults still fit. */
    const size_t room = bytes[0] >= TRI_SECTION_IDLE ? TRI_REPORT_LINES / 2 : TRI_REPORT_LINES;
    tri_report_line_t line = {.section = (tri_summary_section_t) bytes[0]};
    size_t at = 0;

    copy_printable(line.text, sizeof(line.text), bytes + 1);
    while (at < report->line_count
           && (report->lines[at].section != line.section
               || 0 != strcmp(report->lines[at].text, line.text))) {
        at++;
    }
    if (at == report->line_count && at < room) {
        report->lines[report->line_count++] = line;
    }
    if (at < report->line_count) {
        include(&host->lines, at);
    }
}

static void add_rail(tri_report_t *report, const char *text)
{
    char *name;
    tri_report_rail_t added = {.bytes = strtoull(text, &name, 10)};
    size_t at = 0;

    copy_printable(added.name, sizeof(added.name), name + strspn(name, " "));
    while (at < report->rail_count && at + 1 < TRI_REPORT_RAILS
           && 0 != strcmp(report->rails[at].name, added.name)) {
        at++;
    }
    if (at == report->rail_count) {
        snprintf(report->rails[at].name, sizeof(added.name), "%s",
                 at + 1 < TRI_REPORT_RAILS ? added.name : "all others");
        report->rail_count++;
    }
    report->rails[at].bytes += added.bytes;
}

static void add_totals(tri_summary_totals_t *sum, const tri_summary_totals_t *part)
{
    uint64_t sums[sizeof(*sum) / sizeof(uint64_t)];
    uint64_t parts[tri_count_of(sums)];

    memcpy(sums, sum, sizeof(sums));
    memcpy(parts, part, sizeof(parts));
    for (size_t i = 0; i < tri_count_of(sums); i++) {
        sums[i] += parts[i];
    }
    memcpy(sum, sums, sizeof(sums));
}

bool tri_report_add(tri_report_t *report, const void *summary, size_t length)
{
    const char *const end = (const char *) summary + length;
    tri_summary_header_t header;

    if (length < sizeof(header) || (length > sizeof(header) && '\0' != end[-1])) {
        return false;
    }
    memcpy(&header, summary, sizeof(header));
    header.host[sizeof(header.host) - 1] = '\0';
    tri_report_host_t *host = TRI_WIRE_VERSION == header.version ? host_named(report, header.host)
                                                                 : NULL;
    if (NULL == host) {
        return false;
    }
    host->ranks++;
    report->ranks++;
    add_totals(&report->totals, &header.totals);
    for (const char *line = (const char *) summary + sizeof(header); line < end;
         line += strlen(line) + 1) {
        if (line[0] >= TRI_SECTION_BETWEEN_HOSTS && line[0] <= TRI_SECTION_PASSED_OVER) {
            add_line(report, host, line);
        } else if (TRI_SECTION_RAIL == line[0]) {
            add_rail(report, line + 1);
        }
    }
    return true;
}

/* Hosts with one of the lines in `having`, if that is not NULL, and none of those in `lacking`. */
typedef struct host_filter {
    const line_set_t *having;
    line_set_t lacking;
    size_t least_ranks;
} host_filter_t;

/* Returns false if no host fits. */
static bool write_hosts(const tri_report_t *report, const host_filter_t *filter, FILE *out)
{
    char names[TRI_REPORT_NAMES * (sizeof(report->first_host->name) + 2)] = "";
    size_t count = 0;

    for (const tri_report_host_t *host = report->first_host; NULL != host; host = host->next) {
        if ((NULL == filter->having || have_in_common(&host->lines, filter->having))
            && !have_in_common(&host->lines, &filter->lacking) && host->ranks >= filter->least_ranks
            && count++ < TRI_REPORT_NAMES) {
            tri_list_add(names, sizeof(names), host->name);
        }
    }
    if (count > 1 && count == report->host_count) {
        fputs("    all hosts: ", out);
    } else if (count > TRI_REPORT_NAMES) {
        fprintf(out, "    %s and %zu more: ", names, count - TRI_REPORT_NAMES);
    } else if (count > 0) {
        fprintf(out, "    %s: ", names);
    }
    return count > 0;
}

/* A path is not idle on a host where some other rank used it. */
static bool write_line(const tri_report_t *report, size_t index, FILE *out)
{
    const tri_report_line_t *line = &report->lines[index];
    const bool is_idle = TRI_SECTION_IDLE == line->section;
    line_set_t having = {{0}};
    host_filter_t filter = {.having = &having};

    include(&having, index);
    for (size_t i = 0; is_idle && i < report->line_count; i++) {
        if (i != index && 0 == strcmp(report->lines[i].text, line->text)) {
            include(&filter.lacking, i);
        }
    }
    if (!write_hosts(report, &filter, out)) {
        return false;
    }
    fprintf(out, "%s%s\n", line->text,
            is_idle ? ": open, but another path ranked higher or no peer needed it" : "");
    return true;
}

/* Returns the section's lines. */
static line_set_t write_section(const tri_report_t *report, tri_summary_section_t section,
                                FILE *out)
{
    line_set_t all = {{0}};
    size_t shown = 0;
    size_t hidden = 0;

    for (size_t i = 0; i < report->line_count; i++) {
        if (section == report->lines[i].section) {
            include(&all, i);
            hidden += SHOWN_LINES == shown;
            shown += shown < SHOWN_LINES && write_line(report, i, out);
        }
    }
    if (hidden > 0) {
        fprintf(out, "    and more%s\n",
                TRI_SECTION_INTERRUPTED != section ? "; trident-info lists all that a host has"
                                                   : "");
    }
    return all;
}

static bool has_lines(const tri_report_t *report, tri_summary_section_t section)
{
    for (size_t i = 0; i < report->line_count; i++) {
        if (section == report->lines[i].section) {
            return true;
        }
    }
    return false;
}

/* Its peers share the slower path with such a host, so the paths alone would not single it out. */
static void write_hosts_without_rdma(const tri_report_t *report, FILE *out)
{
    line_set_t others = {{0}};
    host_filter_t filter = {.having = &others};

    for (size_t i = 0; i < report->line_count; i++) {
        if (TRI_SECTION_BETWEEN_HOSTS == report->lines[i].section) {
            include(NULL != strstr(report->lines[i].text, "(RDMA)") ? &filter.lacking : &others, i);
        }
    }
    const bool some_have_rdma = have_in_common(&filter.lacking, &filter.lacking);
    if (some_have_rdma && write_hosts(report, &filter, out)) {
        fputs("never reached by RDMA\n", out);
    }
}

static void write_paths(const tri_report_t *report, tri_summary_section_t section,
                        const char *title, size_t least_ranks, FILE *out)
{
    fprintf(out, "  %s\n", title);

    const host_filter_t others = {NULL, write_section(report, section, out), least_ranks};
    if (write_hosts(report, &others, out)) {
        fputs("nothing through Trident\n", out);
    }
}

/* Collects the lines first, so that the title is left out if there are none. */
static void write_unused(const tri_report_t *report, FILE *out)
{
    char *text = NULL;
    size_t length = 0;
    FILE *lines = open_memstream(&text, &length);

    if (NULL == lines) {
        return;
    }
    (void) write_section(report, TRI_SECTION_UNUSABLE, lines);
    (void) write_section(report, TRI_SECTION_IDLE, lines);
    (void) write_section(report, TRI_SECTION_PASSED_OVER, lines);
    if (0 == fclose(lines) && length > 0) {
        fprintf(out, "  Passed over\n%s", text);
    }
    free(text);
}

static void write_totals(const tri_summary_totals_t *totals, FILE *out)
{
    char bytes[TRI_SIZE_TEXT_MAX];

    fprintf(out, "  Messages:    %" PRIu64 " in %" PRIu64 " packets, %s", totals->messages,
            totals->packets, tri_format_size(totals->bytes, bytes));
    if (totals->packets / 2 > totals->messages || (0 == totals->messages && totals->packets > 0)) {
        fputs("; most packets carried RMA or acknowledgements", out);
    } else if (totals->packets > 0) {
        fprintf(out, "; %.1f a packet", (double) totals->messages / (double) totals->packets);
    }
    fputc('\n', out);
    fprintf(out, "  RMA:         %" PRIu64 " puts and %" PRIu64 " gets, %s; %" PRIu64 " atomics\n",
            totals->puts, totals->gets, tri_format_size(totals->rma_bytes, bytes), totals->atomics);
    fprintf(out, "  Connections: %" PRIu64 " made, %" PRIu64 " failed\n", totals->connections,
            totals->failures);
    fprintf(out,
            "  Retries:     %" PRIu64 " posts refused for lack of room; %" PRIu64
            " packets dropped\n",
            totals->retries, totals->dropped);
    if (0
        != (totals->failovers | totals->reconnections | totals->evictions
            | totals->retransmissions)) {
        fprintf(out,
                "  Recovery:    %" PRIu64 " failovers, %" PRIu64 " reconnections, %" PRIu64
                " evictions, %" PRIu64 " retransmissions\n",
                totals->failovers, totals->reconnections, totals->evictions,
                totals->retransmissions);
    }
}

static void write_rails(const tri_report_t *report, FILE *out)
{
    char bytes[TRI_SIZE_TEXT_MAX];
    double total = 0;

    for (size_t i = 0; i < report->rail_count; i++) {
        total += (double) report->rails[i].bytes;
    }
    if (0 == total) {
        return;
    }
    fputs("  Bytes on each rail\n", out);
    for (size_t i = 0; i < report->rail_count; i++) {
        const tri_report_rail_t *rail = &report->rails[i];

        fprintf(out, "    %s: %s (%.0f%%)\n", rail->name, tri_format_size(rail->bytes, bytes),
                100 * (double) rail->bytes / total);
    }
}

static void write_sizes(const uint64_t counts[TRI_SIZE_CLASSES], FILE *out)
{
    static const char bar[] = " ########################################";
    char limit[TRI_SIZE_TEXT_MAX];
    double total = 0;

    for (unsigned i = 0; i < TRI_SIZE_CLASSES; i++) {
        total += (double) counts[i];
    }
    if (0 == total) {
        return;
    }
    fputs("  MPI messages by size\n", out);
    for (unsigned i = 0; i < TRI_SIZE_CLASSES; i++) {
        const bool is_last = TRI_SIZE_CLASSES == i + 1;
        const int marks = (int) ((double) counts[i] / total * (double) (strlen(bar) - 1));

        if (0 != counts[i]) {
            fprintf(out, "    %-5s %9s: %12" PRIu64 "%.*s\n", is_last ? "over" : "up to",
                    tri_format_size(tri_size_class_limit(i - is_last), limit), counts[i],
                    marks > 0 ? marks + 1 : 0, bar);
        }
    }
}

void tri_report_write(const tri_report_t *report, size_t job_size, FILE *out)
{
    fprintf(out, "Trident's report on %zu rank%s on %zu host%s", report->ranks,
            1 != report->ranks ? "s" : "", report->host_count, 1 != report->host_count ? "s" : "");
    if (job_size > report->ranks) {
        fprintf(out, " (%zu more gave no account in time)", job_size - report->ranks);
    }
    fputc('\n', out);
    if (report->host_count > 1 || has_lines(report, TRI_SECTION_BETWEEN_HOSTS)) {
        write_paths(report, TRI_SECTION_BETWEEN_HOSTS, "Between hosts", 1, out);
        write_hosts_without_rdma(report, out);
    }
    if (report->ranks > report->host_count || has_lines(report, TRI_SECTION_WITHIN_HOSTS)) {
        write_paths(report, TRI_SECTION_WITHIN_HOSTS, "Within a host", 2, out);
    }
    if (has_lines(report, TRI_SECTION_INTERRUPTED)) {
        fputs("  Interrupted\n", out);
        (void) write_section(report, TRI_SECTION_INTERRUPTED, out);
    }
    write_unused(report, out);
    write_totals(&report->totals, out);
    write_rails(report, out);
    write_sizes(report->totals.message_sizes, out);
}

void tri_report_clear(tri_report_t *report)
{
    tri_map_clear(&report->hosts_by_name, NULL, NULL);
    for (tri_report_host_t *host = report->first_host, *next; NULL != host; host = next) {
        next = host->next;
        free(host);
    }
    memset(report, 0, sizeof(*report));
}
