/* SPDX-License-Identifier: BSD-3-Clause */
#include "selection.h"

#include <stdio.h>

/* The time limit is above peer_timeout, whose report says more than ours. */
enum { QUOTED_MAX = 64, DEFAULT_CONTEXTS = 4, DEFAULT_TIMEOUT = 60, DEFAULT_CAP = 64 };

#define QUOTED(word) (int) tri_min((word).length, QUOTED_MAX), (word).start

const char *const key_names[] = {"component", "transport", "device", "server-device",
                                 "operation", "size",      "form",   "contexts",
                                 "timeout",   "cap",       NULL};

typedef struct range {
    size_t least;
    size_t most;
    const char *advice;
} range_t;

static const range_t ranges[KEY_COUNT] = {
    [KEY_SIZE] = {0, CASE_SIZE_MAX, "bytes from 0 to 64m, such as 8,4k,1m or 1-64k"},
    [KEY_CONTEXTS] = {2, CONTEXTS_MAX, "counts from 2 to 16; the form \"plain\" has one"},
    [KEY_TIMEOUT] = {1, TIMEOUT_MAX, "whole seconds from 1 to 3600"},
    [KEY_CAP] = {1, CAP_MAX, "a number from 1 to 65536"},
};

int choose_name(const char *const *names, const char *what, tri_word_t word, problem_t *problem)
{
    char choices[NAMES_MAX] = "";

    for (int i = 0; NULL != names[i]; i++) {
        if (tri_word_is(word, names[i])) {
            return i;
        }
        tri_list_add(choices, sizeof(choices), names[i]);
    }
    problem_set(problem, "unknown %s \"%.*s\"; choose among %s", what, QUOTED(word), choices);
    return -1;
}

static bool add_bit(unsigned *bits, const char *const *names, selection_key_t key, tri_word_t item,
                    problem_t *problem)
{
    const int position = choose_name(names, key_names[key], item, problem);

    *bits |= position >= 0 ? 1U << position : 0;
    return position >= 0;
}

static bool add_name(names_t *names, uint32_t line, selection_key_t key, tri_word_t item,
                     problem_t *problem)
{
    const size_t used = strlen(names->list);

    if (item.length >= LABEL_MAX || used + item.length + sizeof(",") > NAMES_MAX) {
        return REFUSE(
            problem, "%s is too long at \"%.*s\"; give fewer or shorter names, with commas between",
            key_names[key], QUOTED(item));
    }
    snprintf(names->list + used, NAMES_MAX - used, "%s%.*s", used > 0 ? "," : "", (int) item.length,
             item.start);
    names->lines[used + (used > 0)] = line;
    return true;
}

static bool refuse_number(selection_key_t key, tri_word_t word, problem_t *problem)
{
    return REFUSE(problem, "bad %s \"%.*s\"; give %s", key_names[key], QUOTED(word),
                  ranges[key].advice);
}

static bool read_number(selection_key_t key, tri_word_t word, size_t *number)
{
    uint64_t value = 0;
    const bool is_number = tri_parse_number(word, &value);

    *number = (size_t) value;
    return is_number && value >= ranges[key].least && value <= ranges[key].most;
}

static bool add_number(numbers_t *numbers, size_t number)
{
    for (size_t i = 0; i < numbers->count; i++) {
        if (number == numbers->all[i]) {
            return true;
        }
    }
    if (NUMBERS_MAX == numbers->count) {
        return false;
    }
    numbers->all[numbers->count++] = number;
    return true;
}

