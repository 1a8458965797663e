/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Measures the links through Trident's BTL modules, one for each device, and so past ob1, which
 * would spread the traffic over all rails. In each round every host has one partner. One of a pair
 * drives while the other answers, and then they swap.
 */
#include <sched.h>

#include "fabric.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/common/trident/util/text.h"

#define NS_PER_SECOND 1e9
#define SMALLEST_PUT (64 * TRI_KIB)
#define LARGEST_PUT TRI_MIB

enum {
    MISSING_RAIL = DEVICES_MAX - 1,
    PINGS_MAX = 10000,
    PUTS_IN_FLIGHT = 4,
    TAG = MCA_BTL_TAG_USR,
};

typedef enum message_kind { PING, OPEN, CHECK, ANSWER } message_kind_t;

typedef struct message {
    uint32_t kind;
    uint32_t size; /* of the bytes to check; the answer has 0 if they are wrong */
    uint64_t id;   /* an answer repeats it */
    uint64_t address;
    mca_btl_base_registration_handle_t handle;
} message_t;

/* Each has buffers of its own, since a put that we gave up on may yet land. */
typedef struct device {
    mca_btl_base_module_t *btl;
    tri_peer_t *partner; /* NULL unless it is a rail to this round's partner */
    uint8_t *source;
    uint8_t *target;
    mca_btl_base_registration_handle_t *source_handle;
    mca_btl_base_registration_handle_t *target_handle;
    size_t puts_in_flight; /* of the current measurement, as is the next */
    bool has_failed;
    bool is_used;
} device_t;

static options_t options;
static device_t devices[DEVICES_MAX];
static size_t device_count;
static uint64_t measurement; /* numbers them */
static uint64_t last_id;
static message_t answer;

static double now(void)
{
    return (double) tri_now_ns() / NS_PER_SECOND;
}

static uint8_t byte_at(size_t offset)
{
    return (uint8_t) (1 + (offset + offset / 256) % 251);
}

static device_t *device_of(const mca_btl_base_module_t *btl)
{
    device_t *device = devices;

    while (device < devices + device_count && btl != device->btl) {
        device++;
    }
    return device < devices + device_count ? device : NULL;
}

void measure_poll(void)
{
    const mca_btl_base_component_t *polled = NULL;
    int events = 0;

    for (size_t i = 0; i < device_count; i++) {
        if (polled != devices[i].btl->btl_component) {
            polled = devices[i].btl->btl_component;
            events += polled->btl_progress();
        }
    }
    /* The launcher's threads, or a software device's, may need this core. */
    if (0 == events) {
        (void) sched_yield();
    }
}

/* The flag keeps the message on this device. Without a descriptor, no answer comes. */
static void send_message(const device_t *device, const message_t *message, size_t size)
{
    const uint32_t flags = MCA_BTL_DES_FLAGS_BTL_OWNERSHIP | MCA_BTL_DES_FLAGS_PRIORITY
                           | MCA_BTL_DES_FLAGS_SIGNAL;
    mca_btl_base_module_t *btl = device->btl;
    mca_btl_base_descriptor_t *des = btl->btl_alloc(btl, device->partner, MCA_BTL_NO_ORDER, size,
                                                    flags);

    if (NULL != des) {
        des->des_cbfunc = NULL;
        memcpy(des->des_segments[0].seg_addr.pval, message, size);
        (void) btl->btl_send(btl, device->partner, des, TAG);
    }
}

/* ---- The host that answers ---- */

static bool target_is_intact(const device_t *device, size_t size)
{
    return size <= LARGEST_PUT && 0 == memcmp(device->target, device->source, size);
}

