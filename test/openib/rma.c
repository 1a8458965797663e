/* SPDX-License-Identifier: BSD-3-Clause */
/* When a put is complete, and how its memory and its path are set up. */
#include "device.h"

enum { HELD_MAX = 64, CONTROL_WRITE_MAX = 64, PUT_SIZE = 1000 };

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static struct ibv_send_wr held[HELD_MAX];
static struct ibv_sge held_pieces[HELD_MAX];
static size_t held_count;
static size_t reads;

static void post_alone(struct ibv_qp *qp, struct ibv_send_wr request)
{
    struct ibv_send_wr *refused;

    request.next = NULL;
    CHECK(0 == real_post_send(qp, &request, &refused));
}

/* A card that acknowledges a write at once, and places its data only before it answers a read. */
static int place_writes_late(struct ibv_qp *qp, struct ibv_send_wr *requests,
                             TRI_UNUSED struct ibv_send_wr **refused)
{
    for (; NULL != requests; requests = requests->next) {
        struct ibv_send_wr request = *requests;

        /* The longer reads are for credits, and another thread may post them at any time. */
        if (IBV_WR_RDMA_READ == request.opcode && 1 == request.sg_list->length) {
            reads++;
            for (size_t i = 0; i < held_count; i++) {
                post_alone(qp, held[i]);
            }
            held_count = 0;
        }
        if (IBV_WR_RDMA_WRITE != request.opcode || request.sg_list->length <= CONTROL_WRITE_MAX) {
            post_alone(qp, request);
            continue;
        }
        CHECK(held_count < HELD_MAX);
        held_pieces[held_count] = *request.sg_list;
        held[held_count] = request;
        held[held_count].sg_list = &held_pieces[held_count];
        held[held_count++].send_flags = 0;
        if (request.send_flags & IBV_SEND_SIGNALED) {
            request.sg_list->length = 1;
            post_alone(qp, request);
        }
    }
    return 0;
}

TEST(puts_complete_once_visible_and_share_a_read)
{
    prepare(2);
    world.settings.coalesce_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
    transfer(0, 1, true, PUT_SIZE);
    settle();

    struct ibv_context_ops *calls = &context_of(0)->module->pd->context->ops;
    real_post_send = calls->post_send;
    calls->post_send = place_writes_late;
    /* Each put's callback checks that its bytes are in place. */
    transfer(0, 1, true, PUT_SIZE);
    settle();
    CHECK_EQUAL(reads, 1);
    for (int i = 0; i < 12; i++) {
        transfer(0, 1, true, PUT_SIZE);
    }
    settle();
    CHECK(reads >= 2 && reads <= 3);
    calls->post_send = real_post_send;
    CHECK_EQUAL(counters_of(0).software_puts, 0);
    traffic_end();
}

/* Its read has not been posted, and now cannot be. */
TEST(puts_that_await_their_read_survive_a_failed_queue_pair)
{
    prepare(2);
    world.settings.coalesce_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
    transfer(0, 1, true, PUT_SIZE);
    settle();

    tri_ib_qp_t *qp = tri_ib_qp_of(&endpoint_of(0, 1)->messages->other_lane->link);
    for (int i = 0; i < 4; i++) {
        transfer(0, 1, true, PUT_SIZE);
    }
    CHECK(qp->unflushed_writes > 0);
    tri_ib_qp_abort(qp, TRI_IB_FAULT_OF_PATH, "the test", "it says so");
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(world.ranks[0].errors, qp->module->core.resumes ? 0 : 1);
    traffic_end();
}

/* The runner has set the port's default_roce_tos to this, if it is not 0. */
TEST(a_queue_pair_has_the_ports_traffic_class)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;

    prepare(2);
    world_start_all(tri_ib_open_modules, &params);
    isend(0, 1, 8);
    settle();
    CHECK(0
          == ibv_query_qp(tri_ib_qp_of(&endpoint_of(0, 1)->messages->link)->handle,
                          memset(&attributes, 0, sizeof(attributes)), IBV_QP_AV, &initial));
    CHECK_EQUAL(attributes.ah_attr.grh.traffic_class, test_setting("TEST_TRAFFIC_CLASS", 0));
    traffic_end();
}
