/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading the user's parameter files and environment. */
#include "param.h"

#include <unistd.h>

#include "opal/util/argv.h"
#include "opal/util/keyval_parse.h"
#include "opal/util/opal_environ.h"
#include "text.h"

static bool starts_with(const char *text, const char *prefix)
{
    return 0 == strncmp(text, prefix, strlen(prefix));
}

static bool matters(const char *name)
{
    return starts_with(name, "btl_") || starts_with(name, "osc") || starts_with(name, "pml");
}

/* The parser's callback takes no argument. Parameters are registered by one thread. */
static char **lines_of_file;

static void note_line(const char *name, const char *value)
{
    char *line = NULL;

    /* A later line overrides an earlier one. */
    if (matters(name) && asprintf(&line, "%s=%s", name, NULL != value ? value : "") >= 0) {
        (void) opal_argv_prepend_nosize(&lines_of_file, line);
        free(line);
    }
}

static void add_file(char ***values, const char *path)
{
    if (0 != access(path, R_OK)) {
        return;
    }
    (void) opal_util_keyval_parse(path, note_line);
    for (char **line = lines_of_file; NULL != line && NULL != *line; line++) {
        (void) opal_argv_append_nosize(values, *line);
    }
    opal_argv_free(lines_of_file);
    lines_of_file = NULL;
}

static void add_files(char ***values, const char *list_parameter)
{
    const int index = mca_base_var_find("opal", "mca", "base", list_parameter);
    const char *const *list = NULL;

    if (index < 0 || OPAL_SUCCESS != mca_base_var_get_value(index, &list, NULL, NULL)
        || NULL == list) {
        return;
    }
    const char *cursor = *list;
    for (tri_word_t item; tri_list_next(&cursor, ',', &item);) {
        char path[OPAL_PATH_MAX];
        snprintf(path, sizeof(path), "%.*s", (int) item.length, item.start);
        add_file(values, path);
    }
}

static void add_environment(char ***values)
{
    static const char prefix[] = OPAL_MCA_PREFIX;

    for (char **variable = environ; NULL != *variable; variable++) {
        if (starts_with(*variable, prefix) && matters(*variable + strlen(prefix))) {
            (void) opal_argv_append_nosize(values, *variable + strlen(OPAL_MCA_PREFIX));
        }
    }
}

char **tri_user_values_read(void)
{
    char **values = NULL;

    add_files(&values, "override_param_file");
    add_environment(&values);
    add_files(&values, "envar_file_prefix");
    add_files(&values, "param_files");
    return values;
}

const char *tri_user_value(char *const *values, const char *full_name)
{
    const size_t length = strlen(full_name);

    for (; NULL != values && NULL != *values; values++) {
        if (0 == strncmp(*values, full_name, length) && '=' == (*values)[length]) {
            return *values + length + 1;
        }
    }
    return NULL;
}
