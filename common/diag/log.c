/* SPDX-License-Identifier: BSD-3-Clause */
/* The one form in which we tell users that something is wrong: host, device, cause and remedy. */
#include "diag.h"

#include "opal/util/output.h"

enum { CAUSE_MAX = 768 };

void tri_expand_prefix(const tri_component_t *component, const char *text, char *expanded)
{
    static const char placeholder[] = "btl_*_";
    const char *found = strstr(text, placeholder);
    size_t used = 0;

    while (NULL != found && used < TRI_MESSAGE_TEXT_MAX) {
        used += (size_t) snprintf(expanded + used, TRI_MESSAGE_TEXT_MAX - used, "%.*sbtl_%s_",
                                  (int) (found - text), text, component->name);
        text = found + strlen(placeholder);
        found = strstr(text, placeholder);
    }
    if (used < TRI_MESSAGE_TEXT_MAX) {
        snprintf(expanded + used, TRI_MESSAGE_TEXT_MAX - used, "%s", text);
    }
}

static void compose_message(char *message, const tri_component_t *component, const char *device,
                            const char *cause, const char *remedy)
{
    char text[2 * TRI_MESSAGE_TEXT_MAX];

    snprintf(text, sizeof(text),
             "Trident's %s BTL has a problem.\n"
             "  Host:   %s\n"
             "  Device: %s\n"
             "  Cause:  %s\n"
             "  Remedy: %s\n",
             component->name, component->runtime->hostname, NULL != device ? device : "none opened",
             cause, remedy);
    tri_expand_prefix(component, text, message);
}

void tri_warn(const tri_component_t *component, const char *device, const char *remedy,
              const char *cause, ...)
{
    char text[CAUSE_MAX];
    char message[TRI_MESSAGE_TEXT_MAX];
    va_list arguments;

    va_start(arguments, cause);
    vsnprintf(text, sizeof(text), cause, arguments);
    va_end(arguments);
    compose_message(message, component, device, text, remedy);
    component->runtime->show(component->runtime, message);
}

void tri_warn_no_memory(const tri_component_t *component, const char *purpose)
{
    const char *device = component->devices[0]->caps.name;
    const unsigned rank = tri_name_rank(component->runtime->self);
    tri_shortage_t shortage;

    if (tri_lacks_address_space(&shortage)) {
        tri_warn(component, device, shortage.remedy, "rank %u is out of memory for %s: %s", rank,
                 purpose, shortage.cause);
        return;
    }
    tri_warn(component, device, TRI_FREE_MEMORY ", or raise the locked-memory limit (ulimit -l)",
             "rank %u is out of memory for %s", rank, purpose);
}

/* Passes the skip reason to the verbose output, and through the runtime to the job's report or a
 * tool. */
static void report_skip(const tri_component_t *component, tri_skip_severity_t severity,
                        const char *device, const char *cause, const char *remedy)
{
    tri_runtime_t *runtime = component->runtime;
    char expanded_cause[TRI_MESSAGE_TEXT_MAX];
    char expanded_remedy[TRI_MESSAGE_TEXT_MAX];
    tri_skip_reason_t reason = {component->name, device, expanded_cause, NULL,
                                TRI_SKIP_BAD_SETTING == severity};

    tri_expand_prefix(component, cause, expanded_cause);
    if (NULL != remedy) {
        tri_expand_prefix(component, remedy, expanded_remedy);
        reason.remedy = expanded_remedy;
    }
    tri_verbose(component, TRI_VERBOSE_DEVICES, "passing over %s: %s",
                NULL != device ? device : "a choice", expanded_cause);
    if (NULL != runtime->device_skipped) {
        runtime->device_skipped(runtime, &reason);
    }
}

static bool replaces_skip_message(const tri_component_t *component, tri_skip_severity_t severity)
{
    if (TRI_SKIP_BAD_SETTING == severity) {
        return !component->has_bad_setting;
    }
    return TRI_SKIP_BY_CHOICE != severity && '\0' == component->skip_message[0];
}

void tri_skip_device(tri_component_t *component, tri_skip_severity_t severity, const char *device,
                     const char *remedy, const char *cause, ...)
{
    char text[CAUSE_MAX];
    va_list arguments;

    tri_assert((TRI_SKIP_BY_CHOICE == severity) == (NULL == remedy));
    va_start(arguments, cause);
    vsnprintf(text, sizeof(text), cause, arguments);
    va_end(arguments);
    report_skip(component, severity, device, text, remedy);
    if (replaces_skip_message(component, severity)) {
        compose_message(component->skip_message, component, device, text, remedy);
    }
    if (TRI_SKIP_ERROR == severity) {
        component->has_device_error = true;
    } else if (TRI_SKIP_BAD_SETTING == severity) {
        component->has_bad_setting = true;
    }
}

bool tri_skip_for_shortage(tri_component_t *component, tri_start_needs_t needs)
{
    tri_shortage_t shortage;

    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_OPEN, &shortage)
        || (TRI_NEEDS_THREAD == needs && tri_lacks_thread_stack(&shortage))
        || tri_lacks_address_space(&shortage)) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL, shortage.remedy, "%s", shortage.cause);
        return true;
    }
    return false;
}

void tri_show_skip_message(const tri_component_t *component)
{
    if ('\0' != component->skip_message[0]
        && (component->is_requested || component->has_bad_setting)) {
        component->runtime->show(component->runtime, component->skip_message);
    }
}

void tri_verbose(const tri_component_t *component, tri_verbosity_t level, const char *format, ...)
{
    char text[TRI_MESSAGE_TEXT_MAX];
    va_list arguments;

    if (component->settings.verbose >= level) {
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        opal_output(0, "btl %s, rank %u: %s", component->name,
                    tri_name_rank(component->runtime->self), text);
    }
}

const char *tri_peer_host(const tri_component_t *component, tri_name_t peer, char *host,
                          size_t size)
{
    opal_proc_t *proc = component->runtime->find_proc(component->runtime, peer);

    snprintf(host, size, "unknown");
    if (NULL != proc) {
        tri_proc_hostname(proc, host, size);
    }
    return host;
}

const char *tri_split_remedy(char *cause)
{
    char *separator = strstr(cause, TRI_REMEDY);

    if (NULL == separator) {
        return NULL;
    }
    *separator = '\0';
    return separator + strlen(TRI_REMEDY);
}

char *tri_format_cause(const char *format, va_list arguments)
{
    char cause[CAUSE_MAX];

    vsnprintf(cause, sizeof(cause), format, arguments);
    return strdup(cause);
}
