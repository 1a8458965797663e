/* SPDX-License-Identifier: BSD-3-Clause */
/* Workarounds for UCX and its drivers. */
#include "btl_uct.h"

#include <arpa/inet.h>
#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

/* UCX's shared-memory transports offer any segment size, but keep a packet's length in 16 bits. */
size_t tri_uct_max_bcopy(const tri_uct_resource_t *resource)
{
    const size_t offered = resource->attributes.cap.am.max_bcopy;

    return TRI_DEVICE_MEMORY == resource->device_type
               ? tri_min(offered, tri_wire_align_down(UINT16_MAX))
               : offered;
}

/* UCX's tcp hands up each packet behind a header of five bytes. Three more align it, which saves
 * the core a copy of it. */
size_t tri_uct_packet_padding(const tri_uct_resource_t *resource)
{
    return 0 == strcmp(resource->transport, "tcp") ? TRI_UCT_TCP_PADDING : 0;
}

/* No attribute tells the order. srd keeps none, and an mlx5 card may place data out of order. A
 * plain verbs queue pair keeps it, and must get no fence: Soft-RoCE never repeats a fenced read
 * after a loss, because it makes that read wait for itself (rxe_wqe_is_fenced). */
bool tri_uct_needs_fence(const tri_uct_resource_t *resource)
{
    return 0 != strcmp(resource->transport, "rc_verbs");
}

/* ---- Pausing UCX's async thread ---- */

/* For UCX's verbs transports on the Soft-RoCE driver (rdma_rxe). UCX aborts if a device reports
 * twice that a queue pair being destroyed has gone quiet, and Soft-RoCE reports that for each
 * packet that still arrives. UCX reads those events on its one async thread. Blocking that
 * thread in a handler leaves them unread until the queue pairs are gone. */
typedef struct pause {
    sem_t has_begun;
    sem_t may_end;
} pause_t;

static void semaphore_wait(sem_t *semaphore)
{
    while (0 != sem_wait(semaphore) && EINTR == errno) {
    }
}

static void block_async_thread(int descriptor, TRI_UNUSED ucs_event_set_types_t events,
                               void *argument)
{
    pause_t *pause = argument;
    eventfd_t count;

    if (0 == eventfd_read(descriptor, &count)) {
        sem_post(&pause->has_begun);
        semaphore_wait(&pause->may_end);
    }
}

void tri_uct_while_paused(void (*call)(tri_uct_context_t *context), tri_uct_context_t *context)
{
    const int descriptor = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    pause_t pause;

    sem_init(&pause.has_begun, 0, 0);
    sem_init(&pause.may_end, 0, 0);
    bool is_paused = false;
    if (descriptor >= 0) {
        const ucs_status_t status = ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                                                descriptor, UCS_EVENT_SET_EVREAD,
                                                                block_async_thread, &pause, NULL);
        is_paused = UCS_OK == status;
    }
    if (is_paused) {
        semaphore_wait(&pause.has_begun);
    }
    call(context);
    if (is_paused) {
        sem_post(&pause.may_end);
        (void) ucs_async_remove_handler(descriptor, true);
    }
    if (descriptor >= 0) {
        close(descriptor);
    }
    sem_destroy(&pause.may_end);
    sem_destroy(&pause.has_begun);
}

/* ---- Destroying an endpoint while its interface goes on ---- */

/* A pause cannot prevent that abort here, because UCX keeps the queue pair until it has read the
 * event. So with Soft-RoCE loaded, an endpoint first idles until its last packets have come. */
#define IDLE_NS (1000 * TRI_NS_PER_MS)

typedef struct tri_uct_idle_ep {
    struct tri_uct_idle_ep *next;
    uct_ep_h ep;
    uint64_t due_ns;
} idle_ep_t;

static void ep_destroy_quietly(uct_ep_h ep)
{
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    uct_ep_destroy(ep);
    tri_uct_log_catch(NULL);
}

void tri_uct_ep_retire(tri_uct_context_t *context, const tri_uct_iface_t *iface, uct_ep_h ep)
{
    const bool must_idle = tri_uct_connects_endpoints(iface)
                           && 0 == access("/sys/module/rdma_rxe", F_OK);
    idle_ep_t *idle = must_idle ? malloc(sizeof(*idle)) : NULL;

    if (NULL == idle) {
        ep_destroy_quietly(ep);
        return;
    }
    *idle = (idle_ep_t){context->idle_eps, ep, tri_now_ns() + IDLE_NS};
    context->idle_eps = idle;
    atomic_store(&context->wireup.has_events, true);
}

