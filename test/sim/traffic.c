/* SPDX-License-Identifier: BSD-3-Clause */
#include "traffic.h"

#include <pthread.h>

#include "matching.h"
#include "opal/util/arch.h"

enum { MESSAGES_MAX = 1 << 19, TRANSFERS_MAX = 1 << 14, CACHED_RANKS = 16, RAILS = 2 };

traffic_t traffic;
opal_convertor_t *local_convertor;

static message_t *messages;
static transfer_t *transfers;
static _Atomic size_t transfers_prepared;
static tri_peer_t *endpoints[CACHED_RANKS][CACHED_RANKS][RAILS];
static pthread_mutex_t endpoints_lock = PTHREAD_MUTEX_INITIALIZER;
static opal_datatype_t *every_other_byte;

static void arrive(mca_btl_base_module_t *btl, const mca_btl_base_segment_t *segment)
{
    const uint64_t *header = segment->seg_addr.pval;

    CHECK(0 == (uintptr_t) header % sizeof(*header) && *header < traffic.sent);
    message_t *message = &messages[*header];
    CHECK_EQUAL(tri_name_rank(tri_module_of(btl)->component->runtime->self), message->to);
    CHECK_EQUAL(segment->seg_len, MESSAGE_HEADER + message->size);
    CHECK(pattern_matches(header + 1, message->size, *header));
    CHECK_EQUAL(++message->arrivals, 1);
    if (0 != message->number) {
        matching_arrive(message->from, message->to, message->number);
    }
    if (NULL != traffic.on_arrival) {
        traffic.on_arrival(message);
    }
    traffic.arrived++;
}

/* Overruns a short message as ob1's handler for this tag does. */
static void overrun_if_cid(uint8_t tag, const mca_btl_base_segment_t *segment)
{
    if (TRI_TAG_CID == tag) {
        memset((char *) segment->seg_addr.pval + 34, 0xff, 2);
    }
}

#if OPAL_MAJOR_VERSION >= 5
static void receive(mca_btl_base_module_t *btl, const mca_btl_base_receive_descriptor_t *des)
{
    CHECK(NULL != des->endpoint);
    arrive(btl, des->des_segments);
    overrun_if_cid(des->tag, des->des_segments);
}
#else
static void receive(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                    mca_btl_base_descriptor_t *des, TRI_UNUSED void *data)
{
    arrive(btl, des->des_segments);
    overrun_if_cid(tag, des->des_segments);
}
#endif

void traffic_begin(void)
{
    static const uint8_t tags[] = {TRI_TAG_MATCH, TRI_TAG_RNDV, TRI_TAG_RGET,
                                   TRI_TAG_FIN,   TRI_TAG_CID,  MCA_BTL_TAG_USR};

    for (size_t i = 0; i < tri_count_of(tags); i++) {
        mca_btl_base_active_message_trigger[tags[i]].cbfunc = receive;
    }
    memset(&traffic, 0, sizeof(traffic));
    memset(endpoints, 0, sizeof(endpoints));
    transfers_prepared = 0;
    matching_reset();
    if (NULL == messages) {
        messages = test_alloc(MESSAGES_MAX * sizeof(*messages));
        transfers = test_alloc(TRANSFERS_MAX * sizeof(*transfers));
        local_convertor = opal_convertor_create((int32_t) opal_local_arch, 0);
        every_other_byte = opal_datatype_create(2);
        opal_datatype_add(every_other_byte, &opal_datatype_uint1, 1, 0, 1);
        opal_datatype_resize(every_other_byte, 0, 2);
        opal_datatype_commit(every_other_byte);
    }
}

void traffic_end(void)
{
    for (size_t i = 0; i < traffic.sent; i++) {
        free(messages[i].payload);
    }
    for (transfer_t *t = transfers; t < transfers + transfers_prepared; t++) {
        btl_of(t->from)->btl_deregister_mem(btl_of(t->from), t->local_handle);
        btl_of(t->to)->btl_deregister_mem(btl_of(t->to), t->remote_handle);
    }
    /* Only now: two transfers may share a cached page. */
    for (transfer_t *t = transfers; t < transfers + transfers_prepared; t++) {
        free(t->local);
        free(t->remote);
    }
}