static void take_message(mca_btl_base_module_t *btl, const mca_btl_base_segment_t *segment)
{
    const device_t *device = device_of(btl);
    const size_t size = tri_min(segment->seg_len, sizeof(message_t));
    message_t message = {0};

    memcpy(&message, segment->seg_addr.pval, size);
    if (ANSWER == message.kind) {
        answer = message.id == last_id ? message : answer;
        return;
    }
    if (NULL == device || NULL == device->partner) {
        return;
    }
    if (OPEN == message.kind) {
        memset(device->target, 0, LARGEST_PUT);
        message.address = (uintptr_t) device->target;
        message.handle = *device->target_handle;
    } else if (CHECK == message.kind && !target_is_intact(device, message.size)) {
        message.size = 0;
    }
    message.kind = ANSWER;
    send_message(device, &message, size);
}

#if OPAL_MAJOR_VERSION >= 5
static void receive(mca_btl_base_module_t *btl, const mca_btl_base_receive_descriptor_t *received)
{
    take_message(btl, received->des_segments);
}
#else
static void receive(mca_btl_base_module_t *btl, TRI_UNUSED mca_btl_base_tag_t tag,
                    mca_btl_base_descriptor_t *received, TRI_UNUSED void *argument)
{
    take_message(btl, received->des_segments);
}
#endif

/* ---- The host that drives ---- */

/* Trident has printed the cause. The measurement then ends by its time limit. */
static void go_on_after_error(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED int32_t flags,
                              TRI_UNUSED opal_proc_t *proc, TRI_UNUSED char *text)
{
}

/* Returns whether the partner answered in time. */
static bool ask(const device_t *device, message_kind_t kind, size_t size)
{
    const message_t request = {.kind = kind, .size = (uint32_t) size, .id = ++last_id};
    const double deadline = now() + options.timeout;

    send_message(device, &request, OPEN == kind ? sizeof(request) : offsetof(message_t, address));
    while (answer.id != last_id && now() < deadline) {
        measure_poll();
    }
    return answer.id == last_id;
}

/* The median, so that the connection's set-up and a stray pause do not count. */
static bool measure_latency(const device_t *device, link_t *link)
{
    static float times[PINGS_MAX];
    size_t count = 0;

    if (!ask(device, PING, 0)) {
        return false;
    }
    for (const double end = now() + options.seconds;
         count < 5 || (count < PINGS_MAX && now() < end);) {
        const double start = now();

        if (!ask(device, PING, 0)) {
            return false;
        }
        times[count++] = (float) ((now() - start) / 2 * 1e6);
    }
    sort_figures(times, count);
    link->latency_us = times[count / 2];
    return true;
}

static void put_ended(mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                      TRI_UNUSED void *local, TRI_UNUSED mca_btl_base_registration_handle_t *handle,
                      void *number, TRI_UNUSED void *data, int status)
{
    device_t *device = device_of(btl);

    if ((uintptr_t) number == measurement) {
        device->puts_in_flight--;
        device->has_failed |= OPAL_SUCCESS != status;
    }
}

static bool wait_for_puts(const device_t *device, size_t most_left)
{
    const double deadline = now() + options.timeout;

    while (device->puts_in_flight > most_left && now() < deadline) {
        measure_poll();
    }
    return device->puts_in_flight <= most_left && !device->has_failed;
}

/* Puts for about this long. Returns the bytes in each second, or 0 if the link has failed. */
static double stream_puts(device_t *device, message_t *window, size_t size, double seconds)
{
    mca_btl_base_module_t *btl = device->btl;
    const double start = now();
    size_t count = 0;

    do {
        device->puts_in_flight++;
        count++;
        const int rc = btl->btl_put(btl, device->partner, device->source, window->address,
                                    device->source_handle, &window->handle, size, 0,
                                    MCA_BTL_NO_ORDER, put_ended, (void *) (uintptr_t) measurement,
                                    NULL);
        if (OPAL_SUCCESS != rc || !wait_for_puts(device, PUTS_IN_FLIGHT - 1)) {
            return 0;
        }
    } while (now() - start < seconds);
    return wait_for_puts(device, 0) ? (double) (count * size) / (now() - start) : 0;
}

