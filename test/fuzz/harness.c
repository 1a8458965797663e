/* SPDX-License-Identifier: BSD-3-Clause */
#include "harness.h"

#include <limits.h>

#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal.h"

enum { SEED_MAX = 4096 };

static uint8_t seed[SEED_MAX];
static size_t seed_length;

uint8_t take_byte(input_t *input)
{
    if (0 == input->left) {
        return 0;
    }
    input->left--;
    return *input->next++;
}

bool take_frame(input_t *input, frame_t *frame)
{
    if (0 == input->left) {
        return false;
    }
    frame->how = take_byte(input);
    frame->length = take_byte(input);
    frame->length |= (size_t) take_byte(input) << CHAR_BIT;
    frame->length = tri_min(frame->length, input->left);
    frame->bytes = input->next;
    input->next += frame->length;
    input->left -= frame->length;
    return true;
}

void *exact_copy(const void *bytes, size_t length, size_t offset)
{
    char *block = malloc(tri_max(1, offset + length));

    CHECK(NULL != block);
    memcpy(block + offset, bytes, length);
    return block;
}

void seed_bytes(const void *bytes, size_t length)
{
    CHECK(seed_length + length <= sizeof(seed));
    memcpy(seed + seed_length, bytes, length);
    seed_length += length;
}

void seed_byte(uint8_t byte)
{
    seed_bytes(&byte, 1);
}

void seed_frame(uint8_t how, const void *bytes, size_t length)
{
    seed_byte(how);
    seed_byte((uint8_t) length);
    seed_byte((uint8_t) (length >> CHAR_BIT));
    seed_bytes(bytes, length);
}

void seed_save(const char *name)
{
    static unsigned count;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/seed-%u-%s", getenv("FUZZ_SEEDS"), count++, name);
    FILE *file = fopen(path, "we");
    CHECK(NULL != file && seed_length == fwrite(seed, 1, seed_length, file) && 0 == fclose(file));
    seed_length = 0;
}

void fuzz_prepare(unsigned ranks)
{
    mock_reset();
    world_prepare(ranks);
    traffic_begin();
}

void fuzz_finish(void)
{
    traffic_end();
    world_destroy();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    /* With OPAL's handlers in place of libFuzzer's, a failing input would not be saved. */
    CHECK_EQUAL(setenv("OMPI_MCA_opal_signal", "", 1), 0);
    CHECK_EQUAL(opal_init(argc, argv), OPAL_SUCCESS);
    CHECK_EQUAL(mca_base_framework_open(&opal_rcache_base_framework, 0), OPAL_SUCCESS);
    if (NULL != getenv("FUZZ_SEEDS")) {
        fuzz_make_seeds();
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(data, size);
    return 0;
}
