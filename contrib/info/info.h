/* SPDX-License-Identifier: BSD-3-Clause */
/* What trident-info finds out about this host. */
#ifndef INFO_H
#define INFO_H

#include "opal/mca/common/trident/transport.h"
#include "trident_transports.h"

enum { COMPONENT_COUNT = TRI_TRANSPORT_COUNT, FINDINGS_MAX = 128, TRAPS_MAX = 32, TEXT_MAX = 1024 };

enum { RANKS_MAX = 1024 };

typedef enum status {
    STATUS_USABLE,
    STATUS_UNUSABLE,
    STATUS_BAD_INPUT,
    STATUS_CANNOT_RUN
} status_t;

typedef struct assignment {
    unsigned rank;
    bool is_first; /* of the rank's cards, so it takes the small messages */
    char card[64];
} assignment_t;

typedef struct finding {
    char device[128]; /* empty if it concerns them all */
    char cause[TEXT_MAX];
    char remedy[TEXT_MAX]; /* empty where nothing is wrong */
    bool is_bad_setting;
} finding_t;

/* A module that opened. */
typedef struct path {
    tri_caps_t caps;
    bool sends;
    uint32_t exclusivity;
    size_t eager_limit;
    tri_queue_sizes_t queue_sizes;
    size_t memory; /* Trident's own, for the peers asked about */
} path_t;

typedef struct component {
    const char *plain_name;
    char name[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1]; /* empty if it was not built */
    bool is_hidden;                                 /* Open MPI would load another in its place */
    bool requires_rdma;
    size_t path_count;
    path_t paths[TRI_MAX_MODULES];
    size_t finding_count;
    finding_t findings[FINDINGS_MAX];
    size_t assignment_count; /* 0 unless there are several cards to choose from */
    assignment_t assignments[2 * RANKS_MAX];
} component_t;

typedef struct info {
    char host[OPAL_MAXHOSTNAMELEN];
    size_t peers; /* 0 if no sizes were asked for */
    size_t ranks; /* on this host; 0 for one on each core */
    component_t components[COMPONENT_COUNT];
    size_t trap_count;
    finding_t traps[TRAPS_MAX];
    const component_t *best; /* NULL if none can run */
    const path_t *best_path;
    char command[256];
} info_t;

/* examine.c. Opens the devices in a child, so the info must be in shared memory. */
void examine(info_t *info, component_t *component, unsigned seconds);
void load_what_a_job_loads_first(void);

/* ranks.c. The first needs OPAL's topology, and returns what tri_runtime_t's list_bindings does. */
char **bind_ranks_in_order(size_t ranks);
void add_assignment(component_t *component, unsigned rank, const char *card);
void write_ranks_as_text(const component_t *component, FILE *out);
void write_ranks_as_json(const component_t *component, FILE *out);

/* traps.c. The first marks the hidden components, and the second needs the best one. */
void find_hidden_components(info_t *info);
void find_traps(info_t *info);
bool lacks_required_rdma(const info_t *info);

/* Whether this value of the btl parameter lets the component run, under either of its names. */
bool btl_allows(const char *list, const component_t *component);

void write_text(const info_t *info, FILE *out);
void write_json(const info_t *info, FILE *out);

/* Each component's libraries get so many seconds. */
void write_bundle(const info_t *info, unsigned seconds, FILE *out);

#endif
