# SPDX-License-Identifier: BSD-3-Clause
"""btl_openib's own cases, on the lab's Soft-RoCE and Soft-iWARP devices."""

import re
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from runner.build import SOURCE, Transport
from runner.lab import run_in_lab, shut_down
from runner.process import run

from .settings import HEADLINE, refused
from .transports import openib, real_device

POOR_DEVICES = ["no-srq,unknown-speed", "refuse-srq,small-cq", "small-cq", "again"]
BAD_SETTINGS = {
    "no_device": ({}, ["no RDMA device", "ibv_devices"]),
    "both_lists": ({"if_include": "a", "if_exclude": "b"}, ['btl_NAME_if_include is "a"', "only one"]),
    "bad_subnet": ({"ipaddr_include": "10.1.0.0/33"}, ["btl_NAME_ipaddr_include", "10.1.0.0/16"]),
    "bad_queue": ({"receive_queues": "S,4096,64:T,1"}, ["btl_NAME_receive_queues", '"T,1"']),
    "bad_method": ({"cpc_include": "tcp"}, ["btl_NAME_cpc_include", "rdmacm and direct"]),
    "bad_gid": ({"gid_index": -2}, ["btl_NAME_gid_index", "or -1"]),
}


def shimmed(build, shape):
    return {"LD_PRELOAD": build.shim("openib"), "TEST_SHIM": shape}


def memory_table(build, log):
    rows = run(log, [build.program("openib-tests"), "policy_memory_table"], build.env).out
    assert rows and rows in (SOURCE / "docs" / "openib.md").read_text()


def direct(build, transport, case, env, log):
    command = [build.program("openib-tests"), case]
    build.execute(log, transport.place, command, {**build.env, **env}, limit=180)


def in_guest(log, transport, guest, script):
    return run_in_lab(log, transport.place.layout, ["sh", "-ec", script], {}, guest=guest).out


@contextmanager
def impaired_link(log, transport, guest, netem):
    """Applies netem's arguments to what the guest sends on link 1."""
    in_guest(log, transport, guest, f"lab-link 1 {netem}")
    try:
        yield
    finally:
        in_guest(log, transport, guest, "lab-link 1 clear")


def as_user(build, kib):
    """Runs mpirun as nobody. Where nobody may not read the build, root gives up the capability."""
    script = f"""ulimit -l {kib}
        user="setpriv --reuid 65534 --regid 65534 --clear-groups"
        $user test -x {build.program("mpi-tests")} || user="setpriv --bounding-set -ipc_lock"
        exec $user "$@" """
    return ["sh", "-c", script, "sh"]


def fits_8_mib(build, transport, log):
    build.job(log, "large_messages_under_a_memlock_limit", transport, 8, wrapper=as_user(build, 8192))


def rings_count_for_the_peers_there_are(build, transport, log):
    build.job(log, "one_barrier", transport.but(use_eager_rdma=1, max_eager_rdma=1024), wrapper=as_user(build, 4096))


def names_the_limit(build, transport, log):
    errors = build.job(log, "one_barrier", transport, wrapper=as_user(build, 64), expect_success=False).err
    assert errors.count(HEADLINE) == 1 and "Signal" not in errors and "ulimit -l" in errors
    assert re.search(r"limit is 64 KiB, and a port needs at least \d+ KiB", errors)


def devices_used(build, transport, log, **options):
    result = build.job(log, "collectives", transport.but(verbose=2), quiet=False, **options)
    assert HEADLINE not in result.err
    return set(re.findall(r"connected to rank \d+ over \D+(\d):1 \(\w+, ([^)]+)\)", result.err))


def stripes_over_rails(build, transport, log):
    assert {link for link, _ in devices_used(build, transport, log)} == {"1", "2"}


def only_the_second_pair_connects(build, transport, log):
    with impaired_link(log, transport, 1, "loss 100%"):
        assert {link for link, _ in devices_used(build, transport, log)} == {"2"}


def an_unused_link_flaps(build, transport, log):
    flap = """(while :; do lab-link 2 down; sleep 0.3; lab-link 2 up; sleep 0.3; done) & flapper=$!
        "$@"; status=$?; kill $flapper; wait; lab-link 2 up; exit $status"""
    first = transport.but(if_include=f"{transport.place.layout.device}1")
    build.job(log, "ordering", first, wrapper=["sh", "-c", flap, "sh"])


def survives_loss_and_delay(build, transport, log):
    with impaired_link(log, transport, 1, "delay 1ms loss 1%"):
        build.job(log, "alignment", transport.but(ipaddr_include="10.1.0.0/16", ib_timeout=14, traffic_class=96))


def survives_repeated_reads(build, transport, log):
    """Soft-RoCE serves a repeated read request again, perhaps after the sender has moved on."""
    with impaired_link(log, transport, 2, "duplicate 100%"):
        build.job(log, "buffers_unmapped_after_one_send", transport)


def many_gets_cross(build, transport, log):
    with impaired_link(log, transport, 1, "delay 10ms"), impaired_link(log, transport, 2, "delay 10ms"):
        build.job(log, "many_gets_cross", transport, limit=60)


