/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of UCX's that we change, unless the environment has them. */
#include "btl_uct.h"
#include "opal/mca/common/trident/rma/memlock.h"

/* What a verbs interface locks with our settings, and with UCX's own and room to grow. */
#define TUNED_LOCKED (4 * TRI_MIB)
#define UNTUNED_LOCKED (128 * TRI_MIB)

typedef struct tuning {
    const char *prefix;
    const char *name;
    const char *value;
} tuning_t;

/* An older verbs domain has a cache of its own, which would hold on to what ours evicts. */
static const tuning_t domain_tunings[] = {{"IB_", "REG_METHODS", "direct"}, {0}};

/* Room for 64 KiB behind the headers; and a connect that blocks would hide a dead link. */
static const tuning_t tcp_tunings[] = {
    {"TCP_", "RX_SEG_SIZE", "65k"}, {"TCP_", "CONN_NB", "y"}, {0}};

/* Room for 32 KiB, below which a rendezvous shows in the latency. With half as many buffers in the
 * queue and few spare, they take what UCX's own settings do. */
static const tuning_t shared_memory_tunings[] = {
    {"MM_", "SEG_SIZE", "33024"}, {"MM_", "FIFO_SIZE", "128"}, {"MM_", "RX_BUFS_GROW", "136"}, {0}};

/* These fit TUNED_LOCKED. With so few send buffers, each must come back at once. */
static const tuning_t little_memory_tunings[] = {
    {"IB_", "RX_QUEUE_LEN", "128"},
    {"IB_", "RX_BUFS_GROW", "64"},
    {"IB_", "TX_BUFS_GROW", "64"},
    {"IB_", "TX_MAX_BUFS", "192"},
    {"IB_", "ALLOC", "mmap,heap"},
    {"RC_", "TX_CQ_MODERATION", "1"},
    {0},
};

/* UCX takes a setting under the prefix of any layer that the transport is built from. */
static const char *const tcp_layers[] = {"", "TCP_", NULL};
static const char *const shared_memory_layers[] = {"", "MM_", "POSIX_", "SYSV_", "XPMEM_", NULL};
static const char *const verbs_layers[] = {"",          "IB_",      "RC_",      "RC_VERBS_",
                                           "RC_MLX5_",  "DC_",      "DC_MLX5_", "UD_",
                                           "UD_VERBS_", "UD_MLX5_", NULL};

static bool is_in_environment(const char *const *layers, const char *name)
{
    for (; NULL != *layers; layers++) {
        char variable[64];

        snprintf(variable, sizeof(variable), "UCX_%s%s", *layers, name);
        if (NULL != getenv(variable)) {
            return true;
        }
    }
    return false;
}

/* Releases differ on whether a name has its prefix. One that the config lacks changes nothing. */
static void apply(void *config, const char *const *layers, const tuning_t *tunings)
{
    for (const tuning_t *tuning = tunings; NULL != tuning->name; tuning++) {
        char name[64];

        snprintf(name, sizeof(name), "%s%s", tuning->prefix, tuning->name);
        if (!is_in_environment(layers, tuning->name)
            && UCS_OK != uct_config_modify(config, name, tuning->value)) {
            (void) uct_config_modify(config, tuning->name, tuning->value);
        }
    }
}

static bool has_little_memory(void)
{
    return tri_memlock_limit() < 2 * UNTUNED_LOCKED;
}

size_t tri_uct_locked_memory(void)
{
    return has_little_memory() ? TUNED_LOCKED : UNTUNED_LOCKED;
}

void tri_uct_tune_domain(uct_md_config_t *config)
{
    apply(config, verbs_layers, domain_tunings);
}

void tri_uct_tune_iface(uct_iface_config_t *config, const tri_uct_resource_t *resource)
{
    const tri_medium_t medium = resource->medium;

    if (TRI_MEDIUM_TCP == medium) {
        apply(config, tcp_layers, tcp_tunings);
    } else if (TRI_MEDIUM_MEMORY == medium && (resource->domain_flags & UCT_MD_FLAG_RKEY_PTR)) {
        apply(config, shared_memory_layers, shared_memory_tunings);
    } else if (TRI_MEDIUM_RDMA == medium && has_little_memory()) {
        apply(config, verbs_layers, little_memory_tunings);
    }
}
