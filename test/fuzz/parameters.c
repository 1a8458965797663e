/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The parameters that every component has, and those of other frameworks that we read. Each is
 * refused with a remedy, or else two ranks that have it exchange messages, a put and a get.
 */
#include "opal/mca/common/trident/btl/btl.h"
#include "settings.h"

typedef struct other_types {
    int choice;
    int optional;
} other_types_t;

static const mca_base_var_enum_value_t choices[] = {{0, "one-sided"}, {2, "both"}, {0, NULL}};

/* The kinds of parameter that only components have. */
static const tri_param_t other_params[] = {
    {"choice", offsetof(other_types_t, choice), TRI_PARAM_CHOICE, 1, "", .choices = choices},
    {"optional", offsetof(other_types_t, optional), TRI_PARAM_OPTIONAL, 1, "", .min = 1, .max = 9},
    {0},
};

static void exchange_with(const tri_settings_t *settings)
{
    static const memory_config_t config = {
        .message_size = 1024, .inject_size = 128, .path_capacity = 4096, .rdma = true};

    fuzz_prepare(2);
    world.settings = *settings;
    /* These two would bring output and a thread. */
    world.settings.verbose = 0;
    world.settings.progress_thread = false;
    world_start_all(memory_open_modules, &config);

    const mca_btl_base_module_t *btl = btl_of(0);
    CHECK(btl->btl_rndv_eager_limit <= btl->btl_eager_limit);
    for (int i = 0; i < 3; i++) {
        isend(0, 1, tri_min(btl->btl_eager_limit - MESSAGE_HEADER, (size_t) 1 << 6 * i));
    }
    transfer(0, 1, true, tri_min(btl->btl_put_limit, 3000));
    transfer(0, 1, false, tri_min(btl->btl_get_limit, 3000));
    settle();
    fuzz_finish();
}

void fuzz_one(const uint8_t *data, size_t size)
{
    const tri_job_options_t options = tri_job_options_read(settings_open(data, size));
    tri_settings_t settings;
    other_types_t others;

    CHECK(!options.ob1_uses_all_rdma || NULL != tri_reason_against_windows(&options, true));
    (void) settings_read(other_params, &others);
    if (settings_read(tri_settings_params, &settings)) {
        exchange_with(&settings);
    }
    settings_close();
}

void fuzz_make_seeds(void)
{
    static const char others[] =
        "osc=^pt2pt, ucx\npml_ob1_use_all_rdma=no\n"
        "btl_x_eager_limit= 0x10 KiB\nbtl_x_optional=-1\nbtl_x_choice=both";

    settings_seed(tri_settings_params);
    settings_seed(other_params);
    seed_bytes(others, strlen(others));
    seed_save("others");
}
