/* SPDX-License-Identifier: BSD-3-Clause */
/* Which of a provider's domains to open. */
#include "btl_ofi.h"

#include "opal/mca/common/trident/route/tcp_filter.h"
#include "opal/mca/common/trident/util/text.h"

enum { DOMAINS_MAX = 64, LIST_MAX = 400 };

typedef struct domain {
    const struct fi_info *info;
    bool has_ip;
    tri_interface_t interface;
} domain_t;

typedef struct domains {
    size_t count;
    bool is_narrowed_by_tcp; /* btl/tcp's lists left one out */
    domain_t all[DOMAINS_MAX];
} domains_t;

bool tri_ofi_interface_of(const struct fi_info *info, tri_interface_t *interface)
{
    const bool is_socket = FI_SOCKADDR == info->addr_format || FI_SOCKADDR_IN == info->addr_format
                           || FI_SOCKADDR_IN6 == info->addr_format;
    return tri_interface_of(is_socket ? info->src_addr : NULL, interface);
}

static bool is_allowed(const tri_ofi_params_t *params, const struct fi_info *info)
{
    const tri_word_t name = tri_word_of(info->domain_attr->name);

    if (TRI_MEDIUM_MEMORY == tri_ofi_medium(info)) {
        return true;
    }
    return tri_list_is_empty(params->domain_include)
               ? !tri_list_has(params->domain_exclude, ',', name)
               : tri_list_has(params->domain_include, ',', name);
}

/* A domain on the kernel's sockets is named after its interface. */
static const char *tcp_objection(const tri_ofi_params_t *params, const struct fi_info *info)
{
    if (TRI_MEDIUM_TCP != tri_ofi_medium(info) || !tri_list_is_empty(params->domain_include)) {
        return NULL;
    }
    return tri_tcp_filter_objection(info->domain_attr->name);
}

static bool same_domain(const domain_t *a, const domain_t *b)
{
    return 0 == strcmp(a->info->domain_attr->name, b->info->domain_attr->name);
}

static bool same_fabric(const domain_t *a, const domain_t *b)
{
    return 0 == strcmp(a->info->fabric_attr->name, b->info->fabric_attr->name);
}

/* Providers list a domain once for each variant of their attributes, the best first. */
static bool is_first_variant(const struct fi_info *list, const domain_t *domain)
{
    for (; list != domain->info; list = list->next) {
        const domain_t other = {.info = list};

        if (0 == strcmp(list->fabric_attr->prov_name, domain->info->fabric_attr->prov_name)
            && same_domain(&other, domain) && same_fabric(&other, domain)) {
            return false;
        }
    }
    return true;
}

static void pass_over(const tri_instance_t *instance, const domain_t *domain, const char *cause)
{
    char name[128];

    tri_ofi_device_name(domain->info, name, sizeof(name));
    tri_pass_over(instance, name, "%s", cause);
}

static void collect(domains_t *domains, const tri_instance_t *instance,
                    const tri_ofi_params_t *params, const struct fi_info *list,
                    const char *provider)
{
    domains->count = 0;
    domains->is_narrowed_by_tcp = false;
    for (const struct fi_info *info = list; NULL != info && domains->count < DOMAINS_MAX;
         info = info->next) {
        domain_t next = {.info = info};

        if (0 != strcmp(info->fabric_attr->prov_name, provider) || !is_first_variant(list, &next)) {
            continue;
        }
        if (!is_allowed(params, info)) {
            pass_over(instance, &next,
                      tri_list_is_empty(params->domain_include)
                          ? "btl_*_domain_exclude leaves it out"
                          : "btl_*_domain_include leaves it out");
            continue;
        }
        const char *objection = tcp_objection(params, info);
        if (NULL != objection) {
            pass_over(instance, &next, objection);
            domains->is_narrowed_by_tcp = true;
            continue;
        }
        next.has_ip = tri_ofi_interface_of(info, &next.interface);
        if (!next.interface.has_carrier) {
            pass_over(instance, &next, "its link is down");
        } else if (!next.interface.is_link_local) {
            domains->all[domains->count++] = next;
        }
    }
}

/* Every endpoint costs progress a poll. Any interface serves a host's own ranks, so loopback is
 * needed only where there is no other; and an interface that has IPv4 does without IPv6. */
static const char *why_redundant(const domains_t *domains, const domain_t *domain)
{
    for (size_t i = 0; i < domains->count; i++) {
        const domain_t *other = &domains->all[i];

        if (domain->interface.is_loopback && !other->interface.is_loopback) {
            return "another interface serves this host too";
        }
        if (same_domain(domain, other)
            && other->interface.ip.version < domain->interface.ip.version) {
            return "its IPv6 address is not needed beside IPv4";
        }
    }
    return NULL;
}

/* Cards on one fabric have few hardware contexts, so a host's ranks take one each, in turn. */
static bool is_this_ranks_card(const domains_t *domains, const domain_t *domain,
                               unsigned local_rank)
{
    size_t position = 0;
    size_t cards = 1;

    for (size_t i = 0; i < domains->count; i++) {
        const domain_t *other = &domains->all[i];
        if (other != domain && same_fabric(domain, other)) {
            position += other < domain;
            cards++;
        }
    }
    return position == local_rank % cards;
}

static void explain_no_domain(tri_instance_t *instance, const tri_ofi_params_t *params,
                              const struct fi_info *info, const char *provider)
{
    const bool included = !tri_list_is_empty(params->domain_include);
    char remedy[LIST_MAX + 128];
    char choices[LIST_MAX] = "";

    if (!included && tri_list_is_empty(params->domain_exclude)) {
        tri_obstacle(instance, NULL, "bring a port up and give it an address",
                     "provider %s has no domain with a link and a usable address", provider);
        return;
    }
    for (; NULL != info; info = info->next) {
        tri_list_add(choices, sizeof(choices), info->domain_attr->name);
    }
    snprintf(remedy, sizeof(remedy),
             "check that the port is up and has an address, or allow one of: %s", choices);
    tri_obstacle(instance, NULL, remedy,
                 "btl_*_domain_%s is \"%s\", which leaves provider %s no usable domain",
                 included ? "include" : "exclude",
                 included ? params->domain_include : params->domain_exclude, provider);
}

bool tri_ofi_open_domains(tri_instance_t *instance, const tri_ofi_params_t *params,
                          const char *provider)
{
    struct fi_info *found = tri_ofi_query_best(instance, params, provider);
    bool opened = false;
    domains_t domains;

    collect(&domains, instance, params, found, provider);
    if (0 == domains.count && domains.is_narrowed_by_tcp) {
        tri_obstacle(instance, NULL,
                     "change that setting, or name an interface in btl_*_domain_include",
                     "btl_tcp_if_include or btl_tcp_if_exclude leaves provider %s no usable domain",
                     provider);
    } else if (0 == domains.count) {
        explain_no_domain(instance, params, found, provider);
    }
    for (size_t i = 0; i < domains.count && instance->module_count < TRI_MAX_MODULES; i++) {
        const domain_t *domain = &domains.all[i];
        const char *cause = domain->has_ip ? why_redundant(&domains, domain) : NULL;

        if (NULL != cause) {
            pass_over(instance, domain, cause);
        } else if (!domain->has_ip
                   && !is_this_ranks_card(&domains, domain, instance->directory->local_rank)) {
            pass_over(instance, domain, "the ranks of a host take one card each");
        } else if (tri_ofi_module_open(instance, params, domain->info)) {
            opened = true;
        }
    }
    fi_freeinfo(found);
    return opened;
}
