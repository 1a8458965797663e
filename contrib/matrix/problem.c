/* SPDX-License-Identifier: BSD-3-Clause */
#include "problem.h"

#include <stdarg.h>
#include <stdio.h>

void problem_set(problem_t *problem, const char *format, ...)
{
    char text[sizeof(problem->text)]; /* an argument may be the old text */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    snprintf(problem->text, sizeof(problem->text), "%s", text);
}
