/* SPDX-License-Identifier: BSD-3-Clause */
/* Text from libraries, users and the other host may hold any bytes. */
#ifndef TOOLKIT_ESCAPE_H
#define TOOLKIT_ESCAPE_H

#include <stdio.h>

typedef enum syntax { FOR_TERMINAL, FOR_JSON, FOR_XML } syntax_t;

/* Writes valid UTF-8, with U+FFFD for what the syntax cannot hold. Adds no quotes. */
void write_escaped(FILE *out, syntax_t syntax, const char *text);

/* Writes a member of a JSON object, after some punctuation. Empty text is null. */
void write_member(FILE *out, const char *before, const char *name, const char *text);

#endif
