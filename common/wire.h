/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every byte that one process shows to another. Fields are in the host's byte order; an address
 * list in another order fails its version check. Any change here raises TRI_WIRE_VERSION.
 */
#ifndef TRI_WIRE_H
#define TRI_WIRE_H

#include "util/base.h"

#define TRI_WIRE_VERSION UINT32_C(14)
#define TRI_WIRE_ALIGN ((size_t) 8)

enum {
    TRI_MAX_MODULES = 16,
    TRI_MAX_CONTEXTS = 16,
    TRI_NO_MODULE = 0xff,
    TRI_PROTOCOL_NAME_MAX = 24,
    TRI_ADDRESS_MAX = 1024,
    TRI_RKEY_MAX = 32,
};

/* A process: its job in the high half, its rank in the low. */
typedef uint64_t tri_name_t;

TRI_INLINE size_t tri_wire_align(size_t length)
{
    return (length + TRI_WIRE_ALIGN - 1) & ~(TRI_WIRE_ALIGN - 1);
}

TRI_INLINE size_t tri_wire_align_down(size_t length)
{
    return length & ~(TRI_WIRE_ALIGN - 1);
}

/* Whether a lies beyond b, for totals and sequence numbers that count modulo 2^32. */
TRI_INLINE bool tri_offset_after(uint32_t a, uint32_t b)
{
    return (int32_t) (a - b) > 0;
}

/* ---- Packets: a header, then records, each padded to TRI_WIRE_ALIGN ---- */

/*
 * Packets are numbered as in TCP: a sequence number counts the bytes of all earlier packets on the
 * connection, modulo 2^32. A header without records is an ack. An ack takes no number, and may be
 * lost or repeated without harm.
 */
typedef struct tri_packet_header {
    uint64_t token; /* the receiver's, from its address list */
    tri_name_t source;
    union {
        uint32_t sequence; /* of a packet with records */
        uint32_t credit;   /* of an ack: all positions before this one have been delivered */
    };
    uint32_t ack; /* the source has every packet before this number; the low bits ask for one */
} tri_packet_header_t;

/* Sequence numbers are multiples of TRI_WIRE_ALIGN, which leaves room in `ack` for a request. 0
 * asks for nothing. Any other asks for an ack of all up to its lag before the end of this packet.
 */
enum { TRI_ACK_REQUEST_MASK = TRI_WIRE_ALIGN - 1 };

/* 0, then from 16 KiB to 512 KiB. */
TRI_INLINE uint32_t tri_ack_request_lag(uint32_t request)
{
    return request > 1 ? UINT32_C(4096) << request : 0;
}

/*
 * A packet whose own rail has failed is relayed over another. Its token then differs from the
 * receiver's in the bits of a relay tag, which names the lane, context and module that it is for.
 */
enum {
    TRI_RELAY_CONTEXT_SHIFT = 1,
    TRI_RELAY_MODULE_SHIFT = 5,
    TRI_RELAY_MARK = 0x5a << 9,
    TRI_RELAY_FIELDS = (1 << 9) - 1,
};

/* The reorder window, in positions; see proto/reorder.h. A message takes one position, and one more
 * for each TRI_POSITION_BYTES of its length. Credit returns in whole blocks. */
enum {
    TRI_POSITION_BYTES = 512,
    TRI_POSITIONS_MAX = 1024, /* of one message */
    TRI_REORDER_BLOCK = 4096,
    TRI_REORDER_BLOCKS = 4,
    TRI_REORDER_WINDOW = TRI_REORDER_BLOCK * TRI_REORDER_BLOCKS,
};

