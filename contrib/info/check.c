/* SPDX-License-Identifier: BSD-3-Clause */
/* Judges each line of a parameter file as if a job on this host had read that file alone. */
#include "check.h"

#include <dlfcn.h>

#include "../toolkit/installed.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/btl/names.h"
#include "opal/mca/common/trident/util/text.h"

enum { NAME_SIZE = 160, TYPOS_MAX = 3, SPELLINGS = 3 };

/* Their headers need more of Open MPI's than an installation has. */
extern mca_base_framework_t ompi_pml_base_framework;
extern mca_base_framework_t ompi_mtl_base_framework;
extern mca_base_framework_t ompi_osc_base_framework;

/* The parameters of all others are left unchecked. */
static mca_base_framework_t *const frameworks[] = {
    &opal_btl_base_framework, &ompi_pml_base_framework, &ompi_mtl_base_framework,
    &ompi_osc_base_framework};

/* A line for one of our components. */
typedef struct ours {
    const component_t *component;
    const char *parameter;
    size_t spelling; /* of the component's name; a lower one wins */
} ours_t;

static line_t *last_line_for(const parameter_file_t *file, const char *name)
{
    for (size_t i = file->line_count; i-- > 0;) {
        if (NULL != file->lines[i].name && 0 == strcmp(file->lines[i].name, name)) {
            return &file->lines[i];
        }
    }
    return NULL;
}

static void spell(const component_t *component, size_t spelling, const char *parameter,
                  char name[NAME_SIZE])
{
    const bool is_own = 0 == spelling && '\0' != component->name[0];

    snprintf(name, NAME_SIZE, "btl_%s%s_%s", 1 == spelling ? TRI_SECOND_PREFIX : "",
             is_own ? component->name : component->plain_name, parameter);
}

static bool find_component(const info_t *info, const char *name, ours_t *ours)
{
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        for (size_t spelling = 0; spelling < SPELLINGS; spelling++) {
            char start[NAME_SIZE];

            spell(&info->components[i], spelling, "", start);
            if (0 == strncmp(name, start, strlen(start))) {
                *ours = (ours_t){&info->components[i], name + strlen(start), spelling};
                return true;
            }
        }
    }
    return false;
}

/* The Levenshtein distance. */
static size_t count_typos(const char *typed, const char *meant)
{
    const size_t length = tri_min(strlen(meant), NAME_SIZE - 1);
    size_t row[NAME_SIZE];

    for (size_t i = 0; i <= length; i++) {
        row[i] = i;
    }
    for (; '\0' != *typed; typed++) {
        size_t diagonal = row[0]++;

        for (size_t i = 1; i <= length; i++) {
            const size_t replaced = diagonal + (*typed != meant[i - 1]);

            diagonal = row[i];
            row[i] = tri_min(replaced, 1 + tri_min(row[i], row[i - 1]));
        }
    }
    return row[length];
}

static const tri_param_t *nearest_param(const tri_param_t *own, const char *name)
{
    const tri_param_t *const tables[] = {own, tri_settings_params};
    const tri_param_t *nearest = NULL;
    size_t fewest = TYPOS_MAX + 1;

    for (size_t i = 0; i < tri_count_of(tables); i++) {
        for (const tri_param_t *param = tables[i]; NULL != param->name; param++) {
            const size_t typos = count_typos(name, param->name);

            if (typos < fewest) {
                fewest = typos;
                nearest = param;
            }
        }
    }
    return nearest;
}

static bool open_mpi_has(const char *name)
{
    int index;

    return OPAL_SUCCESS == mca_base_var_find_by_name(name, &index);
}

static void check_unknown(line_t *line, const ours_t *ours, const tri_param_t *nearest)
{
    char remedy[TEXT_MAX] = "remove the line; Trident's manual lists its parameters";

    if (open_mpi_has(line->name)) {
        line_judge(line, VERDICT_NO_EFFECT, "remove the line, unless jobs use that BTL too",
                   "only Open MPI's own %s BTL reads it", ours->component->plain_name);
        return;
    }
    if (NULL != nearest) {
        snprintf(remedy, sizeof(remedy), "remove the line, unless you meant %.*s%s",
                 (int) (ours->parameter - line->name), line->name, nearest->name);
    }
    line_judge(line, VERDICT_NO_EFFECT, remedy, "Trident's %s BTL has no such parameter",
               ours->component->plain_name);
}

static void check_other_spellings(const parameter_file_t *file, line_t *line, const ours_t *ours)
{
    for (size_t spelling = 0; spelling < ours->spelling; spelling++) {
        char name[NAME_SIZE];

        spell(ours->component, spelling, ours->parameter, name);
        const line_t *winner = last_line_for(file, name);
        if (NULL != winner) {
            line_judge(line, VERDICT_NO_EFFECT, "keep one of the two",
                       "line %zu sets the same parameter, under a name that wins", winner->number);
        }
    }
}

