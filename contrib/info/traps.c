/* SPDX-License-Identifier: BSD-3-Clause */
/* What would keep a job off a component whose devices are sound. */
#include <sys/stat.h>

#include "../toolkit/installed.h"
#include "info.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/common/trident/btl/in_tree.h"
#include "opal/mca/common/trident/btl/names.h"
#include "opal/mca/common/trident/util/resources.h"
#include "opal/mca/common/trident/util/text.h"

/* A framework's list of components, and where the user set it. */
typedef struct selection {
    const char *framework;
    char *value;
    const char *origin;
    bool is_forced;
} selection_t;

static void TRI_PRINTF(3, 4) add_trap(info_t *info, const char *remedy, const char *cause, ...)
{
    va_list arguments;

    if (info->trap_count < TRAPS_MAX) {
        finding_t *trap = &info->traps[info->trap_count++];

        snprintf(trap->remedy, sizeof(trap->remedy), "%s", remedy);
        va_start(arguments, cause);
        vsnprintf(trap->cause, sizeof(trap->cause), cause, arguments);
        va_end(arguments);
    }
}

static bool is_built_in(const char *name)
{
    for (size_t i = 0; NULL != opal_btl_base_framework.framework_static_components[i]; i++) {
        const mca_base_component_t *built_in = TRI_BUILT_IN_COMPONENT(
            opal_btl_base_framework.framework_static_components[i]);

        if (0 == strcmp(built_in->mca_component_name, name)) {
            return true;
        }
    }
    return false;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;

    return 0 == stat(a, &first) && 0 == stat(b, &second) && first.st_dev == second.st_dev
           && first.st_ino == second.st_ino;
}

static void resolve(tri_word_t item, char directory[OPAL_PATH_MAX])
{
    /* From 5.0 the list starts with its project's name. */
    const char *at = memchr(item.start, '@', item.length);
    const char *start = NULL != at && '/' != item.start[0] ? at + 1 : item.start;
    const tri_word_t name = {start, (size_t) (item.start + item.length - start)};

    snprintf(directory, OPAL_PATH_MAX, "%.*s", (int) name.length, name.start);
    if (tri_list_has("SYSTEM_DEFAULT,SYS_DEFAULT", ',', name)) {
        snprintf(directory, OPAL_PATH_MAX, "%s", mca_base_system_default_path);
    } else if (tri_list_has("USER_DEFAULT,USR_DEFAULT", ',', name)
               && NULL != mca_base_user_default_path) {
        snprintf(directory, OPAL_PATH_MAX, "%s", mca_base_user_default_path);
    }
}

typedef struct search {
    bool lists_ours;
    char missing[OPAL_PATH_MAX]; /* the first directory that is not there, which ends the search */
    char earlier[2 * OPAL_PATH_MAX]; /* a plug-in of the same name that is found first */
} search_t;

static void search_for(const char *name, search_t *search)
{
    const char *directories = mca_base_component_path;
    char ours[OPAL_PATH_MAX];

    installed_locate("mca/mca_btl_", name, ours);
    for (tri_word_t item; tri_list_next(&directories, ':', &item);) {
        char directory[OPAL_PATH_MAX];
        char file[sizeof(search->earlier)];
        struct stat status;

        resolve(item, directory);
        snprintf(file, sizeof(file), "%s/mca_btl_%s.so", directory, name);
        if (is_same_file(file, ours)) {
            search->lists_ours = true;
            return;
        }
        if ('\0' == search->missing[0] && 0 != stat(directory, &status)) {
            memcpy(search->missing, directory, sizeof(directory));
        }
        if ('\0' == search->earlier[0] && 0 == stat(file, &status)) {
            memcpy(search->earlier, file, sizeof(file));
        }
    }
}

/* This tool has its own core ahead of Open MPI's, so it looks among libmpi's libraries alone. */
static bool open_mpi_has_another_release(void)
{
    Dl_info mpi = {.dli_fname = ""};

    (void) dladdr(dlsym(RTLD_DEFAULT, "PMPI_Init"), &mpi);
    void *library = dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return NULL != library && tri_has_another_release(library, TRI_VERSION);
}

