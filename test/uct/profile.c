/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A preloaded library that turns UCX's sysv domain into the one that TEST_UCT_PROFILE names, with
 * that device's transports and attributes. sysv carries the active messages, and the kernel's copy
 * between processes stands for the device's put and get. Every transport here connects to an
 * interface, and none has atomics.
 *
 * TEST_PEERS_PER_RANK multiplies what an endpoint costs, so that a small job chooses as a large
 * one. TEST_CARDS gives the domain so many devices, from card0:1 on. TEST_BROKEN_CARD names one
 * that fails to open, and TEST_MOST_IFACES bounds how many interfaces a process ever opens.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define REQUIRE(condition, otherwise) ((condition) ? (void) 0 : profile_abort(otherwise))
/* The library may have been loaded privately, where RTLD_NEXT does not look. */
#define REAL(name) ((__typeof__(&(name))) dlsym(dlopen("libuct.so.0", RTLD_LAZY), #name))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define PUT (UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY)
#define GET (UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY)
#define ALL_RMA (PUT | GET | UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_GET_SHORT)
#define CARD (UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY)
#define CARRIER "sysv"
#define KEY_MAGIC UINT64_C(0x70726f66696c6521)

enum { TRANSPORTS_MAX = 5, OBJECTS_MAX = 256, SEGMENT = 8192 };

/* ---- The profiles. The paths are in src/uct of UCX 1.23. ---- */

typedef struct transport {
    const char *name;
    uint64_t rma;
    double latency_ns;
    double ns_per_endpoint;
    double overhead_ns;
    size_t max_message;
} transport_t;

typedef struct profile {
    const char *name;
    const char *domain;
    const char *device;
    uint64_t domain_flags;
    size_t key_size;
    double bandwidth;
    size_t min_get_zcopy;
    transport_t transports[TRANSPORTS_MAX];
} profile_t;

/* ib/base/ib_iface.c has the latency of the link. ib/rc/base/rc_iface.c has the limits, and with
 * TX_INLINE_RESP a minimum for get_zcopy. The other numbers are in ib/rc/verbs/rc_verbs_iface.c,
 * ib/mlx5/rc/rc_mlx5_iface.c, ib/mlx5/dc/dc_mlx5.c and ib/ud. */
#define CONNECTX(dc_rma)                                                                           \
    "mlx5_0", "mlx5_0:1", CARD, 16, 24e9, 65,                                                      \
    {                                                                                              \
        {"rc_verbs", PUT | GET, 600, 1, 75, SEGMENT}, {"rc_mlx5", PUT | GET, 600, 1, 40, SEGMENT}, \
            {"dc_mlx5", dc_rma, 660, 0, 40, SEGMENT}, {"ud_verbs", 0, 630, 0, 105, 4088},          \
            {"ud_mlx5", 0, 630, 0, 80, 4088},                                                      \
    }

static const profile_t profiles[] = {
    {"mlx5", CONNECTX(PUT | GET)},
    /* UCT_DC_MLX5_IFACE_FLAG_DISABLE_PUT in ib/mlx5/dc/dc_mlx5.c */
    {"mlx5_without_dc_put", CONNECTX(GET)},
    /* ib/efa/srd/srd_iface.c */
    {"srd",
     "rdmap0s6",
     "rdmap0s6:1",
     CARD,
     16,
     12e9,
     0,
     {{"ud_verbs", 0, 630, 0, 105, 4088}, {"srd", PUT | GET, 620, 0, 75, 4088}}},
    /* sm/mm/xpmem/mm_xpmem.c, sm/mm/base/mm_md.c and mm_iface.c: it registers, and cannot allocate.
     */
    {"xpmem",
     "xpmem",
     "memory",
     UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_RKEY_PTR,
     24,
     15360.0 * (1 << 20),
     0,
     {{"xpmem", PUT | GET, 80, 0, 10, SIZE_MAX}}},
};

static _Noreturn void profile_abort(const char *what)
{
    fprintf(stderr, "profile: %s\n", what);
    abort();
}

static const profile_t *profile(void)
{
    const char *name = getenv("TEST_UCT_PROFILE");

    for (size_t i = 0; NULL != name && i < COUNT_OF(profiles); i++) {
        if (0 == strcmp(name, profiles[i].name)) {
            return &profiles[i];
        }
    }
    profile_abort("TEST_UCT_PROFILE names no profile");
}

static bool is_card(void)
{
    return profile()->domain_flags & UCT_MD_FLAG_NEED_MEMH;
}

