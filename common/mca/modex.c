/* SPDX-License-Identifier: BSD-3-Clause */
#include "modex.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "../compat/allocation.h"
#include "../compat/launcher.h"
#include "../route/ip.h"
#include "../util/text.h"
#include "opal/util/error.h"
#include "opal/util/output.h"

enum { ABORT_WAIT_SECONDS = 10 };

/* Stands in the place of a card, which is always longer. */
static const uint8_t absence[1];

static bool publish(tri_directory_t *directory, const void *card, size_t length)
{
    tri_modex_t *modex = (tri_modex_t *) directory;
    return tri_modex_publish(modex->key, card, length)
           && (1 == modex->runs || tri_modex_publish(modex->run_key, card, length));
}

/* The ranks of one job start their runs together. Another job counts its own. */
static void *lookup(tri_directory_t *directory, tri_name_t name, size_t *length)
{
    tri_modex_t *modex = (tri_modex_t *) directory;
    const bool same_job = tri_name_to_opal(name).jobid == tri_name_to_opal(directory->self).jobid;
    void *card = tri_modex_receive(same_job && modex->runs > 1 ? modex->run_key : modex->key,
                                   tri_name_to_opal(name), length);

    if (NULL != card && sizeof(absence) == *length) {
        free(card);
        return NULL;
    }
    return card;
}

void tri_modex_publish_absence(tri_modex_t *modex)
{
    (void) publish(&modex->directory, absence, sizeof(absence));
}

bool tri_modex_allocation_is_one_host(const tri_modex_t *modex)
{
    /* The components of a process must agree, and one question to the launcher is enough. */
    static bool has_asked;
    static size_t hosts;
    const bool was_spawned = NULL != getenv("OMPI_PARENT_PORT");

    if (modex->directory.spans_hosts) {
        return false;
    }
    /* A job that takes every slot leaves none for a spawn on another host. */
    if (!was_spawned && tri_allocation_slots() == modex->directory.job_size) {
        return true;
    }
    if (!has_asked) {
        hosts = tri_allocation_hosts();
        has_asked = true;
    }
    return 1 == hosts;
}

static opal_proc_t *find_proc(TRI_UNUSED tri_directory_t *directory, tri_name_t name)
{
    return opal_proc_for_name(tri_name_to_opal(name));
}

/* The ranks of a host meet the same problems. The first to mark a message in the job's session
 * directory prints it. opal_show_help would merge them too, but cannot find a plug-in's texts. */
static bool is_first_on_host(const char *message)
{
    char path[OPAL_PATH_MAX];

    if (NULL == opal_process_info.job_session_dir) {
        return true;
    }
    snprintf(path, sizeof(path), "%s/trident-said.%016" PRIx64, opal_process_info.job_session_dir,
             tri_hash(TRI_HASH_SEED, message, strlen(message)));

    const int marker = open(path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    if (marker < 0) {
        return EEXIST != errno;
    }
    close(marker);
    return true;
}

static void show(TRI_UNUSED tri_directory_t *directory, const char *message)
{
    if (is_first_on_host(message)) {
        opal_output(0, "%s", message);
    }
}

/* Ends as Open MPI's own abort does: it asks the launcher, and then exits. */
static void end_job(tri_directory_t *directory, const char *cause)
{
    tri_abort_job(cause);
    /* The launcher's signal takes a moment. Under ULFM it sends none. */
    for (int waited = 0; !directory->cancels_for_lost_peers && waited < ABORT_WAIT_SECONDS;
         waited++) {
        (void) sleep(1);
    }
    _exit(EXIT_FAILURE);
}

static void remove_later(TRI_UNUSED tri_directory_t *directory, const char *path)
{
    char copy[OPAL_PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", path);
    tri_launcher_remove_later(copy);
}

static bool has_ulfm(void)
{
    const bool *is_enabled = NULL;
    int index;

    return OPAL_SUCCESS == mca_base_var_find_by_name("mpi_ft_enable", &index)
           && OPAL_SUCCESS == mca_base_var_get_value(index, &is_enabled, NULL, NULL)
           && NULL != is_enabled && *is_enabled;
}

void tri_modex_init(tri_modex_t *modex, const char *plain_name)
{
    const char *hostname = NULL != opal_process_info.nodename ? opal_process_info.nodename
                                                              : "unknown";
    const unsigned local_peers = (unsigned) opal_process_info.num_local_peers;

    modex->directory = (tri_directory_t){.self = tri_name_of(opal_proc_local_get()),
                                         .host_id = tri_host_id(hostname),
                                         .hostname = hostname,
                                         .local_rank = (unsigned) opal_process_info.my_local_rank,
                                         .local_peers = local_peers,
                                         .job_size = (unsigned) tri_job_size(),
                                         .spans_hosts = tri_job_size() != local_peers + 1,
                                         .cancels_for_lost_peers = has_ulfm(),
                                         .publish = publish,
                                         .lookup = lookup,
                                         .find_proc = find_proc,
                                         .show = show,
                                         .end_job = end_job,
                                         .remove_later = remove_later};
    /* Not the component's own key, which the host's component of that name may use. */
    snprintf(modex->key, sizeof(modex->key), "btl.trident.%s", plain_name);
    snprintf(modex->run_key, sizeof(modex->run_key), "%s.%u", modex->key, ++modex->runs);
}
