# SPDX-License-Identifier: BSD-3-Clause
"""Verbs devices as sites set them up, and the extreme values of every component's parameters."""

import re
import subprocess
from contextlib import contextmanager
from functools import partial

from runner.build import SOURCE

from .openib import in_guest
from .settings import HEADLINE
from .transports import ofi, openib, uct, uct_on_verbs

JOB = "one_message_of_each_protocol"
# Without "send", which Open MPI's own BTLs do not need, and with names that only they know.
OLD_FLAGS = [310, 2, 0, "put,get,signaled,cuda-get"]


def habit(build, name):
    return {"LD_PRELOAD": build.shim("driver"), "TEST_DRIVER": name}


def in_one_process(build, transport, case, log, env=None):
    command = [build.program("verbs-tests"), case]
    build.execute(log, transport.place, command, {**build.env, **(env or {})}, limit=120)


def with_few_ports(build, transport, case, log):
    setting = "/proc/sys/net/ipv4/ip_local_port_range"
    before = in_guest(log, transport, 1, f"cat {setting}; echo 20000 20199 >{setting}").strip()
    try:
        in_one_process(build, transport, case, log)
    finally:
        in_guest(log, transport, 1, f"echo {before} >{setting}")


@contextmanager
def small_mtu(log, transport, guest):
    in_guest(log, transport, guest, "ip link set lan1 mtu 1500")
    try:
        yield
    finally:
        in_guest(log, transport, guest, "ip link set lan1 mtu 9000")


def unequal_mtus(build, transport, guest, log):
    """The rank in the first guest connects."""
    with small_mtu(log, transport, guest):
        build.job(log, JOB, transport)


def unequal_mtus_with_crossed_connects(build, transport, log):
    with small_mtu(log, transport, 2):
        build.job(log, "a_window_and_messages_among_all", transport, 4)


def old_site_file(build, transport, log):
    build.job(log, JOB, transport, env={"OMPI_MCA_mca_base_param_files": SOURCE / "test/verbs/old-site.conf"})


def single_threaded_driver(build, transport, log):
    """The event thread posts receives for each new peer."""
    env = {**habit(build, "single-threaded"), "MLX5_SINGLE_THREADED": 1}
    build.job(log, "peers_connect_to_a_polling_rank", transport.but(env), 3)


def large_pages(build, transport, log):
    build.job(log, "one_barrier", transport.but(habit(build, "large-pages"), use_eager_rdma=1, eager_rdma_threshold=0))


def a_peer_calls_abort(build, transport, log):
    result = build.job(log, "a_peer_calls_abort", transport, expect_success=False)
    assert result.status == 42
    assert not any(text in result.err for text in ("Signal", "check failed", "network"))


def lab_cases(build, device):
    across, within = openib(device, spread=True), openib(device, spread=False)
    alone = partial(in_one_process, build, within)
    if device == "siw":
        for case in ("listens_among_busy_tcp_ports", "connects_among_busy_tcp_ports", "names_the_port_range_when_no_tcp_port_is_free"):
            yield case, partial(with_few_ports, build, within, case)
    else:
        for method, env in {"rdmacm": {}, "direct": {"TEST_CPC": "direct"}}.items():
            for case in ("both_sides_name_the_locked_memory_limit", "a_request_for_a_failed_link_is_not_blamed_on_memory", "each_lack_of_descriptors_is_named", "each_lack_of_address_space_is_named"):
                yield f"{method}/{case}", partial(alone, case, env=env)
            for side, guest in {"connecting": 1, "accepting": 2}.items():
                yield f"{method}/smaller_mtu_on_the_{side}_side", partial(unequal_mtus, build, across.but(cpc_include=method), guest)
        for case in ("a_lack_of_address_space_for_a_large_stack_is_named", "starts_without_room_for_a_thread"):
            yield case, partial(alone, case)
        yield "rdmacm/unequal_mtus_with_crossed_connects", partial(unequal_mtus_with_crossed_connects, build, across)
        if "uct" in build.names:
            yield "uct/smaller_mtu_on_the_accepting_side", partial(unequal_mtus, build, uct_on_verbs(spread=True), 2)
        yield "rdmacm/gid_without_an_address", partial(build.job, case=JOB, transport=across.but(cpc_include="rdmacm", gid_index=0))
        yield "old_site_file", partial(old_site_file, build, across)
        case = "a_truncated_packet_fails_the_connection"
        yield case, partial(alone, case, env=habit(build, "truncating"))
        yield "large_pages", partial(large_pages, build, within)
    case = "a_lack_of_queue_pairs_is_not_blamed_on_locked_memory"
    yield case, partial(alone, case, env=habit(build, "no-queue-pairs"))
    yield "single_threaded_driver", partial(single_threaded_driver, build, within)
    yield "a_peer_calls_abort", partial(a_peer_calls_abort, build, within)


def runs_or_explains(build, transport, log):
    """A value may leave no path, or too little time. Trident must then say so."""
    result = build.job(log, JOB, transport, expect_success=None, limit=120)
    assert not re.search("Signal|signal (6|7|8|11)|check failed", result.out + result.err)
    assert result.out.count("rank passed") == 2 if result.status == 0 else HEADLINE in result.err


def extremes(build, transport):
    listing = subprocess.check_output([build.program("parameter-bounds")], text=True)
    for owner, name, value in map(str.split, listing.splitlines()):
        if owner in ("all", transport.component):
            yield f"{transport.label}/{name}={value}", partial(runs_or_explains, build, transport.but(**{name: value}))


def cases(build):
    native = [each for each in (ofi("tcp;ofi_rxm"), ofi("shm"), uct("tcp"), uct("posix,cma")) if each.component in build.names]
    for transport in native:
        for flags in OLD_FLAGS:
            yield f"old_flags/{transport.label}/{flags}", partial(build.job, case=JOB, transport=transport.but(flags=flags))
        for name, case in extremes(build, transport):
            yield f"extremes/{name}", case
    for device in ("siw", "rxe") if "openib" in build.names else ():
        for name, case in lab_cases(build, device):
            yield f"lab/verbs:{device}/{name}", case
        for name, case in extremes(build, openib(device, spread=False)):
            yield f"lab/extremes/{name}", case
