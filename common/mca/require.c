/* SPDX-License-Identifier: BSD-3-Clause */
#include "require.h"

#include "../transport.h"
#include "../util/text.h"
#include "opal/mca/btl/base/base.h"

enum { COMPONENTS_MAX = 8 };

static char enrolled[COMPONENTS_MAX * MCA_BASE_MAX_COMPONENT_NAME_LEN];

static struct {
    bool has_rdma;
    size_t count;
    char obstacles[COMPONENTS_MAX][sizeof(((tri_instance_t *) NULL)->obstacle)];
} evidence;

void tri_require_enrol(const char *name)
{
    tri_list_add(enrolled, sizeof(enrolled), name);
}

/* Open MPI starts the components in the order of this list. */
static bool is_last_of_ours(const tri_instance_t *instance)
{
    const char *last = tri_instance_name(instance);
    mca_base_component_list_item_t *item;

    OPAL_LIST_FOREACH(item, &opal_btl_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        const char *name = item->cli_component->mca_component_name;
        last = tri_list_has(enrolled, ',', tri_word_of(name)) ? name : last;
    }
    return 0 == strcmp(last, tri_instance_name(instance));
}

static void end_job(const tri_instance_t *instance)
{
    tri_directory_t *directory = instance->directory;

    for (size_t i = 0; i < evidence.count; i++) {
        directory->show(directory, evidence.obstacles[i]);
    }
    tri_report(instance, NULL, "run trident-info on this host, or unset require_rdma",
               "require_rdma is set, and none of the components that btl allows has an RDMA device "
               "for messages");
    directory->end_job(directory, "no RDMA device");
}

void tri_require_judge(const tri_instance_t *instance)
{
    for (size_t i = 0; i < instance->module_count; i++) {
        evidence.has_rdma |= TRI_MEDIUM_RDMA == instance->modules[i]->caps.medium
                             && tri_module_sends(instance->modules[i]);
    }
    if ('\0' != instance->obstacle[0] && evidence.count < COMPONENTS_MAX) {
        memcpy(evidence.obstacles[evidence.count++], instance->obstacle,
               sizeof(instance->obstacle));
    }
    if (!is_last_of_ours(instance)) {
        return;
    }
    if (!evidence.has_rdma) {
        end_job(instance);
    }
    evidence.has_rdma = false;
    evidence.count = 0;
}