/* A-B stands for A and its doubles up to B. */
static bool add_numbers(numbers_t *numbers, selection_key_t key, tri_word_t item,
                        problem_t *problem)
{
    const char *dash = memchr(item.start, '-', item.length);
    const size_t split = NULL != dash ? (size_t) (dash - item.start) : item.length;
    const tri_word_t low = tri_word_trim(item.start, split);
    const tri_word_t high = NULL != dash ? tri_word_trim(dash + 1, item.length - split - 1) : low;
    size_t number;
    size_t last;

    if (!read_number(key, low, &number) || !read_number(key, high, &last) || last < number) {
        return refuse_number(key, item, problem);
    }
    /* As in 1,000,000. */
    if (low.length > 1 && '0' == low.start[0] && low.start[1] >= '0' && low.start[1] <= '9') {
        return REFUSE(
            problem, "bad %s \"%.*s\"; write numbers without leading zeros or thousands separators",
            key_names[key], QUOTED(item));
    }
    for (; number <= last; number = tri_max(1, 2 * number)) {
        if (!add_number(numbers, number)) {
            return REFUSE(problem, "%s has too many values; give at most %d", key_names[key],
                          NUMBERS_MAX);
        }
    }
    return true;
}

static bool add_item(selection_t *selection, selection_key_t key, tri_word_t item,
                     problem_t *problem)
{
    switch (key) {
    case KEY_COMPONENT:
        return add_bit(&selection->components, component_names, key, item, problem);
    case KEY_OPERATION:
        return add_bit(&selection->operations, operation_names, key, item, problem);
    case KEY_FORM:
        return add_bit(&selection->forms, form_names, key, item, problem);
    case KEY_TRANSPORT:
        return add_name(&selection->transports, selection->line, key, item, problem);
    case KEY_DEVICE:
        return add_name(&selection->devices, selection->line, key, item, problem);
    default:
        return add_numbers(KEY_SIZE == key ? &selection->sizes : &selection->contexts, key, item,
                           problem);
    }
}

static bool set_server_device(selection_t *selection, const char *value, problem_t *problem)
{
    tri_word_t item;

    selection->server_device.list[0] = '\0';
    (void) tri_list_next(&value, ',', &item);
    if (!tri_list_is_empty(value)) {
        return REFUSE(problem, "server-device has several values; give one device's name, or any");
    }
    return add_name(&selection->server_device, selection->line, KEY_SERVER_DEVICE, item, problem);
}

bool selection_add(selection_t *selection, selection_key_t key, const char *value,
                   problem_t *problem)
{
    const tri_word_t whole = tri_word_of(value);

    if (tri_list_is_empty(value)) {
        return REFUSE(problem, "%s has no value; give one, or leave it out", key_names[key]);
    }
    if (KEY_SERVER_DEVICE == key) {
        return set_server_device(selection, value, problem);
    }
    if (KEY_TIMEOUT == key || KEY_CAP == key) {
        return read_number(key, whole, KEY_CAP == key ? &selection->cap : &selection->timeout)
               || refuse_number(key, whole, problem);
    }
    for (tri_word_t item; tri_list_next(&value, ',', &item);) {
        if (!add_item(selection, key, item, problem)) {
            return false;
        }
    }
    return true;
}

static void inherit_names(names_t *names, const names_t *fallback)
{
    if ('\0' == names->list[0]) {
        *names = *fallback;
    }
}

static size_t either(size_t first, size_t second)
{
    return 0 != first ? first : second;
}

void selection_inherit(selection_t *selection, const selection_t *fallback)
{
    selection->components = either(selection->components, fallback->components);
    selection->operations = either(selection->operations, fallback->operations);
    selection->forms = either(selection->forms, fallback->forms);
    inherit_names(&selection->transports, &fallback->transports);
    inherit_names(&selection->devices, &fallback->devices);
    inherit_names(&selection->server_device, &fallback->server_device);
    selection->sizes = 0 != selection->sizes.count ? selection->sizes : fallback->sizes;
    selection->contexts = 0 != selection->contexts.count ? selection->contexts : fallback->contexts;
    selection->timeout = either(selection->timeout, fallback->timeout);
    selection->cap = either(selection->cap, fallback->cap);
}

void selection_complete(selection_t *selection)
{
    static const selection_t defaults = {
        .contexts = {1, {DEFAULT_CONTEXTS}}, .timeout = DEFAULT_TIMEOUT, .cap = DEFAULT_CAP};

    selection_inherit(selection, &defaults);
}
