/* SPDX-License-Identifier: BSD-3-Clause */
/* The host's devices, open for as long as any module uses one. */
#include "btl_openib.h"

/* rdmacm makes queue pairs only on contexts of its own. Without it, InfiniBand still works. */
static void open_contexts(tri_ib_devices_t *devices, struct ibv_device **list, int count)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    int opened = 0;

    if (NULL != channel) {
        devices->contexts = rdma_get_devices(&opened);
        rdma_destroy_event_channel(channel);
    }
    devices->from_rdmacm = NULL != devices->contexts;
    if (devices->from_rdmacm) {
        devices->count = (size_t) opened;
        return;
    }
    devices->contexts = calloc((size_t) count, sizeof(struct ibv_context *));
    for (int i = 0; NULL != devices->contexts && i < count; i++) {
        devices->contexts[devices->count] = ibv_open_device(list[i]);
        devices->count += NULL != devices->contexts[devices->count];
    }
}

/* With MLX5_SINGLE_THREADED=1, mlx5 takes no locks, and aborts if two threads meet in a queue. Even
 * separate queue pairs may share a doorbell, so one lock covers them all. */
static void init_driver_lock(tri_ib_devices_t *devices)
{
    const char *setting = getenv("MLX5_SINGLE_THREADED");
    pthread_mutexattr_t attributes;

    devices->driver_is_unlocked = NULL != setting && 0 == strcmp(setting, "1");
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&devices->driver_lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

tri_ib_devices_t *tri_ib_devices_open(tri_instance_t *instance)
{
    int count = 0;
    struct ibv_device **list = ibv_get_device_list(&count);
    tri_ib_devices_t *devices = NULL != list && count > 0 ? calloc(1, sizeof(*devices)) : NULL;

    if (NULL != devices) {
        /* On older kernels a child would take registered pages from under the device. */
        if (IBV_FORK_DISABLED == ibv_is_fork_initialized()) {
            (void) ibv_fork_init();
        }
        devices->users = 1;
        pthread_mutex_init(&devices->lock, NULL);
        init_driver_lock(devices);
        open_contexts(devices, list, count);
    }
    if (NULL != list) {
        ibv_free_device_list(list);
    }
    if (tri_ib_note_descriptor_shortage(instance, NULL)) {
        /* Some devices may be missing, and later steps would fail for reasons that mislead. */
    } else if (NULL != devices && devices->count > 0) {
        return devices;
    } else if (count > 0) {
        tri_mishap(instance, NULL, "check the permissions of /dev/infiniband",
                   "no RDMA device could be opened");
    } else {
        tri_obstacle(instance, NULL,
                     "load the card's driver and install its rdma-core provider (ibv_devices "
                     "should list it), or choose another BTL",
                     "this host has no RDMA device");
    }
    tri_ib_devices_release(devices);
    return NULL;
}

void tri_ib_devices_release(tri_ib_devices_t *devices)
{
    if (NULL == devices || --devices->users > 0) {
        return;
    }
    if (devices->from_rdmacm) {
        rdma_free_devices(devices->contexts);
    } else {
        for (size_t i = 0; i < devices->count; i++) {
            ibv_close_device(devices->contexts[i]);
        }
        free(devices->contexts);
    }
    pthread_mutex_destroy(&devices->driver_lock);
    pthread_mutex_destroy(&devices->lock);
    free(devices);
}
