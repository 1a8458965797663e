/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The bundle's settings. Open MPI and the libraries keep a job's keys among their variables, and a
 * site may keep anything there. So a value is written only if its name is listed here or is ours.
 */
#include <unistd.h>

#include "bundle.h"
#include "opal/mca/common/trident/util/text.h"
#include "opal/util/argv.h"

static const char library_prefixes[] = "FI_,UCX_,PSM2_,PSM3_,HFI_,MLX5_,RDMAV_,IBV_";

static const char harmless_variables[] =
    "FI_PROVIDER,FI_LOG_LEVEL,FI_UNIVERSE_SIZE,FI_MR_CACHE_MONITOR,FI_MR_CACHE_MAX_COUNT,"
    "FI_MR_CACHE_MAX_SIZE,FI_HMEM,FI_VERBS_IFACE,FI_TCP_IFACE,FI_OFI_RXM_BUFFER_SIZE,"
    "FI_OFI_RXM_USE_SRX,FI_EFA_USE_DEVICE_RDMA,FI_EFA_FORK_SAFE,FI_EFA_ENABLE_SHM_TRANSFER,"
    "FI_CXI_DEFAULT_CQ_SIZE,FI_CXI_RX_MATCH_MODE,FI_CXI_DEVICE_NAME,FI_OPX_HFI_SELECT,"
    "FI_SHM_DISABLE_CMA,UCX_TLS,UCX_NET_DEVICES,UCX_LOG_LEVEL,UCX_MEM_EVENTS,UCX_IB_GID_INDEX,"
    "UCX_IB_SL,UCX_IB_TRAFFIC_CLASS,UCX_IB_PCI_RELAXED_ORDERING,UCX_RC_RETRY_COUNT,UCX_RC_TIMEOUT,"
    "UCX_POSIX_USE_PROC_LINK,PSM3_NIC,PSM3_HAL,PSM3_RDMA,PSM3_MULTIRAIL,PSM2_MULTIRAIL,HFI_UNIT,"
    "MLX5_SINGLE_THREADED,RDMAV_FORK_SAFE,RDMAV_HUGEPAGES_SAFE,IBV_FORK_SAFE";

/* The tool sets these for itself. */
static const char own_variables[] = "UCX_VFS_ENABLE,HFI_NO_BACKTRACE";

static bool is_of_a_library(const char *variable)
{
    const char *prefixes = library_prefixes;

    for (tri_word_t prefix; tri_list_next(&prefixes, ',', &prefix);) {
        if (0 == strncmp(variable, prefix.start, prefix.length)) {
            return true;
        }
    }
    return false;
}

void write_environment(FILE *out)
{
    for (char **variable = environ; NULL != *variable; variable++) {
        const tri_word_t name = {*variable, strcspn(*variable, "=")};

        if (!is_of_a_library(*variable) || tri_list_has(own_variables, ',', name)) {
            continue;
        }
        if (tri_list_has(harmless_variables, ',', name)) {
            write_line(out, "%s", *variable);
        } else {
            write_line(out, "%.*s is set; its value is left out", (int) name.length, name.start);
        }
    }
}

/* MCA gives the value and where it was set. */
static void write_parameter(int index, FILE *out)
{
    char **lines = NULL;

    if (OPAL_SUCCESS == mca_base_var_dump(index, &lines, MCA_BASE_VAR_DUMP_SIMPLE)) {
        write_line(out, "%s", lines[0]);
        opal_argv_free(lines);
    }
}

void write_job_parameters(FILE *out)
{
    static const char *const names[] = {"btl",
                                        "pml",
                                        "mtl",
                                        "osc",
                                        "osc_rdma_btls",
                                        "btl_tcp_if_include",
                                        "btl_tcp_if_exclude",
                                        "mpi_leave_pinned",
                                        "mca_base_component_path"};
    /* MCA keeps the addresses of the values. */
    static char *values[tri_count_of(names)];

    for (size_t i = 0; i < tri_count_of(names); i++) {
        int index;

        if (OPAL_SUCCESS != mca_base_var_find_by_name(names[i], &index)) {
            index = mca_base_var_register("opal", names[i], NULL, NULL, "",
                                          MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_9,
                                          MCA_BASE_VAR_SCOPE_READONLY, &values[i]);
        }
        write_parameter(index, out);
    }
}

void write_parameters_of(const component_t *component, FILE *out)
{
    char prefix[sizeof(component->name) + 8];

    snprintf(prefix, sizeof(prefix), "btl_%s_", component->name);
    for (int index = 0; index < mca_base_var_get_count(); index++) {
        const mca_base_var_t *variable;

        if (OPAL_SUCCESS == mca_base_var_get(index, &variable)
            && 0 == strncmp(variable->mbv_full_name, prefix, strlen(prefix))) {
            write_parameter(index, out);
        }
    }
}
