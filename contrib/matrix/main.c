/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-matrix: qualifies a fabric for Trident's components, without mpirun. */
#include <errno.h>
#include <unistd.h>

#include "../toolkit/escape.h"
#include "../toolkit/installed.h"
#include "child.h"
#include "client.h"
#include "report/report.h"
#include "server.h"

static status_t run_as_both(const installation_t *installation, const options_t *options,
                            FILE *junit, problem_t *problem)
{
    child_t server;

    if (!child_start(&server)) {
        problem_set(problem, "cannot start a process: %s; check ulimit -u and this host's memory",
                    strerror(errno));
        return STATUS_CANNOT_RUN;
    }
    if (0 == server.pid) {
        (void) server_serve(installation, &server.channel);
        _exit(EXIT_SUCCESS);
    }
    const status_t status = client_run(installation, options, &server.channel, junit, problem);

    /* It may still have its last worker to end. */
    child_finish(&server, seconds_from_now(GRACE_SECONDS), &(verdict_t){.outcome = PASSED});
    return status;
}

static status_t run_as_client(const installation_t *installation, const options_t *options,
                              FILE *junit, problem_t *problem)
{
    channel_t link = {.socket = net_connect(&options->address, problem)};

    if (link.socket < 0) {
        return STATUS_CANNOT_RUN;
    }
    const status_t status = client_run(installation, options, &link, junit, problem);

    close(link.socket);
    return status;
}

static status_t run_role(const options_t *options, FILE *junit, problem_t *problem)
{
    static installation_t installation;

    if (!installation_load(&installation, options->selection.components, problem)) {
        return STATUS_CANNOT_RUN;
    }
    if (AS_SERVER == options->role) {
        return server_run(&installation, options, problem);
    }
    return (AS_CLIENT == options->role ? run_as_client : run_as_both)(&installation, options, junit,
                                                                      problem);
}

static status_t cannot_write(const char *name, status_t status, problem_t *problem)
{
    problem_set(problem, "cannot write %s: %s; check the directory and the space left", name,
                strerror(errno));
    return status;
}

static status_t run(const options_t *options, problem_t *problem)
{
    /* Now, so that a bad name costs no run, and an old report cannot pass for this one's. */
    FILE *junit = NULL != options->junit ? fopen(options->junit, "we") : NULL;

    if (NULL != options->junit && NULL == junit) {
        return cannot_write(options->junit, STATUS_BAD_INPUT, problem);
    }
    const status_t status = run_role(options, junit, problem);

    if (NULL != junit && 0 == ftell(junit) && '\0' != problem->text[0]) {
        junit_refusal(junit, problem->text);
    }
    if (NULL != junit && 0 != fclose(junit)) {
        return cannot_write(options->junit, STATUS_CANNOT_RUN, problem);
    }
    return 0 == fflush(stdout) && !ferror(stdout)
               ? status
               : cannot_write("the output", STATUS_CANNOT_RUN, problem);
}

int main(int argc, char **argv)
{
    problem_t problem = {""};
    options_t options;
    status_t status = STATUS_PASSED;

    installed_shed_threads(argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!options_parse(&options, argc, argv, &problem)) {
        status = STATUS_BAD_INPUT;
    } else if (options.help) {
        fputs(usage, stdout);
    } else {
        status = run(&options, &problem);
    }
    if ('\0' != problem.text[0]) {
        fputs("trident-matrix: ", stderr);
        write_escaped(stderr, FOR_TERMINAL, problem.text);
        fputc('\n', stderr);
    }
    return (int) status;
}
