/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * btl_openib's parameters, among them its lists of queues, ports and subnets. They are refused
 * with one message, or else give a module whose packets fit its buffers.
 */
#include "../../btl_openib/filter.h"
#include "settings.h"
#include "verbs_device.h"

static void check_ports(const tri_ib_params_t *params)
{
    static const char name[] = "mlx5_0:1";
    tri_selector_t selector = tri_ib_selector(&world.ranks[0].component, params);
    tri_candidate_t port = {.device_type = TRI_DEVICE_RDMA};
    const bool is_allowed = tri_list_is_empty(params->if_include)
                                ? !tri_list_names(params->if_exclude, name, ":")
                                : tri_list_names(params->if_include, name, ":");

    if (!tri_selector_start(&selector)) {
        return;
    }
    memcpy(port.names[TRI_FILTER_DEVICE], name, sizeof(name));
    tri_selector_add(&selector, &port, sizeof(port));
    CHECK(tri_selector_apply(&selector) && is_allowed == selector.first->is_usable);
    tri_selector_explain(&selector);
    tri_selector_release(&selector);
}

static void check_filters(const tri_ib_params_t *params)
{
    const tri_ip_t ip = {4, 24, {10, 1, 0, 1}};

    check_ports(params);
    CHECK(tri_ib_address_is_allowed(params, &ip) || !tri_list_is_empty(params->ipaddr_include)
          || !tri_list_is_empty(params->ipaddr_exclude));
}

static void open_with(const tri_ib_params_t *params)
{
    const device_config_t config = {params, .has_srq = true};

    fuzz_prepare(1);
    if (world_start(0, device_open_modules, &config)) {
        const tri_ib_module_t *module = tri_ib_module_of(tri_module_of(btl_of(0))->device);
        const tri_caps_t *caps = &module->core.caps;

        CHECK(TRI_PACKET_OVERHEAD < caps->lane_packet && caps->lane_packet <= caps->max_packet);
        CHECK(caps->max_packet < module->classes[TRI_LANE_BULK].buffer_size);
        CHECK(0 == caps->max_packet % TRI_WIRE_ALIGN && 0 == caps->lane_packet % TRI_WIRE_ALIGN);
        check_filters(params);
    } else {
        CHECK_EQUAL(world.ranks[0].shown, 1);
    }
    fuzz_finish();
}

void fuzz_one(const uint8_t *data, size_t size)
{
    tri_ib_params_t params;

    (void) settings_open(data, size);
    if (settings_read(tri_ib_param_table, &params)) {
        open_with(&params);
    }
    settings_close();
}

void fuzz_make_seeds(void)
{
    static const char *const lines[] = {
        "btl_x_receive_queues=P,128,256,192,128:S,2k,0x40:X,65536,16",
        "btl_x_ipaddr_include=10.1.0.0/16, fd00::/8",
        "btl_x_ipaddr_exclude=10.1.0.1",
        "btl_x_if_include=mlx5_0:1,MLX5_0",
        "btl_x_cpc_include=rdmacm,udcm\nbtl_x_gid_index=3",
    };

    settings_seed(tri_ib_param_table);
    for (size_t i = 0; i < tri_count_of(lines); i++) {
        seed_bytes(lines[i], strlen(lines[i]));
        seed_save("list");
    }
}
