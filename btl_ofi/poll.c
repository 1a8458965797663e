/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading completions. */
#include <errno.h>

#include "btl_ofi.h"
#include "opal/mca/common/trident/live/diagnosis.h"

/* A program may hold all its descriptors for a moment. */
#define SHORTAGE_PATIENCE_NS (2000 * TRI_NS_PER_MS)

static tri_op_t *take_op(tri_ofi_context_t *context, void *op_context)
{
    context->send_slots++;
    return tri_container_of(op_context, tri_op_t, scratch);
}

static void fail_op(tri_ofi_context_t *context, const struct fi_cq_err_entry *error)
{
    tri_op_t *op = take_op(context, error->op_context);

    tri_conn_fail(op->conn, "%s failed: %s (provider's code %d)", tri_op_name(op),
                  fi_strerror(abs(error->err)), error->prov_errno);
    tri_op_complete(op, OPAL_ERR_UNREACH);
}

static TRI_COLD int read_error(tri_ofi_context_t *context, ssize_t rc)
{
    struct fi_cq_err_entry error = {0};

    rc = -FI_EAVAIL == rc ? fi_cq_readerr(context->cq, &error, 0) : rc;
    if (-FI_EAGAIN == rc || -FI_EINTR == rc || 0 == rc) {
        return 0;
    }
    if (rc < 0) {
        tri_context_fail(&context->core, "reading completions failed: %s", fi_strerror((int) -rc));
    } else if (NULL == error.op_context) {
        /* An inject, whose peer we cannot name: a message is lost, and nobody would know whose. */
        tri_context_suspect(&context->core, "a small send to some peer failed: %s",
                            fi_strerror(abs(error.err)));
    } else if (tri_ofi_is_buffer(context, error.op_context)) {
        tri_ofi_receive_failed(context, &error);
    } else {
        fail_op(context, &error);
    }
    return 1;
}

/* A provider that lacks a descriptor to accept a peer leaves no trace but errno. shm drops the
 * peer's request, and the others try again in every poll. */
static TRI_COLD void note_failed_accept(tri_ofi_context_t *context)
{
    const uint64_t now = tri_now_ns();
    tri_shortage_t shortage;

    if (now - context->last_failed_accept > SHORTAGE_PATIENCE_NS / 2) {
        context->first_failed_accept = now;
    }
    context->last_failed_accept = now;
    if ((TRI_MEDIUM_MEMORY == context->core.module->caps.medium
         || now - context->first_failed_accept > SHORTAGE_PATIENCE_NS)
        && tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        tri_end_for_shortage(&context->core, &shortage);
    }
}

int tri_ofi_poll(tri_context_t *core)
{
    tri_ofi_context_t *context = tri_ofi_context_of(core);

    errno = 0;
    ssize_t count = fi_cq_read(context->cq, context->completions, context->cq_read_count);
    if (tri_unlikely(EMFILE == errno || ENFILE == errno)) {
        note_failed_accept(context);
    }
    for (ssize_t i = 0; i < count; i++) {
        const struct fi_cq_data_entry *completion = &context->completions[i];

        if (tri_ofi_is_buffer(context, completion->op_context)) {
            tri_ofi_received(context, completion);
        } else if (tri_likely(NULL != completion->op_context)) {
            tri_op_complete(take_op(context, completion->op_context), OPAL_SUCCESS);
        }
    }
    if (count < 0) {
        count = tri_likely(-FI_EAGAIN == count) ? 0 : read_error(context, count);
    }
    if ((NULL != context->unposted || 0 == context->buffers_in_service) && !core->failed) {
        tri_ofi_post_buffers(context);
    }
    return (int) count;
}

int tri_ofi_arm(tri_context_t *core)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(core);
    struct fid *queue = &context->cq->fid;

    if (context->wait_descriptor < 0 || NULL != context->unposted) {
        return TRI_ARM_UNABLE;
    }
    const int rc = fi_trywait(tri_ofi_module_of(core->module)->fabric, &queue, 1);
    if (0 == rc) {
        return context->wait_descriptor;
    }
    return -FI_EAGAIN == rc ? TRI_ARM_BUSY : TRI_ARM_UNABLE;
}
