/* SPDX-License-Identifier: BSD-3-Clause */
#include "../support/check.h"
#include "opal/mca/common/trident/util/map.h"
#include "opal/mca/common/trident/util/text.h"

static void count_node(TRI_UNUSED tri_map_node_t *node, void *count)
{
    ++*(size_t *) count;
}

TEST(a_map_finds_what_it_holds_as_it_grows)
{
    static tri_map_node_t nodes[5000];
    tri_map_t map = {0};
    size_t visited = 0;

    for (uint64_t i = 0; i < tri_count_of(nodes); i++) {
        CHECK(NULL == tri_map_find(&map, i << 20));
        tri_map_insert(&map, &nodes[i], i << 20);
    }
    for (size_t i = 0; i < tri_count_of(nodes); i += 2) {
        tri_map_remove(&map, &nodes[i]);
    }
    for (uint64_t i = 0; i < tri_count_of(nodes); i++) {
        CHECK(tri_map_find(&map, i << 20) == (i % 2 ? &nodes[i] : NULL));
    }
    tri_map_clear(&map, count_node, &visited);
    CHECK_EQUAL(visited, tri_count_of(nodes) / 2);
}

TEST(numbers_are_read_as_people_write_them)
{
    static const char *const same[] = {"65536", " 64k", "64K\r", "\"64 KiB\"", "0x10000", "065536"};
    static const char *const bad[] = {
        "", "k", "-1", "1.5k", "64q", "12 13", "99999999999999999999", "17179869184g"};
    uint64_t value;

    for (size_t i = 0; i < tri_count_of(same); i++) {
        CHECK(tri_parse_number(tri_word_of(same[i]), &value) && 65536 == value);
    }
    for (size_t i = 0; i < tri_count_of(bad); i++) {
        CHECK(!tri_parse_number(tri_word_of(bad[i]), &value));
    }
}

TEST(a_stem_names_its_parts)
{
    CHECK(1 == tri_list_position("tcp, RC ,rc_verbs", "rc_verbs", "_"));
    CHECK(tri_list_names("mlx5_0:1", "mlx5_0:1", ":") && tri_list_names("mlx5_0", "mlx5_0:2", ":"));
    CHECK(!tri_list_names("mlx5,mlx5_0:,mlx5_0:2,mlx5_01", "mlx5_0:1", ":"));
    CHECK(!tri_list_names("rc", "rc_verbs", "") && !tri_list_names(NULL, "rc", "_"));
}

TEST(lists_ignore_spaces_case_and_empty_items)
{
    char list[12] = "";

    CHECK(tri_list_has("\"shm , TCP,,\"\r", ',', tri_word_of("tcp")));
    CHECK(!tri_list_has("tcpx,xtcp", ',', tri_word_of("tcp")));
    CHECK(tri_list_is_empty(" , ") && tri_list_is_empty(NULL) && !tri_list_is_empty(",a"));
    tri_list_add(list, sizeof(list), "one");
    tri_list_add(list, sizeof(list), "ONE");
    tri_list_add(list, sizeof(list), "two");
    tri_list_add(list, sizeof(list), "three");
    CHECK(0 == strcmp(list, "one, two, t"));
}
