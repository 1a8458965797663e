/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A component has the name that it was built with, and a second one: "tri" before its plain name.
 * Open MPI loads components by name, so the second has a component of its own, which starts the
 * same instance. It does so only if the btl parameter lists it. If that lists the first name too,
 * it registers and does nothing more, since Open MPI ends a job that lacks a listed component.
 *
 * MPI_T_init_thread registers every component, and MPI_Init then drops the parameters of those that
 * are not listed. So if only the second name is listed, the first does not register.
 *
 * A loader uses this before the core is loaded, so it calls nothing of the core's.
 */
#ifndef TRI_NAMES_H
#define TRI_NAMES_H

#include "../util/base.h"

#define TRI_SECOND_PREFIX "tri"

/* Whether a value of the btl parameter mentions the name, to include or to exclude it. */
static inline bool tri_btl_list_mentions(const char *list, const char *prefix, const char *name)
{
    const size_t skipped = strlen(prefix);

    while (NULL != list && '\0' != *list) {
        list += strspn(list, "^,");
        const size_t length = strcspn(list, ",");
        if (skipped + strlen(name) == length && 0 == strncmp(list, prefix, skipped)
            && 0 == strncmp(list + skipped, name, length - skipped)) {
            return true;
        }
        list += length;
    }
    return false;
}

static inline bool tri_btl_list_excludes(const char *list)
{
    return NULL != list && '^' == list[0];
}

static inline bool tri_second_name_is_listed(const char *list, const char *plain)
{
    return !tri_btl_list_excludes(list) && tri_btl_list_mentions(list, TRI_SECOND_PREFIX, plain);
}

/* Whether the list asks for the component under either name. */
static inline bool tri_btl_list_requests(const char *list, const char *plain, const char *first)
{
    return tri_second_name_is_listed(list, plain)
           || (!tri_btl_list_excludes(list) && tri_btl_list_mentions(list, "", first));
}

static inline bool tri_only_second_name_is_listed(const char *list, const char *plain,
                                                  const char *first)
{
    return tri_second_name_is_listed(list, plain) && !tri_btl_list_mentions(list, "", first);
}

static inline bool tri_second_name_is_excluded(const char *list, const char *plain)
{
    return tri_btl_list_excludes(list) && tri_btl_list_mentions(list, TRI_SECOND_PREFIX, plain);
}

static inline bool tri_is_second_name(const char *text, const char *plain)
{
    return 0 == strncmp(text, TRI_SECOND_PREFIX, strlen(TRI_SECOND_PREFIX))
           && 0 == strcmp(text + strlen(TRI_SECOND_PREFIX), plain);
}

#endif
