/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether a device still reaches a host. All peers on that host, in all contexts, share the probes
 * and the verdict. A probe is a TCP connect to a control port there, and a refusal is an answer
 * too, unless the rail has refused for a peer that lives.
 *
 * A rail that traffic has left is held down until it has answered for a while. That time doubles
 * with each outage that follows soon on the last.
 */
#include <errno.h>

#include "select.h"

#define TICK_MIN_NS (10 * TRI_NS_PER_MS)
#define TICK_MAX_NS (100 * TRI_NS_PER_MS)

/* In ticks. */
enum {
    TICKS_IN_TIMEOUT = 30,
    PROBE_INTERVAL = 3, /* while it answers */
    QUICK_PROBE = 2,    /* after which a fresh connect goes, well before TCP would repeat its own */
    PATIENT_PROBE = 25, /* for a long path or a full queue */
    LATE_MAX = 4,       /* the most that one check counts for */
    INTERRUPTION = 5,   /* of silence, after which a rail must prove itself afresh */
    BROKEN_FOR = 20,    /* after a link's last failure, since its peer may simply have ended */
    HOLD_DOWN = 10,     /* after the first outage */
    HOLD_DOWN_MAX = 640,
    FORGIVEN_AFTER = 1200, /* without an outage */
    ONE_EVENT = 50,        /* within which a device's events get one warning */
};

typedef struct attempt {
    tri_probe_t probe;
    uint64_t started_at;
} attempt_t;

/* An event that the user has not been told. */
typedef struct news {
    tri_rail_event_t event;
    tri_name_t peer;
    uint64_t time_ns;
    time_t time;
    char cause[400]; /* it may end in a remedy */
} news_t;

/* The component's rails_lock guards all that changes. */
struct tri_health {
    tri_map_node_t node;
    tri_list_node_t in_probed;
    const tri_device_t *device;
    tri_socket_address_t host;
    tri_health_view_t view;
    attempt_t attempts[2]; /* a quick one and a patient one */
    uint64_t checked_at;
    uint64_t answers_since; /* 0 while it is silent */
    uint64_t broken_until;
    uint64_t hold_ns;
    uint64_t released_at; /* from the last hold-down */
    bool is_probed;
    bool awaits_answer;
    bool doubts_refusals; /* until a probe connects */
    bool is_told;         /* of the outage that is under way */
    bool has_news;
    unsigned events; /* a bit for each tri_rail_event_t that it has met */
    news_t news;
};

uint64_t tri_tick_ns(const tri_component_t *component)
{
    const uint64_t timeout_ns = component->settings.peer_timeout_ms * TRI_NS_PER_MS;

    return tri_min(tri_max(timeout_ns / TICKS_IN_TIMEOUT, TICK_MIN_NS), TICK_MAX_NS);
}

static uint64_t ticks(const tri_health_t *health, unsigned count)
{
    return count * tri_tick_ns(health->device->component);
}

static void lock(const tri_health_t *health)
{
    pthread_mutex_lock(&health->device->component->rails_lock);
}

static void unlock(const tri_health_t *health)
{
    pthread_mutex_unlock(&health->device->component->rails_lock);
}

tri_health_t *tri_health_find(const tri_device_t *device, const tri_ip_t *host)
{
    tri_component_t *component = device->component;
    const uint64_t key = tri_hash(tri_hash(TRI_HASH_SEED, &device->index, sizeof(device->index)),
                                  host->bytes, sizeof(host->bytes));

    pthread_mutex_lock(&component->rails_lock);
    tri_health_t *health = (tri_health_t *) tri_map_find(&component->rail_health, key);
    if (NULL == health) {
        health = calloc(1, sizeof(*health));
    }
    if (NULL != health && NULL == health->device) {
        health->device = device;
        health->host.ip = *host;
        tri_map_insert(&component->rail_health, &health->node, key);
    }
    pthread_mutex_unlock(&component->rails_lock);
    return health;
}

/* ---- Probes ---- */

static void end_attempts(tri_health_t *health)
{
    for (size_t i = 0; i < tri_count_of(health->attempts); i++) {
        tri_probe_close(&health->attempts[i].probe);
        health->attempts[i].probe = (tri_probe_t){.state = TRI_PROBE_FAILED};
    }
    health->awaits_answer = false;
}

static void restart_attempt(tri_health_t *health, attempt_t *attempt, uint64_t now)
{
    tri_probe_close(&attempt->probe);
    *attempt = (attempt_t){.started_at = now};
    tri_probe_start(&attempt->probe, &health->device->keepalive_address.ip, &health->host);
}

static bool is_answered(const tri_health_t *health, attempt_t *attempt)
{
    return TRI_PROBE_CONNECTED == tri_probe_advance(&attempt->probe)
           || (ECONNREFUSED == attempt->probe.error && !health->doubts_refusals);
}

