/* SPDX-License-Identifier: BSD-3-Clause */
/* An input of NAME=VALUE lines, read as the user's MCA parameters for a component named x. */
#ifndef FUZZ_SETTINGS_H
#define FUZZ_SETTINGS_H

#include "harness.h"
#include "opal/mca/common/trident/btl/btl.h"

/* Puts the lines in the environment. They and the text values last until settings_close. */
const tri_registrar_t *settings_open(const uint8_t *data, size_t size);
void settings_close(void);

/* Reads a table's values, and checks that each is in its range. False if one was refused. */
bool settings_read(const tri_param_t *table, void *values);

/* Saves a seed for each of the table's parameters. */
void settings_seed(const tri_param_t *table);

#endif