static const transport_t *transport_named(const char *name)
{
    const transport_t *transport = profile()->transports;

    while (0 != strcmp(transport->name, name)) {
        transport++;
    }
    return transport;
}

/* ---- The objects that are ours. The tests that use a profile have one thread in UCT. ---- */

typedef struct object {
    const void *handle;
    const transport_t *transport; /* of an interface */
    /* Of an endpoint: the last byte of a put, which has yet to reach the target's memory. */
    pid_t late_pid;
    uint64_t late_address;
    uint8_t late_value;
} object_t;

static object_t objects[OBJECTS_MAX];
static uct_iface_ops_t real;

static object_t *object_find(const void *handle)
{
    for (object_t *object = objects; object < objects + OBJECTS_MAX; object++) {
        if (handle == object->handle) {
            return object;
        }
    }
    return NULL;
}

static object_t *object_add(const void *handle)
{
    object_t *object = object_find(NULL);

    REQUIRE(NULL != object, "too many objects");
    object->handle = handle;
    return object;
}

static void object_forget(const void *handle)
{
    object_t *object = object_find(handle);

    if (NULL != object) {
        *object = (object_t){NULL};
    }
}

/* ---- The domain ---- */

typedef struct region {
    const char *base;
    size_t size;
} region_t;

typedef struct packed_key {
    uint64_t magic;
    uint64_t pid;
} packed_key_t;

EXPORTED ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr)
{
    const ucs_status_t status = REAL(uct_component_query)(component, attr);

    if (UCS_OK == status && (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES)
        && 0 == strcmp(attr->md_resources->md_name, CARRIER)) {
        snprintf(attr->md_resources->md_name, UCT_MD_NAME_MAX, "%s", profile()->domain);
    }
    return status;
}

EXPORTED ucs_status_t uct_md_open(uct_component_h component, const char *name,
                                  const uct_md_config_t *config, uct_md_h *md)
{
    const bool is_ours = 0 == strcmp(name, profile()->domain);
    const ucs_status_t status = REAL(uct_md_open)(component, is_ours ? CARRIER : name, config, md);

    if (UCS_OK == status && is_ours) {
        (void) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        object_add(*md);
    }
    return status;
}

EXPORTED void uct_md_close(uct_md_h md)
{
    object_forget(md);
    REAL(uct_md_close)(md);
}

/* UCX makes some of these calls itself, for the carrier's own buffers. */
static bool is_for_profile(uct_md_h md, const void *caller)
{
    Dl_info library;

    return NULL != object_find(md)
           && !(0 != dladdr(caller, &library) && NULL != strstr(library.dli_fname, "libuct.so"));
}

#define IS_FOR_PROFILE(md) is_for_profile(md, __builtin_return_address(0))

EXPORTED ucs_status_t uct_md_query(uct_md_h md, uct_md_attr_t *attr)
{
    const ucs_status_t status = REAL(uct_md_query)(md, attr);

    if (UCS_OK == status && IS_FOR_PROFILE(md)) {
        attr->cap.flags = profile()->domain_flags;
        attr->cap.reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
        attr->rkey_packed_size = profile()->key_size;
    }
    return status;
}

EXPORTED ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **resources_p,
                                                unsigned *num_resources_p)
{
    if (!IS_FOR_PROFILE(md)) {
        return REAL(uct_md_query_tl_resources)(md, resources_p, num_resources_p);
    }
    const transport_t *transports = profile()->transports;

    const char *setting = getenv("TEST_CARDS");
    const unsigned cards = NULL != setting ? (unsigned) strtoul(setting, NULL, 10) : 1;

    *resources_p = calloc((size_t) cards * TRANSPORTS_MAX, sizeof(**resources_p));
    REQUIRE(NULL != *resources_p, "out of memory");
    for (*num_resources_p = 0; *num_resources_p / cards < TRANSPORTS_MAX
                               && NULL != transports[*num_resources_p / cards].name;
         ++*num_resources_p) {
        uct_tl_resource_desc_t *resource = &(*resources_p)[*num_resources_p];

        snprintf(resource->tl_name, sizeof(resource->tl_name), "%s",
                 transports[*num_resources_p / cards].name);
        snprintf(resource->dev_name, sizeof(resource->dev_name), "%s", profile()->device);
        if (NULL != setting) {
            snprintf(resource->dev_name, sizeof(resource->dev_name), "card%u:1",
                     *num_resources_p % cards);
        }
        resource->dev_type = is_card() ? UCT_DEVICE_TYPE_NET : UCT_DEVICE_TYPE_SHM;
        resource->sys_device = UCS_SYS_DEVICE_ID_UNKNOWN;
    }
    return UCS_OK;
}

