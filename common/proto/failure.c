/* SPDX-License-Identifier: BSD-3-Clause */
/* Explaining a failure to the user, and reporting it to the upper layer. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "stream.h"

enum {
    /* An exiting process closes its sockets one by one, so its keepalive port may outlast a link.
     */
    EXIT_WAIT_MS = 200,
    PROBE_INTERVAL_MS = 20,
    /* mpirun lets a second pass before it sends SIGTERM. */
    LAUNCHER_WAIT_MS = 3000,
};

/* ---- Finding the cause. Each of these returns the remedy, and puts what it finds before the
 * symptom in `cause`. ---- */

static void prepend(const char *finding, char *cause, size_t size)
{
    char *symptom = strdup(cause);

    if (NULL != symptom) {
        snprintf(cause, size, "%s (%s)", finding, symptom);
        free(symptom);
    }
}

static const char *blame_shortage(const tri_shortage_t *shortage, char *cause, size_t size)
{
    prepend(shortage->cause, cause, size);
    return shortage->remedy;
}

/* Returns the remedy, or NULL if nothing has run out. */
static const char *find_shortage(const tri_module_t *module, char *cause, size_t size)
{
    const bool is_enomem = tri_quotes_enomem(cause);
    const bool is_rdma = TRI_DEVICE_RDMA == module->caps.device_type;
    tri_shortage_t shortage;

    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        return blame_shortage(&shortage, cause, size);
    }
    if (!is_enomem && NULL == strstr(cause, "out of memory")) {
        return NULL;
    }
    if (tri_lacks_address_space(&shortage)
        || (is_enomem && is_rdma && tri_lacks_locked_memory(&shortage))) {
        return blame_shortage(&shortage, cause, size);
    }
    return TRI_FREE_MEMORY;
}

/* UCX's shared memory reports a lack of address space in words that name no shortage. A healthy job
 * may have little left too, so this is the last thing to check. */
static const char *unless_address_space_is_short(const char *remedy, char *cause, size_t size)
{
    tri_shortage_t shortage;

    if (tri_lacks_address_space(&shortage)) {
        return blame_shortage(&shortage, cause, size);
    }
    return remedy;
}

/* A signal would cut a single sleep short. */
static void sleep_ms(uint64_t duration)
{
    const uint64_t deadline = tri_now_ns() + duration * TRI_NS_PER_MS;

    for (uint64_t now; (now = tri_now_ns()) < deadline;) {
        (void) poll(NULL, 0, (int) ((deadline - now) / TRI_NS_PER_MS) + 1);
    }
}

static int probe_peer(const tri_module_t *module, const tri_socket_address_t *address,
                      size_t wait_ms)
{
    tri_probe_t probe = {.state = TRI_PROBE_FAILED};

    tri_probe_start(&probe, &module->device->keepalive_address.ip, address);
    if (TRI_PROBE_CONNECTING == probe.state) {
        (void) poll(&(struct pollfd){probe.socket, POLLOUT, 0}, 1, (int) wait_ms);
    }
    const tri_probe_state_t state = tri_probe_advance(&probe);
    tri_probe_close(&probe);
    return TRI_PROBE_CONNECTING == state ? EINPROGRESS : probe.error;
}

static bool peer_refuses_probes(const tri_module_t *module, const tri_socket_address_t *address)
{
    const size_t wait_ms = tri_min(EXIT_WAIT_MS, module->component->settings.peer_timeout_ms / 10);
    int result = probe_peer(module, address, wait_ms);

    for (size_t waited = 0; 0 == result && waited < wait_ms; waited += PROBE_INTERVAL_MS) {
        sleep_ms(PROBE_INTERVAL_MS);
        result = probe_peer(module, address, wait_ms);
    }
    return ECONNREFUSED == result;
}

/* If the peer has just ended, this waits a few seconds for the launcher to end us too. After an
 * MPI_Abort or a crash, the launcher's message is then the only one. Hold no lock. */
static const char *diagnose_stream(const tri_stream_t *stream, char *cause, size_t size)
{
    static const char check_peer[] = "look for the cause in that rank's output and its host's "
                                     "kernel log";
    static const char check_network[] = "check that the peer is still running, and the network "
                                        "between the two hosts";
    const tri_module_t *module = stream->context->module;
    const char *remedy = find_shortage(module, cause, size);

    if (NULL != remedy) {
        return remedy;
    }
    tri_context_lock(stream->context);
    const tri_keepalive_t keepalive = *tri_stream_keepalive(stream);
    tri_context_unlock(stream->context);

    if (0 == keepalive.address.port || !keepalive.is_reachable) {
        return unless_address_space_is_short(check_network, cause, size);
    }
    /* The failure detector has seen the end a tick ago or more, and the cause says so. */
    if (keepalive.refusals >= TRI_REFUSALS_TO_FAIL) {
        return check_peer;
    }
    /* Under ULFM the survivors go on, and must not be kept waiting. */
    if (module->component->runtime->has_ulfm || !peer_refuses_probes(module, &keepalive.address)) {
        return unless_address_space_is_short(check_network, cause, size);
    }
    sleep_ms(tri_min(LAUNCHER_WAIT_MS, module->component->settings.peer_timeout_ms / 2));
    prepend("its process has ended or has lost the device", cause, size);
    return check_peer;
}

