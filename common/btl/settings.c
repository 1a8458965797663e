/* SPDX-License-Identifier: BSD-3-Clause */
/* The parameters that every component has, and those of other components that concern us. */
#include "../util/text.h"
#include "btl.h"
#include "names.h"
#include "trident_transports.h"

#define SETTING(field) offsetof(tri_settings_t, field)
#define MESSAGE_MIN 512
#define MESSAGE_MAX (4 * TRI_MIB)
#define HOUR_MS 3600000

static const mca_base_var_enum_value_t flag_names[] = {
    {MCA_BTL_FLAGS_SEND, "send"},
    {MCA_BTL_FLAGS_PUT, "put"},
    {MCA_BTL_FLAGS_GET, "get"},
    {MCA_BTL_FLAGS_SEND_INPLACE, "inplace"},
    {MCA_BTL_FLAGS_NEED_ACK, "need-ack"},
    {MCA_BTL_FLAGS_NEED_CSUM, "need-csum"},
    {MCA_BTL_FLAGS_HETEROGENEOUS_RDMA, "hetero-rdma"},
    {MCA_BTL_FLAGS_ATOMIC_OPS, "atomics"},
    {MCA_BTL_FLAGS_ATOMIC_FOPS, "fetching-atomics"},
    {MCA_BTL_FLAGS_SIGNALED, "signaled"},
    {MCA_BTL_FLAGS_SINGLE_ADD_PROCS, "static"},
    {MCA_BTL_FLAGS_FAILOVER_SUPPORT, "failover"},
    {MCA_BTL_FLAGS_RDMA_FLUSH, "rdma-flush"},
    /* Only some series name these. */
    {0x400, "cuda-put"},
    {0x800, "cuda-get"},
    {0x1000, "cuda-async-send"},
    {0x2000, "cuda-async-recv"},
    {0x400, "accelerator-put"},
    {0x800, "accelerator-get"},
    {0x1000, "accelerator-async-send"},
    {0x2000, "accelerator-async-recv"},
    {0, NULL},
};

