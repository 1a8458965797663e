/* SPDX-License-Identifier: BSD-3-Clause */
/* A rank's summary. Whatever it holds, the report is printable text. */
#include "harness.h"
#include "opal/mca/common/trident/btl/btl.h"

void fuzz_one(const uint8_t *data, size_t size)
{
    static tri_report_t report;
    void *summary = exact_copy(data, size, 0);
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);

    CHECK(NULL != out);
    CHECK_EQUAL(tri_report_add(&report, summary, size), tri_report_add(&report, summary, size));
    tri_report_write(&report, 2, out);
    CHECK_EQUAL(fclose(out), 0);
    for (size_t i = 0; i < length; i++) {
        CHECK('\n' == text[i] || (text[i] >= ' ' && text[i] <= '~'));
    }
    tri_report_clear(&report);
    free(text);
    free(summary);
}

void fuzz_make_seeds(void)
{
    static const char lines[] = "\1one\0\2two\0\3two\0\4three";
    const tri_summary_header_t header = {TRI_WIRE_VERSION, "host", {.messages = 2, .packets = 1}};

    seed_bytes(&header, sizeof(header));
    seed_bytes(lines, sizeof(lines));
    seed_save("summary");
}