typedef enum tri_record_kind {
    TRI_RECORD_MESSAGE = 1,
    TRI_RECORD_PUT,              /* tri_rma_header_t, then the data */
    TRI_RECORD_PUT_REPLY,        /* tri_rma_header_t */
    TRI_RECORD_GET,              /* tri_rma_header_t */
    TRI_RECORD_GET_REPLY,        /* tri_rma_header_t, then the data unless refused */
    TRI_RECORD_DISCONNECT,       /* empty: the source is finalizing; see TRI_DISCONNECT_BOTH */
    TRI_RECORD_GET_BY_PUT,       /* tri_get_by_put_t: a get that the target serves with a put */
    TRI_RECORD_GET_BY_PUT_REPLY, /* tri_rma_header_t */
    TRI_RECORD_ATOMIC,           /* tri_rma_header_t, then tri_atomic_t */
    TRI_RECORD_ATOMIC_REPLY,     /* tri_rma_header_t, then the old value in 64 bits */
    TRI_RECORD_WIREUP_REQUEST,   /* the address of the source's context whose index is the tag */
    TRI_RECORD_WIREUP_REPLY,     /* the same, in answer */
    TRI_RECORD_WIREUP_PING,      /* empty: the first between two such contexts; tag 1 in answer */
    TRI_RECORD_FASTBOX,          /* tri_shared_offer_t; the tag is its epoch */
    TRI_RECORD_BOUNCE_BUFFER,    /* the same */
    TRI_RECORD_BOUNCE_REQUEST,   /* tri_bounce_request_t */
    TRI_RECORD_SKIP,             /* empty: no message has these positions; the tag is their count */
    TRI_RECORD_LINK_STOP,        /* tri_link_stop_t; the tag is the epoch that it ends */
    TRI_RECORD_LINK_DONE,        /* empty: the source has all up to our stop; the same tag */
    TRI_RECORD_LINK_STATUS,      /* tri_link_status_t; the tag is the source's epoch */
    TRI_RECORD_KINDS,
} tri_record_kind_t;

/* A done or a status travels alone, and its packet takes no sequence number. */
TRI_INLINE bool tri_record_is_unnumbered(unsigned kind)
{
    return kind >= TRI_RECORD_LINK_DONE;
}

typedef struct tri_record_header {
    uint32_t length; /* of the body, without padding */
    uint8_t kind;
    uint8_t tag;       /* the BTL tag of a message */
    uint16_t position; /* the first in the reorder window, if ob1 has numbered the message */
} tri_record_header_t;

#define TRI_PACKET_OVERHEAD (sizeof(tri_packet_header_t) + sizeof(tri_record_header_t))

/* The tag of a disconnect on the message lane, if the bulk lane has one of its own. */
enum { TRI_DISCONNECT_BOTH = 1 };

/* A stream's links are numbered modulo 2^8, and both lanes have the same number. Packets carry no
 * epoch: sequence numbers go on, so one from an earlier epoch is a duplicate or an old ack. */
typedef uint8_t tri_epoch_t;

TRI_INLINE bool tri_epoch_after(tri_epoch_t a, tri_epoch_t b)
{
    return (int8_t) (a - b) > 0;
}

/* The source posts nothing more in this epoch but acks and its TRI_RECORD_LINK_DONE. */
typedef struct tri_link_stop {
    uint32_t ends[2];  /* for each lane, the next sequence number; it counts this packet */
    uint16_t has_more; /* the source has work queued, and will connect again */
    uint16_t is_eviction;
} tri_link_stop_t;

typedef enum tri_status_flag {
    TRI_STATUS_WANTS_REPLY = 1,
    TRI_STATUS_IS_REPLY = 2,
    TRI_STATUS_MISSES_DATA = 4,  /* the source lacks some of what the request said was sent */
    TRI_STATUS_HAS_FENCED = 8,   /* the source has closed the links of all earlier epochs */
    TRI_STATUS_HAS_STOPPED = 16, /* the source has sent its stop, and `sent` holds the ends */
} tri_status_flag_t;

/* Where the source's two streams stand. It may be lost, repeated or late. */
typedef struct tri_link_status {
    uint32_t sent[2]; /* for each lane */
    uint32_t acks[2];
    uint32_t credit;
    uint16_t serial; /* of the request */
    uint16_t flags;
} tri_link_status_t;

