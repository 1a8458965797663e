/* SPDX-License-Identifier: BSD-3-Clause */
/* One text file about this host, to send with a bug report. */
#include "bundle.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../toolkit/escape.h"
#include "../toolkit/installed.h"

static const char preface[] =
    "Trident's bundle for a bug report\n"
    "\n"
    "It holds:\n"
    "  - what trident-info prints, with this host's name and its network devices' addresses;\n"
    "  - the versions of Trident, Open MPI, the kernel, the system and the network libraries;\n"
    "  - the host's processors and limits, and each card's driver, firmware, ports and limits;\n"
    "  - Trident's parameters, a few of Open MPI's, and the paths of the files that set them;\n"
    "  - the names of the network libraries' environment variables, with the values of only\n"
    "    those that are known to choose devices, sizes and protocols.\n"
    "It holds no other part of the environment, and no key, token or message of any job.\n"
    "It is plain text: read it, and remove what your site does not share.\n";

void write_line(FILE *out, const char *format, ...)
{
    char text[2 * OPAL_PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    write_escaped(out, FOR_TERMINAL, text);
    fputc('\n', out);
}

void *find_call(void *library, const char *name)
{
    void *global = dlsym(RTLD_DEFAULT, name);

    return NULL != global ? global : dlsym(library, name);
}

static void write_heading(FILE *out, const char *component, const char *title)
{
    fprintf(out, "\n==== %s%s%s ====\n", component, '\0' != component[0] ? ": " : "", title);
}

static void write_caps(const path_t *path, FILE *out)
{
    const tri_caps_t *caps = &path->caps;

    write_line(out, "%s", caps->name);
    fprintf(out, "  bandwidth %u Mbit/s, exclusivity %u, contexts %zu, max_peers %zu\n",
            caps->bandwidth, path->exclusivity, caps->contexts, caps->max_peers);
    fprintf(out, "  eager_limit %zu, max_packet %zu, inject_size %zu, batch_size %zu\n",
            path->eager_limit, caps->max_packet, caps->inject_size, caps->batch_size);
    fprintf(out, "  put %d, get %d, max_rma %zu, atomics32 %#x, atomics64 %#x, failover %d\n",
            caps->can_put, caps->can_get, caps->max_rma, caps->atomics32, caps->atomics64,
            caps->can_resume);
}

static void write_library_limits(const component_t *component, TRI_UNUSED void *library,
                                 TRI_UNUSED FILE *out)
{
    TRI_UNUSED const char *name = component->plain_name;

#ifdef HAS_VERBS
    if (0 == strcmp(name, "openib")) {
        write_heading(out, name, "limits that the devices report");
        write_verbs_limits(library, out);
    }
#endif
#ifdef HAS_FABRIC
    if (0 == strcmp(name, "ofi")) {
        write_heading(out, name, "limits that the providers report");
        write_fabric_limits(library, out);
    }
#endif
}

/* The libraries come last, as asking for devices loads their drivers. */
static void write_loaded_component(const component_t *component, FILE *out)
{
    char path[OPAL_PATH_MAX];

    load_what_a_job_loads_first();
    tri_mca_component_t *loaded = installed_component(component->plain_name, component->name);
    if (NULL == loaded) {
        write_line(out, "It cannot be loaded: %s", dlerror());
        return;
    }
    (void) tri_mca_register(loaded);
    write_heading(out, component->plain_name, "parameters");
    write_parameters_of(component, out);
    installed_locate("libtrident_", component->plain_name, path);
    write_library_limits(component, dlopen(path, RTLD_NOW | RTLD_NOLOAD), out);
    write_heading(out, component->plain_name, "libraries");
    write_loaded_libraries(out);
}

/* A library that crashes or hangs is what the report may be about, so it must not end the file. */
static void write_from_child(const component_t *component, unsigned seconds, FILE *out)
{
    int status = 0;

    (void) fflush(out);
    const pid_t child = fork();
    if (0 == child) {
        FILE *lines = fdopen(dup(fileno(out)), "w");

        (void) dup2(STDERR_FILENO, STDOUT_FILENO);
        signal(SIGALRM, SIG_DFL);
        (void) alarm(seconds);
        if (NULL == lines || 0 != setvbuf(lines, NULL, _IOLBF, 0)) {
            _exit(EXIT_FAILURE);
        }
        write_loaded_component(component, lines);
        _exit(0 == fclose(lines) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    if (child < 0 || child != waitpid(child, &status, 0)) {
        write_line(out, "No process could be started for the rest: %s", strerror(errno));
    } else if (WIFSIGNALED(status)) {
        write_line(out, "Cut short by a signal: %s", strsignal(WTERMSIG(status)));
    } else if (EXIT_SUCCESS != WEXITSTATUS(status)) {
        write_line(out, "Cut short with status %d", WEXITSTATUS(status));
    }
}

void write_bundle(const info_t *info, unsigned seconds, FILE *out)
{
    static const struct {
        const char *title;
        void (*write)(FILE *out);
    } parts[] = {{"versions", write_versions},
                 {"host", write_host_limits},
                 {"devices, as the kernel lists them", write_kernel_devices},
                 {"environment", write_environment},
                 {"Open MPI's parameters", write_job_parameters}};

    fputs(preface, out);
    write_heading(out, "", "findings");
    write_text(info, out);
    for (size_t i = 0; i < tri_count_of(parts); i++) {
        write_heading(out, "", parts[i].title);
        parts[i].write(out);
    }
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        const component_t *component = &info->components[i];

        if ('\0' == component->name[0]) {
            continue;
        }
        write_heading(out, component->plain_name, "limits that Trident would keep to");
        for (size_t path = 0; path < component->path_count; path++) {
            write_caps(&component->paths[path], out);
        }
        write_from_child(component, seconds, out);
    }
}
