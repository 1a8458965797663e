/* SPDX-License-Identifier: BSD-3-Clause */
#include "installed.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "opal/mca/common/trident/btl/in_tree.h"
#include "opal/mca/common/trident/util/text.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal.h"
#include "trident_transports.h"

/* UCX starts a thread as it loads, which may be before main, and a child would inherit the locks
 * that the thread holds. */
void installed_shed_threads(char **argv)
{
    static const char name[] = "UCX_VFS_ENABLE";
    const char *value = getenv(name);

    if ((NULL == value || 0 != strcmp(value, "n")) && 0 == setenv(name, "n", 1)) {
        (void) execv((const char *) getauxval(AT_EXECFN), argv);
    }
}

bool installed_start_opal(const char *program)
{
    char *arguments[] = {(char *) program, NULL};
    char **vector = arguments;
    int count = 1;

    /* Some of libfabric's libraries would turn a crash into an exit, and write a file. */
    setenv("IPATH_NO_BACKTRACE", "1", 0);
    setenv("HFI_NO_BACKTRACE", "1", 0);
    /* Children must be ours to reap, whatever we inherited. */
    signal(SIGCHLD, SIG_DFL);
    return OPAL_SUCCESS == opal_init(&count, &vector)
           && OPAL_SUCCESS == mca_base_framework_open(&opal_rcache_base_framework, 0);
}

void installed_locate(const char *prefix, const char *name, char path[OPAL_PATH_MAX])
{
    Dl_info core = {.dli_fname = ""};

    (void) dladdr(dlsym(RTLD_DEFAULT, "tri_component_init"), &core);
    const char *slash = strrchr(core.dli_fname, '/');
    snprintf(path, OPAL_PATH_MAX, "%.*s%s%s%s.so",
             NULL != slash ? (int) (slash + 1 - core.dli_fname) : 0, core.dli_fname,
             IS_IN_TREE ? "trident/" : "", prefix, name);
}

void *installed_symbol(const char *path, const char *symbol)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return NULL != library ? dlsym(library, symbol) : NULL;
}

void installed_component_name(const char *plain_name, char *name, size_t size)
{
    const size_t length = strlen(plain_name);
    const char *built = TRI_COMPONENTS;

    name[0] = '\0';
    for (tri_word_t pair; tri_list_next(&built, ' ', &pair);) {
        if (0 == strncmp(pair.start, plain_name, length) && '=' == pair.start[length]) {
            snprintf(name, size, "%.*s", (int) (pair.length - length - 1), pair.start + length + 1);
        }
    }
}

void *installed_component(const char *plain_name, const char *name)
{
    char path[OPAL_PATH_MAX];
    char symbol[128];

    if (IS_IN_TREE) {
        return tri_find_in_tree(name);
    }
    installed_locate("libtrident_", plain_name, path);
    snprintf(symbol, sizeof(symbol), "mca_btl_%s_component", name);
    return installed_symbol(path, symbol);
}