/* A fast box: a ring in shared memory for one source's small eager messages. Each is a header
 * and the message, in whole cells. One that starts near the end runs on into the slack. */
enum {
    TRI_FASTBOX_CELL = 32,
    TRI_FASTBOX_SIZE = 32768,
    TRI_FASTBOX_SLACK = 4160, /* the longest message: 4 KiB behind our header and ob1's */
    TRI_SHARED_KEY_MAX = 64,
};

typedef struct tri_shared_offer {
    uint64_t address;
    uint8_t key[TRI_SHARED_KEY_MAX];
} tri_shared_offer_t;

typedef union tri_fastbox_header {
    uint64_t word; /* stored last, and at once */
    struct {
        uint32_t after; /* the sequence number of the next packet */
        uint16_t length;
        uint8_t block;      /* of the reorder window, in which all its positions lie */
        uint8_t generation; /* see tri_fastbox_generation */
    };
} tri_fastbox_header_t;

typedef struct tri_fastbox_memory {
    uint64_t token;         /* the receiver's */
    _Atomic uint32_t taken; /* the position up to which the cells are free again */
    uint8_t apart[TRI_CACHE_LINE_MAX - sizeof(uint64_t) - sizeof(uint32_t)];
    uint8_t cells[TRI_FASTBOX_SIZE + TRI_FASTBOX_SLACK];
} tri_fastbox_memory_t;

#define TRI_FASTBOX_MESSAGE_MAX (TRI_FASTBOX_SLACK - sizeof(tri_fastbox_header_t))

/* What marks a fragment at this position as new. Positions count bytes, modulo 2^32. */
TRI_INLINE uint8_t tri_fastbox_generation(uint32_t position)
{
    return (uint8_t) (position / TRI_FASTBOX_SIZE | 0x80);
}

TRI_INLINE uint32_t tri_fastbox_span(size_t length)
{
    return (uint32_t) (sizeof(tri_fastbox_header_t) + length + TRI_FASTBOX_CELL - 1)
           / TRI_FASTBOX_CELL * TRI_FASTBOX_CELL;
}

/* A bounce buffer: a ring in shared memory through which one source passes a large message. */
enum { TRI_BOUNCE_SIZE = 131072 };

typedef struct tri_bounce_memory {
    uint64_t token;         /* the receiver's */
    _Atomic uint64_t start; /* the position of the first byte of the current or next message */
    uint8_t apart[TRI_CACHE_LINE_MAX - 2 * sizeof(uint64_t)];
    _Atomic uint64_t filled; /* the position up to which the source has written */
    uint8_t apart_from_bytes[TRI_CACHE_LINE_MAX - sizeof(uint64_t)];
    uint8_t bytes[TRI_BOUNCE_SIZE];
} tri_bounce_memory_t;

/* Asks for these bytes of a region at this position. They do not wrap around the ring's end. */
typedef struct tri_bounce_request {
    uint64_t region;
    uint64_t address;
    uint64_t position;
    uint64_t length;
} tri_bounce_request_t;

/* One chunk of a put or get carried over messages. It names the whole range, so that a target
 * which refuses one chunk refuses all. */
typedef struct tri_rma_header {
    uint64_t transfer; /* the origin's id, echoed in the reply */
    uint64_t region;
    uint64_t address;
    uint64_t size;
    uint64_t offset;
    uint32_t length;
    uint32_t refused;
} tri_rma_header_t;

typedef struct tri_get_by_put {
    tri_rma_header_t get;
    uint64_t destination;
} tri_get_by_put_t;

typedef enum tri_atomic_op {
    TRI_ATOMIC_ADD,
    TRI_ATOMIC_AND,
    TRI_ATOMIC_OR,
    TRI_ATOMIC_XOR,
    TRI_ATOMIC_LAND,
    TRI_ATOMIC_LOR,
    TRI_ATOMIC_LXOR,
    TRI_ATOMIC_SWAP,
    TRI_ATOMIC_CSWAP,
    TRI_ATOMIC_OPS,
} tri_atomic_op_t;

