/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs inside malloc and free, so it allocates nothing. */
#include "fault.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LIBRARIES_MAX = 8, SITES_MAX = 512, HOLDINGS_MAX = 8192, NAME_SIZE = 64 };

typedef struct library {
    uintptr_t base;
    uintptr_t end;
    char name[NAME_SIZE];
} library_t;

typedef struct site {
    const void *caller;
    const char *call;
    unsigned count;
    char name[2 * NAME_SIZE];
} site_t;

typedef struct holding {
    uintptr_t object; /* or a descriptor, which no block's address can equal */
    const site_t *site;
} holding_t;

static const char *plan;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static site_t sites[SITES_MAX];
static size_t site_count;
static holding_t holdings[HOLDINGS_MAX];
static size_t holding_count;

/* Trident's libraries. The loader's lock guards these. */
static library_t libraries[LIBRARIES_MAX];
static size_t library_count;
static unsigned long long loader_changes;

static void say(const char *what, const site_t *site, unsigned count)
{
    char line[4 * NAME_SIZE];
    const int length = snprintf(line, sizeof(line), "fault %s %s %s %.0u\n", what, site->name,
                                site->call, count);

    if (write(STDOUT_FILENO, line, (size_t) length) < 0) {
        abort();
    }
}

static int note_library(struct dl_phdr_info *info, __attribute__((unused)) size_t size,
                        __attribute__((unused)) void *argument)
{
    const char *name = strrchr(info->dlpi_name, '/');

    if (NULL != name && NULL != strstr(name, "trident") && library_count < LIBRARIES_MAX) {
        const ElfW(Phdr) *segment = info->dlpi_phdr;
        library_t *library = &libraries[library_count++];

        *library = (library_t){.base = info->dlpi_addr};
        snprintf(library->name, sizeof(library->name), "%s", name + 1);
        for (; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
            if (PT_LOAD == segment->p_type) {
                library->end = info->dlpi_addr + segment->p_vaddr + segment->p_memsz;
            }
        }
    }
    return 0;
}

/* Stops at the first object: that is enough to learn whether the list has changed. */
static int name_site(struct dl_phdr_info *info, __attribute__((unused)) size_t size, void *argument)
{
    site_t *site = argument;
    const uintptr_t caller = (uintptr_t) site->caller;

    if (loader_changes != info->dlpi_adds + info->dlpi_subs) {
        loader_changes = info->dlpi_adds + info->dlpi_subs;
        library_count = 0;
        dl_iterate_phdr(note_library, NULL);
    }
    for (const library_t *library = libraries; library < libraries + library_count; library++) {
        if (caller >= library->base && caller < library->end) {
            snprintf(site->name, sizeof(site->name), "%s+%#zx", library->name,
                     (size_t) (caller - library->base));
        }
    }
    return 1;
}

/* Returns with the lock held, unless the caller is not Trident. */
static site_t *enter_site(const char *call, const void *caller)
{
    site_t found = {caller, call};
    size_t i = 0;

    if (NULL != plan) {
        dl_iterate_phdr(name_site, &found);
    }
    if ('\0' == found.name[0]) {
        return NULL;
    }
    pthread_mutex_lock(&lock);
    while (i < site_count && 0 != strcmp(sites[i].name, found.name)) {
        i++;
    }
    if (SITES_MAX == i || HOLDINGS_MAX == holding_count) {
        abort();
    }
    if (i == site_count) {
        sites[site_count++] = found;
    }
    return &sites[i];
}

static bool is_planned(const site_t *site)
{
    const size_t length = strlen(site->name);
    char *end;

    if (0 != strncmp(plan, site->name, length) || ':' != plan[length]) {
        return false;
    }
    const unsigned long first = strtoul(plan + length + 1, &end, 10);
    return site->count == first || (site->count > first && '+' == *end);
}

bool fault_strikes(const char *call, const void *caller)
{
    static bool has_struck;
    site_t *site = enter_site(call, caller);

    if (NULL == site) {
        return false;
    }
    site->count++;
    const bool strikes = is_planned(site);
    if (strikes && !has_struck) {
        has_struck = true;
        say("struck", site, 0);
    }
    pthread_mutex_unlock(&lock);
    errno = strikes ? ENOMEM : errno;
    return strikes;
}

bool fault_acquired(const char *call, const void *caller, const void *object)
{
    const site_t *site = NULL != object ? enter_site(call, caller) : NULL;

    if (NULL != site) {
        holdings[holding_count++] = (holding_t){(uintptr_t) object, site};
        pthread_mutex_unlock(&lock);
    }
    return NULL != site;
}

void fault_freed(const void *block, size_t size)
{
    if (NULL == plan) {
        return;
    }
    pthread_mutex_lock(&lock);
    for (size_t i = holding_count; i-- > 0;) {
        if (holdings[i].object - (uintptr_t) block < size) {
            holdings[i] = holdings[--holding_count];
        }
    }
    pthread_mutex_unlock(&lock);
}

void fault_opened(const char *call, const void *caller, int descriptor)
{
    fault_acquired(call, caller, (const void *) (intptr_t) (descriptor + 1));
}

void fault_closed(int descriptor)
{
    fault_freed((const void *) (intptr_t) (descriptor + 1), 1);
}

const void *fault_unless_static(const void *object)
{
    return NULL == object || 0 != dladdr(object, &(Dl_info){0}) ? NULL : object;
}

void *fault_find_real(const char *library, const char *name)
{
    return dlsym(NULL != library ? dlopen(library, RTLD_LAZY) : RTLD_NEXT, name);
}

__attribute__((constructor)) static void read_plan(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    const char *chosen = getenv("TEST_FAULT_RANK");

    if (NULL != rank && NULL != chosen && 0 == strcmp(rank, chosen)) {
        plan = getenv("TEST_FAULT");
    }
}

__attribute__((destructor)) static void report(void)
{
    for (size_t i = 0; i < site_count && 0 == strcmp(plan, "census"); i++) {
        say("site", &sites[i], sites[i].count);
    }
    for (size_t i = 0; i < holding_count; i++) {
        say("leaked", holdings[i].site, 0);
    }
}
