/* SPDX-License-Identifier: BSD-3-Clause */
/* What the fuzz targets that run the core share: start-up, seeds, and inputs of several frames. */
#ifndef FUZZ_HARNESS_H
#define FUZZ_HARNESS_H

#include "../sim/memory.h"
#include "../sim/traffic.h"
#include "mock.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A target defines these two. The seeds are made at start-up, so they follow the wire's format. */
void fuzz_one(const uint8_t *data, size_t size);
void fuzz_make_seeds(void);

typedef struct input {
    const uint8_t *next;
    size_t left;
} input_t;

/* One thing that arrives. The target says what `how` means. */
typedef struct frame {
    uint8_t how;
    size_t length;
    const uint8_t *bytes;
} frame_t;

/* 0 once the input has ended. */
uint8_t take_byte(input_t *input);
bool take_frame(input_t *input, frame_t *frame);

/* In a block that ends where the bytes do, so that a read past them is seen. */
void *exact_copy(const void *bytes, size_t length, size_t offset);

/* A seed is built up, and then saved under a name. */
void seed_bytes(const void *bytes, size_t length);
void seed_byte(uint8_t byte);
void seed_frame(uint8_t how, const void *bytes, size_t length);
void seed_save(const char *name);

/* As world_prepare and traffic_begin, with the same tokens, ports and time for every input. */
void fuzz_prepare(unsigned ranks);
void fuzz_finish(void);

#endif