typedef struct tri_atomic {
    uint64_t operand;
    uint64_t compare;
    uint32_t op;
    uint32_t size; /* 4 or 8 */
} tri_atomic_t;

/* ---- Registration handles, which ob1 and osc/rdma copy between processes ---- */

struct mca_btl_base_registration_handle_t {
    uint64_t region;
    uint32_t has_rkey; /* otherwise only messages reach this memory */
    uint32_t reader;   /* if not 0, one more than the index of the context that must read it */
    uint8_t rkey[TRI_RKEY_MAX];
};

enum { TRI_WINDOW_KEYS = 4 };

/* A window's memory is reached through several modules. They are named by tri_module_id. */
typedef struct tri_window_handle {
    uint64_t region;
    uint8_t modules[TRI_WINDOW_KEYS]; /* whose keys these are; 0 for none */
    uint16_t atomics_module;          /* whose device does its atomics; 0 if the CPU does */
    uint8_t device_has_32_bits;       /* otherwise the CPU does those */
    uint8_t on_accelerator;           /* so RDMA reaches it only with a key */
    uint8_t rkeys[TRI_WINDOW_KEYS][TRI_RKEY_MAX];
} tri_window_handle_t;

/* ---- Summaries: what a rank publishes for the job's report. A header, then lines. ---- */

/* Messages of up to 8 bytes, of up to 8 times as many, and so on. The last class has no limit. */
enum { TRI_SIZE_CLASSES = 9 };

TRI_INLINE uint64_t tri_size_class_limit(unsigned size_class)
{
    return UINT64_C(8) << 3 * size_class;
}

static inline unsigned tri_size_class(uint64_t size)
{
    unsigned size_class = 0;

    while (size_class + 1 < TRI_SIZE_CLASSES && size > tri_size_class_limit(size_class)) {
        size_class++;
    }
    return size_class;
}

typedef struct tri_summary_totals {
    uint64_t messages;
    uint64_t packets;
    uint64_t bytes;
    uint64_t puts;
    uint64_t gets;
    uint64_t atomics;
    uint64_t rma_bytes;
    uint64_t connections;
    uint64_t failures;
    uint64_t retries;
    uint64_t dropped;
    uint64_t failovers;
    uint64_t reconnections;
    uint64_t evictions;
    uint64_t retransmissions;
    uint64_t message_sizes[TRI_SIZE_CLASSES];
} tri_summary_totals_t;

typedef struct tri_summary_header {
    uint32_t version;
    char host[68];
    tri_summary_totals_t totals;
} tri_summary_header_t;

/* A line is one of these bytes, then text that ends with a zero. */
typedef enum tri_summary_section {
    TRI_SECTION_BETWEEN_HOSTS = 1,
    TRI_SECTION_WITHIN_HOSTS,
    TRI_SECTION_INTERRUPTED, /* a link that failed, and what became of its traffic */
    TRI_SECTION_UNUSABLE,    /* passed over for a cause that has a remedy */
    TRI_SECTION_IDLE,        /* a path that this rank had open and did not use */
    TRI_SECTION_PASSED_OVER,
    TRI_SECTION_RAIL, /* the bytes that the rank has moved, in decimal, and then a space and a name
                       */
} tri_summary_section_t;

/* ---- Keys ---- */

/* What a registration handle's rkey holds for libfabric. */
typedef struct tri_ofi_rkey {
    uint64_t key;
    uint64_t base; /* subtracted from an address, for providers that take offsets */
} tri_ofi_rkey_t;

/* ---- The control service: each TCP connection carries at most one request and its reply ---- */

