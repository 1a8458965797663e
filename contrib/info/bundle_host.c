/* SPDX-License-Identifier: BSD-3-Clause */
/* The bundle's versions, limits and devices, from the kernel. */
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "bundle.h"
#include "opal/mca/common/trident/select/cards.h"
#include "opal/mca/common/trident/util/text.h"
#include "opal/mca/hwloc/base/base.h"

static void write_system_name(FILE *out)
{
    static const char key[] = "PRETTY_NAME=";
    FILE *release = fopen("/etc/os-release", "re");
    char line[256];

    while (NULL != release && NULL != fgets(line, sizeof(line), release)) {
        if (0 == strncmp(line, key, strlen(key))) {
            const tri_word_t name = tri_word_of(line + strlen(key));

            write_line(out, "System: %.*s", (int) name.length, name.start);
        }
    }
    if (NULL != release) {
        fclose(release);
    }
}

void write_versions(FILE *out)
{
    struct utsname kernel;

    write_line(out, "Trident: %s, wire version %u, with %s", TRI_VERSION, TRI_WIRE_VERSION,
               TRI_COMPONENTS);
    write_line(out, "Built for Open MPI: %d.%d.%d", OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
               OPAL_RELEASE_VERSION);
    write_line(out, "Compiler: %s", __VERSION__);
    if (0 == uname(&kernel)) {
        write_line(out, "Kernel: %s %s on %s", kernel.sysname, kernel.release, kernel.machine);
    }
    write_system_name(out);
}

/* The file behind a library's link has its release in its name. */
static int write_library(struct dl_phdr_info *library, TRI_UNUSED size_t size, void *out)
{
    static const char *const names[] = {"libopen-pal.", "libpmix.",   "libhwloc.",  "libibverbs.",
                                        "librdmacm.",   "-rdmav",     "libfabric.", "libuct",
                                        "libucs.",      "libpsm",     "libefa.",    "libcxi.",
                                        "libmlx5.",     "libtrident_"};
    char path[PATH_MAX];

    for (size_t i = 0; i < tri_count_of(names); i++) {
        if (NULL != strstr(basename(library->dlpi_name), names[i])
            && NULL != realpath(library->dlpi_name, path)) {
            write_line(out, "%s", path);
            break;
        }
    }
    return 0;
}

void write_loaded_libraries(FILE *out)
{
    void *ucs = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
    void *ucp = NULL != ucs ? dlopen("libucp.so.0", RTLD_LAZY | RTLD_LOCAL) : NULL;
    const char *(*ucx_version)(void) = NULL != ucp ? dlsym(ucp, "ucp_get_version_string") : NULL;

    /* UCX's files all have the release 0.0.0, and only UCP can tell the real one. */
    if (NULL != ucx_version) {
        write_line(out, "UCX %s", ucx_version());
    }
    (void) dl_iterate_phdr(write_library, out);
}

static void write_limit(FILE *out, const char *name, int resource)
{
    struct rlimit limit;

    if (0 != getrlimit(resource, &limit)) {
        return;
    }
    if (RLIM_INFINITY == limit.rlim_cur) {
        write_line(out, "%s: unlimited", name);
    } else {
        write_line(out, "%s: %llu", name, (unsigned long long) limit.rlim_cur);
    }
}

/* Writes the first line of each file, or the last part of what a link names. */
static void write_files(FILE *out, const char *pattern)
{
    glob_t found;

    if (0 != glob(pattern, GLOB_BRACE, NULL, &found)) {
        return;
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[PATH_MAX] = "";

        if (readlink(found.gl_pathv[i], text, sizeof(text) - 1) > 0) {
            write_line(out, "%s: %s", found.gl_pathv[i], basename(text));
        } else if (tri_read_line(found.gl_pathv[i], text, sizeof(text))) {
            write_line(out, "%s: %.*s", found.gl_pathv[i], (int) strcspn(text, "\n"), text);
        }
    }
    globfree(&found);
}

void write_host_limits(FILE *out)
{
    if (tri_topology_load(false)) {
        write_line(out, "Sockets: %d, NUMA nodes: %d, cores: %d, hardware threads: %d",
                   hwloc_get_nbobjs_by_type(opal_hwloc_topology, HWLOC_OBJ_PACKAGE),
                   hwloc_get_nbobjs_by_type(opal_hwloc_topology, HWLOC_OBJ_NUMANODE),
                   hwloc_get_nbobjs_by_type(opal_hwloc_topology, HWLOC_OBJ_CORE),
                   hwloc_get_nbobjs_by_type(opal_hwloc_topology, HWLOC_OBJ_PU));
    }
    write_line(out, "Page size: %ld", sysconf(_SC_PAGESIZE));
    write_limit(out, "Locked memory in bytes (ulimit -l)", RLIMIT_MEMLOCK);
    write_limit(out, "Open files (ulimit -n)", RLIMIT_NOFILE);
    write_files(out, "/proc/sys/net/ipv4/conf/all/{arp_ignore,arp_announce,rp_filter}");
    write_files(out, "/proc/sys/net/rdma_ucm/max_backlog");
}

/* Serial numbers, GUIDs and partition keys stay out. */
void write_kernel_devices(FILE *out)
{
    write_files(out, "/sys/class/infiniband/*/{node_type,hca_type,board_id,fw_ver}");
    write_files(out, "/sys/class/{infiniband,cxi,net}/*/device{,/driver,/vendor,/device,/numa_node,"
                     "/current_link_speed,/current_link_width}");
    write_files(out, "/sys/class/infiniband/*/ports/*/{state,phys_state,rate,link_layer}");
    write_files(out,
                "/sys/class/infiniband/*/ports/*/hw_counters/*{rnr,retry,seq,buffer,timeout}*");
    write_files(out, "/sys/class/net/*/{operstate,mtu,speed}");
    write_files(out, "/sys/module/{mlx5_core,bnxt_re,irdma,efa,hfi1,cxi_core}/version");
}
