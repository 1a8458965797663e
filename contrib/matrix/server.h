/* SPDX-License-Identifier: BSD-3-Clause */
/* The side that takes orders. */
#ifndef MATRIX_SERVER_H
#define MATRIX_SERVER_H

#include "channel.h"
#include "library.h"
#include "options.h"

/* Serves one client to the end. False if it never said hello. The link's fault tells of the rest.
 */
bool server_serve(const installation_t *installation, channel_t *link);

/* Listens, and serves one client after another. */
status_t server_run(const installation_t *installation, const options_t *options,
                    problem_t *problem);

#endif