enum {
    TRI_OOB_HOSTS = 6,
    TRI_OOB_BODY_MAX = 256,
    TRI_OOB_PING = 0, /* the endpoint that ignores its request's body, and gives an empty reply */
    TRI_OOB_TEST_SOCKETS = UINT16_MAX, /* takes a tri_socket_test_t, and gives an empty reply */
};

typedef struct tri_ip {
    uint8_t version; /* 4, 6, or 0 for a device that IP does not address */
    uint8_t prefix;
    uint8_t bytes[16];
} tri_ip_t;

typedef struct tri_socket_address {
    uint16_t port; /* 0 if there is none */
    tri_ip_t ip;
} tri_socket_address_t;

/* Asks a process to find out whether its library's connections to the source's host are alive. */
typedef struct tri_socket_test {
    tri_socket_address_t source; /* where the source's library listens */
    uint16_t port;               /* and the receiver's */
} tri_socket_test_t;

typedef struct tri_oob_address {
    uint16_t port; /* at each of `hosts`; 0 if there is no such endpoint */
    uint16_t endpoint;
    tri_ip_t hosts[TRI_OOB_HOSTS]; /* until one of version 0 */
} tri_oob_address_t;

/* Precedes the body of a request or a reply. */
typedef struct tri_oob_header {
    uint64_t token; /* of the process that serves the request */
    uint32_t version;
    uint16_t endpoint;
    uint16_t length; /* of the body; 0 in a ping, whose padding follows uncounted */
} tri_oob_header_t;

/* ---- What a component publishes: a header, then each module's entry and address ---- */

/* What containers may separate between two processes of one host. */
typedef enum tri_isolation {
    TRI_ISOLATION_USER_NAMESPACE,
    TRI_ISOLATION_PID_NAMESPACE,
    TRI_ISOLATION_IPC_NAMESPACE,
    TRI_ISOLATION_DEV_SHM,
    TRI_ISOLATION_USER,
    TRI_ISOLATION_PTRACE,
    TRI_ISOLATION_KINDS,
} tri_isolation_t;

#define TRI_SHARES(kind) (1U << TRI_ISOLATION_##kind)

/* What two processes must share to open each other's files in /dev/shm. */
#define TRI_SHARES_DEV_SHM (TRI_SHARES(DEV_SHM) | TRI_SHARES(USER))

/* And to use process_vm_readv on each other, or each other's descriptors in /proc. */
#define TRI_SHARES_PROCESS_ACCESS \
    (TRI_SHARES(USER_NAMESPACE) | TRI_SHARES(PID_NAMESPACE) | TRI_SHARES(USER) | TRI_SHARES(PTRACE))

typedef struct tri_address_header {
    uint32_t version;
    uint32_t module_count;
    uint64_t token;
    uint64_t host_id;
    uint32_t isolation[TRI_ISOLATION_KINDS]; /* each is equal in the processes that share it */
    tri_oob_address_t rail_maps;             /* takes proposals */
} tri_address_header_t;

/* Slowest first. */
typedef enum tri_device_type {
    TRI_DEVICE_TCP = 1,
    TRI_DEVICE_RDMA,
    TRI_DEVICE_MEMORY,
} tri_device_type_t;

typedef struct tri_address_entry {
    char protocol[TRI_PROTOCOL_NAME_MAX];
    uint64_t network; /* entries talk only if protocol and network are equal */
    uint32_t bandwidth;
    uint32_t exclusivity;
    uint32_t max_packet;
    uint8_t contexts;
    uint8_t context_mode; /* further contexts talk only if this is equal */
    uint8_t has_atomics;
    uint8_t offers_windows;
    uint16_t address_length; /* the address follows, padded to TRI_WIRE_ALIGN */
    uint16_t probe_port;     /* 0: answers no probes */
    uint8_t device_type;
    uint8_t host_only;
    tri_ip_t ip;
    tri_socket_address_t keepalive; /* no port if the process wants no keepalive probes */
    uint8_t must_share;             /* a bit for each tri_isolation_t that would break the path */
    uint8_t should_share;           /* and for each that makes it the last resort */
    uint8_t yields_to_tcp;          /* if both do, btl/tcp gets their messages where it will work */
    uint8_t is_closed_to_tcp; /* the site keeps TCP off its interface; probes carry no bytes */
    uint8_t resumes;          /* it sends again what a failed link has lost */
    uint8_t is_spare;         /* it is other ranks' card, for when no own card reaches a peer */
    uint8_t max_rails;        /* the most rails that the process wants to a peer */
    uint8_t needs_ob1;        /* under another PML it has closed since it was published */
    uint8_t reserved[4];
} tri_address_entry_t;

