/* SPDX-License-Identifier: BSD-3-Clause */
/* The runtime of an MPI job: the launcher and its modex. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "../util/text.h"
#include "btl.h"
#include "launcher.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/argv.h"
#include "opal/util/error.h"
#include "opal/util/output.h"

enum { ABORT_WAIT_SECONDS = 10, KEY_MAX = 112 };

/* A component without addresses publishes this byte. An address list is always longer. */
static const uint8_t absence[1];

/* The key differs from MCA's key for the component, which the host's component of the same name
 * may use. PMIx goes on
 * serving another host's value from an earlier MPI Session, so each later run has a key of its own
 * as well. */
static void format_key(char text[KEY_MAX], const char *component, unsigned run)
{
    if (1 == run) {
        snprintf(text, KEY_MAX, "btl.trident.%s", component);
    } else {
        snprintf(text, KEY_MAX, "btl.trident.%s.%u", component, run);
    }
}

static tri_status_t publish(TRI_UNUSED tri_runtime_t *runtime, tri_address_key_t key,
                            const void *addresses, size_t length)
{
    char text[KEY_MAX];

    format_key(text, key.component, 1);
    if (!tri_modex_publish(text, addresses, length)) {
        return TRI_FAILED;
    }
    format_key(text, key.component, key.run);
    return 1 == key.run || tri_modex_publish(text, addresses, length) ? TRI_OK : TRI_FAILED;
}

/* The ranks of one job start their runs together. Another job counts its own. */
static void *lookup(tri_runtime_t *runtime, tri_address_key_t key, tri_name_t name, size_t *length)
{
    const bool same_job = tri_name_to_opal(name).jobid == tri_name_to_opal(runtime->self).jobid;
    char text[KEY_MAX];

    format_key(text, key.component, same_job ? key.run : 1);
    void *addresses = tri_modex_receive(text, tri_name_to_opal(name), length);
    if (NULL != addresses && sizeof(absence) == *length) {
        free(addresses);
        return NULL;
    }
    return addresses;
}

void tri_modex_publish_absence(const tri_component_t *component)
{
    (void) publish(component->runtime, component->address_key, absence, sizeof(absence));
}

bool tri_modex_allocation_is_one_host(const tri_runtime_t *runtime)
{
    /* The components of a process must agree, and one question to the launcher is enough. */
    static bool has_asked;
    static size_t hosts;
    const bool was_spawned = NULL != getenv("OMPI_PARENT_PORT");

    if (runtime->spans_hosts) {
        return false;
    }
    /* A job that takes every slot leaves none for a spawn on another host. */
    if (!was_spawned && tri_allocation_slots() == runtime->job_size) {
        return true;
    }
    if (!has_asked) {
        hosts = tri_allocation_hosts();
        has_asked = true;
    }
    /* A singleton has no launcher to ask. */
    return 1 == hosts
           || (0 == hosts && tri_allocation_slots() <= 1 && 1 == runtime->job_size && !was_spawned);
}

static const mca_btl_base_module_t *find_btl_tcp(void)
{
    mca_btl_base_selected_module_t *each;

    /* Outside MPI the list is never constructed. */
    if (0 == opal_list_get_size(&mca_btl_base_modules_initialized)) {
        return NULL;
    }
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (0 == strcmp(each->btl_component->btl_version.mca_component_name, "tcp")) {
            return each->btl_module;
        }
    }
    return NULL;
}

static uint32_t tcp_exclusivity(TRI_UNUSED tri_runtime_t *runtime, tri_name_t peer)
{
    const mca_btl_base_module_t *tcp = find_btl_tcp();
    size_t length = 0;

    if (NULL == tcp) {
        return 0;
    }
    char *key = mca_base_component_to_string(&tcp->btl_component->btl_version);
    void *addresses = NULL != key ? tri_modex_fetch(key, tri_name_to_opal(peer), &length) : NULL;
    free(addresses);
    free(key);
    return length > 0 ? tcp->btl_exclusivity : 0;
}

static opal_proc_t *find_proc(TRI_UNUSED tri_runtime_t *runtime, tri_name_t name)
{
    return opal_proc_for_name(tri_name_to_opal(name));
}

/* The ranks of a host meet the same problems. The first to mark a message in the job's session
 * directory prints it. opal_show_help would merge them too, but cannot find a plug-in's texts. */
static int open_marker(const char *text, int flags)
{
    char path[OPAL_PATH_MAX];

    if (NULL == opal_process_info.job_session_dir) {
        errno = ENOENT;
        return -1;
    }
    snprintf(path, sizeof(path), "%s/trident-said.%016" PRIx64, opal_process_info.job_session_dir,
             tri_hash(TRI_HASH_SEED, text, strlen(text)));
    return open(path, flags | O_CREAT | O_RDWR | O_CLOEXEC, 0600);
}

