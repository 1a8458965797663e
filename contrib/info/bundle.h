/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of the file for a bug report. Each reads only what it names. */
#ifndef BUNDLE_H
#define BUNDLE_H

#include "info.h"

/* bundle.c. Writes a line, with any control character in it replaced. */
void write_line(FILE *out, const char *format, ...) TRI_PRINTF(2, 3);

/* bundle_host.c */
void write_versions(FILE *out);
void write_loaded_libraries(FILE *out);
void write_host_limits(FILE *out);
void write_kernel_devices(FILE *out);

/* bundle_settings.c */
void write_environment(FILE *out);
void write_job_parameters(FILE *out);
void write_parameters_of(const component_t *component, FILE *out);

/* What each library says of its devices, whether or not Trident could open them. `library` is a
 * handle of the transport, through which its own library's calls are found. */
void write_verbs_limits(void *library, FILE *out);
void write_fabric_limits(void *library, FILE *out);

/* Finds the call that the transport itself would be bound to. */
void *find_call(void *library, const char *name);

#define LIBRARY_CALL(library, name) ((__typeof__(&(name))) find_call(library, #name))

#endif