static void note_answer(tri_health_t *health, uint64_t now)
{
    end_attempts(health);
    health->doubts_refusals = false;
    health->view.answered_at = now;
    health->view.silent_ns = 0;
    health->view.error = 0;
    if (0 == health->answers_since) {
        health->answers_since = now;
    }
    if (health->view.is_held_down && now - health->answers_since >= health->hold_ns) {
        health->view.is_held_down = false;
        health->released_at = now;
    }
    health->is_told = false;
}

static void note_silence(tri_health_t *health, uint64_t now)
{
    attempt_t *quick = &health->attempts[0];
    attempt_t *patient = &health->attempts[1];

    health->view.error = quick->probe.error;
    if (!tri_socket_error_is_shortage(quick->probe.error)) {
        health->view.silent_ns += tri_min(now - health->checked_at, ticks(health, LATE_MAX));
    }
    if (health->view.silent_ns >= ticks(health, INTERRUPTION)) {
        health->answers_since = 0;
    }
    if (now - quick->started_at < ticks(health, QUICK_PROBE)) {
        return;
    }
    if (TRI_PROBE_FAILED == patient->probe.state
        || now - patient->started_at >= ticks(health, PATIENT_PROBE)) {
        const attempt_t older = *patient;

        *patient = *quick;
        *quick = older;
    }
    restart_attempt(health, quick, now);
}

static void advance_probes(tri_health_t *health, uint64_t now)
{
    if (!health->is_probed) {
        health->is_probed = true;
        tri_linked_list_append(&health->device->component->probed_rails, &health->in_probed);
    }
    if (!health->awaits_answer) {
        if (now - health->view.answered_at >= ticks(health, PROBE_INTERVAL)) {
            health->awaits_answer = true;
            restart_attempt(health, &health->attempts[0], now);
        }
    } else if (is_answered(health, &health->attempts[0])
               || is_answered(health, &health->attempts[1])) {
        note_answer(health, now);
    } else {
        note_silence(health, now);
    }
    health->checked_at = now;
}

/* Another thread may have read the clock later than the caller. */
static bool is_older(uint64_t time, uint64_t age, uint64_t now)
{
    return now >= time + age;
}

tri_health_view_t tri_health_check(tri_health_t *health, uint16_t port, uint64_t now_ns)
{
    lock(health);
    if (0 != port && is_older(health->checked_at, ticks(health, 1) / 2, now_ns)) {
        health->host.port = port;
        advance_probes(health, now_ns);
    }
    health->view.is_broken = now_ns < health->broken_until;
    const tri_health_view_t view = health->view;
    unlock(health);
    return view;
}

bool tri_health_expire_probes(tri_component_t *component, uint64_t now_ns)
{
    pthread_mutex_lock(&component->rails_lock);
    for (tri_list_node_t *node = component->probed_rails.first; NULL != node; node = node->next) {
        tri_health_t *health = tri_container_of(node, tri_health_t, in_probed);

        if (is_older(health->checked_at, ticks(health, PATIENT_PROBE), now_ns)) {
            end_attempts(health);
            health->view.silent_ns = 0;
            health->is_probed = false;
            tri_linked_list_remove(&component->probed_rails, node);
        }
    }
    const bool has_more = component->probed_rails.count > 0;
    pthread_mutex_unlock(&component->rails_lock);
    return has_more;
}

/* ---- Events ---- */

void tri_health_set_broken(tri_health_t *health, bool is_broken)
{
    lock(health);
    health->broken_until = is_broken ? tri_coarse_now_ns() + ticks(health, BROKEN_FOR) : 0;
    /* A rail that is not probed has no other way to show that it works. */
    if (!is_broken && 0 == health->host.port) {
        health->view.is_held_down = false;
        health->is_told = false;
    }
    unlock(health);
}

void tri_health_doubt_refusals(tri_health_t *health)
{
    lock(health);
    health->doubts_refusals = true;
    unlock(health);
}

static void hold_down(tri_health_t *health, uint64_t now)
{
    const bool is_relapse = 0 != health->hold_ns
                            && (health->view.is_held_down
                                || now - health->released_at < ticks(health, FORGIVEN_AFTER));

    health->hold_ns = is_relapse ? tri_min(2 * health->hold_ns, ticks(health, HOLD_DOWN_MAX))
                                 : ticks(health, HOLD_DOWN);
    health->view.is_held_down = true;
    health->answers_since = 0;
}

static void find_other_outage(tri_map_node_t *node, void *argument)
{
    const tri_health_t *other = (const tri_health_t *) node;
    const tri_health_t **health = argument;

    if (NULL != *health && other != *health && other->device == (*health)->device && other->is_told
        && other->is_probed) {
        *health = NULL;
    }
}

/* A port of ours that is down cuts off every host, and that is one event. */
static bool is_first_outage_of_device(const tri_health_t *health)
{
    tri_map_visit(&health->device->component->rail_health, find_other_outage, (void *) &health);
    return NULL != health;
}

