/* SPDX-License-Identifier: BSD-3-Clause */
/* Checking a file of MCA parameters. */
#ifndef CHECK_H
#define CHECK_H

#include "info.h"

#define PARAMETER_FILE_MAX (256 * TRI_KIB)

typedef enum verdict {
    VERDICT_RIGHT,
    VERDICT_UNCHECKED, /* it is for a part of Open MPI that does not concern Trident */
    VERDICT_NO_EFFECT,
    VERDICT_WRONG,
    VERDICTS,
} verdict_t;

/* One that is neither blank nor a comment. */
typedef struct line {
    size_t number;
    char *text;
    char *name;  /* NULL if it sets no parameter */
    char *value; /* never NULL if it has a name */
    verdict_t verdict;
    char *cause; /* these two may be NULL unless something is amiss */
    char *remedy;
} line_t;

typedef struct parameter_file {
    const char *path;
    size_t line_count;
    line_t *lines;
} parameter_file_t;

/* parameter_file.c. Reads the lines as Open MPI does. Returns 0 or an errno. */
int parameter_file_read(parameter_file_t *file, const char *path);
void parameter_file_free(parameter_file_t *file);

/* Of the gravest verdicts on a line, the first stands. */
void TRI_PRINTF(4, 5)
    line_judge(line_t *line, verdict_t verdict, const char *remedy, const char *cause, ...);

/* check.c. Call the first before OPAL starts. The second gives each component so many seconds to
 * open its devices. */
void forget_other_settings(void);
void check_parameters(parameter_file_t *file, info_t *info, unsigned seconds);

/* check_report.c */
size_t count_lines(const parameter_file_t *file, verdict_t verdict);
void write_check_as_text(const parameter_file_t *file, FILE *out);
void write_check_as_json(const parameter_file_t *file, FILE *out);

#endif
