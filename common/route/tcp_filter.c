/* SPDX-License-Identifier: BSD-3-Clause */
#include "tcp_filter.h"

#include "../mca/lookup.h"
#include "ip.h"
#include "opal/util/argv.h"

enum { ADDRESSES_MAX = 256 };

/* An alias such as eth0:1 is the same interface as eth0. */
static bool same_interface(tri_word_t word, const char *name)
{
    const char *colon = memchr(word.start, ':', word.length);
    const size_t length = NULL != colon ? (size_t) (colon - word.start) : word.length;

    return length == strcspn(name, ":") && 0 == memcmp(word.start, name, length);
}

static bool has_address_in(const char *name, const tri_ip_t *subnet)
{
    tri_interface_t addresses[ADDRESSES_MAX];
    const size_t count = tri_interfaces_list(addresses, ADDRESSES_MAX);

    for (size_t i = 0; i < count; i++) {
        addresses[i].ip.prefix = subnet->prefix;
        if (same_interface(tri_word_of(addresses[i].name), name)
            && tri_ip_same_subnet(&addresses[i].ip, subnet)) {
            return true;
        }
    }
    return false;
}

/* As in btl/tcp, a subnet stands for whole interfaces, and an excluded name is a prefix. */
static bool item_matches(tri_word_t item, const char *name, bool is_exclusion)
{
    tri_ip_t subnet;

    if (tri_ip_parse(item, &subnet)) {
        return has_address_in(name, &subnet);
    }
    if (is_exclusion) {
        return 0 == strncmp(item.start, name, item.length);
    }
    return same_interface(item, name);
}

static bool list_matches(const char *list, const char *name, bool is_exclusion)
{
    for (tri_word_t item; tri_list_next(&list, ',', &item);) {
        if (item_matches(item, name, is_exclusion)) {
            return true;
        }
    }
    return false;
}

const char *tri_tcp_filter_objection(const char *interface)
{
    char **values = tri_user_values_read();
    const char *include = tri_user_value(values, "btl_tcp_if_include");
    const char *exclude = tri_user_value(values, "btl_tcp_if_exclude");
    const char *objection = NULL;

    if (!tri_list_is_empty(include) && !list_matches(include, interface, false)) {
        objection = "btl_tcp_if_include leaves it out";
    } else if (list_matches(exclude, interface, true)) {
        objection = "btl_tcp_if_exclude leaves it out";
    }
    opal_argv_free(values);
    return objection;
}
