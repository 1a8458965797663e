/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded between btl_uct and a real transport. TEST_SHIM is one of:
 *
 *   again           refuses one post in ten
 *   broken-send     fails the first send that is not short, and aborts at a second
 *   bad-completion  reports the end of each put as an error
 */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>

/* The tests give a process one transport, so one copy of its calls will do. */
static uct_iface_ops_t real;

static bool is(const char *word)
{
    const char *shape = getenv("TEST_SHIM");
    return NULL != shape && 0 == strcmp(shape, word);
}

static ucs_status_t admit(bool may_break)
{
    static _Atomic unsigned posts;
    static bool has_failed;

    if (may_break && is("broken-send")) {
        if (has_failed) {
            abort();
        }
        has_failed = true;
        return UCS_ERR_INVALID_PARAM;
    }
    return is("again") && 0 == ++posts % 10 ? UCS_ERR_NO_RESOURCE : UCS_OK;
}

static ucs_status_t am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                             unsigned length)
{
    const ucs_status_t status = admit(false);
    return UCS_OK != status ? status : real.ep_am_short(ep, id, header, payload, length);
}

static ssize_t am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *argument,
                        unsigned flags)
{
    const ucs_status_t status = admit(true);
    return UCS_OK != status ? status : real.ep_am_bcopy(ep, id, pack, argument, flags);
}

static ucs_status_t am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                             const uct_iov_t *iov, size_t count, unsigned flags,
                             uct_completion_t *completion)
{
    const ucs_status_t status = admit(true);
    return UCS_OK != status
               ? status
               : real.ep_am_zcopy(ep, id, header, header_length, iov, count, flags, completion);
}

static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t address,
                              uct_rkey_t key, uct_completion_t *completion)
{
    const ucs_status_t status = admit(false);
    return UCS_OK != status ? status : real.ep_put_zcopy(ep, iov, count, address, key, completion);
}

static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t address,
                              uct_rkey_t key, uct_completion_t *completion)
{
    const ucs_status_t status = admit(false);
    return UCS_OK != status ? status : real.ep_get_zcopy(ep, iov, count, address, key, completion);
}

/* UCT keeps the first error that a completion is given. */
static ucs_status_t spoil(ucs_status_t status, uct_completion_t *completion)
{
    if (is("bad-completion") && UCS_INPROGRESS == status) {
        completion->status = UCS_ERR_IO_ERROR;
    }
    return is("bad-completion") && UCS_OK == status ? UCS_ERR_IO_ERROR : status;
}

/* On a card, a put ends with a read of one byte. */
static ucs_status_t get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *argument,
                              size_t length, uint64_t address, uct_rkey_t key,
                              uct_completion_t *completion)
{
    ucs_status_t status = admit(false);

    if (UCS_OK == status) {
        status = real.ep_get_bcopy(ep, unpack, argument, length, address, key, completion);
    }
    return 1 == length ? spoil(status, completion) : status;
}

/* Elsewhere it ends with a flush. */
static ucs_status_t flush(uct_ep_h ep, unsigned flags, uct_completion_t *completion)
{
    if (NULL == completion) {
        return real.ep_flush(ep, flags, NULL);
    }
    const ucs_status_t status = admit(false);
    return spoil(UCS_OK != status ? status : real.ep_flush(ep, flags, completion), completion);
}

__attribute__((visibility("default"))) ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker,
                                                                   const uct_iface_params_t *params,
                                                                   const uct_iface_config_t *config,
                                                                   uct_iface_h *iface_p)
{
    /* The library may have been loaded privately, where RTLD_NEXT does not look. */
    const __typeof__(&uct_iface_open) open_real = dlsym(dlopen("libuct.so.0", RTLD_LAZY),
                                                        "uct_iface_open");
    const ucs_status_t status = open_real(md, worker, params, config, iface_p);

    if (UCS_OK == status) {
        uct_iface_ops_t *calls = &(*iface_p)->ops;

        real = *calls;
        calls->ep_am_short = am_short;
        calls->ep_am_bcopy = am_bcopy;
        calls->ep_am_zcopy = am_zcopy;
        calls->ep_put_zcopy = put_zcopy;
        calls->ep_get_zcopy = get_zcopy;
        calls->ep_get_bcopy = get_bcopy;
        calls->ep_flush = flush;
    }
    return status;
}
