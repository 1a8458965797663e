/* SPDX-License-Identifier: BSD-3-Clause */
#include "report.h"

#include <inttypes.h>

#include "../live/diagnosis.h"
#include "../util/text.h"
#include "instance.h"
#include "opal/util/output.h"
#include "peer.h"

enum { TEXT_MAX = 768, MESSAGE_MAX = 1024 };

static void expand_prefix(const tri_instance_t *instance, const char *text, char *message)
{
    static const char placeholder[] = "btl_*_";
    size_t used = 0;

    for (const char *found; used < MESSAGE_MAX && NULL != (found = strstr(text, placeholder));) {
        used += (size_t) snprintf(message + used, MESSAGE_MAX - used, "%.*sbtl_%s_",
                                  (int) (found - text), text, tri_instance_name(instance));
        text = found + strlen(placeholder);
    }
    if (used < MESSAGE_MAX) {
        snprintf(message + used, MESSAGE_MAX - used, "%s", text);
    }
}

static void TRI_PRINTF(5, 0)
    compose(char *message, const tri_instance_t *instance, const char *device, const char *remedy,
            const char *format, va_list arguments)
{
    char cause[TEXT_MAX];
    char text[2 * MESSAGE_MAX];

    vsnprintf(cause, sizeof(cause), format, arguments);
    snprintf(text, sizeof(text),
             "Trident's %s BTL has a problem.\n"
             "  Host:   %s\n"
             "  Device: %s\n"
             "  Cause:  %s\n"
             "  Remedy: %s\n",
             tri_instance_name(instance), instance->directory->hostname,
             NULL != device ? device : "none opened", cause, remedy);
    expand_prefix(instance, text, message);
}

void tri_report(const tri_instance_t *instance, const char *device, const char *remedy,
                const char *cause, ...)
{
    char message[MESSAGE_MAX];
    va_list arguments;

    va_start(arguments, cause);
    compose(message, instance, device, remedy, cause, arguments);
    va_end(arguments);
    instance->directory->show(instance->directory, message);
}

void tri_report_no_memory(const tri_instance_t *instance, const char *purpose)
{
    tri_report(instance, instance->modules[0]->caps.device,
               "free some memory on this host, or raise the locked-memory limit (ulimit -l)",
               "rank %u is out of memory for %s", tri_name_rank(instance->directory->self),
               purpose);
}

/* Open MPI 5 prints the callback's text as the name of the call that failed, and 4.1 uses it as a
 * format. So it gets only our name; the cause has been shown. */
static void call_error_callback(tri_module_t *module, opal_proc_t *peer)
{
    char name[MCA_BASE_MAX_COMPONENT_NAME_LEN + 32];

    snprintf(name, sizeof(name), "Trident's %s BTL", tri_instance_name(module->instance));
    module->error_callback(&module->btl, MCA_BTL_ERROR_FLAGS_FATAL, peer, name);
}

static void end_job(const tri_instance_t *instance, char *cause)
{
    tri_module_t *module = instance->modules[0];

    /* Under ULFM the launcher ignores our request. For an error that names no peer, ob1 aborts. */
    if (instance->directory->cancels_for_lost_peers && NULL != module->error_callback) {
        call_error_callback(module, NULL);
    }
    instance->directory->end_job(instance->directory, cause);
}

void tri_end_for_memory(const tri_instance_t *instance, const char *purpose)
{
    if (!instance->closing) {
        tri_report_no_memory(instance, purpose);
        end_job(instance, (char[]){"out of memory"});
    }
}

static void TRI_PRINTF(4, 0) note(const tri_instance_t *instance, const char *device,
                                  const char *remedy, const char *format, va_list arguments)
{
    tri_directory_t *directory = instance->directory;
    char text[TEXT_MAX];
    char cause[MESSAGE_MAX];
    char advice[MESSAGE_MAX];

    vsnprintf(text, sizeof(text), format, arguments);
    expand_prefix(instance, text, cause);
    expand_prefix(instance, NULL != remedy ? remedy : "", advice);
    tri_verbose(instance, TRI_VERBOSE_DEVICES, "passing over %s: %s",
                NULL != device ? device : "a choice", cause);
    if (NULL != directory->note) {
        directory->note(directory, &(tri_omission_t){tri_instance_name(instance), device, cause,
                                                     NULL != remedy ? advice : NULL});
    }
}

void tri_pass_over(const tri_instance_t *instance, const char *device, const char *cause, ...)
{
    va_list arguments;

    va_start(arguments, cause);
    note(instance, device, NULL, cause, arguments);
    va_end(arguments);
}

void tri_obstacle(tri_instance_t *instance, const char *device, const char *remedy,
                  const char *cause, ...)
{
    _Static_assert(sizeof(instance->obstacle) >= MESSAGE_MAX, "an obstacle holds a message");
    va_list arguments;

    va_start(arguments, cause);
    note(instance, device, remedy, cause, arguments);
    va_end(arguments);
    if ('\0' == instance->obstacle[0]) {
        va_start(arguments, cause);
        compose(instance->obstacle, instance, device, remedy, cause, arguments);
        va_end(arguments);
    }
}

bool tri_medium_is_allowed(tri_instance_t *instance, tri_medium_t medium, const char *device)
{
    if (TRI_MEDIUM_TCP != medium || !instance->settings.require_rdma) {
        return true;
    }
    tri_obstacle(instance, device, "bring up an RDMA device, or unset require_rdma",
                 "it runs on the kernel's sockets, and require_rdma is set");
    return false;
}

