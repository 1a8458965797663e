/* SPDX-License-Identifier: BSD-3-Clause */
/* What trident-fabric measures, and what it makes of that. */
#ifndef FABRIC_H
#define FABRIC_H

#include "opal/mca/common/trident/btl/btl.h"

enum {
    HOSTS_MAX = 512,
    DEVICES_MAX = 64, /* of one host; the last name is for a rail that is missing */
    RAILS_MAX = 64,   /* names in the whole job */
    NAME_SIZE = 80,
};

typedef enum status { STATUS_SOUND, STATUS_OUTLIERS, STATUS_BAD_INPUT, STATUS_CANNOT_RUN } status_t;

typedef struct options {
    double seconds;   /* for each latency and each bandwidth */
    double timeout;   /* for an answer */
    double tolerance; /* how many times worse than typical makes an outlier */
    double rails;     /* that each pair must have */
    const char *heat_map;
    bool json;
    bool help;
} options_t;

typedef enum outcome { MEASURED, NO_PATH, NO_ANSWER, DAMAGED, OUTCOMES } outcome_t;

/* One direction between two hosts, on one rail. Hosts publish these. */
typedef struct link {
    uint16_t from;
    uint16_t to;
    uint8_t rail; /* among its host's devices, and once gathered among the job's rails */
    uint8_t outcome;
    uint8_t is_outlier;
    uint8_t reserved;
    float latency_us;
    float megabytes_per_s;
} link_t;

/* A host's links, and the names of its devices. */
typedef struct host_results {
    char devices[DEVICES_MAX][NAME_SIZE];
    uint64_t unused_devices; /* a bit for each that is a rail to no host */
    uint32_t link_count;
    link_t links[];
} host_results_t;

/* The devices of one name on all hosts. */
typedef struct rail {
    char name[NAME_SIZE];
    size_t link_count;
    size_t measured_count;
    size_t unused_count; /* hosts where it is a rail to no other */
    size_t first_unused; /* of those */
    double latency_us;   /* typical */
    double megabytes_per_s;
} rail_t;

enum { OTHER_HOSTS = -1 };

/* One end may be OTHER_HOSTS, if nearly all links of the other are bad. */
typedef struct finding {
    int from;
    int to;
    size_t bad_count;
    size_t link_count;
    const link_t *worst;
} finding_t;

typedef struct fabric {
    size_t host_count;
    char hosts[HOSTS_MAX][OPAL_MAXHOSTNAMELEN];
    size_t rail_count;
    rail_t rails[RAILS_MAX];
    size_t link_count;
    link_t *links;
    size_t finding_count;
    finding_t *findings;
} fabric_t;

/* options.c. Writes the cause and the remedy if it fails. */
extern const char usage[];
bool options_read(options_t *options, int argc, char **argv, char *problem, size_t size);

/* ---- job.c: the hosts talk through the launcher alone, so no bad link can stop them ---- */

/* Has MPI_Init start Trident on every device, and no other BTL. */
void job_prepare(const options_t *options);

unsigned job_rank(void);
opal_proc_t *job_proc(unsigned rank);

/* Ends the job with a message. */
__attribute__((noreturn)) void TRI_PRINTF(1, 2) job_abort(const char *format, ...);
void *job_allocate(size_t count, size_t size);

/* Waits for every host, and makes the call meanwhile. */
void job_barrier(void (*poll)(void));

/* Collective. Fills in the first host's rails and links. */
void job_gather(const host_results_t *own, fabric_t *fabric, void (*poll)(void));

/* ---- measure.c ---- */

/* Takes the modules that reach other hosts. */
void measure_open(const options_t *given);

/* Collective. The caller frees the results. */
host_results_t *measure_all_pairs(size_t host_count);
void measure_poll(void);
void measure_close(void);

/* ---- outliers.c ---- */

void sort_figures(float *figures, size_t count);
void find_outliers(fabric_t *fabric, double tolerance);

/* How many times worse than is typical of its rail. */
double latency_ratio(const fabric_t *fabric, const link_t *link);
double bandwidth_ratio(const fabric_t *fabric, const link_t *link);

/* ---- report.c and heat_map.c ---- */

const char *outcome_name(outcome_t outcome);
void write_text(const fabric_t *fabric, FILE *out);
void write_json(const fabric_t *fabric, FILE *out);
void write_heat_map(const fabric_t *fabric, double tolerance, FILE *out);

#endif