static bool is_first_on_host(const char *message)
{
    const int marker = open_marker(message, O_EXCL);

    if (marker < 0) {
        return EEXIST != errno;
    }
    close(marker);
    return true;
}

/* The marker holds the latest time claimed. An earlier time comes from a rank that was outside MPI,
 * and is old news. */
static bool claim_event(TRI_UNUSED tri_runtime_t *runtime, const char *subject, uint64_t time_ns,
                        uint64_t span_ns)
{
    const int marker = open_marker(subject, 0);
    uint64_t claimed_ns = 0;

    if (marker < 0) {
        return true;
    }
    (void) flock(marker, LOCK_EX);
    const bool is_new = sizeof(claimed_ns) != read(marker, &claimed_ns, sizeof(claimed_ns))
                        || time_ns > claimed_ns + span_ns;
    if (is_new) {
        TRI_UNUSED const ssize_t written = pwrite(marker, &time_ns, sizeof(time_ns), 0);
    }
    close(marker);
    return is_new;
}

static void show(TRI_UNUSED tri_runtime_t *runtime, const char *message)
{
    if (is_first_on_host(message)) {
        opal_output(0, "%s", message);
    }
}

/* Ends as Open MPI's own abort does: it asks the launcher, and then exits. */
static void end_job(tri_runtime_t *runtime, const char *cause)
{
    tri_abort_job(cause);
    /* The launcher's signal takes a moment. Under ULFM it sends none. */
    for (int waited = 0; !runtime->has_ulfm && waited < ABORT_WAIT_SECONDS; waited++) {
        (void) sleep(1);
    }
    _exit(EXIT_FAILURE);
}

static void remove_later(TRI_UNUSED tri_runtime_t *runtime, const char *path)
{
    char copy[OPAL_PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", path);
    tri_launcher_remove_later(copy);
}

/* Appends the rank's hardware threads. Fails if the launcher has not bound it. */
static bool append_binding(char ***bindings, opal_vpid_t rank)
{
    char *locality = tri_locality_string(rank);
    char *threads = NULL != locality ? strstr(locality, "HT") : NULL;
    bool is_appended = false;

    if (NULL != threads) {
        threads[strcspn(threads, ":")] = '\0';
        is_appended = OPAL_SUCCESS == opal_argv_append_nosize(bindings, threads + strlen("HT"));
    }
    free(locality);
    return is_appended;
}

static char **list_bindings(tri_runtime_t *runtime, size_t *self)
{
    char *ranks = tri_local_ranks();
    const char *cursor = ranks;
    char **bindings = NULL;
    bool is_whole = true;
    size_t count = 0;

    *self = SIZE_MAX;
    for (tri_word_t item; is_whole && tri_list_next(&cursor, ',', &item); count++) {
        uint64_t rank = 0;

        is_whole = tri_parse_number(item, &rank) && append_binding(&bindings, (opal_vpid_t) rank);
        if (rank == tri_name_rank(runtime->self)) {
            *self = count;
        }
    }
    free(ranks);
    if (!is_whole || SIZE_MAX == *self) {
        opal_argv_free(bindings);
        return NULL;
    }
    return bindings;
}

static bool has_ulfm(void)
{
    const bool *is_enabled = NULL;
    int index;

    return OPAL_SUCCESS == mca_base_var_find_by_name("mpi_ft_enable", &index)
           && OPAL_SUCCESS == mca_base_var_get_value(index, &is_enabled, NULL, NULL)
           && NULL != is_enabled && *is_enabled;
}

void tri_modex_init(tri_runtime_t *runtime)
{
    const char *hostname = NULL != opal_process_info.nodename ? opal_process_info.nodename
                                                              : "unknown";
    /* Only a singleton has no launcher to tell it the size. */
    const unsigned job_size = (unsigned) tri_max(1, tri_job_size());
    /* Open MPI 5 gives a singleton one local peer, which does not exist. */
    const unsigned local_peers = (unsigned) tri_min(opal_process_info.num_local_peers,
                                                    job_size - 1);

    *runtime = (tri_runtime_t){.self = tri_name_of(opal_proc_local_get()),
                               .host_id = tri_host_id(hostname),
                               .hostname = hostname,
                               .local_rank = (unsigned) opal_process_info.my_local_rank,
                               .local_peers = local_peers,
                               .job_size = job_size,
                               .spans_hosts = job_size != local_peers + 1,
                               .has_launcher = true,
                               .has_ulfm = has_ulfm(),
                               .publish = publish,
                               .lookup = lookup,
                               .find_proc = find_proc,
                               .show = show,
                               .claim_event = claim_event,
                               .end_job = end_job,
                               .tcp_exclusivity = tcp_exclusivity,
                               .list_bindings = list_bindings,
                               .remove_later = remove_later};
}
