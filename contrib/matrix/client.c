/* SPDX-License-Identifier: BSD-3-Clause */
#include "client.h"

#include <signal.h>

#include "relay.h"
#include "report/report.h"

typedef struct client {
    const installation_t *installation;
    channel_t *link;
    FILE *console;
    inventory_t inventories[SIDE_COUNT];
    report_t report;
} client_t;

static const char stopped_by_signal[] = "a signal stopped the run";
static volatile sig_atomic_t is_told_to_stop;

static void note_signal(TRI_UNUSED int number)
{
    is_told_to_stop = true;
}

/* Either ends the run after the case in hand, with its reports. A second SIGINT ends it at once. */
static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};

    (void) sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= SA_RESETHAND;
    (void) sigaction(SIGINT, &action, NULL);
}

static bool meet_server(client_t *client, problem_t *problem)
{
    const selection_t *selection = &client->report.options->selection;
    const hello_t hello = {client->installation->host, selection->components, selection->timeout};
    message_t message = {.kind = MESSAGE_HELLO, .hello = hello};

    channel_send(client->link, &message);
    if (!channel_expect(client->link, MESSAGE_HELLO, &message, seconds_from_now(GRACE_SECONDS))) {
        return REFUSE(problem,
                      "the server did not greet us: %s; check the port, that it runs the same "
                      "Trident release, and that it has no other client",
                      client->link->fault);
    }
    client->report.hosts[CLIENT] = hello.host;
    client->report.hosts[SERVER] = message.hello.host;
    inventory_take(&client->inventories[CLIENT], client->installation, &hello);
    return inventory_receive(&client->inventories[SERVER], client->link, &hello)
           || REFUSE(problem, "the server did not list its devices: %s; see what it printed",
                     client->link->fault);
}

static void order_case(client_t *client, const entry_t *entry, verdict_t verdicts[SIDE_COUNT])
{
    const assignment_t assignment = {client->installation, &client->report.hosts[SERVER], CLIENT,
                                     entry->match, entry->order.trial};
    message_t message = {.kind = MESSAGE_ORDER, .order = entry->order};

    channel_send(client->link, &message);
    if (channel_expect(client->link, MESSAGE_READY, &message, seconds_from_now(GRACE_SECONDS))) {
        relay_case(client->link, &assignment, verdicts);
    } else {
        verdict_set(&verdicts[CLIENT], STOPPED, "not started");
        verdict_set(&verdicts[SERVER], FAILED, "the case was not taken: %s", client->link->fault);
    }
}

static void judge(client_t *client, const entry_t *entry, verdict_t verdicts[SIDE_COUNT])
{
    if (is_component_entry(entry)) {
        verdicts[CLIENT] = client->inventories[CLIENT].verdicts[entry->match.component];
        verdicts[SERVER] = client->inventories[SERVER].verdicts[entry->match.component];
        if (PASSED == verdicts[CLIENT].outcome && PASSED == verdicts[SERVER].outcome) {
            verdict_set(&verdicts[CLIENT], UNSUPPORTED,
                        "the flags or the site's parameters leave it no case");
        }
    } else if ('\0' == entry->server_device[0]) {
        verdict_set(&verdicts[CLIENT], STOPPED, "not started");
        verdict_set(&verdicts[SERVER], UNSUPPORTED,
                    "it lacks or excludes this transport, or has it on no such device");
    } else {
        order_case(client, entry, verdicts);
    }
}

/* Returns how many of the following entries cannot run. */
static size_t run_entry(client_t *client, const entry_t *entry)
{
    report_t *report = &client->report;
    result_t *result = &report->results[report->count];
    const uint64_t start = tri_now_ns();

    console_begin(client->console, report, entry);
    judge(client, entry, result->verdicts);

    const outcome_t worse = (outcome_t) tri_max(result->verdicts[CLIENT].outcome,
                                                result->verdicts[SERVER].outcome);
    /* The signal may have been for the workers too. */
    if (is_told_to_stop && PASSED != worse) {
        return 0;
    }
    report->count++;
    result->entry = entry;
    result->outcome = STOPPED == worse ? FAILED : worse;
    result->seconds = (double) (tri_now_ns() - start) / (double) seconds_to_ns(1);
    report->tally[result->outcome]++;
    console_result(client->console, report, result);
    return result_not_run(result);
}

static status_t status_of(const report_t *report, problem_t *problem)
{
    if (stopped_by_signal == report->interruption) {
        problem_set(problem, "%s", report->interruption);
        return STATUS_CANNOT_RUN;
    }
    if (NULL != report->interruption) {
        problem_set(problem, "lost the server: %s; check its host and the network, and run again",
                    report->interruption);
        return STATUS_CANNOT_RUN;
    }
    if (report->tally[FAILED] + report->tally[TIMED_OUT] > 0) {
        return STATUS_FAILED;
    }
    if (0 == report->tally[PASSED]) {
        problem_set(problem,
                    "nothing was tested, as every case is unsupported; see the reasons above");
        return STATUS_CANNOT_RUN;
    }
    return STATUS_PASSED;
}

static status_t run_plan(client_t *client, FILE *junit, problem_t *problem)
{
    report_t *report = &client->report;

    report->results = calloc(report->plan.count, sizeof(result_t));
    if (NULL == report->results) {
        problem_set(problem, "there is no memory for so many results; narrow the matrix");
        return STATUS_CANNOT_RUN;
    }
    catch_signals();
    for (size_t i = 0; i < report->plan.count && NULL == client->link->fault && !is_told_to_stop;
         i++) {
        i += run_entry(client, &report->plan.entries[i]);
    }
    report->interruption = is_told_to_stop ? stopped_by_signal : client->link->fault;
    console_summary(client->console, report);
    if (report->options->json) {
        json_report(stdout, report);
    }
    if (NULL != junit) {
        junit_report(junit, report);
    }
    return status_of(report, problem);
}

status_t client_run(const installation_t *installation, const options_t *options, channel_t *link,
                    FILE *junit, problem_t *problem)
{
    client_t client = {.installation = installation,
                       .link = link,
                       .console = options->json ? stderr : stdout,
                       .report.options = options};
    status_t status = STATUS_PASSED;

    if (!meet_server(&client, problem)) {
        return STATUS_CANNOT_RUN;
    }
    if (!plan_make(&client.report.plan, options, client.inventories, problem)) {
        status = STATUS_BAD_INPUT;
    } else if (options->list) {
        (options->json ? json_plan : console_plan)(stdout, &client.report);
    } else {
        status = run_plan(&client, junit, problem);
    }
    channel_send(link, &(message_t){.kind = MESSAGE_END});
    free(client.report.results);
    free(client.report.plan.entries);
    return status;
}