def routed_subnets(build, transport, log):
    """A second address on each first link, in subnets that only a route joins."""
    for guest in (1, 2):
        route = f"ip route add 10.{7 - guest}.0.0/24 via 10.1.0.{3 - guest} src 10.{4 + guest}.0.{guest}"
        in_guest(log, transport, guest, f"ip address add 10.{4 + guest}.0.{guest}/24 dev lan1; {route}")
    try:
        routed = {("1", "10.5.0.1"), ("1", "10.6.0.2")}
        assert devices_used(build, transport.but(ipaddr_exclude="10.1.0.0/16,10.2.0.0/16"), log) == routed
        if transport.place.layout.device == "rxe":
            found = in_guest(log, transport, 1, "grep -l ffff:0a05:0001 /sys/class/infiniband/rxe1/ports/1/gids/? || :")
            chosen = transport.but(if_include="rxe1:1", gid_index=found.strip()[-1])
            assert devices_used(build, chosen, log) == routed
            # The first GID is link-local: a port with no IP address, as on InfiniBand.
            assert devices_used(build, chosen.but(gid_index=0), log) == {("1", "no address")}
    finally:
        shut_down()


def takes_the_ports_traffic_class(build, transport, log):
    port = "/sys/kernel/config/rdma_cm/rxe1"
    mount = "mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config"
    in_guest(log, transport, 1, f"{mount}; mkdir -p {port}; echo 96 >{port}/ports/1/default_roce_tos")
    try:
        direct(build, transport, "a_queue_pair_has_the_ports_traffic_class", {"TEST_CPC": "direct", "TEST_TRAFFIC_CLASS": "96"}, log)
    finally:
        in_guest(log, transport, 1, f"echo 0 >{port}/ports/1/default_roce_tos; rmdir {port}")


def operations_are_counted(build, transport, log):
    command = ["python3", SOURCE / "contrib/bench/count-operations", build.directory / "contrib/bench/census"]
    table = build.execute(log, transport.place, [*command, "--stacks", "trident/openib"], build.env, limit=180).out
    columns, *rows = map(str.split, table.splitlines())
    counts = {phase: dict(zip(columns, map(float, values))) for _, phase, *values in rows}
    assert 1 <= counts["4k"]["posts"] < 1.5 and counts["4k"]["receives"] > 0.5 and counts["4k"]["completions"] >= 1
    assert counts["4k"]["copies"] >= 2 and counts["1m"]["copies"] < 0.1
    assert counts["1m"]["registrations"] == 0 and counts["1m-fresh"]["registrations"] >= 1


def one_link_cases(build, transport):
    device = transport.place.layout.device if transport.place.layout else "device"
    modes = {"shared": {}, "per_peer": {"TEST_USE_SRQ": "0"}}
    if device == "rxe":
        modes["direct"] = {"TEST_CPC": "direct"}
    for mode, env in modes.items():
        for case in build.cases_of("openib-tests"):
            if not case.startswith("policy_"):
                yield f"{mode}/{case}", partial(direct, build, transport, case, env)
    for shape in POOR_DEVICES:
        yield f"{shape}/random_traffic", partial(direct, build, transport, "random_traffic", shimmed(build, shape))
        yield f"{shape}/all_to_all", partial(build.job, case="all_to_all", transport=transport.but(shimmed(build, shape)), ranks=8)
    if device == "rxe":
        yield "survives_repeated_reads", partial(survives_repeated_reads, build, transport)
        yield "takes_the_ports_traffic_class", partial(takes_the_ports_traffic_class, build, transport)
    if transport.place.layout:
        alone = replace(transport, place=replace(transport.place, spread=False))
        yield "many_gets_cross", partial(many_gets_cross, build, transport)
        yield "operations_are_counted", partial(operations_are_counted, build, alone)
        yield "memlock/fits_8_mib", partial(fits_8_mib, build, alone)
        yield "memlock/rings_count_for_the_peers_there_are", partial(rings_count_for_the_peers_there_are, build, alone)
        yield "memlock/names_the_limit", partial(names_the_limit, build, alone)
        for name, params, phrases in [
            ("no_such_device", {"if_include": "mlx5_0"}, [f"ports: {device}1:1"]),
            ("no_address", {"ipaddr_exclude": "10.1.0.0/16"}, [f"Device: {device}1:1", "no usable IP"]),
        ]:
            yield f"refused/{name}", partial(refused, build, alone.but(**params), phrases, rank_counts=[1])


def two_link_cases(build, device):
    transport = openib(device, spread=True, links=2)
    for case in (stripes_over_rails, only_the_second_pair_connects, an_unused_link_flaps, survives_loss_and_delay, routed_subnets):
        yield case.__name__, partial(case, build, transport)


def cases(build):
    if "openib" not in build.names:
        return
    for case in build.cases_of("openib-tests"):
        if case.startswith("policy_"):
            yield f"openib/{case}", partial(run, command=[build.program("openib-tests"), case], env=build.env)
    yield "openib/the_manual_has_the_memory_table", partial(memory_table, build)
    for name, (params, phrases) in BAD_SETTINGS.items():
        if name != "no_device" or not real_device():
            yield f"openib/refused/{name}", partial(refused, build, Transport("", "openib", params), phrases)
    if real_device():
        for name, case in one_link_cases(build, real_device()):
            yield f"device/openib/{name}", case
    for device in ("rxe", "siw"):
        for name, case in one_link_cases(build, openib(device, spread=True)):
            yield f"lab/openib:{device}/{name}", case
        for name, case in two_link_cases(build, device):
            yield f"lab/openib:{device}/{name}", case
