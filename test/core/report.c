/* SPDX-License-Identifier: BSD-3-Clause */
#include "../support/check.h"
#include "opal/mca/common/trident/btl/btl.h"

#include <stdlib.h>

static tri_report_t digest;

static void add_rank(unsigned host, tri_summary_section_t section, const char *text)
{
    struct {
        tri_summary_header_t header;
        char lines[128];
    } summary = {{.version = TRI_WIRE_VERSION, .totals = {.messages = 6, .packets = 2}}};
    const int length = snprintf(summary.lines, sizeof(summary.lines), "%c%s", section, text);

    snprintf(summary.header.host, sizeof(summary.header.host), "node%u", host);
    CHECK(tri_report_add(&digest, &summary, sizeof(summary.header) + (size_t) length + 1));
}

static const char *written(size_t job_size, size_t most_lines)
{
    static char text[8192];
    FILE *out = fmemopen(text, sizeof(text), "w");
    size_t lines = 0;

    CHECK(NULL != out);
    tri_report_write(&digest, job_size, out);
    CHECK_EQUAL(fclose(out), 0);
    tri_report_clear(&digest);
    for (const char *at = text; NULL != (at = strchr(at, '\n')); at++) {
        lines++;
    }
    CHECK(lines <= most_lines);
    return text;
}

TEST(the_odd_host_stands_out_in_a_report_on_1000_ranks)
{
    for (unsigned rank = 0; rank < 1000; rank++) {
        add_rank(rank / 2, TRI_SECTION_BETWEEN_HOSTS, 417 == rank / 2 ? "by TCP" : "by RDMA");
    }
    const char *text = written(1000, 10);
    CHECK(NULL != strstr(text, "1000 ranks on 500 hosts\n"));
    CHECK(NULL != strstr(text, "node0, node1, node2 and 496 more: by RDMA\n    node417: by TCP\n"));
    CHECK(NULL != strstr(text, "6000 in 2000 packets") && NULL != strstr(text, "3.0 a packet"));
}

TEST(a_host_without_rdma_and_its_fault_stand_out_among_routine_lines)
{
    for (unsigned host = 0; host < 500; host++) {
        char routine[32];

        snprintf(routine, sizeof(routine), "veth%u is left out", host);
        add_rank(host, TRI_SECTION_PASSED_OVER, routine);
        add_rank(host, TRI_SECTION_BETWEEN_HOSTS, "eth0 (TCP)");
        add_rank(host, 417 == host ? TRI_SECTION_UNUSABLE : TRI_SECTION_BETWEEN_HOSTS,
                 417 == host ? "port down" : "card (RDMA)");
    }
    const char *text = written(1500, 28);
    CHECK(NULL != strstr(text, "    node417: never reached by RDMA\n"));
    CHECK(NULL != strstr(text, "Passed over\n    node417: port down\n"));
}

TEST(a_report_stays_short_when_all_hosts_differ)
{
    for (unsigned host = 0; host < 1000; host++) {
        char cause[32];

        snprintf(cause, sizeof(cause), "cause \033[%u", host);
        add_rank(host, TRI_SECTION_PASSED_OVER, cause);
    }
    add_rank(999, TRI_SECTION_BETWEEN_HOSTS, "by RDMA");
    const char *text = written(1001, 25);
    CHECK(NULL != strstr(text, "node999: by RDMA") && NULL != strstr(text, "node0: cause ?[0\n"));
    CHECK(NULL != strstr(text, "and more;"));
}

TEST(a_path_that_one_rank_used_is_not_idle_on_its_host)
{
    add_rank(0, TRI_SECTION_IDLE, "port");
    add_rank(0, TRI_SECTION_BETWEEN_HOSTS, "port");
    add_rank(1, TRI_SECTION_IDLE, "port");
    CHECK(NULL != strstr(written(3, 15), "Passed over\n    node1: port: open, but"));
}
