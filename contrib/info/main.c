/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-info: which transports Trident would use on this host, and why not the others. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../toolkit/escape.h"
#include "../toolkit/installed.h"
#include "check.h"
#include "opal/mca/common/trident/btl/names.h"
#include "opal/mca/common/trident/util/text.h"

enum { PEERS_MAX = 1 << 24, TIMEOUT_MAX = 3600 };

typedef struct options {
    uint64_t peers;
    uint64_t ranks;
    uint64_t timeout;
    bool bundle;
    const char *bundle_path; /* NULL for a name of our own */
    const char *check_path;
    bool json;
    bool help;
    bool version;
} options_t;

static const char usage[] =
    "Usage: trident-info [options]\n"
    "Lists each device, provider and transport, whether Trident would use it, and why not.\n"
    "Then it names what would keep a job off them, and prints the mpirun line to use.\n"
    "\n"
    "  --peers N          also the queues and memory of a rank that talks to N others\n"
    "  --ranks N          which cards N ranks on this host would get (default: one on each core)\n"
    "  --timeout SECONDS  for each component to open its devices (default: 60)\n"
    "  --json             print one JSON object\n"
    "  --bundle [FILE]    write devices, limits, versions and settings to a new file, for a bug\n"
    "                     report; - is standard output\n"
    "  --check FILE       say which lines of an MCA parameter file are wrong or have no effect\n"
    "  --version          print Trident's version\n"
    "\n"
    "It reads Open MPI's parameter files and OMPI_MCA_ variables, as a job would.\n"
    "Exit status: 0 a component can run, 1 none can, 2 bad input, 3 could not run.\n"
    "With --check, 1 means that a line is wrong.\n";