void tri_uct_idle_eps_destroy(tri_uct_context_t *context, uint64_t time_ns)
{
    for (idle_ep_t **at = &context->idle_eps; NULL != *at;) {
        idle_ep_t *idle = *at;

        if (idle->due_ns > time_ns) {
            at = &idle->next;
            continue;
        }
        *at = idle->next;
        ep_destroy_quietly(idle->ep);
        free(idle);
    }
    /* This flag brings the next poll here, and costs the other polls no further test. */
    if (NULL != context->idle_eps) {
        atomic_store(&context->wireup.has_events, true);
    }
}

/* ---- Resuming ---- */

/* UCX's verbs transports abort on Soft-RoCE when an endpoint goes while packets still arrive, so
 * only tcp resumes. No call gives its port, but its interface address holds nothing else. */
bool tri_uct_can_resume(const tri_uct_resource_t *resource)
{
    return TRI_DEVICE_TCP == resource->device_type
           && sizeof(uint16_t) == resource->attributes.iface_addr_len;
}

uint16_t tri_uct_tcp_port(const void *address, size_t length)
{
    const tri_uct_address_t *peer = address;
    uint16_t port = 0;

    if (sizeof(*peer) == length) {
        memcpy(&port, peer->lanes[TRI_LANE_MESSAGES].iface, sizeof(port));
    }
    return ntohs(port);
}

/* ---- Catching UCX's log ---- */

/* Every UCX release prints its own errors. The handler catches them where Trident has a better
 * message, or should print none. UCX has one list of handlers for the process. */
static unsigned log_users;
static _Thread_local tri_uct_log_t *current_log;

atomic_uint tri_uct_tcp_failures;
atomic_bool tri_uct_tcp_resumes;

/* Gives its first line, and leaves the arguments for the next handler. */
static void TRI_PRINTF(3, 0)
    format_message(char *text, size_t size, const char *format, va_list arguments)
{
    va_list copy;

    va_copy(copy, arguments);
    vsnprintf(text, size, format, copy);
    va_end(copy);
    text[strcspn(text, "\n")] = '\0';
}

/* UCX prints an error for each socket that breaks, where the core gives one warning for them all.
 */
static bool is_of_tcp_connection(const char *file)
{
    return atomic_load(&tri_uct_tcp_resumes)
           && (NULL != strstr(file, "tcp_ep.c") || NULL != strstr(file, "tcp_cm.c"));
}

/* UCX's tcp transport only logs these errors. It stops listening after a failed accept, and tries
 * for ever to grow a pool of buffers. */
static void TRI_PRINTF(1, 0) watch_for_tcp_failures(const char *format, va_list arguments)
{
    char text[64];

    format_message(text, sizeof(text), format, arguments);
    if (NULL != strstr(text, "accept()")) {
        atomic_fetch_or(&tri_uct_tcp_failures, TRI_UCT_ACCEPT_FAILED);
    } else if (NULL != strstr(text, "Failed to allocate memory pool (name=uct_tcp_")) {
        atomic_fetch_or(&tri_uct_tcp_failures, TRI_UCT_POOL_FAILED);
    }
}

static ucs_log_func_rc_t TRI_PRINTF(6, 0)
    log_handler(const char *file, TRI_UNUSED unsigned line, TRI_UNUSED const char *function,
                ucs_log_level_t level, const ucs_log_component_config_t *config, const char *format,
                va_list arguments)
{
    if (UCS_LOG_LEVEL_ERROR == level) {
        watch_for_tcp_failures(format, arguments);
    }
    if (UCS_LOG_LEVEL_ERROR == level && NULL != current_log
        && '\0' == current_log->first_error[0]) {
        format_message(current_log->first_error, sizeof(current_log->first_error), format,
                       arguments);
    }
    /* A user who has raised UCX_LOG_LEVEL wants to see every message. */
    if (UCS_LOG_LEVEL_FATAL == level || config->log_level > UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    return NULL != current_log || is_of_tcp_connection(file) ? UCS_LOG_FUNC_RC_STOP
                                                             : UCS_LOG_FUNC_RC_CONTINUE;
}

void tri_uct_log_retain(void)
{
    if (0 == log_users++) {
        ucs_log_push_handler(log_handler);
    }
}

void tri_uct_log_release(void)
{
    tri_assert(log_users > 0);
    if (0 == --log_users) {
        ucs_log_pop_handler();
        atomic_store(&tri_uct_tcp_resumes, false);
    }
}

void tri_uct_log_catch(tri_uct_log_t *log)
{
    current_log = log;
    if (NULL != log) {
        log->first_error[0] = '\0';
    }
}

const char *tri_uct_log_cause(const tri_uct_log_t *log, ucs_status_t status)
{
    return '\0' != log->first_error[0] ? log->first_error : ucs_status_string(status);
}