/* Large puts would keep a slow link busy far beyond the time, so single ones find the size. */
static outcome_t measure_bandwidth(device_t *device, link_t *link)
{
    const size_t largest = tri_min(LARGEST_PUT, device->btl->btl_put_limit);
    size_t size = tri_min(SMALLEST_PUT, largest);

    if (!ask(device, OPEN, 0)) {
        return NO_ANSWER;
    }
    message_t window = answer;
    double speed = stream_puts(device, &window, size, 0);

    while (2 * size <= largest && 0 != speed) {
        speed = stream_puts(device, &window, size, 0);
        if (speed * options.seconds < (double) (2 * size * PUTS_IN_FLIGHT)) {
            break;
        }
        size *= 2;
    }
    if (0 != speed) {
        speed = stream_puts(device, &window, size, options.seconds);
    }
    if (0 == speed || !ask(device, CHECK, size)) {
        return NO_ANSWER;
    }
    link->megabytes_per_s = (float) (speed / 1e6);
    return 0 != answer.size ? MEASURED : DAMAGED;
}

static void measure_rails(host_results_t *results, unsigned partner)
{
    for (size_t i = 0; i < device_count; i++) {
        device_t *device = &devices[i];

        if (NULL == device->partner) {
            continue;
        }
        link_t *link = &results->links[results->link_count++];
        *link = (link_t){
            .from = (uint16_t) job_rank(), .to = (uint16_t) partner, .rail = (uint8_t) i};
        measurement++;
        device->puts_in_flight = 0;
        device->has_failed = false;
        device->is_used = true;
        link->outcome = measure_latency(device, link) ? measure_bandwidth(device, link) : NO_ANSWER;
    }
}

/* ---- The rounds ---- */

static void add_partner(unsigned rank)
{
    opal_proc_t *proc = job_proc(rank);

    for (device_t *device = devices; device < devices + device_count; device++) {
        (void) device->btl->btl_add_procs(device->btl, 1, &proc, &device->partner, NULL);
    }
}

/* The last rail takes the endpoint with it, which all rails share. */
static void remove_partner(unsigned rank)
{
    opal_proc_t *proc = job_proc(rank);

    for (device_t *device = devices; device < devices + device_count; device++) {
        (void) device->btl->btl_del_procs(device->btl, 1, &proc, &device->partner);
        device->partner = NULL;
    }
}

/* A round-robin tournament. With an odd number of hosts, one is its own partner in each round. */
static unsigned partner_in_round(size_t round, size_t host_count)
{
    const size_t circle = host_count - 1 + host_count % 2;
    const size_t self = job_rank();

    if (self == circle) {
        return (unsigned) round;
    }
    const size_t partner = (2 * round + circle - self) % circle;
    return (unsigned) (partner == self && circle < host_count ? circle : partner);
}

static void add_missing_link(host_results_t *results, size_t to, size_t rail)
{
    results->links[results->link_count++] = (link_t){.from = (uint16_t) job_rank(),
                                                     .to = (uint16_t) to,
                                                     .rail = (uint8_t) rail,
                                                     .outcome = NO_PATH};
}

/* A partner that has fewer rails than the others lacks a path on each device that it has not. A
 * rail that no partner has shows only against the number that the user expects. */
static void add_missing_links(host_results_t *results, size_t host_count)
{
    static uint64_t rails_to[HOSTS_MAX];
    int most = 0;

    _Static_assert(DEVICES_MAX <= 64, "a word has a bit for each device");
    for (const link_t *link = results->links; link < results->links + results->link_count; link++) {
        rails_to[link->to] |= UINT64_C(1) << link->rail;
        most = (int) tri_max((size_t) most, (size_t) __builtin_popcountll(rails_to[link->to]));
    }
    for (size_t to = 0; to < host_count; to++) {
        if (to == job_rank()) {
            continue;
        }
        if (most < options.rails) {
            add_missing_link(results, to, MISSING_RAIL);
        }
        for (size_t i = 0; __builtin_popcountll(rails_to[to]) < most && i < device_count; i++) {
            if (devices[i].is_used && 0 == (rails_to[to] >> i & 1)) {
                add_missing_link(results, to, i);
            }
        }
    }
}

