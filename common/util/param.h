/* SPDX-License-Identifier: BSD-3-Clause */
/* MCA parameters, described in tables, and checked more strictly than MCA itself does. */
#ifndef TRI_PARAM_H
#define TRI_PARAM_H

#include "compat.h"

typedef enum tri_param_type {
    TRI_PARAM_NUMBER,   /* size_t, from min to max, or 0 if that is the default */
    TRI_PARAM_OPTIONAL, /* int, from min to max, or -1, its default, to leave the choice to us */
    TRI_PARAM_BOOL,     /* bool */
    TRI_PARAM_CHOICE,   /* int, one of the choices */
    TRI_PARAM_FLAGS,    /* size_t, a list of the choices or their sum */
    TRI_PARAM_TEXT,     /* char *, owned by MCA; may be NULL */
} tri_param_type_t;

/* A table ends with an entry that has no name. */
typedef struct tri_param {
    const char *name;
    size_t offset; /* of its value in the owner's struct */
    tri_param_type_t type;
    int level; /* 1 to 9, as for ompi_info */
    const char *help;
    size_t preset;
    size_t min;
    size_t max;
    const char *preset_text;
    bool takes_boolean; /* a number that may also be given as true or false, as old files do */
    const mca_base_var_enum_value_t *choices; /* ends with a NULL string */
} tri_param_t;

typedef struct tri_param_error {
    char cause[256]; /* empty if all is well */
    char remedy[256];
} tri_param_error_t;

/* Text values point into the table. */
TRI_API void tri_params_set_defaults(const tri_param_t *table, void *values);

/* Whether a job would take this text. If not, this fills in an error that is still empty. */
TRI_API bool tri_param_accepts(const tri_param_t *param, const char *full_name, const char *text,
                               tri_param_error_t *error);

/* Returns the text that MCA finds for a parameter's full name, for the caller to free, or NULL if
 * it is not set. The parameter's component need not be loaded. Like any registration with MCA, this
 * is for one thread at a time. */
char *tri_user_value(const char *name);

#endif