/* ---- Ending the job ---- */

/* Open MPI 5 prints the callback's text as the name of the call that failed, and 4.1 uses it as a
 * format. So it gets only our name; the cause has been shown. */
static void call_error_callback(tri_module_t *module, opal_proc_t *peer)
{
    char name[MCA_BASE_MAX_COMPONENT_NAME_LEN + 32];

    snprintf(name, sizeof(name), "Trident's %s BTL", module->component->name);
    module->error_callback(&module->btl, MCA_BTL_ERROR_FLAGS_FATAL, peer, name);
}

static void end_job(const tri_component_t *component, const char *cause)
{
    tri_module_t *module = component->modules[0];

    /* Under ULFM the launcher ignores our request. For an error that names no peer, ob1 aborts. */
    if (component->runtime->has_ulfm && NULL != module->error_callback) {
        call_error_callback(module, NULL);
    }
    component->runtime->end_job(component->runtime, cause);
}

void tri_fatal_no_memory(const tri_component_t *component, const char *purpose)
{
    if (!component->is_closing) {
        tri_warn_no_memory(component, purpose);
        end_job(component, "out of memory");
    }
}

void tri_fatal_no_rdma(const tri_component_t *component, tri_name_t peer)
{
    char host[OPAL_MAXHOSTNAMELEN];

    tri_warn(component, component->devices[0]->caps.name,
             "compare what trident-info says on the two hosts, or unset require_rdma",
             "require_rdma is set, and no RDMA path leads to host %s",
             tri_peer_host(component, peer, host, sizeof(host)));
    end_job(component, "no RDMA path");
}

void tri_context_lacks_memory(tri_context_t *context, const char *purpose)
{
    if (TRI_CALLER_MPI == context->caller) {
        tri_fatal_no_memory(context->module->component, purpose);
    } else {
        context->lacked_memory_for = purpose;
    }
}

void tri_worker_lacks_memory(tri_worker_t *worker, const char *purpose)
{
    tri_context_lacks_memory(worker->context, purpose);
}

void tri_worker_fail_for_shortage(tri_worker_t *worker, const tri_shortage_t *shortage)
{
    tri_context_t *context = worker->context;
    tri_module_t *module = context->module;
    tri_runtime_t *runtime = module->component->runtime;

    if (module->component->is_closing || context->failed) {
        return;
    }
    /* The peer then waits for the launcher, and does not blame the network. */
    tri_oob_refuse(module->component->oob);
    tri_warn(module->component, module->caps.name, shortage->remedy,
             "rank %u cannot connect to a peer: %s", tri_name_rank(runtime->self), shortage->cause);
    runtime->end_job(runtime, shortage->cause);
    tri_context_fail(context, "%s" TRI_REMEDY "%s", shortage->cause, shortage->remedy);
}

/* ---- Contexts ---- */

const char *tri_context_failure(const tri_context_t *context)
{
    return NULL != context->failure ? context->failure : "the device failed";
}

static void fail_with_context(tri_stream_t *stream, TRI_UNUSED void *argument)
{
    tri_stream_fail(stream, "%s", tri_context_failure(stream->context));
}

/* For a context that has no stream to tell of its failure. */
static void explain_context_failure(const tri_context_t *context)
{
    const tri_module_t *module = context->module;
    char cause[TRI_MESSAGE_TEXT_MAX];

    if (!module->component->is_requested || module->component->is_closing) {
        return;
    }
    snprintf(cause, sizeof(cause), "%s", tri_context_failure(context));
    const char *remedy = tri_split_remedy(cause);
    if (NULL == remedy) {
        remedy = find_shortage(module, cause, sizeof(cause));
    }
    if (NULL == remedy) {
        remedy = unless_address_space_is_short(
            "check the device, the kernel's log and the memory left on this host", cause,
            sizeof(cause));
    }
    tri_warn(module->component, module->caps.name, remedy,
             "rank %u can no longer use the device: %s", tri_name_rank(context->self), cause);
}