const tri_param_t tri_settings_params[] = {
    {"verbose", SETTING(verbose), TRI_PARAM_NUMBER, 3,
     "1 prints the devices used and passed over; 2 and above also each connection", .max = 100,
     .takes_boolean = true},
    {"report", SETTING(report), TRI_PARAM_BOOL, 2,
     "Print the job's paths, traffic and connections at finalize. Set for one component, it holds "
     "for all",
     .preset = false},
    {"require_rdma", SETTING(require_rdma), TRI_PARAM_BOOL, 2,
     "End the job if a host has no RDMA device or no RDMA path to another, rather than use "
     "TCP. Set for one component, it holds for all",
     .preset = false},
    {"eager_limit", SETTING(eager_limit), TRI_PARAM_NUMBER, 4,
     "Largest message sent without a rendezvous, in bytes, header included (0: by transport)",
     .min = 128, .max = MESSAGE_MAX},
    {"rndv_eager_limit", SETTING(rndv_eager_limit), TRI_PARAM_NUMBER, 4,
     "Bytes of data in the first fragment of a rendezvous (0: the eager limit, or a fragment if "
     "that is less)",
     .max = MESSAGE_MAX},
    {"max_send_size", SETTING(max_send_size), TRI_PARAM_NUMBER, 4,
     "Largest fragment of a message that is copied in pieces, in bytes (0: by transport). The "
     "larger of this and eager_limit sizes the receive buffers, and must be the same on all ranks",
     .min = MESSAGE_MIN, .max = MESSAGE_MAX},
    {"rdma_pipeline_send_length", SETTING(rdma_pipeline_send_length), TRI_PARAM_NUMBER, 4,
     "Bytes of a pipelined message that are sent while the rest is registered (0: the eager limit)",
     .max = SIZE_MAX / 2},
    {"rdma_pipeline_frag_size", SETTING(rdma_pipeline_frag_size), TRI_PARAM_NUMBER, 4,
     "Largest put of a pipelined message, in bytes (0: 4 MiB)", .max = SIZE_MAX},
    {"min_rdma_pipeline_size", SETTING(min_rdma_pipeline_size), TRI_PARAM_NUMBER, 4,
     "Smallest message that is pipelined by puts, in bytes (0: the sum of eager_limit and "
     "rdma_pipeline_send_length)",
     .max = SIZE_MAX},
    {"min_rdma_size", SETTING(min_rdma_size), TRI_PARAM_NUMBER, 4,
     "Smallest message that goes by put or get rather than in fragments, in bytes (0: the eager "
     "limit, where the device has either; on TCP with the progress thread, none)",
     .max = SIZE_MAX / 2},
    {"put_limit", SETTING(put_limit), TRI_PARAM_NUMBER, 4,
     "Largest put, in bytes (0: the transport's limit, at most 1 GiB)", .max = SIZE_MAX},
    {"get_limit", SETTING(get_limit), TRI_PARAM_NUMBER, 4,
     "Largest get, in bytes (0: the transport's limit, at most 1 GiB)", .max = SIZE_MAX},
    {"put_alignment", SETTING(ignored), TRI_PARAM_NUMBER, 9,
     "Has no effect: puts need no alignment", .max = SIZE_MAX},
    {"get_alignment", SETTING(ignored), TRI_PARAM_NUMBER, 9,
     "Has no effect: gets need no alignment", .max = SIZE_MAX},
    {"exclusivity", SETTING(exclusivity), TRI_PARAM_NUMBER, 7,
     "The BTL with the highest exclusivity carries a peer's messages (0: 256 for TCP, 1280 for "
     "RDMA and 2048 for memory, plus 1 for uct and 2 for openib, plus 15 for efa, cxi, opx, psm2 "
     "and a large job's DC)",
     .max = UINT32_MAX},
    {"latency", SETTING(latency), TRI_PARAM_NUMBER, 5,
     "Latency that ob1 assumes, in microseconds (0: by transport)", .max = UINT32_MAX},
    {"bandwidth", SETTING(bandwidth), TRI_PARAM_NUMBER, 5,
     "Bandwidth that ob1 assumes, in Mbit/s (0: the link's)", .max = INT32_MAX},
    {"flags", SETTING(flags), TRI_PARAM_FLAGS, 5,
     "Operations to offer: a list or sum of send (1), put (2), get (4) and inplace (8). Put with "
     "get brings atomics, and without send leaves messages to any other BTL that reaches the peer. "
     "Other BTL flags have no effect",
     MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_SEND_INPLACE, .choices = flag_names},
    {"software_rma", SETTING(software_rma), TRI_PARAM_BOOL, 5,
     "Carry put, get and atomics over messages even where the transport has RDMA", .preset = false},
    {"accelerator_rdma", SETTING(accelerator_rdma), TRI_PARAM_BOOL, 5,
     "Register GPU memory for RDMA where the device can (0: always copy it through the host)",
     .preset = true},
    {"software_atomics", SETTING(software_atomics), TRI_PARAM_BOOL, 5,
     "Leave atomics to the target's CPU even where the device has them", .preset = false},
    {"progress_thread", SETTING(progress_thread), TRI_PARAM_BOOL, 3,
     "Move messages and serve one-sided operations from a thread while this rank is outside MPI",
     .preset = false},
    {"num_contexts_per_module", SETTING(contexts), TRI_PARAM_NUMBER, 3,
     "Sets of queues that threads may use side by side, 16 at most (0: one for each core that the "
     "rank may use, up to 8, under MPI_THREAD_MULTIPLE, and otherwise one)",
     .max = 1024},
    {"coalesce_limit", SETTING(coalesce_limit), TRI_PARAM_NUMBER, 4,
     "Largest message that may share a packet with others, in bytes, headers included "
     "(0: never coalesce)",
     16 * TRI_KIB + 64, .max = MESSAGE_MAX},
    {"coalesce_gap", SETTING(coalesce_gap_us), TRI_PARAM_NUMBER, 5,
     "Microseconds within which a message must follow another to be held so that they share a "
     "packet. From 1000 up, messages are held for that long whether or not it pays",
     50, .max = 1000000},
    {"max_inboxes", SETTING(max_inboxes), TRI_PARAM_NUMBER, 5,
     "Most peers on this host that get a fast box, a shared-memory ring for their small messages, "
     "where the transport can share memory",
     32, .max = 65536},
    {"bounce_wait", SETTING(bounce_wait_us), TRI_PARAM_NUMBER, 6,
     "Microseconds for which the receiver of a large message within this host waits for the sender "
     "to copy each next piece into shared memory, before it reads the rest itself (0: never ask)",
     5, .max = 10000000},
    {"handover_window", SETTING(handover_window), TRI_PARAM_NUMBER, 6,
     "Send window: unacknowledged bytes that a path delivers without further polling by the "
     "sender. "
     "Sends beyond this are buffered, or complete when the receiver has caught up. The default is "
     "what a new Linux "
     "TCP connection takes",
     80 * TRI_KIB, .max = 256 * TRI_MIB},
    {"buffer_limit", SETTING(buffer_limit), TRI_PARAM_NUMBER, 5,
     "Bytes of eager messages, headers included, that may be complete at the sender while one peer "
     "has yet to take them (0: only handover_window)",
     2 * TRI_MIB, .max = 64 * TRI_MIB},
    {"probe_timeout", SETTING(probe_timeout_ms), TRI_PARAM_NUMBER, 5,
     "Milliseconds to wait for any interface of a peer with several to answer a probe, before "
     "btl/tcp gets the peer. Without btl/tcp, failover waits for up to peer_timeout "
     "(0: send no probes and choose by subnet)",
     10000, .max = HOUR_MS},
    {"peer_timeout", SETTING(peer_timeout_ms), TRI_PARAM_NUMBER, 3,
     "Milliseconds for which a peer may be out of reach before that is an error; a peer that "
     "computes is never taken for dead (0: leave it to the transport)",
     30000, .max = (size_t) 24 * HOUR_MS},
    {"failover", SETTING(failover), TRI_PARAM_BOOL, 3,
     "Replace a failed link, on the same rail or another, and send again what it lost. False, or a "
     "peer_timeout of 0, makes a failed link an error",
     .preset = true},
    {"max_connections", SETTING(max_connections), TRI_PARAM_NUMBER, 4,
     "Most peers with open links, for each device and context. Idle links close to make room (0: "
     "from the device's limit and the ranks on the host)",
     .max = UINT32_MAX},
    {"max_rails", SETTING(max_rails), TRI_PARAM_NUMBER, 4,
     "Most rails that carry a peer's large messages, and most cards that a rank takes as its own. "
     "Small messages keep to one",
     4, .min = 1, .max = TRI_MAX_MODULES},
    {"port_min", SETTING(port_min), TRI_PARAM_NUMBER, 2,
     "First TCP port on which Trident and its libraries may listen (0: btl_tcp_port_min_v4 if that "
     "is set, otherwise any port). Set for one component, it holds for all that are loaded",
     .max = UINT16_MAX},
    {"port_range", SETTING(port_range), TRI_PARAM_NUMBER, 2,
     "Number of TCP ports from port_min on (0: btl_tcp_port_range_v4 if port_min is not set "
     "either, otherwise up to 65535)",
     .max = UINT16_MAX + 1},
    {"drain_timeout", SETTING(drain_timeout_ms), TRI_PARAM_NUMBER, 6,
     "Milliseconds that finalize waits for peers to take what was sent to them", 10000,
     .max = HOUR_MS},
    {0},
};