/* ---- The rail map: which devices two processes use for each other ---- */

/* For each module of the process with the lower name, the other's module or TRI_NO_MODULE. */
typedef struct tri_rail_map {
    uint8_t remote_module[TRI_MAX_MODULES];
} tri_rail_map_t;

/* A control request. Its reply has the same form, and holds the first map that its source recorded.
 */
typedef struct tri_rail_proposal {
    tri_name_t source;
    tri_rail_map_t rail_map;
} tri_rail_proposal_t;

/* ---- UCT: a module's address, and the handshake of endpoints that connect to each other ---- */

enum { TRI_UCT_LANES = 2, TRI_UCT_PART_MAX = 128 };

typedef struct tri_uct_iface_address {
    char transport[16]; /* empty if the lane has no interface of its own */
    uint8_t device[TRI_UCT_PART_MAX];
    uint8_t iface[TRI_UCT_PART_MAX];
} tri_uct_iface_address_t;

typedef struct tri_uct_address {
    tri_uct_iface_address_t lanes[TRI_UCT_LANES];
    tri_oob_address_t wireup;
} tri_uct_address_t;

/* A control request, with an empty reply. It carries its source's whole state, so it may be
 * repeated or reordered. */
typedef struct tri_uct_wireup_msg {
    uint8_t lane;
    uint8_t is_connected; /* the source's endpoint is connected to ours */
    tri_epoch_t epoch;
    uint8_t reserved[5];
    tri_name_t source;
    uint8_t endpoint[TRI_UCT_PART_MAX];
} tri_uct_wireup_msg_t;

/* ---- Verbs: a module's address, the handshake, and flow control ---- */

enum { TRI_IB_PARTITIONS_MAX = 8 };

typedef struct tri_ib_address {
    uint16_t rdmacm_port; /* at `ip`; 0 if the module does not use rdmacm */
    tri_ip_t ip;
    tri_oob_address_t oob;
    uint8_t mtu;             /* the largest that the module takes, as an enum ibv_mtu */
    uint8_t connects_by_oob; /* otherwise `oob`, if it has a port, is only for pings */
    /* The port's partition keys, those of a full member first. A 0 ends them. */
    uint16_t pkeys[TRI_IB_PARTITIONS_MAX];
    uint8_t gid[16];
    uint8_t shares_prefix; /* another InfiniBand fabric of its host has the same subnet prefix */
    uint8_t reserved;
} tri_ib_address_t;

typedef enum tri_ib_cm_kind {
    TRI_IB_CM_REQUEST = 1,
    TRI_IB_CM_ACCEPT,
    TRI_IB_CM_LOST_RACE, /* refused: the source's own request won */
    TRI_IB_CM_OTHER_SIZE,
    TRI_IB_CM_NO_RESOURCES, /* the host has no memory, or the device no queues */
    TRI_IB_CM_MEMLOCK,      /* the source has reached its locked-memory limit */
    TRI_IB_CM_FAILED,       /* the source's end of the connection has failed for another reason */
} tri_ib_cm_kind_t;

