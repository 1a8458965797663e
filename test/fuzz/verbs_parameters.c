/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * btl_openib's parameters, among them its lists of queues, ports and subnets. They are refused
 * with one message, or else give a module whose packets fit its buffers.
 */
#include "../../btl_openib/filter.h"
#include "settings.h"
#include "verbs_device.h"

static void check_filters(const tri_ib_params_t *params)
{
    const tri_ip_t ip = {4, 24, {10, 1, 0, 1}};
    const bool includes = !tri_list_is_empty(params->if_include);
    tri_word_t absent;

    if (tri_ib_find_absent_device(params, "mlx5_0:1, mlx5_0:2", &absent)) {
        CHECK(absent.length > 0 && !tri_word_is(absent, "mlx5_0"));
    } else {
        CHECK(!includes || tri_ib_port_is_allowed(params, "mlx5_0", 1)
              || tri_ib_port_is_allowed(params, "mlx5_0", 2));
    }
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