EXPORTED ucs_status_t uct_md_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                                     uct_mem_h *memh_p)
{
    if (!IS_FOR_PROFILE(md)) {
        return REAL(uct_md_mem_reg)(md, address, length, flags, memh_p);
    }
    region_t *region = malloc(sizeof(*region));
    REQUIRE(NULL != region, "out of memory");
    *region = (region_t){address, length};
    *memh_p = region;
    return UCS_OK;
}

EXPORTED ucs_status_t uct_md_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    if (!IS_FOR_PROFILE(md)) {
        return REAL(uct_md_mem_dereg)(md, memh);
    }
    free(memh);
    return UCS_OK;
}

EXPORTED ucs_status_t uct_md_mkey_pack(uct_md_h md, uct_mem_h memh, void *rkey_buffer)
{
    if (!IS_FOR_PROFILE(md)) {
        return REAL(uct_md_mkey_pack)(md, memh, rkey_buffer);
    }
    memcpy(rkey_buffer, &(packed_key_t){KEY_MAGIC, (uint64_t) getpid()}, sizeof(packed_key_t));
    return UCS_OK;
}

EXPORTED ucs_status_t uct_rkey_unpack(uct_component_h component, const void *rkey_buffer,
                                      uct_rkey_bundle_t *rkey_ob)
{
    packed_key_t key;

    memcpy(&key, rkey_buffer, sizeof(key));
    if (KEY_MAGIC != key.magic) {
        return REAL(uct_rkey_unpack)(component, rkey_buffer, rkey_ob);
    }
    *rkey_ob = (uct_rkey_bundle_t){.rkey = key.pid, .handle = objects};
    return UCS_OK;
}

EXPORTED ucs_status_t uct_rkey_release(uct_component_h component, const uct_rkey_bundle_t *rkey_ob)
{
    return objects == rkey_ob->handle ? UCS_OK : REAL(uct_rkey_release)(component, rkey_ob);
}

/* ---- Put and get ---- */

static ucs_status_t copy(bool writes, uct_rkey_t pid, void *local, uint64_t remote, size_t size)
{
    const struct iovec here = {local, size};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process. */
    const struct iovec there = {(void *) remote, size};
    const ssize_t copied = (writes ? process_vm_writev : process_vm_readv)((pid_t) pid, &here, 1,
                                                                           &there, 1, 0);

    return (ssize_t) size == copied ? UCS_OK : UCS_ERR_IO_ERROR;
}

/* Whatever follows a put on its endpoint pushes it into memory. A local flush does not
 * (api/uct.h). */
static void push_late_byte(uct_ep_h ep)
{
    object_t *late = object_find(ep);

    if (NULL != late) {
        (void) copy(true, (uct_rkey_t) late->late_pid, &late->late_value, late->late_address, 1);
        object_forget(ep);
    }
}

static ucs_status_t put(uct_ep_h ep, void *local, size_t size, uint64_t remote, uct_rkey_t key)
{
    push_late_byte(ep);
    if (is_card()) {
        object_t *late = object_add(ep);

        size--;
        late->late_pid = (pid_t) key;
        late->late_address = remote + size;
        late->late_value = ((const uint8_t *) local)[size];
    }
    return copy(true, key, local, remote, size);
}

static void check_iov(const uct_iov_t *iov, size_t count)
{
    const region_t *region = iov->memh;
    const char *base = iov->buffer;

    REQUIRE(1 == count, "the profile takes one piece");
    REQUIRE(!is_card()
                || (NULL != region && base >= region->base
                    && base + iov->length <= region->base + region->size),
            "a buffer is not registered");
}

static ssize_t ep_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *argument, uint64_t remote,
                            uct_rkey_t key)
{
    char segment[SEGMENT];
    const size_t size = pack(segment, argument);
    const ucs_status_t status = put(ep, segment, size, remote, key);

    return UCS_OK == status ? (ssize_t) size : status;
}

static ucs_status_t ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t remote,
                                 uct_rkey_t key, UNUSED uct_completion_t *completion)
{
    check_iov(iov, count);
    return put(ep, iov->buffer, iov->length, remote, key);
}

static ucs_status_t ep_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *argument,
                                 size_t size, uint64_t remote, uct_rkey_t key,
                                 UNUSED uct_completion_t *completion)
{
    char segment[SEGMENT];

    REQUIRE(size <= sizeof(segment), "a get exceeds max_bcopy");
    push_late_byte(ep);
    const ucs_status_t status = copy(false, key, segment, remote, size);
    unpack(argument, segment, size);
    return status;
}

