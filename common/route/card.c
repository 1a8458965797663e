/* SPDX-License-Identifier: BSD-3-Clause */
#include "card.h"

#include "../core/context.h"
#include "../core/instance.h"
#include "../core/module.h"
#include "btl_tcp.h"
#include "isolation.h"

static size_t entry_length(size_t address_length)
{
    return sizeof(tri_card_entry_t) + tri_wire_align(address_length);
}

static void write_entry(tri_card_entry_t *entry, const tri_module_t *module, uint16_t probe_port)
{
    const tri_caps_t *caps = &module->caps;

    *entry = (tri_card_entry_t){.network = caps->network,
                                .bandwidth = module->btl.btl_bandwidth,
                                .exclusivity = module->exclusivity,
                                .max_packet = (uint32_t) caps->max_packet,
                                .contexts = (uint8_t) caps->contexts,
                                .context_form = caps->context_form,
                                .has_atomics = tri_module_has_atomics(module),
                                .offers_windows = NULL == module->instance->osc.objection,
                                .address_length = (uint16_t) module->context->address_length,
                                .probe_port = probe_port,
                                .medium = (uint8_t) caps->medium,
                                .host_only = caps->host_only,
                                .ip = caps->ip,
                                .beacon = module->beacon.address,
                                .must_share = caps->must_share,
                                .should_share = caps->should_share,
                                .yields_to_tcp = tri_btl_tcp_is_preferred(module)};
    snprintf(entry->protocol, sizeof(entry->protocol), "%s", caps->protocol);
    memcpy(entry + 1, module->context->address, module->context->address_length);
}

bool tri_card_build(tri_card_t *card, const tri_instance_t *instance)
{
    size_t length = sizeof(tri_card_header_t);
    bool shares_memory = false;

    for (size_t i = 0; i < instance->module_count; i++) {
        shares_memory |= 0 != instance->modules[i]->caps.must_share;
        length += entry_length(instance->modules[i]->context->address_length);
    }
    tri_card_header_t *header = calloc(1, length);
    if (NULL == header) {
        return false;
    }
    *header = (tri_card_header_t){TRI_WIRE_VERSION, (uint32_t) instance->module_count,
                                  instance->token, instance->directory->host_id};
    if (shares_memory) {
        tri_isolation_read(header->isolation);
    }

    char *next = (char *) (header + 1);
    for (size_t i = 0; i < instance->module_count; i++) {
        write_entry((tri_card_entry_t *) next, instance->modules[i],
                    instance->prober.listeners[i].port);
        next += entry_length(instance->modules[i]->context->address_length);
    }
    return tri_card_parse(card, header, length);
}

static bool entry_is_valid(const tri_card_entry_t *entry, size_t available)
{
    return available >= sizeof(*entry) && entry->address_length <= TRI_ADDRESS_MAX
           && available >= entry_length(entry->address_length)
           && NULL != memchr(entry->protocol, '\0', sizeof(entry->protocol))
           && entry->medium >= TRI_MEDIUM_TCP && entry->medium <= TRI_MEDIUM_MEMORY
           && (0 == entry->ip.version || 4 == entry->ip.version || 6 == entry->ip.version);
}

bool tri_card_parse(tri_card_t *card, void *bytes, size_t length)
{
    size_t used = sizeof(card->header);

    *card = (tri_card_t){.bytes = bytes, .length = length};
    if (length < used) {
        return false;
    }
    memcpy(&card->header, bytes, used);
    if (TRI_WIRE_VERSION != card->header.version || card->header.module_count > TRI_MAX_MODULES) {
        return false;
    }
    for (size_t i = 0; i < card->header.module_count; i++) {
        card->entries[i] = (const tri_card_entry_t *) ((const char *) bytes + used);
        if (!entry_is_valid(card->entries[i], length - used)) {
            return false;
        }
        used += entry_length(card->entries[i]->address_length);
    }
    return used == length;
}

void tri_card_release(tri_card_t *card)
{
    free(card->bytes);
    *card = (tri_card_t){0};
}