void tri_settings_set_defaults(tri_settings_t *settings)
{
    tri_params_set_defaults(tri_settings_params, settings);
}

enum { NAME_LENGTH_MAX = 128 };

/* A mistyped value counts as true, so that a job does not silently run without require_rdma. */
static bool is_enabled(const char *name)
{
    char *value = tri_user_value(name);
    const bool result = NULL != value && tri_word_of(value).length > 0
                        && !tri_list_has("0,f,false,n,no,off,disabled", ',', tri_word_of(value));

    free(value);
    return result;
}

/* Our other components need not be loaded. Each has its plain name, its second name, and the prefix
 * of the registrar's component. */
static bool is_enabled_for_any(const tri_registrar_t *registrar, const char *parameter)
{
    static const char *const components[] = {TRI_TRANSPORT_NAMES};
    const char *own_name = registrar->component->mca_component_name;
    char own_prefix[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1];
    const char *const prefixes[] = {"", TRI_SECOND_PREFIX, own_prefix};

    snprintf(own_prefix, sizeof(own_prefix), "%.*s",
             (int) (strlen(own_name) - strlen(registrar->plain_name)), own_name);
    for (size_t i = 0; i < tri_count_of(prefixes); i++) {
        for (size_t j = 0; j < tri_count_of(components); j++) {
            char name[NAME_LENGTH_MAX];

            snprintf(name, sizeof(name), "btl_%s%s_%s", prefixes[i], components[j], parameter);
            if (is_enabled(name)) {
                return true;
            }
        }
    }
    return false;
}

static bool reorders_btls(const tri_registrar_t *registrar)
{
    static const char *const names[] = {"btl_base_include", "btl_base_exclude",
                                        "btl_sm_exclusivity", "btl_vader_exclusivity"};

    for (size_t i = 0; i < tri_count_of(names); i++) {
        char *value = tri_user_value(names[i]);

        if (NULL != value) {
            free(value);
            return true;
        }
    }
    return is_enabled_for_any(registrar, "exclusivity");
}

tri_job_options_t tri_job_options_read(const tri_registrar_t *registrar)
{
    char *osc = tri_user_value("osc");
    char *pml = tri_user_value("pml");
    const tri_job_options_t options = {
        .needs_rdma = !TRI_OSC_CAN_SEND && NULL != osc && tri_word_is(tri_word_of(osc), "rdma"),
        .allows_pt2pt = !TRI_OSC_CAN_SEND && tri_selection_allows(osc, "pt2pt"),
        .allows_ob1 = tri_selection_allows(pml, "ob1"),
        .ob1_uses_all_rdma = is_enabled("pml_ob1_use_all_rdma"),
        .reorders_btls = reorders_btls(registrar),
        .report = is_enabled_for_any(registrar, "report"),
        .require_rdma = is_enabled_for_any(registrar, "require_rdma")};

    free(osc);
    free(pml);
    return options;
}

const char *tri_reason_against_windows(const tri_job_options_t *options, bool is_requested)
{
    if (options->ob1_uses_all_rdma) {
        return "pml_ob1_use_all_rdma is set";
    }
    /* osc/rdma of 4.1.4 gets some accumulates wrong, so we move a job from osc/pt2pt to it only if
     * the user names us. */
    return options->allows_pt2pt && !is_requested ? "osc/pt2pt may serve, and we are not named"
                                                  : NULL;
}
