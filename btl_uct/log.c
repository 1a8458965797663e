/* SPDX-License-Identifier: BSD-3-Clause */
#include "opal/mca/common/trident/util/base.h"

#include <stdio.h>
#include <ucs/debug/log_def.h>

#include "log.h"

/* UCX has one list of handlers for the process. */
static unsigned users;
static _Thread_local tri_uct_log_t *catching;

atomic_bool tri_uct_accept_has_failed;

static void TRI_PRINTF(1, 0) watch_for_failed_accept(const char *format, va_list arguments)
{
    char text[64];
    va_list copy;

    va_copy(copy, arguments);
    vsnprintf(text, sizeof(text), format, copy);
    va_end(copy);
    if (NULL != strstr(text, "accept()")) {
        atomic_store(&tri_uct_accept_has_failed, true);
    }
}

static ucs_log_func_rc_t TRI_PRINTF(6, 0)
    handle(TRI_UNUSED const char *file, TRI_UNUSED unsigned line, TRI_UNUSED const char *function,
           ucs_log_level_t level, const ucs_log_component_config_t *config, const char *format,
           va_list arguments)
{
    if (UCS_LOG_LEVEL_ERROR == level) {
        watch_for_failed_accept(format, arguments);
    }
    /* Someone who has raised UCX_LOG_LEVEL wants to see it all. */
    if (NULL == catching || UCS_LOG_LEVEL_FATAL == level
        || config->log_level > UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    if (UCS_LOG_LEVEL_ERROR == level && '\0' == catching->first_error[0]) {
        vsnprintf(catching->first_error, sizeof(catching->first_error), format, arguments);
        catching->first_error[strcspn(catching->first_error, "\n")] = '\0';
    }
    return UCS_LOG_FUNC_RC_STOP;
}

void tri_uct_log_retain(void)
{
    if (0 == users++) {
        ucs_log_push_handler(handle);
    }
}

void tri_uct_log_release(void)
{
    if (0 == --users) {
        ucs_log_pop_handler();
    }
}

void tri_uct_log_catch(tri_uct_log_t *log)
{
    catching = log;
    if (NULL != log) {
        log->first_error[0] = '\0';
    }
}

const char *tri_uct_log_cause(const tri_uct_log_t *log, ucs_status_t status)
{
    return '\0' != log->first_error[0] ? log->first_error : ucs_status_string(status);
}
