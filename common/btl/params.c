/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Registering a table of parameters with MCA. MCA decides which source sets each, but we convert
 * the text, because MCA's conversion is wrong for us in these ways:
 * - It reads any text as a size: "big" is 0, "-3" wraps, "010" is 8 and "send,put" is 0.
 * - It refuses "Yes", "on" and quoted words, which we accept. A boolean's enumerator is fixed.
 * - It reports a bad boolean or choice from every rank, and without our remedy.
 * Registering strings would avoid that, but ompi_info and MPI_T must show the released types.
 */
#include "../util/text.h"
#include "btl.h"
#include "names.h"

enum { NAME_MAX_LENGTH = 128 };

static const mca_base_var_enum_value_t bool_choices[] = {
    {0, "false"}, {1, "true"}, {0, "no"}, {1, "yes"},      {0, "off"},     {1, "on"}, {0, "f"},
    {1, "t"},     {0, "n"},    {1, "y"},  {0, "disabled"}, {1, "enabled"}, {0, NULL},
};

static void *value_of(const tri_param_t *param, void *values)
{
    return (char *) values + param->offset;
}

static size_t preset_of(const tri_param_t *param)
{
    return TRI_PARAM_OPTIONAL == param->type ? SIZE_MAX : param->preset;
}

static void store(const tri_param_t *param, void *values, size_t number)
{
    if (TRI_PARAM_BOOL == param->type) {
        *(bool *) value_of(param, values) = 0 != number;
    } else if (TRI_PARAM_CHOICE == param->type || TRI_PARAM_OPTIONAL == param->type) {
        *(int *) value_of(param, values) = (int) number;
    } else {
        *(size_t *) value_of(param, values) = number;
    }
}

void tri_params_set_defaults(const tri_param_t *table, void *values)
{
    for (const tri_param_t *param = table; NULL != param->name; param++) {
        if (TRI_PARAM_TEXT == param->type) {
            *(const char **) value_of(param, values) = param->preset_text;
        } else {
            store(param, values, preset_of(param));
        }
    }
}

static bool parse_choice(const mca_base_var_enum_value_t *choices, tri_word_t word, uint64_t *value)
{
    const bool is_number = tri_parse_number(word, value);

    for (; NULL != choices->string; choices++) {
        if (is_number ? *value == (uint64_t) choices->value : tri_word_is(word, choices->string)) {
            *value = (uint64_t) choices->value;
            return true;
        }
    }
    return false;
}

static bool parse_flags(const tri_param_t *param, const char *text, uint64_t *value)
{
    *value = 0;
    for (tri_word_t word; tri_list_next(&text, ',', &word);) {
        uint64_t flag;
        if (!tri_parse_number(word, &flag) && !parse_choice(param->choices, word, &flag)) {
            return false;
        }
        *value |= flag;
    }
    return true;
}

static bool in_range(const tri_param_t *param, uint64_t value)
{
    return (value >= param->min && value <= param->max) || value == preset_of(param);
}

static bool parse(const tri_param_t *param, const char *text, uint64_t *value)
{
    const tri_word_t word = tri_word_of(text);

    switch (param->type) {
    case TRI_PARAM_BOOL:
        return tri_parse_number(word, value) || parse_choice(bool_choices, word, value);
    case TRI_PARAM_CHOICE:
        return parse_choice(param->choices, word, value);
    case TRI_PARAM_FLAGS:
        return parse_flags(param, text, value);
    default:
        if (TRI_PARAM_OPTIONAL == param->type && tri_word_is(word, "-1")) {
            *value = preset_of(param);
            return true;
        }
        if (param->takes_boolean && parse_choice(bool_choices, word, value)) {
            return true;
        }
        return tri_parse_number(word, value) && in_range(param, *value);
    }
}

