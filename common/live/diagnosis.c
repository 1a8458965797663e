/* SPDX-License-Identifier: BSD-3-Clause */
#include "diagnosis.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "../core/conn.h"
#include "../core/instance.h"
#include "../core/report.h"
#include "../rma/memlock.h"
#include "../transport.h"
#include "../util/text.h"

enum {
    /* An exiting process closes its sockets one by one, so its beacon may outlast a connection. */
    EXIT_WAIT_MS = 200,
    KNOCK_INTERVAL_MS = 20,
    /* mpirun lets a second pass before it sends SIGTERM. */
    LAUNCHER_WAIT_MS = 3000,
};

static void prepend(const char *finding, char *cause, size_t size)
{
    char *symptom = strdup(cause);

    if (NULL != symptom) {
        snprintf(cause, size, "%s (%s)", finding, symptom);
        free(symptom);
    }
}

/* Libraries pin their buffers in pools of up to this size. */
#define LARGEST_POOL (32 * TRI_MIB)

static size_t pinned_memory(void)
{
    static const char label[] = "VmPin:";
    FILE *status = fopen("/proc/self/status", "re");
    size_t pinned = 0;
    char line[128];

    if (NULL == status) {
        return 0;
    }
    while (NULL != fgets(line, sizeof(line), status)) {
        if (0 == strncmp(line, label, strlen(label))) {
            pinned = strtoul(line + strlen(label), NULL, 10) * TRI_KIB;
        }
    }
    fclose(status);
    return pinned;
}

bool tri_lacks_locked_memory(tri_shortage_t *shortage)
{
    const size_t limit = tri_memlock_limit();
    const size_t pinned = SIZE_MAX != limit ? pinned_memory() : 0;

    snprintf(shortage->cause, sizeof(shortage->cause),
             "the locked-memory limit is %zu KiB, of which %zu KiB is in use", limit / TRI_KIB,
             pinned / TRI_KIB);
    shortage->remedy = TRI_RAISE_MEMLOCK;
    return pinned + LARGEST_POOL > limit;
}

/* Returns the remedy, or NULL if nothing has run out. */
static const char *find_shortage(const tri_module_t *module, char *cause, size_t size)
{
    tri_shortage_t shortage;

    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        prepend(shortage.cause, cause, size);
        return shortage.remedy;
    }
    if (TRI_MEDIUM_RDMA == module->caps.medium && NULL != strstr(cause, strerror(ENOMEM))
        && tri_lacks_locked_memory(&shortage)) {
        prepend(shortage.cause, cause, size);
        return shortage.remedy;
    }
    return NULL;
}

const char *tri_diagnose_context_failure(const tri_context_t *context, char *cause, size_t size)
{
    const char *remedy = find_shortage(context->module, cause, size);

    return NULL != remedy ? remedy
                          : "check the device, the kernel's log and the memory left on this host";
}

void tri_end_for_shortage(tri_context_t *context, const tri_shortage_t *shortage)
{
    tri_module_t *module = context->module;
    tri_directory_t *directory = module->instance->directory;

    if (module->instance->closing || context->failed) {
        return;
    }
    /* The peer then waits for the launcher, and does not blame the network. */
    tri_beacon_darken(&module->beacon);
    tri_report(module->instance, module->caps.device, shortage->remedy,
               "rank %u cannot connect to a peer: %s", tri_name_rank(directory->self),
               shortage->cause);
    directory->end_job(directory, shortage->cause);
    tri_context_fail(context, "%s" TRI_REMEDY "%s", shortage->cause, shortage->remedy);
}

/* A signal would cut a single sleep short. */
static void sleep_ms(uint64_t duration)
{
    const uint64_t deadline = tri_now_ns() + duration * TRI_NS_PER_MS;

    for (uint64_t now; (now = tri_now_ns()) < deadline;) {
        (void) poll(NULL, 0, (int) ((deadline - now) / TRI_NS_PER_MS) + 1);
    }
}

static int knock(const tri_module_t *module, const tri_beacon_address_t *beacon, size_t wait_ms)
{
    const int socket = tri_knock_start(&module->beacon.address.ip, beacon);

    if (socket < 0) {
        return errno;
    }
    (void) poll(&(struct pollfd){socket, POLLOUT, 0}, 1, (int) wait_ms);
    const int result = tri_knock_result(socket);
    close(socket);
    return result;
}

static bool beacon_refuses(const tri_module_t *module, const tri_beacon_address_t *beacon)
{
    const size_t wait_ms = tri_min(EXIT_WAIT_MS, module->instance->settings.peer_timeout_ms / 10);
    int result = knock(module, beacon, wait_ms);

    for (size_t waited = 0; 0 == result && waited < wait_ms; waited += KNOCK_INTERVAL_MS) {
        sleep_ms(KNOCK_INTERVAL_MS);
        result = knock(module, beacon, wait_ms);
    }
    return ECONNREFUSED == result;
}

const char *tri_diagnose_conn_failure(const tri_conn_t *conn, char *cause, size_t size)
{
    static const char check_peer[] = "look for the cause in that rank's output and its host's "
                                     "kernel log";
    static const char check_network[] = "check that the peer is still running, and the network "
                                        "between the two hosts";
    const tri_module_t *module = conn->context->module;
    const char *remedy = find_shortage(module, cause, size);

    if (NULL != remedy) {
        return remedy;
    }
    tri_context_lock(conn->context);
    const tri_pulse_t pulse = *tri_conn_pulse(conn);
    tri_context_unlock(conn->context);

    if (0 == pulse.beacon.port || !pulse.is_trusted) {
        return check_network;
    }
    /* The vigil has seen the end a sweep ago or more, and the cause says so. */
    if (pulse.refusals >= TRI_REFUSALS_THAT_KILL) {
        return check_peer;
    }
    /* Under ULFM the survivors go on, and must not be kept waiting. */
    if (module->instance->directory->cancels_for_lost_peers
        || !beacon_refuses(module, &pulse.beacon)) {
        return check_network;
    }
    sleep_ms(tri_min(LAUNCHER_WAIT_MS, module->instance->settings.peer_timeout_ms / 2));
    prepend("its process has ended or has lost the device", cause, size);
    return check_peer;
}
