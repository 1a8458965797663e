/* SPDX-License-Identifier: BSD-3-Clause */
/* The side that plans the cases, orders them and reports. */
#ifndef MATRIX_CLIENT_H
#define MATRIX_CLIENT_H

#include "channel.h"
#include "library.h"
#include "options.h"

/* `junit` may be NULL. Sets the problem for any status but passed and failed. */
status_t client_run(const installation_t *installation, const options_t *options, channel_t *link,
                    FILE *junit, problem_t *problem);

#endif