static void describe_choices(const tri_param_t *param, char *text, size_t size)
{
    text[0] = '\0';
    if (TRI_PARAM_BOOL == param->type) {
        snprintf(text, size, "true or false");
    } else if (TRI_PARAM_OPTIONAL == param->type) {
        snprintf(text, size, "a number from %zu to %zu, or -1 to let Trident choose", param->min,
                 param->max);
    } else if (TRI_PARAM_NUMBER == param->type) {
        snprintf(text, size, "a number from %zu to %zu%s", param->min, param->max,
                 param->min > 0 && 0 == param->preset ? ", or 0 to let Trident choose" : "");
    }
    for (const mca_base_var_enum_value_t *choice = param->choices;
         NULL != choice && NULL != choice->string; choice++) {
        char item[64];
        snprintf(item, sizeof(item), "%s (%d)", choice->string, choice->value);
        /* The choices that matter come first. */
        if (strlen(text) + strlen(", ") + strlen(item) >= size) {
            break;
        }
        tri_list_add(text, size, item);
    }
}

static void reject(const tri_param_t *param, const char *full_name, const char *text,
                   tri_param_error_t *error)
{
    const tri_word_t word = tri_word_of(text);
    char choices[200];

    if ('\0' == error->cause[0]) {
        describe_choices(param, choices, sizeof(choices));
        snprintf(error->cause, sizeof(error->cause), "%s has the invalid value \"%.*s\"", full_name,
                 (int) tri_min(word.length, 64), word.start);
        snprintf(error->remedy, sizeof(error->remedy), "set it to %s%s",
                 NULL != param->choices ? "one of: " : "", choices);
    }
}

static void register_typed(const mca_base_component_t *component, const tri_param_t *param,
                           void *storage)
{
    static const mca_base_var_type_t types[] = {
        [TRI_PARAM_NUMBER] = MCA_BASE_VAR_TYPE_SIZE_T, [TRI_PARAM_BOOL] = MCA_BASE_VAR_TYPE_BOOL,
        [TRI_PARAM_CHOICE] = MCA_BASE_VAR_TYPE_INT,    [TRI_PARAM_FLAGS] = MCA_BASE_VAR_TYPE_SIZE_T,
        [TRI_PARAM_TEXT] = MCA_BASE_VAR_TYPE_STRING,   [TRI_PARAM_OPTIONAL] = MCA_BASE_VAR_TYPE_INT,
    };
    mca_base_var_enum_t *enumerator = NULL;

    if (TRI_PARAM_CHOICE == param->type) {
        (void) mca_base_var_enum_create(param->name, param->choices, &enumerator);
    }
    (void) mca_base_component_var_register(component, param->name, param->help, types[param->type],
                                           enumerator, 0, 0, OPAL_INFO_LVL_1 + param->level - 1,
                                           MCA_BASE_VAR_SCOPE_READONLY, storage);
    if (NULL != enumerator) {
        OBJ_RELEASE(enumerator);
    }
}

/* Whether MCA would take this text without a complaint of its own. It takes any for a size. */
static bool mca_accepts(const tri_param_t *param, const char *text)
{
    uint64_t value;

    if (TRI_PARAM_OPTIONAL == param->type) {
        return parse(param, text, &value);
    }
    if (TRI_PARAM_BOOL == param->type) {
        static const char *const spellings[] = {"0", "1", "true", "false", "yes", "no"};

        for (size_t i = 0; i < tri_count_of(spellings); i++) {
            if (0 == strcmp(text, spellings[i])) {
                return true;
            }
        }
        return false;
    }
    for (const mca_base_var_enum_value_t *choice = param->choices;
         TRI_PARAM_CHOICE == param->type && NULL != choice->string; choice++) {
        char number[16];
        snprintf(number, sizeof(number), "%d", choice->value);
        if (0 == strcmp(text, choice->string) || 0 == strcmp(text, number)) {
            return true;
        }
    }
    return TRI_PARAM_CHOICE != param->type;
}

/* MCA would complain of the user's text and leave the parameter out. So while it registers the
 * parameter, the environment gives the value as a number. Only the override file wins over that. */
