/* SPDX-License-Identifier: BSD-3-Clause */
#include "usage.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

typedef int64_t (*line_value_fn_t)(const char *line, const char *key);

int64_t usage_heap(void)
{
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t) (heap.uordblks + heap.hblkhd);
}

static int64_t sum_lines(const char *path, line_value_fn_t value_of, const char *key)
{
    FILE *file = fopen(path, "r");
    char line[8192];
    int64_t sum = 0;

    CHECK(NULL != file);
    while (NULL != fgets(line, sizeof(line), file)) {
        sum += value_of(line, key);
    }
    fclose(file);
    return sum;
}

static int64_t bytes_in_field(const char *line, const char *field)
{
    return 0 == strncmp(line, field, strlen(field)) ? 1024 * strtoll(line + strlen(field), NULL, 10)
                                                    : 0;
}

static int64_t bytes_mapped_as(const char *line, const char *permissions)
{
    char *rest;
    const uint64_t start = strtoull(line, &rest, 16);
    const uint64_t end = strtoull(rest + 1, &rest, 16);

    return 0 == strncmp(rest + 1, permissions, strlen(permissions)) ? (int64_t) (end - start) : 0;
}

static int64_t one_if_mapped_as(const char *line, const char *permissions)
{
    return bytes_mapped_as(line, permissions) > 0;
}

/* Unlike the figure in "status", this one is exact. */
int64_t usage_resident(void)
{
    return sum_lines("/proc/self/smaps_rollup", bytes_in_field, "Rss:");
}

int64_t usage_pinned(void)
{
    return sum_lines("/proc/self/status", bytes_in_field, "VmPin:");
}

int64_t usage_shared(void)
{
    return sum_lines("/proc/self/maps", bytes_mapped_as, "rw-s");
}

int64_t usage_mappings(void)
{
    return sum_lines("/proc/self/maps", one_if_mapped_as, "");
}

int64_t usage_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    int64_t count = -1; /* the directory's own */

    CHECK(NULL != directory);
    for (const struct dirent *entry; NULL != (entry = readdir(directory));) {
        count += '.' != entry->d_name[0];
    }
    closedir(directory);
    return count;
}
