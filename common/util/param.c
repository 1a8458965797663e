/* SPDX-License-Identifier: BSD-3-Clause */
/* Asking MCA for the text that the user has set under a name. */
#include "param.h"

#include "opal/mca/base/mca_base_var_group.h"

/* Each registration makes MCA search its files and the environment for the variable's names. */
static int register_lookup_variable(char **storage)
{
    return mca_base_var_register(NULL, "btl", "trident", "lookup", NULL, MCA_BASE_VAR_TYPE_STRING,
                                 NULL, 0, MCA_BASE_VAR_FLAG_INTERNAL | MCA_BASE_VAR_FLAG_DWG,
                                 OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, storage);
}

/* MCA warns when the override file beats another setting. The real variable gives that warning, so
 * a lookup must not repeat it. Returns the previous state. */
static bool suppress_override_warning(bool suppresses)
{
    const int index = mca_base_var_find("opal", "mca", "base", "suppress_override_warning");
    bool *setting = NULL;

    if (index < 0 || OPAL_SUCCESS != mca_base_var_get_value(index, &setting, NULL, NULL)
        || NULL == setting) {
        return false;
    }
    const bool previous = *setting;
    *setting = suppresses;
    return previous;
}

/*
 * MCA gives a value only to a registered variable, and these names cannot be registered as strings.
 * The first registration of a name fixes its type and help text for the life of the process, and a
 * later one takes the storage away from its owner. A synonym is a registration too. So one internal
 * variable takes the wanted name while MCA searches, and MCA's index of names never holds it.
 */
char *tri_user_value(const char *name)
{
    const mca_base_var_t *found = NULL;
    char *text = NULL;

    if (OPAL_SUCCESS != mca_base_var_get(register_lookup_variable(&text), &found)) {
        return NULL;
    }
    mca_base_var_t *variable = (mca_base_var_t *) found;
    char *const own_full_name = variable->mbv_full_name;
    char *const own_long_name = variable->mbv_long_name;
    const bool was_suppressed = suppress_override_warning(true);

    variable->mbv_full_name = (char *) name;
    variable->mbv_long_name = (char *) name;
    (void) register_lookup_variable(&text);
    variable->mbv_full_name = own_full_name;
    variable->mbv_long_name = own_long_name;
    (void) suppress_override_warning(was_suppressed);

    char *value = NULL;
    if (MCA_BASE_VAR_SOURCE_DEFAULT != variable->mbv_source) {
        /* MCA stores NULL for an empty value. */
        value = strdup(NULL != text ? text : "");
    }
    /* This frees text, and hides the variable from ompi_info and MPI_T. */
    (void) mca_base_var_group_deregister(variable->mbv_group_index);
    return value;
}