/* Fits the 56 bytes that rdmacm carries in a request over InfiniBand. */
typedef struct tri_ib_cm_msg {
    uint32_t version;
    uint8_t kind;
    uint8_t lane;
    uint8_t reserved;
    uint8_t reads;  /* RDMA reads that the source serves at once */
    uint64_t token; /* the receiver's */
    uint64_t source_token;
    tri_name_t source;
    uint64_t ctrl;
    uint32_t ctrl_key;
    uint32_t buffer_size;
    uint32_t credit_limit;
    uint8_t mtu; /* an enum ibv_mtu that limits the one which rdmacm chooses, or 0 */
    tri_epoch_t epoch;
    uint16_t pkey; /* the source's, without rdmacm */
} tri_ib_cm_msg_t;

/* The handshake without rdmacm, as a control request and its reply. */
typedef struct tri_ib_oob_msg {
    tri_ib_cm_msg_t msg;
    uint32_t qp_number;
    uint16_t lid;
    uint8_t mtu;
    uint8_t reserved;
    uint8_t gid[16];
} tri_ib_oob_msg_t;

/* Precedes every packet. */
typedef struct tri_ib_credit_header {
    uint32_t credit_limit;   /* the credits that the source has given in all, modulo 2^32 */
    uint32_t is_last_credit; /* the source has no more, and so asks for a larger window */
} tri_ib_credit_header_t;

/* A running total in a control block. RDMA may move it in pieces, so it is valid only when its
 * halves agree. */
typedef struct tri_ib_credit_update {
    uint32_t total;
    uint32_t inverted;
} tri_ib_credit_update_t;

/* A sender may send as many packets in all as the limit less what has been recalled. */
typedef struct tri_ib_credit_totals {
    tri_ib_credit_update_t limit;
    tri_ib_credit_update_t recalled;
} tri_ib_credit_totals_t;

/* Eager RDMA: a ring of slots in the receiver's memory, each for a fragment header and one packet.
 * The offer and the fragments are written to zeroed memory, and `checksum` tells when they have
 * landed whole. */
enum { TRI_IB_RING_SLOT = 256 };

typedef struct tri_ib_ring_offer {
    uint64_t checksum;
    uint64_t address;
    uint32_t key;
    uint32_t slots;
} tri_ib_ring_offer_t;

typedef struct tri_ib_frag_header {
    uint64_t checksum;
    uint32_t length;       /* of the packet */
    uint32_t sends;        /* the total posted before it, which come first */
    uint32_t freed;        /* the total of slots that the source has freed in its own ring */
    uint32_t credit_limit; /* as in a credit header */
} tri_ib_frag_header_t;

/* The part of a control block that the peer knows. The handshake gives its address. */
typedef struct tri_ib_ctrl_updates {
    tri_ib_credit_totals_t credits;
    tri_ib_credit_update_t sent; /* packets; the peer reads this, and writes the others */
    tri_ib_credit_update_t slots;
    tri_ib_ring_offer_t offer;
} tri_ib_ctrl_updates_t;

_Static_assert(24 == sizeof(tri_ib_frag_header_t) && 56 == sizeof(tri_ib_ctrl_updates_t),
               "the ring's structures have no hidden padding");
_Static_assert(656 == sizeof(tri_uct_address_t) && 144 == sizeof(tri_uct_wireup_msg_t),
               "the UCT structures have no hidden padding");
_Static_assert(56 == sizeof(tri_ib_cm_msg_t) && 80 == sizeof(tri_ib_oob_msg_t)
                   && 168 == sizeof(tri_ib_address_t),
               "the verbs structures have no hidden padding");
_Static_assert(24 == sizeof(tri_packet_header_t) && 8 == sizeof(tri_record_header_t)
                   && 48 == sizeof(tri_rma_header_t) && 160 == sizeof(tri_address_header_t)
                   && 104 == sizeof(tri_address_entry_t) && 16 == sizeof(tri_oob_header_t),
               "wire structures have no hidden padding");
_Static_assert(264 == sizeof(tri_summary_header_t), "a summary has no hidden padding");
_Static_assert(24 == sizeof(tri_atomic_t) && 144 == sizeof(tri_window_handle_t),
               "the one-sided structures have no hidden padding");

#endif
