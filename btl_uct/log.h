/* SPDX-License-Identifier: BSD-3-Clause */
/* UCX prints its own errors. Where we can say it better, or should say nothing, we catch them. */
#ifndef TRI_UCT_LOG_H
#define TRI_UCT_LOG_H

#include <stdatomic.h>
#include <ucs/type/status.h>

typedef struct tri_uct_log {
    char first_error[320];
} tri_uct_log_t;

/* UCX's own thread accepts TCP connections. On an error it logs that, and stops listening. */
extern atomic_bool tri_uct_accept_has_failed;

/* Calls nest. Catching works only in between. */
void tri_uct_log_retain(void);
void tri_uct_log_release(void);

/* Catches the warnings and errors of this thread's calls, until called with NULL. */
void tri_uct_log_catch(tri_uct_log_t *log);

/* What UCX would have printed, or else the status in words. */
const char *tri_uct_log_cause(const tri_uct_log_t *log, ucs_status_t status);

#endif
