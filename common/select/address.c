/* SPDX-License-Identifier: BSD-3-Clause */
/* Building, publishing and parsing a component's addresses. */
#include "select.h"

static size_t entry_length(size_t address_length)
{
    return sizeof(tri_address_entry_t) + tri_wire_align(address_length);
}

static void write_entry(tri_address_entry_t *entry, const tri_device_t *device)
{
    const tri_component_t *component = device->component;
    const tri_worker_t *worker = device->workers[0];
    const tri_caps_t *caps = &device->caps;

    *entry = (tri_address_entry_t){
        .network = caps->network,
        .bandwidth = device->bandwidth,
        .exclusivity = device->exclusivity,
        .max_packet = (uint32_t) caps->max_packet,
        .contexts = (uint8_t) caps->contexts,
        .context_mode = caps->context_mode,
        .has_atomics = tri_device_has_atomics(device),
        .offers_windows = NULL == component->reason_against_windows,
        .address_length = (uint16_t) worker->address_length,
        .probe_port = tri_device_answers_probes(device) ? component->oob->port : 0,
        .is_closed_to_tcp = device->is_closed_to_tcp,
        .resumes = device->resumes,
        .is_spare = device->is_spare,
        .needs_ob1 = component->needs_ob1,
        .max_rails = (uint8_t) component->settings.max_rails,
        .device_type = (uint8_t) caps->device_type,
        .host_only = caps->host_only,
        .ip = caps->ip,
        .keepalive = device->keepalive_address,
        .must_share = caps->must_share,
        .should_share = caps->should_share,
        .yields_to_tcp = tri_device_yields_to_tcp(device)};
    snprintf(entry->protocol, sizeof(entry->protocol), "%s", caps->protocol);
    memcpy(entry + 1, worker->address, worker->address_length);
}

static tri_status_t build_address_list(tri_address_list_t *addresses,
                                       const tri_component_t *component)
{
    size_t length = sizeof(tri_address_header_t);
    bool shares_memory = false;

    for (size_t i = 0; i < component->module_count; i++) {
        shares_memory |= 0 != component->devices[i]->caps.must_share;
        length += entry_length(component->devices[i]->workers[0]->address_length);
    }
    tri_address_header_t *header = calloc(1, length);
    if (NULL == header) {
        return TRI_FAILED;
    }
    *header = (tri_address_header_t){TRI_WIRE_VERSION, (uint32_t) component->module_count,
                                     component->token, component->runtime->host_id};
    if (NULL != component->rail_maps) {
        header->rail_maps = component->rail_maps->address;
    }
    if (shares_memory) {
        tri_isolation_read(header->isolation);
    }

    char *next = (char *) (header + 1);
    for (size_t i = 0; i < component->module_count; i++) {
        write_entry((tri_address_entry_t *) next, component->devices[i]);
        next += entry_length(component->devices[i]->workers[0]->address_length);
    }
    return tri_address_list_parse(addresses, header, length);
}

tri_status_t tri_addresses_publish(tri_component_t *component)
{
    tri_runtime_t *runtime = component->runtime;
    tri_address_list_t *addresses = calloc(1, sizeof(*addresses));

    component->addresses = addresses;
    if (NULL == addresses || TRI_OK != build_address_list(addresses, component)) {
        return TRI_FAILED;
    }
    return runtime->publish(runtime, component->address_key, addresses->bytes, addresses->length);
}

void tri_addresses_destroy(tri_component_t *component)
{
    if (NULL != component->addresses) {
        tri_address_list_release(component->addresses);
        free(component->addresses);
        component->addresses = NULL;
    }
}

static bool entry_is_valid(const tri_address_entry_t *entry, size_t available)
{
    return available >= sizeof(*entry) && entry->address_length <= TRI_ADDRESS_MAX
           && available >= entry_length(entry->address_length)
           && NULL != memchr(entry->protocol, '\0', sizeof(entry->protocol))
           && entry->device_type >= TRI_DEVICE_TCP && entry->device_type <= TRI_DEVICE_MEMORY
           && (0 == entry->ip.version || 4 == entry->ip.version || 6 == entry->ip.version);
}

tri_status_t tri_address_list_parse(tri_address_list_t *addresses, void *bytes, size_t length)
{
    size_t used = sizeof(addresses->header);

    *addresses = (tri_address_list_t){.bytes = bytes, .length = length};
    if (length < used) {
        return TRI_FAILED;
    }
    memcpy(&addresses->header, bytes, used);
    if (TRI_WIRE_VERSION != addresses->header.version
        || addresses->header.module_count > TRI_MAX_MODULES) {
        return TRI_FAILED;
    }
    for (size_t i = 0; i < addresses->header.module_count; i++) {
        addresses->entries[i] = (const tri_address_entry_t *) ((const char *) bytes + used);
        if (!entry_is_valid(addresses->entries[i], length - used)) {
            return TRI_FAILED;
        }
        used += entry_length(addresses->entries[i]->address_length);
    }
    return used == length ? TRI_OK : TRI_FAILED;
}

void tri_address_list_release(tri_address_list_t *addresses)
{
    free(addresses->bytes);
    *addresses = (tri_address_list_t){0};
}
