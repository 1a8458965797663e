/* SPDX-License-Identifier: BSD-3-Clause */
#include "survey.h"

#include <errno.h>

#include "child.h"
#include "selection.h"
#include "worker/worker.h"

static bool has_offer(const survey_t *survey, const match_t *match)
{
    for (const offer_t *offer = survey->offers; offer < survey->offers + survey->count; offer++) {
        if (offer->match.component == match->component
            && 0 == strcmp(offer->match.transport, match->transport)
            && 0 == strcmp(offer->match.device, match->device)) {
            return true;
        }
    }
    return false;
}

/* Reads a component's offers. False unless its verdict ends them. */
static bool collect(survey_t *survey, component_t component, channel_t *channel, uint64_t deadline)
{
    message_t message;

    while (tri_now_ns() < deadline && channel_receive(channel, &message, deadline)) {
        if (MESSAGE_VERDICT == message.kind) {
            survey->verdicts[component] = message.verdict;
            return true;
        }
        if (MESSAGE_OFFER != message.kind || component != message.offer.match.component) {
            channel_reject(channel);
        } else if (survey->count < MATCHES_MAX && !has_offer(survey, &message.offer.match)) {
            survey->offers[survey->count++] = message.offer;
        }
    }
    return false;
}

static void list(survey_t *survey, const installation_t *installation, component_t component,
                 size_t timeout)
{
    const library_t *library = &installation->libraries[component];
    const uint64_t deadline = seconds_from_now(timeout);
    verdict_t *verdict = &survey->verdicts[component];
    child_t child;

    *verdict = (verdict_t){.outcome = STOPPED, .stage = LISTING};
    if (NULL == library->component) {
        verdict_set(verdict, UNSUPPORTED, "%s", library->problem.text);
    } else if (!child_start(&child)) {
        verdict_set(verdict, FAILED, "cannot start a process: %s", strerror(errno));
    } else if (0 == child.pid) {
        worker_begin(&child.channel);
        run_listing(installation, component);
    } else {
        (void) collect(survey, component, &child.channel, deadline);
        child_finish(&child, deadline, verdict);
    }
}

void survey_take(survey_t *survey, const installation_t *installation, const hello_t *wish)
{
    survey->count = 0;
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(wish->components, i)) {
            list(survey, installation, i, wish->timeout);
            survey->forms[i] = installation->libraries[i].forms;
        }
    }
}

void survey_send(const survey_t *survey, channel_t *link, const hello_t *wish)
{
    const offer_t *offer = survey->offers;

    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        for (; offer < survey->offers + survey->count && i == offer->match.component; offer++) {
            channel_send(link, &(message_t){.kind = MESSAGE_OFFER, .offer = *offer});
        }
        if (is_selected(wish->components, i)) {
            channel_send(link,
                         &(message_t){.kind = MESSAGE_VERDICT, .verdict = survey->verdicts[i]});
        }
    }
}

bool survey_receive(survey_t *survey, channel_t *link, const hello_t *wish)
{
    const uint64_t deadline = seconds_from_now(COMPONENT_COUNT * wish->timeout + GRACE_SECONDS);

    survey->count = 0;
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(wish->components, i) && !collect(survey, i, link, deadline)) {
            channel_give_up(link);
            return false;
        }
    }
    return true;
}
