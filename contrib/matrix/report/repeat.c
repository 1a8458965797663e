/* SPDX-License-Identifier: BSD-3-Clause */
/* The command that repeats a case. */
#include "report.h"

static const char plain_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@%";

static void append(char *command, const char *text, size_t length)
{
    const size_t used = strlen(command);

    snprintf(command + used, COMMAND_MAX - used, "%.*s", (int) length, text);
}

static void add_word(char *command, const char *word)
{
    const bool needs_quotes = '\0' == word[0] || strspn(word, plain_characters) < strlen(word);

    append(command, " ", '\0' != command[0]);
    append(command, "'", needs_quotes);
    for (; '\0' != *word; word++) {
        append(command, "'\\'", '\'' == *word ? 3 : 0);
        append(command, word, 1);
    }
    append(command, "'", needs_quotes);
}

static void add_text(char *command, const char *flag, const char *value)
{
    if ('\0' != value[0]) {
        add_word(command, flag);
        add_word(command, value);
    }
}

static void add_number(char *command, const char *flag, size_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%zu", value);
    add_text(command, flag, text);
}

static void add_case(char *command, const entry_t *entry)
{
    const trial_t *trial = &entry->order.trial;

    add_word(command, "--exact");
    add_text(command, "--transport", entry->match.transport);
    add_text(command, "--device", entry->match.device);
    add_text(command, "--server-device",
             0 != strcmp(entry->server_device, entry->match.device) ? entry->server_device : "");
    add_text(command, "--form", form_names[trial->form]);
    if (PLAIN != trial->form) {
        add_number(command, "--contexts", trial->contexts);
    }
    add_text(command, "--operation", operation_names[trial->operation]);
    if (has_size(trial->operation)) {
        add_number(command, "--size", trial->size);
    }
    if (is_resource(trial->operation)) {
        add_number(command, "--cap", trial->cap);
    }
}

void repeat_command(const options_t *options, const entry_t *entry, char command[COMMAND_MAX])
{
    command[0] = '\0';
    add_word(command, options->program);
    if (AS_CLIENT == options->role) {
        add_text(command, "--connect", options->address.host);
        add_text(command, "--port", options->address.port);
    }
    add_text(command, "--component", component_names[entry->match.component]);
    if (!is_component_entry(entry)) {
        add_case(command, entry);
    }
    add_number(command, "--timeout", entry->order.trial.timeout);
}
