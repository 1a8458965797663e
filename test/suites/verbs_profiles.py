# SPDX-License-Identifier: BSD-3-Clause
"""btl_openib on the profiles of real cards in test/verbs/profiles, with no setting."""

import re
from dataclasses import replace
from functools import partial

from .openib import as_user, direct, many_gets_cross
from .settings import HEADLINE
from .transports import openib

# Each card, the software device under it, and what Trident should make of it. Soft-iWARP sends at most 80 bytes inline.
CARDS = [
    ("connectx", "rxe", "256 bytes inline, extended verbs, shared"),
    ("connectx-ib", "rxe", "256 bytes inline, extended verbs, shared"),
    ("broadcom", "rxe", "96 bytes inline, plain verbs, shared"),
    ("e810", "rxe", "96 bytes inline, plain verbs, per-peer"),
    ("e810", "siw", "80 bytes inline, plain verbs, per-peer"),
    ("x722", "siw", "48 bytes inline, plain verbs, per-peer"),
    ("chelsio", "siw", "80 bytes inline, plain verbs, per-peer"),
    ("qlogic", "rxe", "256 bytes inline, plain verbs, shared"),
    ("omni-path", "rxe", "0 bytes inline, plain verbs, shared"),
    ("hisilicon", "rxe", "32 bytes inline, plain verbs, shared"),
    ("mana", "rxe", "0 bytes inline, plain verbs, per-peer"),
    ("erdma", "siw", "80 bytes inline, plain verbs, per-peer"),
]
QUICK_SET = {"sizes": 2, "ordering": 2, "collectives": 4, "a_window_and_messages_among_all": 4}
JOB = "one_message_of_each_protocol"


def profile(build, card):
    return {"LD_PRELOAD": build.shim("card"), "TEST_CARD": card}


def is_understood(build, transport, expected, log):
    errors = build.job(log, JOB, transport.but(verbose=1), quiet=False).err
    assert HEADLINE not in errors and len(re.findall(rf"\): {expected}", errors)) == 2


def cases_of_card(build, card, device, expected):
    transport = openib(device, spread=True).but(profile(build, card))
    yield "is_understood", partial(is_understood, build, transport, expected)
    for case in ("random_traffic", "crossed_connects_settle_on_one_link", "links_are_replaced_in_random_traffic"):
        yield case, partial(direct, build, transport, case, {**profile(build, card), "TEST_ROUNDS": "2"})
    for case, ranks in QUICK_SET.items():
        yield case, partial(build.job, case=case, transport=transport, ranks=ranks)
    if card == "chelsio":
        yield "many_gets_cross", partial(many_gets_cross, build, transport)


def no_common_partition(build, transport, log):
    errors = build.job(log, JOB, transport.but({"TEST_IB_PKEYS": "0x7fff,0x8001;0x7fff,0x8002"}), expect_success=False).err
    assert "Signal" not in errors and "share no partition" in errors and "subnet manager" in errors


def changes_its_lid(build, transport, log):
    errors = build.job(log, "a_port_changes_its_lid", transport, quiet=False).err
    assert "violation" not in errors and "lost its connection" not in errors


def infiniband_cases(build):
    transport = openib("rxe", spread=True).but(profile(build, "connectx-ib"))
    job = partial(build.job, case=JOB)
    yield "with_ipoib", partial(job, transport=transport.but({"TEST_IB_IPOIB": 1}))
    for name, tables, params in [
        ("limited_in_the_default", "0x7fff,0x8001;0x7fff,0,0x8002,0x8001", {}),
        ("one_full_member", "0x7fff,0x8001;0xffff", {}),
        ("both_keys_of_the_chosen", "0xffff,0x0005,0x8005;0xffff,0x0005", {"pkey": 5}),
    ]:
        yield f"partitions/{name}", partial(job, transport=transport.but({"TEST_IB_PKEYS": tables}, **params))
    yield "partitions/none_in_common", partial(no_common_partition, build, transport)
    yield "a_port_changes_its_lid", partial(changes_its_lid, build, transport)


def two_fabrics(build, env, log):
    """Both have the default prefix, and the same LIDs."""
    transport = openib("rxe", spread=True, links=2).but({**profile(build, "connectx-ib"), **env}, verbose=2)
    errors = build.job(log, "a_window_and_messages_among_all", transport, 4, quiet=False).err
    assert HEADLINE not in errors and "connected to rank" in errors


def broken_extended_verbs_are_noticed(build, transport, log):
    """Before rdma-core 64, Soft-RoCE's ibv_wr_set_inline_data_list sends nothing. The job must work with either."""
    build.job(log, JOB, transport.but(use_extended_verbs=1))


def other_cases(build):
    across = openib("rxe", spread=True)
    connectx = across.but(profile(build, "connectx"))
    alone = replace(connectx, place=replace(connectx.place, spread=False))
    yield "rxe/no_rnr_naks", partial(build.job, case="no_send_finds_the_receiver_not_ready", transport=across, ranks=4)
    yield "rxe/a_window_behind_waiting_sends", partial(build.job, case="a_window_is_reached_behind_waiting_sends", transport=across, mca={"osc": "rdma"})
    yield "rxe/extended_verbs", partial(broken_extended_verbs_are_noticed, build, across)
    yield "rxe/connectx/takes_the_extended_verbs", partial(build.job, case="small_messages_take_the_extended_verbs", transport=connectx)
    yield "rxe/connectx/peers_connect_to_a_polling_rank", partial(build.job, case="peers_connect_to_a_polling_rank", transport=connectx, ranks=3)
    yield "rxe/connectx/relaxed_ordering", partial(build.job, case="only_large_messages_have_relaxed_ordering", transport=connectx)
    yield "rxe/connectx/threads", partial(build.job, case="threads", transport=connectx)
    yield "rxe/connectx/memlock", partial(
        build.job, case="peers_connect_after_the_cache_is_full", transport=alone, ranks=10, wrapper=as_user(build, 8192), limit=240
    )  # fmt: skip
    for name, case in infiniband_cases(build):
        yield f"rxe/infiniband/{name}", case
    for device in ("rxe", "siw"):
        yield f"{device}/blocking_sends_to_a_busy_rank", partial(
            build.job, case="blocking_sends_to_a_busy_rank_complete", transport=openib(device, spread=True), ranks=3
        )  # fmt: skip


def lab_cases(build):
    if "openib" not in build.names:
        return
    cases = [(f"{device}/{card}/{name}", case) for card, device, expected in CARDS for name, case in cases_of_card(build, card, device, expected)]
    # Each change of device boots new guests.
    for name, case in sorted([*cases, *other_cases(build)], key=lambda each: each[0][:3]):
        yield f"lab/profiles:{name}", case
    yield "lab/profiles:rxe/infiniband/two_fabrics/in_another_order", partial(two_fabrics, build, {"TEST_IB_SWAPPED": "1"})
    yield "lab/profiles:rxe/infiniband/two_fabrics/one_port_is_down", partial(two_fabrics, build, {"TEST_IB_PORT_DOWN": "1"})
