/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The text that the user gave the parameters of the BTLs and their callers, read without
 * registering them. Registering a plain name to read it would clash with the host's own component
 * of that name.
 */
#ifndef TRI_LOOKUP_H
#define TRI_LOOKUP_H

/* Returns "name=value" strings in MCA's order of precedence, for opal_argv_free. May be NULL. */
char **tri_user_values_read(void);

/* NULL if the parameter is not set. */
const char *tri_user_value(char *const *values, const char *full_name);

#endif