static mca_btl_base_module_t *btl_on(unsigned rank, unsigned rail)
{
    return &world.ranks[rank].component.modules[rail]->btl;
}

static tri_peer_t *endpoint_on(unsigned from, unsigned to, unsigned rail)
{
    tri_peer_t *uncached = NULL;
    tri_peer_t **endpoint = from < CACHED_RANKS && to < CACHED_RANKS ? &endpoints[from][to][rail]
                                                                     : &uncached;

    pthread_mutex_lock(&endpoints_lock);
    if (NULL == *endpoint) {
        /* With its own peer for an endpoint, a rail sends even small messages itself. */
        *endpoint = tri_peer_of_endpoint(tri_module_of(btl_on(from, rail)),
                                         add_peer(btl_on(from, rail), to));
    }
    pthread_mutex_unlock(&endpoints_lock);
    CHECK(NULL != *endpoint);
    return *endpoint;
}

tri_peer_t *endpoint_of(unsigned from, unsigned to)
{
    return endpoint_on(from, to, 0);
}

void remove_endpoint(unsigned from, unsigned to)
{
    CHECK(from < CACHED_RANKS && to < CACHED_RANKS);
    for (unsigned rail = 0; rail < RAILS; rail++) {
        tri_peer_t **endpoint = &endpoints[from][to][rail];

        if (NULL != *endpoint) {
            mca_btl_base_module_t *btl = btl_on(from, rail);

            CHECK_EQUAL(btl->btl_del_procs(btl, 1, NULL, endpoint), OPAL_SUCCESS);
            *endpoint = NULL;
        }
    }
}

static void complete(message_t *message, int status)
{
    /* The buffer is the user's again. */
    memset(message->payload, 0xee, message->size);
    message->status = status;
    CHECK_EQUAL(++message->completions, 1);
    traffic.completed++;
}

static void sent(mca_btl_base_module_t *btl, tri_peer_t *peer, mca_btl_base_descriptor_t *des,
                 int status)
{
    message_t *message = des->des_cbdata;

    CHECK_EQUAL(tri_name_rank(tri_peer_name(peer)), message->to);
    if (!(des->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)) {
        btl->btl_free(btl, des);
    }
    complete(message, status);
}

static void prepare_convertor(opal_convertor_t *convertor, message_t *message, bool strided)
{
    if (strided) {
        for (size_t i = message->size; i-- > 0;) {
            message->payload[2 * i] = message->payload[i];
        }
    }
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(local_convertor,
                                             strided ? every_other_byte : &opal_datatype_uint1,
                                             message->size, message->payload, 0, convertor);
}