static void check_ours(const parameter_file_t *file, line_t *line, const ours_t *ours)
{
    static const char no_effect[] = "Has no effect: ";
    const component_t *component = ours->component;
    tri_param_error_t error = {0};

    if ('\0' == component->name[0]) {
        line_judge(line, VERDICT_NO_EFFECT, "remove the line, or build Trident with that component",
                   "Trident was built without %s", component->plain_name);
        return;
    }
    const tri_mca_component_t *loaded = installed_component(component->plain_name, component->name);
    if (NULL == loaded) {
        line_judge(line, VERDICT_UNCHECKED, "", "%s", dlerror());
        return;
    }
    const tri_param_t *param = nearest_param(loaded->params, ours->parameter);
    if (NULL == param || 0 != strcmp(param->name, ours->parameter)) {
        check_unknown(line, ours, param);
    } else if (!tri_param_accepts(param, line->name, line->value, &error)) {
        line_judge(line, VERDICT_WRONG, error.remedy, "%s", error.cause);
    } else if (0 == strncmp(param->help, no_effect, strlen(no_effect))) {
        line_judge(line, VERDICT_NO_EFFECT, "remove the line", "Trident ignores it, since %s",
                   param->help + strlen(no_effect));
    } else {
        check_other_spellings(file, line, ours);
    }
}

/* ---- Open MPI's own parameters ---- */

static bool has_component(const mca_base_framework_t *framework, const info_t *info,
                          const char *name)
{
    const bool is_btl = &opal_btl_base_framework == framework;
    mca_base_component_list_item_t *item;

    for (const component_t *each = info->components;
         is_btl && each < info->components + COMPONENT_COUNT; each++) {
        if ('\0' != each->name[0]
            && (0 == strcmp(name, each->name) || tri_is_second_name(name, each->plain_name))) {
            return true;
        }
    }
    OPAL_LIST_FOREACH(item, &framework->framework_components, mca_base_component_list_item_t)
    {
        if (0 == strcmp(name, item->cli_component->mca_component_name)) {
            return true;
        }
    }
    /* From 5.0 that is an alias. */
    return is_btl && 0 == strcmp(name, "vader");
}

/* Open MPI splits the list at commas, and trims nothing. */
static void check_selection(line_t *line, const mca_base_framework_t *framework, const info_t *info)
{
    const bool excludes = tri_btl_list_excludes(line->value);
    const char *list = line->value + strspn(line->value, "^");

    if (NULL != strchr(list, '^')) {
        line_judge(line, VERDICT_WRONG, "put one ^ before the whole list, or none",
                   "a list cannot both include and exclude");
    }
    for (size_t length; '\0' != *list; list += length + (',' == list[length])) {
        char name[NAME_SIZE];

        length = strcspn(list, ",");
        snprintf(name, sizeof(name), "%.*s", (int) length, list);
        if (NULL != strpbrk(name, " \t\"'")) {
            line_judge(line, VERDICT_WRONG, "write the list without spaces, quotes or a comment",
                       "Open MPI looks for a component named \"%s\"", name);
        } else if (length > 0 && !excludes && !has_component(framework, info, name)) {
            line_judge(line, VERDICT_WRONG, "name only components that ompi_info lists",
                       "this Open MPI has no %s component named \"%s\"", framework->framework_name,
                       name);
        }
    }
    if (&opal_btl_base_framework == framework && !tri_selection_allows(line->value, "self")) {
        line_judge(line, VERDICT_WRONG, "allow self too", "a rank could not send to itself");
    }
}

/* Open MPI also takes a parameter's name with its project's before it. */
static const char *without_project(const char *name)
{
    const size_t length = strlen("ompi_");

    return 0 == strncmp(name, "ompi_", length) || 0 == strncmp(name, "opal_", length)
               ? name + length
               : name;
}

static const mca_base_framework_t *framework_of(const char *full_name)
{
    const char *name = without_project(full_name);
    for (size_t i = 0; i < tri_count_of(frameworks); i++) {
        if (tri_word_names(tri_word_of(frameworks[i]->framework_name), name, "_")) {
            return frameworks[i];
        }
    }
    return NULL;
}

static void check_theirs(line_t *line, const info_t *info)
{
    const mca_base_framework_t *framework = framework_of(line->name);

    if (NULL != strchr(line->value, '\r')) {
        line_judge(line, VERDICT_WRONG, "save the file with Unix line ends",
                   "Open MPI takes the carriage return for a part of the value");
    } else if (NULL == framework) {
        line_judge(line, VERDICT_UNCHECKED, "", "it does not concern Trident");
    } else if (0 == strcmp(without_project(line->name), framework->framework_name)) {
        check_selection(line, framework, info);
    } else if (!open_mpi_has(without_project(line->name))) {
        line_judge(line, VERDICT_NO_EFFECT, "compare it with what ompi_info --all lists",
                   "this Open MPI has no such parameter");
    }
}