void tri_end_for_rdma(const tri_instance_t *instance, tri_name_t peer)
{
    char host[OPAL_MAXHOSTNAMELEN];

    tri_report(instance, instance->modules[0]->caps.device,
               "compare what trident-info says on the two hosts, or unset require_rdma",
               "require_rdma is set, and no RDMA path leads to host %s",
               tri_peer_host(instance, peer, host, sizeof(host)));
    end_job(instance, (char[]){"no RDMA path"});
}

void tri_bad_setting(tri_instance_t *instance, const char *remedy, const char *cause, ...)
{
    va_list arguments;

    va_start(arguments, cause);
    note(instance, NULL, remedy, cause, arguments);
    va_end(arguments);
    if (!instance->obstacle_is_users) {
        va_start(arguments, cause);
        compose(instance->obstacle, instance, NULL, remedy, cause, arguments);
        va_end(arguments);
        instance->obstacle_is_users = true;
    }
}

bool tri_only_one_list(tri_instance_t *instance, const char *what, const char *include,
                       const char *exclude)
{
    if (tri_list_is_empty(include) || tri_list_is_empty(exclude)) {
        return true;
    }
    tri_bad_setting(instance, "set only one of the two",
                    "btl_*_%s_include is \"%s\" and btl_*_%s_exclude is \"%s\"", what, include,
                    what, exclude);
    return false;
}

void tri_report_obstacle(const tri_instance_t *instance)
{
    if ('\0' != instance->obstacle[0] && (instance->requested || instance->obstacle_is_users)) {
        instance->directory->show(instance->directory, instance->obstacle);
    }
}

void tri_verbose(const tri_instance_t *instance, tri_verbosity_t level, const char *format, ...)
{
    char text[MESSAGE_MAX];
    va_list arguments;

    if (instance->settings.verbose >= level) {
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        opal_output(0, "btl %s, rank %u: %s", tri_instance_name(instance),
                    tri_name_rank(instance->directory->self), text);
    }
}

/* Cuts off and returns what follows TRI_REMEDY in the cause, or else returns NULL. */
static const char *split_remedy(char *cause)
{
    char *separator = strstr(cause, TRI_REMEDY);

    if (NULL == separator) {
        return NULL;
    }
    *separator = '\0';
    return separator + strlen(TRI_REMEDY);
}

void tri_report_context_failure(const tri_context_t *context)
{
    const tri_module_t *module = context->module;
    char cause[TEXT_MAX];

    snprintf(cause, sizeof(cause), "%s", tri_context_failure(context));
    const char *remedy = split_remedy(cause);
    if (NULL == remedy) {
        remedy = tri_diagnose_context_failure(context, cause, sizeof(cause));
    }
    if (module->instance->requested && !module->instance->closing) {
        tri_report(module->instance, module->caps.device, remedy,
                   "rank %u can no longer use the device: %s",
                   tri_name_rank(module->instance->directory->self), cause);
    }
}

const char *tri_peer_host(const tri_instance_t *instance, tri_name_t peer, char *host, size_t size)
{
    opal_proc_t *proc = instance->directory->find_proc(instance->directory, peer);

    snprintf(host, size, "unknown");
    if (NULL != proc) {
        tri_proc_hostname(proc, host, size);
    }
    return host;
}

void tri_report_conn_failure(const tri_conn_t *conn, bool ends_job)
{
    tri_module_t *module = conn->context->module;
    tri_directory_t *directory = module->instance->directory;
    const tri_name_t name = tri_peer_name(conn->peer);
    char cause[MESSAGE_MAX];
    char host[OPAL_MAXHOSTNAMELEN];

    expand_prefix(module->instance, tri_conn_failure(conn), cause);
    const char *remedy = split_remedy(cause);
    if (NULL == remedy) {
        remedy = tri_diagnose_conn_failure(conn, cause, sizeof(cause));
    }
    tri_report(module->instance, module->caps.device, remedy,
               "rank %u lost its connection to rank %u on host %s: %s",
               tri_name_rank(directory->self), tri_name_rank(name),
               tri_peer_host(module->instance, name, host, sizeof(host)), cause);
    if (NULL != module->error_callback) {
        call_error_callback(module, directory->find_proc(directory, name));
    }
    /* The callback returns under ULFM. */
    if (NULL == module->error_callback || ends_job) {
        end_job(module->instance, cause);
    }
}

void tri_report_failed_access(const tri_rma_t *rma)
{
    tri_module_t *module = rma->op.conn->context->module;
    tri_directory_t *directory = module->instance->directory;
    const bool was_refused = OPAL_ERR_BAD_PARAM == rma->op.status;
    tri_context_lock(rma->op.conn->context);
    const bool is_news = was_refused || TRI_CONN_LEFT == rma->op.conn->state;
    tri_context_unlock(rma->op.conn->context);

    char cause[TEXT_MAX];

    snprintf(cause, sizeof(cause),
             "%s from rank %u failed at rank %u: the %zu bytes at %#" PRIx64 " are %s",
             tri_op_name(&rma->op), tri_name_rank(directory->self),
             tri_name_rank(tri_peer_name(rma->op.conn->peer)), rma->size, rma->remote,
             was_refused ? "in none of its windows" : "out of reach");
    if (is_news) {
        tri_report(module->instance, module->caps.device,
                   "complete all access to memory before it is detached, its window is freed or "
                   "its owner finalizes",
                   "%s", cause);
    }
    /* Only ob1 sets the callback, and it has heard of a lost connection. */
    if (NULL != module->error_callback && is_news) {
        call_error_callback(module, NULL);
    } else {
        end_job(module->instance, cause);
    }
}

char *tri_format_cause(const char *format, va_list arguments)
{
    char cause[TEXT_MAX];
    vsnprintf(cause, sizeof(cause), format, arguments);
    return strdup(cause);
}