static status_t TRI_PRINTF(2, 3) refuse(status_t status, const char *format, ...)
{
    char text[TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fputs("trident-info: ", stderr);
    write_escaped(stderr, FOR_TERMINAL, text);
    fputc('\n', stderr);
    return status;
}

static status_t read_number(const char *flag, uint64_t most, uint64_t *value)
{
    return tri_parse_number(tri_word_of(optarg), value) && *value >= 1 && *value <= most
               ? STATUS_USABLE
               : refuse(STATUS_BAD_INPUT, "%s is \"%.64s\"; give a number from 1 to %zu", flag,
                        optarg, (size_t) most);
}

/* getopt takes an optional value only after "=". */
static const char *read_optional_path(int argc, char **argv)
{
    if (NULL == optarg && optind < argc && ('-' != argv[optind][0] || '\0' == argv[optind][1])) {
        return argv[optind++];
    }
    return optarg;
}

static status_t read_options(options_t *options, int argc, char **argv)
{
    static const struct option flags[] = {{"peers", required_argument, NULL, 'p'},
                                          {"ranks", required_argument, NULL, 'r'},
                                          {"bundle", optional_argument, NULL, 'b'},
                                          {"timeout", required_argument, NULL, 't'},
                                          {"check", required_argument, NULL, 'c'},
                                          {"version", no_argument, NULL, 'v'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    status_t status = STATUS_USABLE;

    for (int flag, at = optind;
         STATUS_USABLE == status && (flag = getopt_long(argc, argv, "+:h", flags, NULL)) >= 0;
         at = optind) {
        options->json |= 'j' == flag;
        options->help |= 'h' == flag;
        options->version |= 'v' == flag;
        if ('c' == flag) {
            options->check_path = optarg;
        } else if ('p' == flag) {
            status = read_number("--peers", PEERS_MAX, &options->peers);
        } else if ('r' == flag) {
            status = read_number("--ranks", RANKS_MAX, &options->ranks);
        } else if ('b' == flag) {
            options->bundle = true;
            options->bundle_path = read_optional_path(argc, argv);
        } else if ('t' == flag) {
            status = read_number("--timeout", TIMEOUT_MAX, &options->timeout);
        } else if (':' == flag) {
            status = refuse(STATUS_BAD_INPUT, "%s has no value; give one", argv[at]);
        } else if ('?' == flag) {
            status = refuse(STATUS_BAD_INPUT, "unknown option \"%s\"; see --help", argv[at]);
        }
    }
    if (STATUS_USABLE == status && options->bundle && options->json) {
        return refuse(STATUS_BAD_INPUT, "a bundle is plain text; give --bundle or --json");
    }
    if (STATUS_USABLE == status && options->bundle && NULL != options->check_path) {
        return refuse(STATUS_BAD_INPUT, "give --bundle or --check, one at a time");
    }
    return STATUS_USABLE == status && optind < argc
               ? refuse(STATUS_BAD_INPUT, "unexpected \"%s\"; see --help", argv[optind])
               : status;
}

/* As an untuned job chooses, which opens no device that needs a request. */
static uint64_t merit_of(const path_t *path)
{
    const unsigned class = 8 * !path->caps.host_only + 2 * path->caps.device_type
                           + !path->caps.needs_request;

    return (uint64_t) class << 32 | path->exclusivity;
}

/* Excludes every plain name but the best component's own, since Open MPI may have those BTLs. */
static void append_exclusions(info_t *info)
{
    char separator = '^';

    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        const char *plain_name = info->components[i].plain_name;
        const size_t used = strlen(info->command);

        if (0 != strcmp(plain_name, info->best->name)) {
            snprintf(info->command + used, sizeof(info->command) - used, "%c%s", separator,
                     plain_name);
            separator = ',';
        }
    }
}

/* Where btl/tcp is faster, the line allows the component without naming it. */
static void write_command(info_t *info)
{
    static const char start[] = "mpirun --mca pml ob1 --mca btl ";
    const tri_caps_t *caps = &info->best_path->caps;
    const char *name = info->best->plain_name;

    if (caps->host_only) {
        snprintf(info->command, sizeof(info->command), "%sself," TRI_SECOND_PREFIX "%s", start,
                 name);
    } else if (caps->yields_to_tcp) {
        snprintf(info->command, sizeof(info->command), "%s", start);
        append_exclusions(info);
    } else {
        snprintf(info->command, sizeof(info->command), "%sself,%s," TRI_SECOND_PREFIX "%s", start,
                 TRI_SHARED_MEMORY_BTL, name);
    }
}

static void choose(info_t *info)
{
    for (component_t *each = info->components; each < info->components + COMPONENT_COUNT; each++) {
        for (path_t *path = each->paths; !each->is_hidden && path < each->paths + each->path_count;
             path++) {
            if (path->sends && (NULL == info->best || merit_of(path) > merit_of(info->best_path))) {
                info->best = each;
                info->best_path = path;
            }
        }
    }
    if (NULL != info->best && info->best->requires_rdma
        && TRI_DEVICE_RDMA != info->best_path->caps.device_type) {
        info->best = NULL;
    }
    if (NULL != info->best) {
        write_command(info);
    }
}

/* The file is new and private, since its owner has yet to read it. */
static status_t save_bundle(const info_t *info, const options_t *options)
{
    const char *path = options->bundle_path;
    char own_name[OPAL_MAXHOSTNAMELEN + 64];
    char date[32] = "";
    struct tm now;

    if (NULL == path) {
        (void) strftime(date, sizeof(date), "%Y%m%d-%H%M%S",
                        localtime_r(&(time_t){time(NULL)}, &now));
        snprintf(own_name, sizeof(own_name), "trident-%s-%s.txt", info->host, date);
        path = own_name;
    }
    if (0 == strcmp(path, "-")) {
        write_bundle(info, (unsigned) options->timeout, stdout);
        return STATUS_USABLE;
    }
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
    FILE *out = file >= 0 ? fdopen(file, "a") : NULL;
    if (NULL == out) {
        return refuse(STATUS_CANNOT_RUN,
                      "cannot create \"%s\": %s; give --bundle a new file's name", path,
                      strerror(errno));
    }
    write_bundle(info, (unsigned) options->timeout, out);
    const bool has_failed = ferror(out);
    if (0 != fclose(out) || has_failed) {
        return refuse(STATUS_CANNOT_RUN, "cannot write \"%s\": %s", path, strerror(errno));
    }
    fputs("Wrote ", stdout);
    write_escaped(stdout, FOR_TERMINAL, path);
    fputs(". Its first lines say what it holds; read it before you send it.\n", stdout);
    return STATUS_USABLE;
}

static status_t check_file(info_t *info, const options_t *options)
{
    const char *path = options->check_path;
    parameter_file_t file;
    const int error = parameter_file_read(&file, path);

    if (EILSEQ == error) {
        return refuse(STATUS_BAD_INPUT,
                      "\"%s\" is not text that Open MPI can read; save it as UTF-8", path);
    }
    if (EFBIG == error) {
        return refuse(STATUS_BAD_INPUT, "\"%s\" is over %zu KiB; give a file of MCA parameters",
                      path, PARAMETER_FILE_MAX / TRI_KIB);
    }
    if (0 != error) {
        return refuse(STATUS_BAD_INPUT, "cannot read \"%s\": %s; give a file of MCA parameters",
                      path, strerror(error));
    }
    check_parameters(&file, info, (unsigned) options->timeout);
    (options->json ? write_check_as_json : write_check_as_text)(&file, stdout);

    const status_t status = 0 == count_lines(&file, VERDICT_WRONG) ? STATUS_USABLE
                                                                   : STATUS_UNUSABLE;
    parameter_file_free(&file);
    return status;
}

static status_t run(const options_t *options)
{
    static const char *const plain_names[COMPONENT_COUNT] = {TRI_TRANSPORT_NAMES};
    info_t *info = mmap(NULL, sizeof(*info), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
                        0);

    if (MAP_FAILED == info) {
        return refuse(STATUS_CANNOT_RUN, "out of memory; free some on this host");
    }
    if (NULL != options->check_path) {
        forget_other_settings();
    }
    if (!installed_start_opal("trident-info")) {
        return refuse(STATUS_CANNOT_RUN, OPAL_DID_NOT_START);
    }
    (void) gethostname(info->host, sizeof(info->host) - 1);
    info->peers = options->peers;
    info->ranks = options->ranks;
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        component_t *component = &info->components[i];

        component->plain_name = plain_names[i];
        installed_component_name(plain_names[i], component->name, sizeof(component->name));
    }
    if (NULL != options->check_path) {
        return check_file(info, options);
    }
    for (size_t i = 0; i < COMPONENT_COUNT; i++) {
        examine(info, &info->components[i], (unsigned) options->timeout);
    }
    find_hidden_components(info);
    choose(info);
    find_traps(info);
    if (options->bundle) {
        return save_bundle(info, options);
    }
    (options->json ? write_json : write_text)(info, stdout);
    return NULL != info->best ? STATUS_USABLE : STATUS_UNUSABLE;
}

int main(int argc, char **argv)
{
    installed_shed_threads(argv);

    options_t options = {.timeout = 60};
    status_t status = read_options(&options, argc, argv);

    if (STATUS_USABLE == status && options.help) {
        fputs(usage, stdout);
    } else if (STATUS_USABLE == status && options.version) {
        printf("Trident " TRI_VERSION " for Open MPI %d.%d\n", OPAL_MAJOR_VERSION,
               OPAL_MINOR_VERSION);
    } else if (STATUS_USABLE == status) {
        status = run(&options);
    }
    if (0 != fflush(stdout) || ferror(stdout)) {
        status = refuse(STATUS_CANNOT_RUN, "cannot write the output: %s", strerror(errno));
    }
    return (int) status;
}
