# SPDX-License-Identifier: BSD-3-Clause
"""MPI's order under stalls, and sends that leave without their sender."""

from functools import partial

from .hosts import on_every_interface
from .transports import lab_transports, transports

# Eight bytes a second, since tc refuses a burst that takes much longer. TCP later sends again what the queue still held.
STALL = "tc qdisc add dev lan2 root tbf rate 64bit burst 1600 limit 10000000"
RESUME = "tc qdisc delete dev lan2 root"

ONE_PAIR = [
    "small_messages_behind_stalled_ones", "both_send_past_the_window_before_receiving",
    "a_burst_leaves_while_its_sender_computes", "a_burst_leaves_while_its_threaded_sender_computes",
    "a_farm_stops_being_held",
]  # fmt: skip


def one_rail_stalls(build, transport, failover, log):
    """With failover, a stall of over a second ends in one, and a warning."""
    env = {"TEST_STALL": STALL, "TEST_RESUME": RESUME, "TEST_LARGE": 0, "TEST_SMALL": 160000}
    build.job(log, "small_messages_behind_stalled_ones", transport.but(failover=int(failover)), env=env, network="rails", quiet=not failover)


def cases_between_hosts(build, transport):
    job = partial(build.job, transport=transport)
    yield "one_rail_stalls", partial(one_rail_stalls, build, transport, False)
    yield "one_rail_stalls_with_failover", partial(one_rail_stalls, build, transport, True)
    yield "a_sleeping_receiver", partial(job, case="a_mebibyte_completes_while_its_receiver_sleeps", network="direct")
    threaded = transport.but(progress_thread=1)
    yield "a_flood_for_the_progress_thread", partial(
        build.job, case="a_flood_for_the_progress_thread", transport=threaded, network="rails"
    )


def the_thread_leaves_ob1_in_time(build, transport, log):
    for _ in range(6):
        build.job(log, "messages_arrive_during_finalize", transport.but(progress_thread=1), limit=20)


def large_message_cases(build, transport):
    job = partial(build.job, limit=300, env={"TEST_STEPS": 60} if transport.place.layout else {})
    for case in ("a_rendezvous_advances_while_its_rank_computes", "steps_of_any_length_share_messages_with_the_thread"):
        yield case, partial(job, case=case, transport=transport.but(progress_thread=1))
    if not transport.place.layout:
        yield "the_thread_leaves_ob1_in_time", partial(the_thread_leaves_ob1_in_time, build, transport)
    if not transport.place.layout and build.series >= 5:
        case = "communicators_come_from_groups"
        yield case, partial(build.job, case=case, transport=transport.but(progress_thread=1), limit=60)
    if transport.component == "openib" or "cma" in transport.label:
        case = "a_receiver_fetches_from_a_sender_that_computes"
        yield case, partial(job, case=case, transport=transport)


def cases(build):
    for transport in transports(build):
        over_tcp = transport.between_hosts and transport.label != "ofi:sockets"
        # This size is eager on TCP, and a rendezvous within ofi_rxm.
        env = {"TEST_LARGE_EAGER": 20000} if over_tcp else {}
        for case in ONE_PAIR:
            yield f"order/{transport.label}/{case}", partial(build.job, case=case, transport=transport, env=env)
        for name, case in large_message_cases(build, transport):
            yield f"order/{transport.label}/{name}", case
        if over_tcp:
            for name, case in cases_between_hosts(build, on_every_interface(transport)):
                yield f"order/{transport.label}/{name}", case
    for transport in lab_transports(build):
        for name, case in large_message_cases(build, transport):
            yield f"lab/order/{transport.label}/{name}", case
        for case in ONE_PAIR:
            env = {"TEST_SMALL": 100000 if case.startswith("small") else 17000}
            yield f"lab/order/{transport.label}/{case}", partial(
                build.job, case=case, transport=transport, env=env, limit=300
            )
