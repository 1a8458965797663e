/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-fabric: finds the bad link among many hosts. */
#include "fabric.h"

#include <errno.h>
#include <mpi.h>

#include "../toolkit/escape.h"

/* Every rank comes to the same refusal, and the first says it. */
static status_t TRI_PRINTF(2, 3) refuse(status_t status, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (0 == job_rank()) {
        fputs("trident-fabric: ", stderr);
        write_escaped(stderr, FOR_TERMINAL, text);
        fputc('\n', stderr);
    }
    return status;
}

static status_t find_hosts(fabric_t *fabric)
{
    static const char remedy[] = "start one rank on each host, with mpirun --map-by ppr:1:node or "
                                 "srun --ntasks-per-node=1";
    int ranks;

    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2 || ranks > HOSTS_MAX) {
        return refuse(STATUS_BAD_INPUT, "it takes 2 to %d hosts at a time, and has %d rank%s; %s",
                      HOSTS_MAX, ranks, 1 == ranks ? "" : "s", remedy);
    }
    fabric->host_count = (size_t) ranks;
    for (unsigned rank = 0; rank < fabric->host_count; rank++) {
        tri_proc_hostname(job_proc(rank), fabric->hosts[rank], sizeof(fabric->hosts[rank]));
        for (unsigned other = 0; other < rank; other++) {
            if (0 == strcmp(fabric->hosts[rank], fabric->hosts[other])) {
                return refuse(STATUS_BAD_INPUT, "%s has several ranks; %s", fabric->hosts[rank],
                              remedy);
            }
        }
    }
    return STATUS_SOUND;
}

static bool joins_any_hosts(const fabric_t *fabric)
{
    for (size_t i = 0; i < fabric->link_count; i++) {
        if (NO_PATH != fabric->links[i].outcome) {
            return true;
        }
    }
    return false;
}

static status_t report(fabric_t *fabric, const options_t *options)
{
    if (!joins_any_hosts(fabric)) {
        return refuse(STATUS_CANNOT_RUN, "Trident joins no two of these hosts; source its env.sh, "
                                         "and see what trident-info says on each host");
    }
    find_outliers(fabric, options->tolerance);
    (options->json ? write_json : write_text)(fabric, stdout);
    if (0 != fflush(stdout) || ferror(stdout)) {
        return refuse(STATUS_CANNOT_RUN, "cannot write the output: %s", strerror(errno));
    }
    return 0 == fabric->finding_count ? STATUS_SOUND : STATUS_OUTLIERS;
}

static bool save_heat_map(const fabric_t *fabric, const options_t *options)
{
    FILE *out = fopen(options->heat_map, "we");

    if (NULL == out) {
        return false;
    }
    write_heat_map(fabric, options->tolerance, out);
    const bool has_failed = ferror(out);
    return 0 == fclose(out) && !has_failed;
}

static status_t run(const options_t *options)
{
    static fabric_t fabric;
    status_t status = find_hosts(&fabric);

    if (STATUS_SOUND != status) {
        return status;
    }
    measure_open(options);
    host_results_t *results = measure_all_pairs(fabric.host_count);
    job_gather(results, &fabric, measure_poll);
    free(results);
    measure_close();
    if (0 != job_rank()) {
        return STATUS_SOUND;
    }
    status = report(&fabric, options);
    if (STATUS_CANNOT_RUN != status && NULL != options->heat_map
        && !save_heat_map(&fabric, options)) {
        return refuse(STATUS_CANNOT_RUN, "cannot write \"%s\": %s; give --heat-map another name",
                      options->heat_map, strerror(errno));
    }
    return status;
}

int main(int argc, char **argv)
{
    char problem[256];
    options_t options;
    const bool is_valid = options_read(&options, argc, argv, problem, sizeof(problem));

    if (is_valid && options.help) {
        fputs(usage, stdout);
        return STATUS_SOUND;
    }
    if (!is_valid) {
        options.timeout = 1;
    }
    job_prepare(&options);
    MPI_Init(NULL, NULL);
    const status_t status = is_valid ? run(&options) : refuse(STATUS_BAD_INPUT, "%s", problem);
    const bool is_first = 0 == job_rank();
    MPI_Finalize();
    /* The launcher ends the job at the first failure, which must not cut the message short. */
    return is_first ? (int) status : STATUS_SOUND;
}