/* ---- What only shows as a component opens its devices ---- */

static bool is_right_setting(const line_t *line)
{
    return NULL != line->name && VERDICT_RIGHT == line->verdict;
}

static void export_settings(const parameter_file_t *file)
{
    for (const line_t *line = file->lines; line < file->lines + file->line_count; line++) {
        char variable[NAME_SIZE];

        if (is_right_setting(line) && 0 == strncmp(line->name, "btl_", strlen("btl_"))
            && NULL == strstr(line->name, "_verbose")) {
            snprintf(variable, sizeof(variable), "OMPI_MCA_%s", line->name);
            (void) setenv(variable, line->value, 1);
        }
    }
}

static bool reaches_other_hosts(const component_t *component)
{
    for (size_t i = 0; i < component->path_count; i++) {
        if (!component->paths[i].caps.host_only) {
            return true;
        }
    }
    return false;
}

/* Messages spell a parameter with the component's own name. */
static void check_findings(line_t *line, const ours_t *ours)
{
    const component_t *component = ours->component;
    char name[NAME_SIZE];

    spell(component, 0, ours->parameter, name);
    for (const finding_t *finding = component->findings;
         finding < component->findings + component->finding_count; finding++) {
        const bool leaves_nothing = !reaches_other_hosts(component) && '\0' != finding->remedy[0];

        if ((finding->is_bad_setting || leaves_nothing) && NULL != strstr(finding->cause, name)) {
            line_judge(line, VERDICT_WRONG, finding->remedy, "on this host, %s", finding->cause);
        }
    }
}

/* A component that does not start reads none of its parameters. But any reads these two, under the
 * names of all. */
static void check_reach(const parameter_file_t *file, line_t *line, const ours_t *ours,
                        const info_t *info)
{
    const line_t *btl = last_line_for(file, "btl");
    const bool is_for_all = 0 == strcmp(ours->parameter, "report")
                            || 0 == strcmp(ours->parameter, "require_rdma");

    if (NULL == btl || VERDICT_RIGHT != btl->verdict) {
        return;
    }
    for (const component_t *each = info->components; each < info->components + COMPONENT_COUNT;
         each++) {
        if ((is_for_all || each == ours->component) && btl_allows(btl->value, each)) {
            return;
        }
    }
    line_judge(line, VERDICT_NO_EFFECT, "nothing, if jobs name the component themselves",
               "line %zu leaves out %s", btl->number, ours->component->plain_name);
}

static void check_require_rdma(line_t *line, const ours_t *ours, const info_t *info)
{
    if (VERDICT_RIGHT == line->verdict && 0 == strcmp(ours->parameter, "require_rdma")
        && lacks_required_rdma(info)) {
        line_judge(line, VERDICT_WRONG, "bring up an RDMA device, or remove the line",
                   "this host has no usable RDMA device, so a job would end");
    }
}

static void register_frameworks(void)
{
    for (size_t i = 0; i < tri_count_of(frameworks); i++) {
        (void) mca_base_framework_register(frameworks[i], MCA_BASE_REGISTER_ALL);
    }
}

void forget_other_settings(void)
{
    static const char prefix[] = "OMPI_MCA_";

    for (char **entry = environ; NULL != *entry;) {
        char name[NAME_SIZE];

        snprintf(name, sizeof(name), "%.*s", (int) strcspn(*entry, "="), *entry);
        const char *before = *entry;
        if (0 == strncmp(name, prefix, strlen(prefix))
            && NULL != framework_of(name + strlen(prefix))) {
            (void) unsetenv(name);
        }
        entry += before == *entry;
    }
    (void) setenv("OMPI_MCA_mca_base_param_files", "none", 1);
}

void check_parameters(parameter_file_t *file, info_t *info, unsigned seconds)
{
    register_frameworks();
    for (line_t *line = file->lines; line < file->lines + file->line_count; line++) {
        ours_t ours;

        if (NULL == line->name) {
            continue;
        }
        const line_t *last = last_line_for(file, line->name);
        if (last != line) {
            line_judge(line, VERDICT_NO_EFFECT, "keep one of the two", "line %zu sets it again",
                       last->number);
        } else if (find_component(info, line->name, &ours)) {
            check_ours(file, line, &ours);
        } else {
            check_theirs(line, info);
        }
    }
    export_settings(file);
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        examine(info, &info->components[i], seconds);
    }
    for (line_t *line = file->lines; line < file->lines + file->line_count; line++) {
        ours_t ours;

        if (is_right_setting(line) && find_component(info, line->name, &ours)) {
            check_findings(line, &ours);
            check_reach(file, line, &ours, info);
            check_require_rdma(line, &ours, info);
        }
    }
}