static void register_as_number(const mca_base_component_t *component, const tri_param_t *param,
                               void *storage, int value)
{
    char variable[NAME_MAX_LENGTH + sizeof(OPAL_MCA_PREFIX)];
    char number[16];

    snprintf(variable, sizeof(variable), OPAL_MCA_PREFIX "btl_%s_%s", component->mca_component_name,
             param->name);
    snprintf(number, sizeof(number), "%d", value);
    const char *users = getenv(variable);
    char *saved = NULL != users ? strdup(users) : NULL;
    if ((NULL != users && NULL == saved) || 0 != setenv(variable, number, 1)) {
        free(saved);
        return;
    }

    char *in_force = tri_user_value(variable + strlen(OPAL_MCA_PREFIX));
    if (NULL != in_force && mca_accepts(param, in_force)) {
        register_typed(component, param, storage);
    }
    free(in_force);

    if (NULL != saved) {
        (void) setenv(variable, saved, 1);
    } else {
        (void) unsetenv(variable);
    }
    free(saved);
}

/* Our conversion of the text replaces the value that MCA stores. */
static void register_scalar(const mca_base_component_t *component, const tri_param_t *param,
                            void *values, const char *full_name, const char *text,
                            tri_param_error_t *error)
{
    uint64_t value = preset_of(param);

    if (NULL != text && tri_word_of(text).length > 0 && !parse(param, text, &value)) {
        reject(param, full_name, text, error);
        value = preset_of(param);
    }
    if (NULL == text || mca_accepts(param, text)) {
        register_typed(component, param, value_of(param, values));
    } else {
        register_as_number(component, param, value_of(param, values),
                           TRI_PARAM_BOOL == param->type ? 0 != value : (int) value);
    }
    if (NULL != text) {
        store(param, values, value);
    }
}

bool tri_param_accepts(const tri_param_t *param, const char *full_name, const char *text,
                       tri_param_error_t *error)
{
    uint64_t value;

    if (TRI_PARAM_TEXT == param->type || 0 == tri_word_of(text).length
        || parse(param, text, &value)) {
        return true;
    }
    reject(param, full_name, text, error);
    return false;
}

/* Looks under the component's name, its second and its plain one. Those cannot be synonyms, because
 * the host's own component may have registered the plain one. */
static char *find_value(const tri_registrar_t *registrar, const tri_param_t *param,
                        char full_name[NAME_MAX_LENGTH])
{
    const char *name = registrar->component->mca_component_name;
    const char *plain = registrar->plain_name;

    snprintf(full_name, NAME_MAX_LENGTH, "btl_%s_%s", name, param->name);
    char *text = tri_user_value(full_name);
    if (NULL == text && !tri_is_second_name(name, plain)) {
        snprintf(full_name, NAME_MAX_LENGTH, "btl_" TRI_SECOND_PREFIX "%s_%s", plain, param->name);
        text = tri_user_value(full_name);
    }
    if (NULL == text && 0 != strcmp(name, plain)) {
        snprintf(full_name, NAME_MAX_LENGTH, "btl_%s_%s", plain, param->name);
        text = tri_user_value(full_name);
    }
    return text;
}

static void register_one(const tri_registrar_t *registrar, const tri_param_t *param, void *values)
{
    const mca_base_component_t *component = registrar->component;
    char full_name[NAME_MAX_LENGTH];
    char *text = find_value(registrar, param, full_name);

    if (TRI_PARAM_TEXT == param->type) {
        /* MCA copies the value that it finds here. */
        *(const char **) value_of(param, values) = NULL != text ? text : param->preset_text;
        register_typed(component, param, value_of(param, values));
    } else {
        register_scalar(component, param, values, full_name, text, registrar->error);
    }
    free(text);
}

void tri_params_register(const tri_registrar_t *registrar, const tri_param_t *table, void *values)
{
    tri_params_set_defaults(table, values);
    for (const tri_param_t *param = table; NULL != param->name; param++) {
        register_one(registrar, param, values);
    }
}