void find_hidden_components(info_t *info)
{
    bool is_unseen = false;

    if (IS_IN_TREE) {
        return;
    }
    if (open_mpi_has_another_release()) {
        for (size_t i = 0; i < COMPONENT_COUNT; i++) {
            info->components[i].is_hidden = true;
        }
        add_trap(info, TRI_ANOTHER_RELEASE_REMEDY, "this is Trident %s, and " TRI_ANOTHER_RELEASE,
                 TRI_VERSION);
        return;
    }
    for (component_t *each = info->components; each < info->components + COMPONENT_COUNT; each++) {
        search_t search = {false};

        if ('\0' == each->name[0]) {
            continue;
        }
        search_for(each->name, &search);
        if (is_built_in(each->name)) {
            each->is_hidden = true;
            add_trap(info, "configure Trident with --with-component-prefix=auto, and reinstall it",
                     "Open MPI has a BTL named %s built in, and would run that in place of ours",
                     each->name);
        } else if (!search.lists_ours) {
            is_unseen = true;
        } else if ('\0' != search.missing[0]) {
            each->is_hidden = true;
            add_trap(info, "put Trident's directory first in mca_base_component_path",
                     "Open MPI's search ends at %s, which is missing, before it finds our %s",
                     search.missing, each->name);
        } else if ('\0' != search.earlier[0]) {
            each->is_hidden = true;
            add_trap(info, "put Trident's directory first in mca_base_component_path",
                     "Open MPI would load %s in place of our %s", search.earlier, each->name);
        }
    }
    if (is_unseen) {
        add_trap(info, "run \". " TRI_ENV_SCRIPT "\", or load Trident's module",
                 "Open MPI does not look in Trident's plug-in directory");
    }
}

/* Registering the framework itself would load all its components. */
static void read_selection(selection_t *selection, const char *project)
{
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    const char *file = NULL;
    const int index = mca_base_var_register(project, selection->framework, NULL, NULL, "",
                                            MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_2,
                                            MCA_BASE_VAR_SCOPE_ALL_EQ, &selection->value);

    (void) mca_base_var_get_value(index, NULL, &source, &file);
    selection->origin = MCA_BASE_VAR_SOURCE_ENV != source && NULL != file ? file
                                                                          : "the environment";
    selection->is_forced = MCA_BASE_VAR_SOURCE_OVERRIDE == source;
}

bool btl_allows(const char *list, const component_t *component)
{
    return !tri_second_name_is_excluded(list, component->plain_name)
           && (tri_selection_allows(list, component->name)
               || tri_second_name_is_listed(list, component->plain_name));
}

static void check_selection(info_t *info, const selection_t *selection, const char *component,
                            bool is_allowed)
{
    if (!is_allowed) {
        add_trap(info,
                 selection->is_forced
                     ? "change that file, which no command line overrides"
                     : "the mpirun line below overrides that; to do without it, change the setting",
                 "%s sets %s to \"%s\", which leaves out %s", selection->origin,
                 selection->framework, selection->value, component);
    }
}

static void check_memlock(info_t *info)
{
    const size_t limit = tri_memlock_limit();
    char limit_text[TRI_SIZE_TEXT_MAX];
    char need_text[TRI_SIZE_TEXT_MAX];

    (void) tri_format_size(limit, limit_text);
    if (info->best_path->memory > limit) {
        add_trap(info, TRI_RAISE_MEMLOCK, "the locked-memory limit is %s, and %zu peers need %s",
                 limit_text, info->peers, tri_format_size(info->best_path->memory, need_text));
    } else if (SIZE_MAX != limit) {
        add_trap(
            info, TRI_RAISE_MEMLOCK,
            "the locked-memory limit is %s; buffers that do not fit are copied, which is slower",
            limit_text);
    }
}

bool lacks_required_rdma(const info_t *info)
{
    bool requires_rdma = false;

    for (const component_t *each = info->components; each < info->components + COMPONENT_COUNT;
         each++) {
        for (size_t i = 0; i < each->path_count; i++) {
            if (TRI_DEVICE_RDMA == each->paths[i].caps.device_type) {
                return false;
            }
        }
        requires_rdma |= each->requires_rdma;
    }
    return requires_rdma;
}

void find_traps(info_t *info)
{
    /* MCA keeps the addresses of the values. */
    static selection_t btl = {"btl"};
    static selection_t pml = {"pml"};
    const bool has_rdma = NULL != info->best
                          && TRI_DEVICE_RDMA == info->best_path->caps.device_type;

    if (lacks_required_rdma(info)) {
        add_trap(info, "bring up an RDMA device, or unset require_rdma",
                 "require_rdma is set and this host has no usable RDMA device, so a job would end");
    }
    if (NULL != info->best) {
        read_selection(&btl, "opal");
        read_selection(&pml, "ompi");
        check_selection(info, &btl, info->best->name, btl_allows(btl.value, info->best));
        check_selection(info, &pml, "ob1", tri_selection_allows(pml.value, "ob1"));
    }
    if (has_rdma) {
        check_memlock(info);
    }
}
