/* SPDX-License-Identifier: BSD-3-Clause */
#include "fabric.h"

#include <sched.h>

#include "../selection.h"
#include "compat.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/util/ip.h"
#include "opal/util/error.h"

enum { JOB = 1 };

_Static_assert((int) CONTEXTS_MAX <= (int) TRI_MAX_CONTEXTS, "the core has room for any case");

fabric_t fabric;

static const assignment_t *assignment;
static tri_runtime_t runtime;
static tri_process_t process;
static opal_proc_t procs[SIDE_COUNT];
static share_t published[SIDE_COUNT];
static char complaint[DETAIL_MAX]; /* the core's first message */
static atomic_flag has_complained = ATOMIC_FLAG_INIT;

static tri_status_t publish(TRI_UNUSED tri_runtime_t *self, TRI_UNUSED tri_address_key_t key,
                            const void *addresses, size_t length)
{
    if (length <= SHARE_MAX) {
        memcpy(published[assignment->side].bytes, addresses, length);
        published[assignment->side].length = length;
    }
    return length <= SHARE_MAX ? TRI_OK : TRI_FAILED;
}

static opal_proc_t *find_proc(TRI_UNUSED tri_runtime_t *self, tri_name_t name)
{
    const uint32_t rank = tri_name_rank(name);

    return rank < SIDE_COUNT && name == tri_name_of(&procs[rank]) ? &procs[rank] : NULL;
}

static void *lookup(tri_runtime_t *self, TRI_UNUSED tri_address_key_t key, tri_name_t name,
                    size_t *length)
{
    *length = NULL != find_proc(self, name) ? published[tri_name_rank(name)].length : 0;

    void *copy = *length > 0 ? malloc(*length) : NULL;
    return NULL != copy ? memcpy(copy, published[tri_name_rank(name)].bytes, *length) : NULL;
}

/* Keeps the cause and the remedy, on one line. The rest is in the case's name. */
static void show(TRI_UNUSED tri_runtime_t *self, const char *message)
{
    static const char cause_label[] = "Cause:";
    static const char remedy_label[] = "Remedy:";
    const char *cause = strstr(message, cause_label);
    const char *remedy = NULL != cause ? strstr(cause, remedy_label) : NULL;

    if (atomic_flag_test_and_set(&has_complained)) {
        return;
    }
    if (NULL == remedy) {
        snprintf(complaint, sizeof(complaint), "%s", message);
        return;
    }
    cause += strlen(cause_label);
    cause += strspn(cause, " ");
    const char *advice = remedy + strlen(remedy_label);
    snprintf(complaint, sizeof(complaint), "%.*s;%.*s", (int) strcspn(cause, "\n"), cause,
             (int) strcspn(advice, "\n"), advice);
}

static const char *complaint_or(const char *cause)
{
    return '\0' != complaint[0] ? complaint : cause;
}

static void end_job(TRI_UNUSED tri_runtime_t *self, const char *cause)
{
    worker_conclude(FAILED, "%s", complaint_or(cause));
}

static void note_error(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED int32_t flags,
                       TRI_UNUSED opal_proc_t *proc, char *cause)
{
    end_job(&runtime, NULL != cause ? cause : "the component reported an error");
}

static char *copy_peer_hostname(TRI_UNUSED const opal_proc_t *proc)
{
    return strdup(assignment->peer_host->name);
}

static void make_runtime(void)
{
    const host_t *host = &assignment->installation->host;
    const bool shares_host = host->id == assignment->peer_host->id;

    for (side_t side = CLIENT; side < SIDE_COUNT; side++) {
        procs[side].proc_name = (opal_process_name_t){.jobid = JOB, .vpid = side};
    }
    fabric.peer_proc = &procs[opposite(assignment->side)];
    NAME_HOST(fabric.peer_proc, assignment->peer_host->name, copy_peer_hostname);
    runtime = (tri_runtime_t){.self = tri_name_of(&procs[assignment->side]),
                              .host_id = host->id,
                              .hostname = host->name,
                              .local_rank = shares_host ? assignment->side : 0,
                              .local_peers = shares_host,
                              .job_size = SIDE_COUNT,
                              .spans_hosts = !shares_host,
                              .publish = publish,
                              .lookup = lookup,
                              .find_proc = find_proc,
                              .show = show,
                              .end_job = end_job};
}

/* A component falls back on what it can have, which is then not what the case names. */
static bool is_of_the_transport(const tri_module_t *module)
{
    return tri_word_is(tri_word_of(module->caps.protocol), assignment->match.transport);
}

static void choose_module(tri_module_t *module)
{
    const adapter_t *adapter =
        assignment->installation->libraries[assignment->match.component].adapter;
    const trial_t *trial = &assignment->trial;

    if (module->caps.host_only && runtime.spans_hosts) {
        worker_conclude(UNSUPPORTED, "it reaches only its own host");
    }
    if (PLAIN != trial->form && NULL != adapter->form_of
        && trial->form != adapter->form_of(module->device)) {
        worker_conclude(UNSUPPORTED, "the provider lacks this form, or a parameter disables it");
    }
    if (module->caps.contexts < trial->contexts) {
        worker_conclude(UNSUPPORTED,
                        "the device and the locked-memory limit have room for %zu of %zu contexts",
                        module->caps.contexts, trial->contexts);
    }
    fabric.module = module;
    fabric.btl = &module->btl;
}