void tri_health_note(tri_health_t *health, tri_rail_event_t event, tri_name_t peer,
                     const char *cause)
{
    const uint64_t now = tri_coarse_now_ns();

    lock(health);
    /* The other peers on that host follow the first, and add no outage. */
    const bool is_new = !health->is_told
                        && (!health->view.is_held_down || health->view.silent_ns > 0);
    if (TRI_RAIL_LEFT == event && (is_new || !health->view.is_held_down)) {
        hold_down(health, now);
    }
    if (is_new && !health->has_news && is_first_outage_of_device(health)) {
        health->news = (news_t){event, peer, now, time(NULL)};
        snprintf(health->news.cause, sizeof(health->news.cause), "%s", cause);
        health->has_news = true;
        atomic_store(&health->device->component->has_rail_news, true);
    }
    health->is_told = health->is_told || TRI_RAIL_RESET != event;
    health->events |= 1U << event;
    unlock(health);
}

static void find_news(tri_map_node_t *node, void *found)
{
    if (((tri_health_t *) node)->has_news) {
        *(tri_health_t **) found = (tri_health_t *) node;
    }
}

static void tell(const tri_health_t *health, news_t *news)
{
    static const char *const outcomes[TRI_RAIL_EVENTS] = {
        [TRI_RAIL_RESET] = "It has been made again, and nothing was lost",
        [TRI_RAIL_SILENT] = "Its traffic waits for up to btl_*_peer_timeout",
        [TRI_RAIL_LEFT] = "Its traffic has moved to another rail, and returns when this one works"};
    const tri_component_t *component = health->device->component;
    tri_runtime_t *runtime = component->runtime;
    char host[OPAL_MAXHOSTNAMELEN] = "";
    char far_end[OPAL_MAXHOSTNAMELEN + 80];
    char address[64];
    char advice[TRI_MESSAGE_TEXT_MAX];
    char clock[16];
    struct tm local;

    if (NULL != runtime->claim_event
        && !runtime->claim_event(runtime, health->device->caps.name, news->time_ns,
                                 ticks(health, ONE_EVENT))) {
        return;
    }
    if (!component->is_closing) {
        (void) tri_peer_host(component, news->peer, host, sizeof(host));
    }
    tri_ip_format(&health->host.ip, address, sizeof(address));
    if ('\0' != host[0]) {
        snprintf(far_end, sizeof(far_end), "host %s (%s)", host, address);
    } else {
        snprintf(far_end, sizeof(far_end), "%s", address);
    }
    strftime(clock, sizeof(clock), "%T", localtime_r(&news->time, &local));

    const char *remedy = tri_split_remedy(news->cause);
    snprintf(advice, sizeof(advice), "the job goes on; %s",
             NULL != remedy ? remedy
                            : "check the ports, cables and switches between the two hosts");
    tri_warn(component, health->device->caps.name, advice,
             "at %s the link to %s was interrupted: %s. %s", clock, far_end, news->cause,
             outcomes[news->event]);
}

void tri_health_tell_news(tri_component_t *component)
{
    atomic_store(&component->has_rail_news, false);
    for (;;) {
        tri_health_t *health = NULL;
        news_t news;

        pthread_mutex_lock(&component->rails_lock);
        tri_map_visit(&component->rail_health, find_news, (void *) &health);
        if (NULL != health) {
            health->has_news = false;
            news = health->news;
        }
        pthread_mutex_unlock(&component->rails_lock);
        if (NULL == health) {
            return;
        }
        tell(health, &news);
    }
}

static void write_lines(tri_map_node_t *node, void *out)
{
    static const char *const outcomes[TRI_RAIL_EVENTS] = {
        [TRI_RAIL_RESET] = "broke, and was made again",
        [TRI_RAIL_SILENT] = "was silent, and traffic waited",
        [TRI_RAIL_LEFT] = "failed, and traffic moved to another rail"};
    const tri_health_t *health = (const tri_health_t *) node;
    const char *device = health->device->caps.name;
    char address[64];

    tri_ip_format(&health->host.ip, address, sizeof(address));
    for (unsigned event = 0; event < TRI_RAIL_EVENTS; event++) {
        if (health->events >> event & 1) {
            fprintf(out, "%c%s, %.*s to %s: %s%c", TRI_SECTION_INTERRUPTED,
                    health->device->component->name, (int) strcspn(device, " "), device, address,
                    outcomes[event], '\0');
        }
    }
}

void tri_health_write_lines(tri_component_t *component, FILE *out)
{
    pthread_mutex_lock(&component->rails_lock);
    tri_map_visit(&component->rail_health, write_lines, out);
    pthread_mutex_unlock(&component->rails_lock);
}

static void free_health(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    end_attempts((tri_health_t *) node);
    free(node);
}

void tri_health_destroy(tri_component_t *component)
{
    tri_map_clear(&component->rail_health, free_health, NULL);
    component->probed_rails = (tri_linked_list_t){0};
}