static void TRI_PRINTF(2, 0)
    fail_context(tri_context_t *context, const char *format, va_list arguments)
{
    tri_assert_locked(context);
    if (context->failed) {
        return;
    }
    context->failure = tri_format_cause(format, arguments);
    context->failed = true;
    context->worker->has_failed = true;
    tri_streams_visit(context, fail_with_context, NULL);
    if (0 == context->index) {
        tri_oob_refuse(context->module->component->oob);
    }
    if (0 == context->stream_sets.count) {
        explain_context_failure(context);
    }
}

void tri_context_fail(tri_context_t *context, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fail_context(context, format, arguments);
    va_end(arguments);
}

void tri_worker_fail(tri_worker_t *worker, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fail_context(worker->context, format, arguments);
    va_end(arguments);
}

/* ---- Streams and operations ---- */

/* Whether some wait would outlast the failure. osc/rdma and the transport's library know nothing of
 * ULFM. */
static bool would_leave_a_wait(const tri_stream_t *stream)
{
    return stream->window_ops > 0
           || (NULL != stream->other_lane && stream->other_lane->window_ops > 0)
           || (stream->posted > 0 && stream->context->module->caps.completes_in_order);
}

static void report_stream_failure(const tri_stream_t *stream, bool ends_job)
{
    tri_module_t *module = stream->context->module;
    tri_runtime_t *runtime = module->component->runtime;
    const tri_name_t name = tri_peer_name(stream->peer);
    char cause[TRI_MESSAGE_TEXT_MAX];
    char host[OPAL_MAXHOSTNAMELEN];

    tri_context_lock(stream->context);
    tri_expand_prefix(module->component, tri_stream_failure(stream), cause);
    tri_context_unlock(stream->context);
    const char *remedy = tri_split_remedy(cause);
    if (NULL == remedy) {
        remedy = diagnose_stream(stream, cause, sizeof(cause));
    }
    tri_warn(module->component, module->caps.name, remedy,
             "rank %u lost its connection to rank %u on host %s: %s", tri_name_rank(runtime->self),
             tri_name_rank(name), tri_peer_host(module->component, name, host, sizeof(host)),
             cause);
    if (NULL != module->error_callback) {
        call_error_callback(module, runtime->find_proc(runtime, name));
    }
    /* The callback returns under ULFM. */
    if (NULL == module->error_callback || ends_job) {
        end_job(module->component, cause);
    }
}

static void find_new_failure(tri_stream_t *stream, void *found)
{
    if (stream->has_new_failure) {
        *(tri_stream_t **) found = stream;
    }
}

void tri_context_report_failures(tri_context_t *context)
{
    tri_process_t *process = context->module->component->process;

    while (context->new_failures > 0) {
        tri_stream_t *stream = NULL;

        tri_streams_visit(context, find_new_failure, &stream);
        tri_assert(NULL != stream);
        stream->has_new_failure = false;
        context->new_failures--;
        if (process->runtime->has_ulfm) {
            atomic_store(&tri_stream_proc(stream)->is_given_up, true);
            atomic_store(&process->procs.any_is_given_up, true);
        }
        const bool ends_job = would_leave_a_wait(stream);

        context->upcalls++;
        tri_context_unlock(context);
        report_stream_failure(stream, ends_job);
        tri_context_lock(context);
        context->upcalls--;
    }
}

void tri_rma_report_failure(const tri_rma_t *rma)
{
    const tri_stream_t *stream = rma->op.stream;
    tri_module_t *module = stream->context->module;
    const bool was_refused = OPAL_ERR_BAD_PARAM == rma->op.status;
    char cause[TRI_MESSAGE_TEXT_MAX];

    /* A stream that has failed has been reported already. */
    tri_context_lock(stream->context);
    const bool is_unreported = was_refused || TRI_STREAM_CLOSED == stream->state;
    tri_context_unlock(stream->context);

    snprintf(cause, sizeof(cause),
             "%s from rank %u failed at rank %u: the %zu bytes at %#" PRIx64 " are %s",
             tri_request_name(&rma->op.request), tri_name_rank(stream->context->self),
             tri_name_rank(tri_peer_name(stream->peer)), rma->transfer.size, rma->transfer.remote,
             was_refused ? "in none of its windows" : "out of reach");
    if (is_unreported) {
        tri_warn(module->component, module->caps.name,
                 "complete all access to memory before it is detached, its window is freed or "
                 "its owner finalizes",
                 "%s", cause);
    }
    /* Only ob1 sets the callback, and it has heard of a failed stream. */
    if (NULL != module->error_callback && is_unreported) {
        call_error_callback(module, NULL);
    } else {
        end_job(module->component, cause);
    }
}