static ucs_status_t ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t remote,
                                 uct_rkey_t key, UNUSED uct_completion_t *completion)
{
    check_iov(iov, count);
    REQUIRE(iov->length >= profile()->min_get_zcopy, "a get is below min_zcopy");
    push_late_byte(ep);
    return copy(false, key, iov->buffer, remote, iov->length);
}

static ucs_status_t ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    push_late_byte(ep);
    return real.ep_am_short(ep, id, header, payload, length);
}

static ssize_t ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *argument,
                           unsigned flags)
{
    push_late_byte(ep);
    const ssize_t size = real.ep_am_bcopy(ep, id, pack, argument, flags);
    REQUIRE(size < 0 || (size_t) size <= object_find(ep->iface)->transport->max_message,
            "a message exceeds max_bcopy");
    return size;
}

static void ep_destroy(uct_ep_h ep)
{
    object_forget(ep);
    real.ep_destroy(ep);
}

/* ---- Interfaces ---- */

EXPORTED ucs_status_t uct_md_iface_config_read(uct_md_h md, const char *tl_name,
                                               const char *env_prefix, const char *filename,
                                               uct_iface_config_t **config_p)
{
    return REAL(uct_md_iface_config_read)(md, IS_FOR_PROFILE(md) ? CARRIER : tl_name, env_prefix,
                                          filename, config_p);
}

EXPORTED ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker,
                                     const uct_iface_params_t *params,
                                     const uct_iface_config_t *config, uct_iface_h *iface)
{
    uct_iface_params_t carrier = *params;

    /* From UCX 1.23, UCP opens interfaces that have no domain. */
    if (NULL == md || !IS_FOR_PROFILE(md)) {
        return REAL(uct_iface_open)(md, worker, params, config, iface);
    }
    static unsigned long opened;
    const char *most = getenv("TEST_MOST_IFACES");
    const char *broken = getenv("TEST_BROKEN_CARD");

    REQUIRE(NULL == most || ++opened <= strtoul(most, NULL, 10), "too many interfaces are opened");
    if (NULL != broken && 0 == strcmp(broken, params->mode.device.dev_name)) {
        return UCS_ERR_IO_ERROR;
    }
    carrier.mode.device.tl_name = CARRIER;
    carrier.mode.device.dev_name = "memory";
    const ucs_status_t status = REAL(uct_iface_open)(md, worker, &carrier, config, iface);
    if (UCS_OK == status) {
        uct_iface_ops_t *calls = &(*iface)->ops;

        object_add(*iface)->transport = transport_named(params->mode.device.tl_name);
        real = *calls;
        calls->ep_put_bcopy = ep_put_bcopy;
        calls->ep_put_zcopy = ep_put_zcopy;
        calls->ep_get_bcopy = ep_get_bcopy;
        calls->ep_get_zcopy = ep_get_zcopy;
        calls->ep_am_short = ep_am_short;
        calls->ep_am_bcopy = ep_am_bcopy;
        calls->ep_destroy = ep_destroy;
    }
    return status;
}

EXPORTED void uct_iface_close(uct_iface_h iface)
{
    object_forget(iface);
    REAL(uct_iface_close)(iface);
}

EXPORTED ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    const ucs_status_t status = REAL(uct_iface_query)(iface, attr);
    const object_t *object = object_find(iface);
    const char *peers = getenv("TEST_PEERS_PER_RANK");

    if (UCS_OK != status || NULL == object) {
        return status;
    }
    const transport_t *transport = object->transport;

    attr->cap.flags = (attr->cap.flags & ~(uint64_t) ALL_RMA) | transport->rma;
    attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = SEGMENT;
    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = 1 << 30;
    attr->cap.get.min_zcopy = profile()->min_get_zcopy;
    attr->cap.atomic32.fop_flags = attr->cap.atomic64.fop_flags = 0;
    if (transport->max_message < attr->cap.am.max_bcopy) {
        attr->cap.am.max_bcopy = transport->max_message;
    }
    attr->latency.c = transport->latency_ns * 1e-9;
    attr->latency.m = transport->ns_per_endpoint * 1e-9 * (NULL != peers ? strtod(peers, NULL) : 1);
    attr->overhead = transport->overhead_ns * 1e-9;
    attr->bandwidth = (uct_ppn_bandwidth_t){.shared = profile()->bandwidth};
    return UCS_OK;
}
