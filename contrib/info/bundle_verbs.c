/* SPDX-License-Identifier: BSD-3-Clause */
/* The limits that verbs devices report. UCT's RDMA transports meet the same ones. */
#include <errno.h>
#include <infiniband/verbs.h>

#include "bundle.h"

#define WRITE_FIELD(attributes, field) \
    fprintf(out, "  %s %llu\n", #field, (unsigned long long) (attributes).field)

static void write_port(void *library, struct ibv_context *verbs, uint8_t number, FILE *out)
{
    /* The header's macro of this name passes the same structure to this call. */
    int (*query_port)(struct ibv_context *, uint8_t, void *) = find_call(library, "ibv_query_port");
    struct ibv_port_attr port = {0};

    if (0 != query_port(verbs, number, &port)) {
        fprintf(out, "  port %u cannot be queried\n", number);
        return;
    }
    fprintf(out,
            "  port %u: state %d, link_layer %u, active_mtu %d, active_speed %u, active_width %u, "
            "max_msg_sz %u, gid_tbl_len %d, pkey_tbl_len %u, lmc %u\n",
            number, port.state, port.link_layer, 128 << port.active_mtu, port.active_speed,
            port.active_width, port.max_msg_sz, port.gid_tbl_len, port.pkey_tbl_len, port.lmc);
}

static void write_device(void *library, struct ibv_context *verbs, FILE *out)
{
    struct ibv_device_attr device;

    if (0 != LIBRARY_CALL(library, ibv_query_device)(verbs, &device)) {
        fputs("  cannot be queried\n", out);
        return;
    }
    write_line(out, "  firmware %s, vendor %#x, part %u, device_cap_flags %#x", device.fw_ver,
               device.vendor_id, device.vendor_part_id, device.device_cap_flags);
    WRITE_FIELD(device, max_qp);
    WRITE_FIELD(device, max_qp_wr);
    WRITE_FIELD(device, max_sge);
    WRITE_FIELD(device, max_sge_rd);
    WRITE_FIELD(device, max_cq);
    WRITE_FIELD(device, max_cqe);
    WRITE_FIELD(device, max_mr);
    WRITE_FIELD(device, max_mr_size);
    WRITE_FIELD(device, max_srq);
    WRITE_FIELD(device, max_srq_wr);
    WRITE_FIELD(device, max_qp_rd_atom);
    WRITE_FIELD(device, max_qp_init_rd_atom);
    WRITE_FIELD(device, atomic_cap);
    for (unsigned number = 1; number <= device.phys_port_cnt; number++) {
        write_port(library, verbs, (uint8_t) number, out);
    }
}

void write_verbs_limits(void *library, FILE *out)
{
    struct ibv_device **(*list_devices)(int *) = find_call(library, "ibv_get_device_list");
    int count = 0;
    struct ibv_device **list = list_devices(&count);

    if (NULL == list || 0 == count) {
        fputs("libibverbs lists no device\n", out);
    }
    for (int i = 0; NULL != list && i < count; i++) {
        write_line(out, "%s", list[i]->name);

        struct ibv_context *verbs = LIBRARY_CALL(library, ibv_open_device)(list[i]);
        if (NULL == verbs) {
            write_line(out, "  cannot be opened: %s", strerror(errno));
            continue;
        }
        write_device(library, verbs, out);
        (void) LIBRARY_CALL(library, ibv_close_device)(verbs);
    }
    if (NULL != list) {
        LIBRARY_CALL(library, ibv_free_device_list)(list);
    }
}