/* Cases other than CONNECT run only where that one has passed. */
static outcome_t outcome_of_declining(void)
{
    return CONNECT == assignment->trial.operation && !fabric.component->has_device_error
               ? UNSUPPORTED
               : FAILED;
}

void fabric_open(const assignment_t *given)
{
    const library_t *library = &given->installation->libraries[given->match.component];
    tri_mca_component_t *component = library->component;
    const void *params = component->param_values;
    const trial_t *trial = &given->trial;

    assignment = given;
    worker_enter(OPENING);
    if (!is_selected(library->forms, trial->form)) {
        worker_conclude(UNSUPPORTED, "the component has no such form");
    }
    make_runtime();
    opal_set_using_threads(trial->contexts > 1);
    component->settings.contexts = trial->contexts;

    fabric.component = &component->component;
    tri_component_init(fabric.component, &process, &runtime, &component->btl, &component->settings);
    fabric.component->is_requested = true;
    fabric.component->only_transport = given->match.transport;
    fabric.component->only_device = given->match.device;
    if (NULL != library->adapter->params_for_form) {
        params = library->adapter->params_for_form(params, trial->form);
    }
    component->open_modules(fabric.component, params);
    if (TRI_OK != tri_component_start(fabric.component)) {
        worker_conclude(outcome_of_declining(), "%s",
                        complaint_or("the component found nothing to open"));
    }
    for (size_t i = 0; i < fabric.component->module_count; i++) {
        if (is_of_the_transport(fabric.component->modules[i])) {
            choose_module(fabric.component->modules[i]);
            return;
        }
    }
    worker_conclude(outcome_of_declining(), "the component opened %s in its place",
                    fabric.component->modules[0]->caps.name);
}

/* Container bridges have the same address on every host, and are not meant to join them. */
static bool shares_an_address(void)
{
    share_t share = {.length = fabric.component->module_count * sizeof(tri_ip_t)};
    bool shares = false;

    for (size_t i = 0; i < fabric.component->module_count; i++) {
        memcpy(share.bytes + i * sizeof(tri_ip_t), &fabric.component->modules[i]->caps.ip,
               sizeof(tri_ip_t));
    }
    worker_swap(&share, NULL);
    for (size_t at = 0; at + sizeof(tri_ip_t) <= share.length; at += sizeof(tri_ip_t)) {
        for (size_t i = 0; i < fabric.component->module_count; i++) {
            const tri_ip_t *own = &fabric.component->modules[i]->caps.ip;

            shares |= 0 != own->version && 0 == memcmp(own, share.bytes + at, sizeof(*own));
        }
    }
    return shares && runtime.spans_hosts;
}

void fabric_meet(void)
{
    worker_enter(MEETING);
    const bool is_bridge = shares_an_address();

    published[opposite(assignment->side)] = published[assignment->side];
    worker_swap(&published[opposite(assignment->side)], NULL);
    /* A rank that is contacted must know the other's addresses by then. */
    worker_swap(&(share_t){.length = 0}, NULL);
    for (size_t i = 0; NULL == fabric.peer && i < fabric.component->module_count; i++) {
        mca_btl_base_module_t *btl = &fabric.component->modules[i]->btl;

        btl->btl_register_error(btl, note_error);
        btl->btl_add_procs(btl, 1, &fabric.peer_proc, &fabric.peer, NULL);
    }
    if (NULL == fabric.peer && is_bridge) {
        worker_conclude(UNSUPPORTED, "both hosts have this device's address");
    }
    if (NULL == fabric.peer) {
        worker_conclude(FAILED, "%s", complaint_or("no path leads to the other side"));
    }
    choose_module(fabric.peer->module);
}

void fabric_progress(void)
{
    if (0 == tri_component_progress(fabric.component)) {
        sched_yield();
    }
}

void fabric_require(const char *what, int rc)
{
    if (rc < 0) {
        worker_conclude(FAILED, "%s failed: %s", what, complaint_or(opal_strerror(rc)));
    }
}

bool fabric_must_repeat(const char *call, int rc)
{
    if (OPAL_ERR_OUT_OF_RESOURCE == rc) {
        fabric_progress();
        return true;
    }
    fabric_require(call, rc);
    return false;
}

void fabric_barrier(void)
{
    worker_swap(&(share_t){.length = 0}, fabric_progress);
}

void fabric_close(void)
{
    const tri_counters_t counters = tri_component_counters(fabric.component);

    worker_enter(CLOSING);
    if (counters.connection_failures > 0) {
        worker_conclude(FAILED, "%s", complaint_or("a connection failed"));
    }
    while (fabric.component->module_count > 0) {
        mca_btl_base_module_t *btl = &fabric.component->modules[0]->btl;

        btl->btl_finalize(btl);
    }
    if (NULL != fabric.peer && '\0' != complaint[0]) {
        worker_conclude(FAILED, "%s", complaint);
    }
}