/* Returns NULL if sendi sent it. */
static mca_btl_base_descriptor_t *describe(message_t *message, uint64_t id, send_way_t way,
                                           uint8_t tag, opal_convertor_t *convertor)
{
    const uint32_t flags = MCA_BTL_DES_FLAGS_PRIORITY | MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    mca_btl_base_module_t *btl = btl_on(message->from, message->rail);
    tri_peer_t *peer = endpoint_on(message->from, message->to, message->rail);
    mca_btl_base_descriptor_t *des = NULL;
    size_t size = message->size;

    if (BY_ALLOC == way) {
        des = btl->btl_alloc(btl, peer, MCA_BTL_NO_ORDER, MESSAGE_HEADER + size,
                             MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    } else if (BY_SENDI != way) {
        des = btl->btl_prepare_src(btl, peer, convertor, MCA_BTL_NO_ORDER, MESSAGE_HEADER, &size,
                                   flags);
        CHECK_EQUAL(size, message->size);
    } else if (OPAL_SUCCESS
               == btl->btl_sendi(btl, peer, convertor, &id, sizeof(id), size, MCA_BTL_NO_ORDER,
                                 flags, tag, &des)) {
        return NULL;
    }
    CHECK(NULL != des);
    memcpy(des->des_segments->seg_addr.pval, &id, sizeof(id));
    if (BY_ALLOC == way || BY_SENDI == way) {
        CHECK_EQUAL(des->des_segments->seg_len, MESSAGE_HEADER + size);
        memcpy((char *) des->des_segments->seg_addr.pval + sizeof(id), message->payload, size);
    }
    return des;
}

message_t *send_message(unsigned from, unsigned to, size_t size, send_way_t way, uint8_t tag)
{
    const uint64_t id = traffic.sent++;
    opal_convertor_t convertor;

    CHECK(id < MESSAGES_MAX);
    message_t *message = &messages[id];
    *message = (message_t){from, to, size, test_alloc(BY_STRIDED == way ? 2 * size : size),
                           traffic.rail};
    if (tri_message_is_numbered(tag, MESSAGE_HEADER + size)) {
        message->number = matching_number(from, to);
    }
    pattern_fill(message->payload, size, id);
    prepare_convertor(&convertor, message, BY_STRIDED == way);

    mca_btl_base_descriptor_t *des = describe(message, id, way, tag, &convertor);
    int rc = 1;
    if (NULL != des) {
        des->des_cbfunc = sent;
        des->des_cbdata = message;
        mca_btl_base_module_t *btl = btl_on(from, message->rail);
        rc = btl->btl_send(btl, endpoint_on(from, to, message->rail), des, tag);
    }
    CHECK(0 == rc || 1 == rc);
    if (1 == rc && BY_ALLOC != way) {
        complete(message, OPAL_SUCCESS);
    }
    OBJ_DESTRUCT(&convertor);
    return message;
}

message_t *isend(unsigned from, unsigned to, size_t size)
{
    return send_message(from, to, size, size <= 256 ? BY_SENDI : BY_PREPARE, TRI_TAG_MATCH);
}

transfer_t *prepare_transfer(unsigned from, unsigned to, bool is_put, size_t size)
{
    const size_t id = transfers_prepared++;

    CHECK(id < TRANSFERS_MAX);
    transfer_t *t = &transfers[id];
    *t = (transfer_t){from, to, is_put, size, test_alloc(size), test_alloc(size)};
    pattern_fill(is_put ? t->local : t->remote, size, id);
    t->local_handle = btl_of(from)->btl_register_mem(
        btl_of(from), endpoint_of(from, to), t->local, size,
        is_put ? 0 : MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE);
    t->remote_handle = btl_of(to)->btl_register_mem(
        btl_of(to), MCA_BTL_ENDPOINT_ANY, t->remote, size,
        is_put ? MCA_BTL_REG_FLAG_REMOTE_WRITE : MCA_BTL_REG_FLAG_REMOTE_READ);
    CHECK(NULL != t->local_handle && NULL != t->remote_handle);
    return t;
}

static void check_arrived(const transfer_t *t)
{
    const char *source = t->is_put ? t->local : t->remote;
    const char *destination = t->is_put ? t->remote : t->local;
    size_t same = 0;

    if (pattern_matches(destination, t->size, (uint64_t) (t - transfers))) {
        return;
    }
    while (same < t->size && source[same] == destination[same]) {
        same++;
    }
    test_fail(__FILE__, __LINE__,
              "a %s of %zu bytes from %p to %p completed with only %zu in place",
              t->is_put ? "put" : "get", t->size, (const void *) source, (const void *) destination,
              same);
}

static void transferred(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                        void *local, mca_btl_base_registration_handle_t *local_handle,
                        void *context, void *data, int status)
{
    transfer_t *t = data;

    CHECK(local == t->local && local_handle == t->local_handle && context == &traffic);
    if (OPAL_SUCCESS == status) {
        check_arrived(t);
    }
    t->status = status;
    CHECK_EQUAL(++t->completions, 1);
    traffic.transfers_completed++;
}

void start_transfer(transfer_t *t)
{
    mca_btl_base_module_t *btl = btl_of(t->from);
    /* The handle travels in a header, at any alignment, and need not outlive the call. */
    char wire[MCA_BTL_REG_HANDLE_MAX_SIZE + 1];

    memcpy(wire + 1, t->remote_handle, btl->btl_registration_handle_size);
    traffic.transfers_started++;
    CHECK_EQUAL((t->is_put ? btl->btl_put : btl->btl_get)(
                    btl, endpoint_of(t->from, t->to), t->local, (uintptr_t) t->remote,
                    t->local_handle, (void *) (wire + 1), t->size, 0, MCA_BTL_NO_ORDER, transferred,
                    &traffic, t),
                OPAL_SUCCESS);
}

transfer_t *transfer(unsigned from, unsigned to, bool is_put, size_t size)
{
    transfer_t *t = prepare_transfer(from, to, is_put, size);
    start_transfer(t);
    return t;
}

bool all_completed(void)
{
    return traffic.completed == traffic.sent
           && traffic.transfers_completed == traffic.transfers_started;
}

static bool is_between(unsigned from, unsigned to, unsigned a, unsigned b)
{
    return (from == a && to == b) || (from == b && to == a);
}

void check_only_failures_between(unsigned a, unsigned b)
{
    for (const message_t *m = messages; m < messages + traffic.sent; m++) {
        if (!is_between(m->from, m->to, a, b)) {
            PROGRESS_UNTIL(1 == m->arrivals);
            CHECK_EQUAL(m->status, OPAL_SUCCESS);
        }
    }
    for (const transfer_t *t = transfers; t < transfers + transfers_prepared; t++) {
        CHECK(OPAL_SUCCESS == t->status || is_between(t->from, t->to, a, b));
    }
}

static bool nobody_complained(void)
{
    for (unsigned i = 0; i < world.size; i++) {
        if (0 != world.ranks[i].shown) {
            test_fail(__FILE__, __LINE__, "rank %u said: %s", i, world.ranks[i].last_shown);
        }
    }
    return true;
}

void settle(void)
{
    PROGRESS_UNTIL(nobody_complained() && all_completed() && traffic.arrived == traffic.sent);
    check_only_failures_between(0, 0);
}

/* Mostly small, with every magnitude up to the limit, and the limit itself. */
static size_t random_size(uint64_t *seed, size_t limit)
{
    const size_t ceiling = (size_t) 16 << random_below(seed, 2) * random_below(seed, 15);
    return tri_min(random_below(seed, ceiling), limit);
}

void random_traffic(uint64_t *seed, unsigned steps)
{
    static const uint8_t tags[] = {TRI_TAG_MATCH, TRI_TAG_MATCH, TRI_TAG_FIN, MCA_BTL_TAG_USR};

    for (unsigned step = 0; step < steps; step++) {
        const unsigned from = (unsigned) random_below(seed, world.size);
        const unsigned to = (from + 1 + (unsigned) random_below(seed, world.size - 1)) % world.size;
        const size_t choice = random_below(seed, 10);

        for (size_t run = 1 + random_below(seed, 2) * random_below(seed, 12); run > 0; run--) {
            if (choice < 5) {
                send_message(from, to,
                             random_size(seed, btl_of(from)->btl_eager_limit - MESSAGE_HEADER),
                             (send_way_t) random_below(seed, WAY_COUNT),
                             tags[random_below(seed, tri_count_of(tags))]);
            } else if (choice < 6) {
                transfer(from, to, random_below(seed, 3) > 0,
                         random_size(seed, btl_of(from)->btl_put_limit));
            } else {
                progress(from);
            }
        }
    }
}

static bool nothing_is_buffered(void)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        if (!tri_context_service_is(tri_module_of(btl_of(rank))->context, TRI_SERVICE_IDLE)) {
            return false;
        }
    }
    return true;
}

void run_random_traffic(unsigned steps)
{
    uint64_t seed = test_setting("TEST_SEED", 1);

    random_traffic(&seed, steps);
    settle();
    /* Ranks in one process share their mappings, so none may close with an ack of its own unread.
     */
    PROGRESS_UNTIL(nothing_is_buffered());
    progress_all(200);
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK_EQUAL(counters_of(rank).packets_dropped, 0);
    }
    traffic_end();
}

void run_threads(unsigned count, void *(*body)(void *index))
{
    pthread_t threads[8];

    CHECK(count <= tri_count_of(threads));
    for (uintptr_t i = 0; i < count; i++) {
        CHECK_EQUAL(pthread_create(&threads[i], NULL, body, (void *) i), 0);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
    }
}

static unsigned steps_per_thread;

static void *send_at_random(void *index)
{
    uint64_t seed = (uintptr_t) index + steps_per_thread;

    random_traffic(&seed, steps_per_thread);
    return NULL;
}

void threaded_traffic(unsigned threads, unsigned steps)
{
    steps_per_thread = steps;
    run_threads(threads, send_at_random);
    settle();
}
