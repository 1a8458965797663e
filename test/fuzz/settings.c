/* SPDX-License-Identifier: BSD-3-Clause */
#include "settings.h"

#include "opal/mca/base/mca_base_var_group.h"
#include "opal/util/argv.h"

static const mca_base_component_t component = {
    .mca_project_name = "opal", .mca_type_name = "btl", .mca_component_name = "x"};
static tri_param_error_t error;
static const tri_registrar_t registrar = {&component, "y", &error};
static char **variables;

/* Any other line would configure OPAL itself. */
static bool is_for_us(const char *line)
{
    return NULL != strchr(line, '=')
           && (0 == strncmp(line, "btl_", 4) || 0 == strncmp(line, "osc", 3)
               || 0 == strncmp(line, "pml", 3));
}

const tri_registrar_t *settings_open(const uint8_t *data, size_t size)
{
    char *text = memcpy(test_alloc(size), data, size);
    char **lines = opal_argv_split(text, '\n');

    for (char **line = lines; NULL != line && NULL != *line; line++) {
        char *variable = NULL;

        if (is_for_us(*line)) {
            CHECK(asprintf(&variable, OPAL_MCA_PREFIX "%s", *line) > 0);
            CHECK_EQUAL(opal_argv_append_nosize(&variables, variable), OPAL_SUCCESS);
            free(variable);
        }
    }
    for (char **variable = variables; NULL != variable && NULL != *variable; variable++) {
        CHECK_EQUAL(putenv(*variable), 0);
    }
    opal_argv_free(lines);
    free(text);
    return &registrar;
}

void settings_close(void)
{
    CHECK_EQUAL(mca_base_var_group_deregister(mca_base_var_group_find("opal", "btl", "x")),
                OPAL_SUCCESS);
    for (char **variable = variables; NULL != variable && NULL != *variable; variable++) {
        char *name = strndup(*variable, strcspn(*variable, "="));

        CHECK_EQUAL(unsetenv(name), 0);
        free(name);
    }
    opal_argv_free(variables);
    variables = NULL;
}

static bool is_a_choice(const tri_param_t *param, int value)
{
    const mca_base_var_enum_value_t *choice = param->choices;

    while (NULL != choice->string && value != choice->value) {
        choice++;
    }
    return NULL != choice->string;
}

static void check_value(const tri_param_t *param, const void *value)
{
    if (TRI_PARAM_NUMBER == param->type) {
        const size_t number = *(const size_t *) value;
        CHECK(number == param->preset || (number >= param->min && number <= param->max));
    } else if (TRI_PARAM_OPTIONAL == param->type) {
        const int number = *(const int *) value;
        CHECK(-1 == number || ((size_t) number >= param->min && (size_t) number <= param->max));
    } else if (TRI_PARAM_CHOICE == param->type) {
        CHECK(is_a_choice(param, *(const int *) value));
    }
}

bool settings_read(const tri_param_t *table, void *values)
{
    error = (tri_param_error_t){0};
    tri_params_register(&registrar, table, values);
    for (const tri_param_t *param = table; NULL != param->name; param++) {
        /* Those with no effect share one place. */
        if (9 != param->level) {
            check_value(param, (const char *) values + param->offset);
        }
    }
    CHECK(('\0' == error.cause[0]) == ('\0' == error.remedy[0]));
    return '\0' == error.cause[0];
}

void settings_seed(const tri_param_t *table)
{
    for (const tri_param_t *param = table; NULL != param->name; param++) {
        char line[128];

        if (NULL != param->choices) {
            snprintf(line, sizeof(line), "btl_y_%s=%s, 2", param->name, param->choices->string);
        } else if (TRI_PARAM_BOOL == param->type) {
            snprintf(line, sizeof(line), "btl_x_%s='Yes'", param->name);
        } else {
            snprintf(line, sizeof(line), "btl_x_%s=%zu", param->name, tri_max(1, param->min));
        }
        seed_bytes(line, strlen(line));
        seed_save(param->name);
    }
}
