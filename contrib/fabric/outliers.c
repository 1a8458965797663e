/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds what is typical of each rail, the links that are much worse, and the hosts to blame. */
#include <math.h>

#include "fabric.h"

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *) a > *(const float *) b) - (*(const float *) a < *(const float *) b);
}

void sort_figures(float *figures, size_t count)
{
    qsort(figures, count, sizeof(*figures), compare_floats);
}

/* Typical is the better quartile. Among four hosts, one bad card spoils half of the links. */
static void find_typical(fabric_t *fabric, size_t index)
{
    rail_t *rail = &fabric->rails[index];
    float *latencies = job_allocate(fabric->link_count, sizeof(float));
    float *speeds = job_allocate(fabric->link_count, sizeof(float));
    size_t count = 0;

    for (const link_t *link = fabric->links; link < fabric->links + fabric->link_count; link++) {
        rail->link_count += index == link->rail;
        if (index == link->rail && MEASURED == link->outcome) {
            latencies[count] = link->latency_us;
            speeds[count++] = link->megabytes_per_s;
        }
    }
    rail->measured_count = count;
    if (count > 0) {
        sort_figures(latencies, count);
        sort_figures(speeds, count);
        rail->latency_us = latencies[count / 4];
        rail->megabytes_per_s = speeds[count - 1 - count / 4];
    }
    free(latencies);
    free(speeds);
}

double latency_ratio(const fabric_t *fabric, const link_t *link)
{
    return link->latency_us / fabric->rails[link->rail].latency_us;
}

double bandwidth_ratio(const fabric_t *fabric, const link_t *link)
{
    return fabric->rails[link->rail].megabytes_per_s / link->megabytes_per_s;
}

static double badness(const fabric_t *fabric, const link_t *link)
{
    if (MEASURED != link->outcome) {
        return INFINITY;
    }
    const double latency = latency_ratio(fabric, link);
    const double bandwidth = bandwidth_ratio(fabric, link);

    return latency > bandwidth ? latency : bandwidth;
}

/* Of one host's links on one rail, in one direction. */
typedef struct tally {
    size_t link_count;
    size_t bad_count;
    const link_t *worst;
} tally_t;

static bool host_is_to_blame(const tally_t *tally)
{
    return tally->bad_count >= 2 && 4 * tally->bad_count >= 3 * tally->link_count;
}

static void count_link(const fabric_t *fabric, tally_t *tally, const link_t *link)
{
    tally->link_count++;
    if (link->is_outlier) {
        tally->bad_count++;
        if (NULL == tally->worst || badness(fabric, link) > badness(fabric, tally->worst)) {
            tally->worst = link;
        }
    }
}

static void blame_if_bad(fabric_t *fabric, const tally_t *tally, int from, int to)
{
    if (host_is_to_blame(tally)) {
        fabric->findings[fabric->finding_count++] = (finding_t){from, to, tally->bad_count,
                                                                tally->link_count, tally->worst};
    }
}

static void add_findings(fabric_t *fabric, size_t rail)
{
    const link_t *const end = fabric->links + fabric->link_count;
    tally_t *sent = job_allocate(fabric->host_count, sizeof(tally_t));
    tally_t *received = job_allocate(fabric->host_count, sizeof(tally_t));

    for (const link_t *link = fabric->links; link < end; link++) {
        if (rail == link->rail) {
            count_link(fabric, &sent[link->from], link);
            count_link(fabric, &received[link->to], link);
        }
    }
    for (int host = 0; host < (int) fabric->host_count; host++) {
        blame_if_bad(fabric, &sent[host], host, OTHER_HOSTS);
        blame_if_bad(fabric, &received[host], OTHER_HOSTS, host);
    }
    for (const link_t *link = fabric->links; link < end; link++) {
        if (rail == link->rail && link->is_outlier && !host_is_to_blame(&sent[link->from])
            && !host_is_to_blame(&received[link->to])) {
            fabric->findings[fabric->finding_count++] = (finding_t){link->from, link->to, 1, 1,
                                                                    link};
        }
    }
    free(sent);
    free(received);
}

void find_outliers(fabric_t *fabric, double tolerance)
{
    for (size_t rail = 0; rail < fabric->rail_count; rail++) {
        find_typical(fabric, rail);
    }
    for (link_t *link = fabric->links; link < fabric->links + fabric->link_count; link++) {
        link->is_outlier = badness(fabric, link) > tolerance;
    }
    /* A finding about a host stands for two links or more, and a link has two hosts. */
    fabric->findings = job_allocate(fabric->link_count, sizeof(finding_t));
    for (size_t rail = 0; rail < fabric->rail_count; rail++) {
        add_findings(fabric, rail);
    }
}
