/* SPDX-License-Identifier: BSD-3-Clause */
#include "probe.h"

#include <poll.h>
#include <unistd.h>

#include "../core/instance.h"
#include "ip.h"

#define RESEND_NS (50 * TRI_NS_PER_MS)
/* After an answer, how long silent paths that are at least as good get. An interface that has let
 * one peer wait in vain gets little, or a dead one would cost every peer the long wait. */
#define GRACE_NS (500 * TRI_NS_PER_MS)
#define SHORT_GRACE_NS (5 * TRI_NS_PER_MS)

typedef struct survey {
    tri_instance_t *instance;
    const tri_card_t *peer_card;
    tri_paths_t *paths;
    bool we_are_lower;
    uint64_t deadline;
    tri_probe_t question;
    uint64_t first_answer; /* time; 0 until there is one */
    tri_pairing_t verdict;
    struct pollfd sockets[TRI_MAX_MODULES]; /* one for each of our modules */
} survey_t;

static size_t our_module(const survey_t *survey, const tri_path_t *path)
{
    return survey->we_are_lower ? path->lower : path->higher;
}

static void ask(const survey_t *survey, size_t index)
{
    const tri_path_t *path = &survey->paths->all[index];
    const size_t ours = our_module(survey, path);
    const size_t theirs = survey->we_are_lower ? path->higher : path->lower;
    const tri_card_entry_t *entry = survey->peer_card->entries[theirs];
    struct sockaddr_storage address;
    const socklen_t length = tri_ip_to_socket(&entry->ip, entry->probe_port, &address);
    tri_probe_t probe = survey->question;

    probe.path = (uint32_t) index;
    /* An error here is one more way for the path to stay silent. */
    (void) sendto(survey->sockets[ours].fd, &probe, sizeof(probe), 0, (struct sockaddr *) &address,
                  length);
}

/* Pings go where nothing has answered yet, and proposals where something has. */
static void ask_all(const survey_t *survey)
{
    for (size_t i = 0; i < survey->paths->count; i++) {
        const tri_path_t *path = &survey->paths->all[i];
        if (path->over_ip && path->works == (TRI_PROBE_PROPOSAL == survey->question.kind)) {
            ask(survey, i);
        }
    }
}

static void read_answers(survey_t *survey, int socket)
{
    tri_probe_t answer;
    ssize_t length;

    while ((length = recv(socket, &answer, sizeof(answer), MSG_TRUNC)) >= 0) {
        if (sizeof(answer) == length && answer.token == survey->question.token
            && answer.kind == (survey->question.kind | TRI_PROBE_ANSWER)
            && answer.path < survey->paths->count) {
            survey->paths->all[answer.path].works = true;
            survey->verdict = answer.pairing;
            survey->first_answer = 0 != survey->first_answer ? survey->first_answer : tri_now_ns();
        }
    }
}

static uint64_t end_of_wait(const survey_t *survey)
{
    const tri_paths_t *paths = survey->paths;
    const uint64_t best = tri_paths_best(paths, true);
    uint64_t grace = 0;

    if (0 == survey->first_answer) {
        return survey->deadline;
    }
    for (size_t i = 0; TRI_PROBE_PING == survey->question.kind && i < paths->count; i++) {
        if (!paths->all[i].works && paths->all[i].merit >= best) {
            const bool doubted =
                survey->instance->prober.was_silent[our_module(survey, &paths->all[i])];
            grace = tri_max(grace, doubted ? SHORT_GRACE_NS : GRACE_NS);
        }
    }
    return survey->first_answer + grace;
}

/* Returns whether anything answered. */
static bool run_round(survey_t *survey, tri_probe_kind_t kind)
{
    uint64_t resend_at = 0;

    survey->question.kind = kind;
    survey->first_answer = 0;
    survey->deadline = tri_now_ns() + survey->instance->settings.probe_timeout_ms * TRI_NS_PER_MS;
    for (uint64_t now, end; (now = tri_now_ns()) < (end = end_of_wait(survey));) {
        if (now >= resend_at) {
            ask_all(survey);
            resend_at = now + RESEND_NS;
        }
        const int wait_ms = (int) ((tri_min(end, resend_at) - now) / TRI_NS_PER_MS) + 1;
        const int ready = poll(survey->sockets, TRI_MAX_MODULES, wait_ms);
        for (size_t i = 0; ready > 0 && i < TRI_MAX_MODULES; i++) {
            if (0 != survey->sockets[i].revents) {
                read_answers(survey, survey->sockets[i].fd);
            }
        }
    }
    return 0 != survey->first_answer;
}

static void note_silent_modules(const survey_t *survey)
{
    const uint64_t best = tri_paths_best(survey->paths, true);

    for (size_t i = 0; i < survey->paths->count; i++) {
        const tri_path_t *path = &survey->paths->all[i];
        if (path->merit >= best) {
            survey->instance->prober.was_silent[our_module(survey, path)] = !path->works;
        }
    }
}

static void open_sockets(survey_t *survey)
{
    const tri_card_t *card = &survey->instance->card;

    for (size_t i = 0; i < TRI_MAX_MODULES; i++) {
        const bool probes = i < card->header.module_count && 0 != card->entries[i]->probe_port;
        survey->sockets[i] = (struct pollfd){probes ? tri_udp_socket(&card->entries[i]->ip) : -1,
                                             POLLIN, 0};
    }
}

static void close_sockets(const survey_t *survey)
{
    for (size_t i = 0; i < TRI_MAX_MODULES; i++) {
        if (survey->sockets[i].fd >= 0) {
            close(survey->sockets[i].fd);
        }
    }
}

tri_pairing_t tri_probe(tri_instance_t *instance, tri_name_t peer, const tri_card_t *peer_card,
                        tri_paths_t *paths)
{
    const tri_name_t self = instance->directory->self;
    survey_t survey = {.instance = instance,
                       .peer_card = peer_card,
                       .paths = paths,
                       .we_are_lower = self < peer,
                       .question = {.token = peer_card->header.token, .source = self}};
    tri_pairing_t none;
    tri_pairing_t pairing;

    if (tri_prober_recall(&instance->prober, peer, &pairing)) {
        return pairing;
    }
    memset(&none, TRI_NO_MODULE, sizeof(none));
    for (size_t i = 0; i < paths->count; i++) {
        paths->all[i].works = !paths->all[i].over_ip;
    }

    open_sockets(&survey);
    const bool answered = run_round(&survey, TRI_PROBE_PING);
    pairing = tri_paths_choose(paths);
    note_silent_modules(&survey);
    if (answered && !survey.we_are_lower) {
        survey.question.pairing = pairing;
        pairing = run_round(&survey, TRI_PROBE_PROPOSAL) ? survey.verdict : none;
    }
    close_sockets(&survey);
    return tri_prober_settle(&instance->prober, peer, &pairing) ? pairing : none;
}
