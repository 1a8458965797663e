/* SPDX-License-Identifier: BSD-3-Clause */
/* The matrix file: "format = 1", then lines of "key = values". Users keep these files. */
#ifndef MATRIX_FILE_H
#define MATRIX_FILE_H

#include "selection.h"

#define FILE_SIZE_MAX (64 * TRI_KIB)

enum { FILE_FORMAT = 1 };

/* Reads nothing but the bytes, which need no terminator. */
bool file_parse(const char *bytes, size_t length, selection_t *selection, problem_t *problem);

bool file_read(const char *path, selection_t *selection, problem_t *problem);

#endif