/* A component that is not used at all has only lost to another. */
static void find_unused_devices(host_results_t *results)
{
    for (size_t i = 0; i < device_count; i++) {
        for (size_t other = 0; !devices[i].is_used && other < device_count; other++) {
            if (devices[other].is_used
                && devices[other].btl->btl_component == devices[i].btl->btl_component) {
                results->unused_devices |= UINT64_C(1) << i;
            }
        }
    }
}

static void name_devices(host_results_t *results)
{
    for (size_t i = 0; i < device_count; i++) {
        const tri_caps_t *caps = &tri_module_of(devices[i].btl)->caps;

        snprintf(results->devices[i], NAME_SIZE, "%.*s (%s, %s)", (int) strcspn(caps->name, " "),
                 caps->name, tri_module_of(devices[i].btl)->component->name, caps->protocol);
    }
    snprintf(results->devices[MISSING_RAIL], NAME_SIZE, "a missing rail");
}

host_results_t *measure_all_pairs(size_t host_count)
{
    const size_t most_links = host_count * (device_count + 1);
    host_results_t *results = job_allocate(1, sizeof(*results) + most_links * sizeof(link_t));

    name_devices(results);
    for (size_t round = 0; round < host_count - 1 + host_count % 2; round++) {
        const unsigned partner = partner_in_round(round, host_count);

        if (partner != job_rank()) {
            add_partner(partner);
        }
        job_barrier(measure_poll);
        if (job_rank() < partner) {
            measure_rails(results, partner);
        }
        job_barrier(measure_poll);
        if (job_rank() > partner) {
            measure_rails(results, partner);
        }
        job_barrier(measure_poll);
        remove_partner(partner);
    }
    add_missing_links(results, host_count);
    find_unused_devices(results);
    return results;
}

/* ---- The devices ---- */

static mca_btl_base_registration_handle_t *register_buffer(mca_btl_base_module_t *btl, void *buffer)
{
    mca_btl_base_registration_handle_t *handle = btl->btl_register_mem(
        btl, MCA_BTL_ENDPOINT_ANY, buffer, LARGEST_PUT, MCA_BTL_REG_FLAG_ACCESS_ANY);

    if (NULL == handle) {
        job_abort("a buffer could not be registered; free some memory on this host");
    }
    return handle;
}

static void open_device(mca_btl_base_module_t *btl)
{
    device_t *device = &devices[device_count++];

    *device = (device_t){
        .btl = btl, .source = job_allocate(1, LARGEST_PUT), .target = job_allocate(1, LARGEST_PUT)};
    for (size_t offset = 0; offset < LARGEST_PUT; offset++) {
        device->source[offset] = byte_at(offset);
    }
    device->source_handle = register_buffer(btl, device->source);
    device->target_handle = register_buffer(btl, device->target);
    (void) btl->btl_register_error(btl, go_on_after_error);
}

void measure_open(const options_t *given)
{
    mca_btl_base_selected_module_t *each;

    options = *given;
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        mca_btl_base_module_t *btl = each->btl_module;

        if (tri_is_module(btl) && !tri_module_of(btl)->caps.host_only
            && device_count < MISSING_RAIL) {
            open_device(btl);
        }
    }
    mca_btl_base_active_message_trigger[TAG].cbfunc = receive;
}

void measure_close(void)
{
    for (const device_t *device = devices; device < devices + device_count; device++) {
        (void) device->btl->btl_deregister_mem(device->btl, device->source_handle);
        (void) device->btl->btl_deregister_mem(device->btl, device->target_handle);
    }
}
