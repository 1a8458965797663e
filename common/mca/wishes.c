/* SPDX-License-Identifier: BSD-3-Clause */
#include "wishes.h"

#include "../compat/ompi.h"
#include "../util/text.h"
#include "lookup.h"

enum { NAME_LENGTH_MAX = 128 };

/* A mistyped value counts as set: the job must not quietly do without. */
static bool is_set(const char *value)
{
    return NULL != value && tri_word_of(value).length > 0
           && !tri_list_has("0,f,false,n,no,off,disabled", ',', tri_word_of(value));
}

static bool ends_with(const char *name, const char *plain, const char *parameter)
{
    char end[NAME_LENGTH_MAX];
    const size_t length = (size_t) snprintf(end, sizeof(end), "%s_%s", plain, parameter);

    return strlen(name) >= length && 0 == strcmp(name + strlen(name) - length, end);
}

/* Under any prefix. */
static bool is_set_for_any(char *const *user_values, const char *parameter)
{
    for (char *const *line = user_values; NULL != line && NULL != *line; line++) {
        char name[NAME_LENGTH_MAX];

        snprintf(name, sizeof(name), "%.*s", (int) strcspn(*line, "="), *line);
        if ((ends_with(name, "openib", parameter) || ends_with(name, "uct", parameter)
             || ends_with(name, "ofi", parameter))
            && is_set(tri_user_value(user_values, name))) {
            return true;
        }
    }
    return false;
}

static bool reorders_btls(char *const *user_values)
{
    static const char *const names[] = {"btl_base_include", "btl_base_exclude",
                                        "btl_sm_exclusivity", "btl_vader_exclusivity"};

    for (size_t i = 0; i < tri_count_of(names); i++) {
        if (NULL != tri_user_value(user_values, names[i])) {
            return true;
        }
    }
    return is_set_for_any(user_values, "exclusivity");
}

tri_wishes_t tri_wishes_of(char *const *user_values)
{
    const char *osc = tri_user_value(user_values, "osc");
    const char *pml = tri_user_value(user_values, "pml");
    const char *all_rdma = tri_user_value(user_values, "pml_ob1_use_all_rdma");

    return (tri_wishes_t){.needs_rdma = !TRI_OSC_CAN_SEND && NULL != osc
                                        && tri_word_is(tri_word_of(osc), "rdma"),
                          .allows_pt2pt = !TRI_OSC_CAN_SEND && tri_selection_allows(osc, "pt2pt"),
                          .allows_osc_rdma = tri_selection_allows(osc, "rdma"),
                          .allows_ob1 = tri_selection_allows(pml, "ob1"),
                          .ob1_uses_all_rdma = is_set(all_rdma),
                          .reorders_btls = reorders_btls(user_values),
                          .report = is_set_for_any(user_values, "report"),
                          .require_rdma = is_set_for_any(user_values, "require_rdma")};
}

const char *tri_wishes_objection(const tri_wishes_t *wishes, bool requested)
{
    if (wishes->ob1_uses_all_rdma) {
        return "pml_ob1_use_all_rdma is set";
    }
    /* osc/rdma of 4.1.4 gets some accumulates wrong, so nobody is moved to it unasked. */
    return wishes->allows_pt2pt && !requested ? "osc/pt2pt may serve, and we are not named" : NULL;
}
