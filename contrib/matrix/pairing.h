/* SPDX-License-Identifier: BSD-3-Clause */
/* Which of the client's offers the user wants, and which of the server's each one meets. */
#ifndef MATRIX_PAIRING_H
#define MATRIX_PAIRING_H

#include "inventory.h"
#include "options.h"

/* A name that matches nothing is a slip, and must not pass for a smaller matrix. */
bool pairing_check_names(const options_t *options, const inventory_t inventories[SIDE_COUNT],
                         problem_t *problem);

bool pairing_wants(const options_t *options, const offer_t *offer);

/* Sets the order's offer and device. Returns the device's name, "any", or "" if there is none. */
const char *pairing_find(const options_t *options, const match_t *match, const inventory_t *server,
                         order_t *order);

#endif
