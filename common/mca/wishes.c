/* SPDX-License-Identifier: BSD-3-Clause */
#include "wishes.h"

#include "../compat/ompi.h"
#include "../util/text.h"
#include "lookup.h"

static bool allows(const char *selection, const char *component)
{
    if (NULL == selection || tri_list_is_empty(selection)) {
        return true;
    }
    const char *excluded = strchr(selection, '^');
    return NULL != excluded ? !tri_list_has(excluded + 1, ',', tri_word_of(component))
                            : tri_list_has(selection, ',', tri_word_of(component));
}

tri_wishes_t tri_wishes_of(char *const *user_values)
{
    const char *osc = tri_user_value(user_values, "osc");
    const char *all_rdma = tri_user_value(user_values, "pml_ob1_use_all_rdma");

    return (tri_wishes_t){.needs_rdma = !TRI_OSC_CAN_SEND && NULL != osc
                                        && tri_word_is(tri_word_of(osc), "rdma"),
                          .allows_pt2pt = !TRI_OSC_CAN_SEND && allows(osc, "pt2pt"),
                          .ob1_uses_all_rdma = NULL != all_rdma
                                               && !tri_list_has("0,f,false,n,no,disabled", ',',
                                                                tri_word_of(all_rdma))};
}

const char *tri_wishes_objection(const tri_wishes_t *wishes, bool requested)
{
    if (wishes->ob1_uses_all_rdma) {
        return "pml_ob1_use_all_rdma is set";
    }
    /* osc/rdma of 4.1.4 gets some accumulates wrong, so nobody is moved to it unasked. */
    return wishes->allows_pt2pt && !requested ? "osc/pt2pt may serve, and we are not named" : NULL;
}
