# SPDX-License-Identifier: BSD-3-Clause
"""The control service between two hosts: firewalls, stopped ranks, and networks that lose large frames."""

import re
import shlex
import shutil
from functools import partial

from runner.process import Skip

from .choice import allowed
from .hosts import interfaces_used, on_every_interface
from .openib import in_guest
from .paths import on_tcp, told
from .transports import openib, uct_on_verbs

FIRST, COUNT = 46000, 20
FIREWALL = f"meta l4proto udp drop; tcp flags & (syn|ack) == syn tcp dport != {FIRST}-{FIRST + COUNT - 1} drop"


def filtered(rules, after=":"):
    """Each rank is alone on its host, and gives the host these rules before it starts."""
    if not shutil.which("nft"):
        raise Skip("nft is not installed")
    table = f"table inet t {{ chain c {{ type filter hook input priority 0; iif lo accept; {rules}; }}; }}"
    return ["sh", "-c", f'nft {shlex.quote(table)} && "$@" && {after}', "sh"]


def on_rails(component, links="lan1,lan2", **params):
    return on_tcp(component).but(**{"domain_include" if component == "ofi" else "device_include": links}, **params)


def behind_a_firewall(build, transport, log, case="alignment", mca=None, **options):
    return build.job(log, case, transport, mca=mca, prefix=filtered(FIREWALL), network="rails", limit=60, **options)


def own_range(build, component, log):
    """The peer computes for longer than the keepalive would wait in vain."""
    transport = on_rails(component, port_min=FIRST, port_range=COUNT, peer_timeout=600)
    behind_a_firewall(build, transport, log, "an_absent_peer_is_not_lost", env={"TEST_ABSENCE_MS": 1200})


def threads_in_range(build, component, log):
    transport = on_rails(component, "lan1", port_min=FIRST, port_range=COUNT, num_contexts_per_module=2)
    behind_a_firewall(build, transport, log, "threads", env={"TEST_THREADS": 2, "TEST_MESSAGES": 200})


def btl_tcps_range(build, component, log):
    mca = {"btl": f"self,tcp,{build.names[component]}", "btl_tcp_port_min_v4": FIRST, "btl_tcp_port_range_v4": COUNT}
    behind_a_firewall(build, on_rails(component), log, mca=mca)


def no_range(build, component, links, log):
    transport = on_rails(component, links, probe_timeout=300, peer_timeout=600)
    errors = behind_a_firewall(build, transport, log, expect_success=False).err
    assert any(f"btl_{build.names[component]}_port_min" in remedy for _, remedy in told(errors))


def range_too_small(build, component, log):
    transport = on_rails(component, port_min=FIRST, port_range=1)
    errors = behind_a_firewall(build, transport, log, expect_success=False).err
    assert any(f"btl_{build.names[component]}_port_range" in remedy for _, remedy in told(errors))


def range_runs_out(build, component, log):
    """Some ranks of each host find no port, and must say so rather than search for ever."""
    transport = on_rails(component, "lan1", port_min=FIRST, port_range=2)
    errors = build.job(log, "one_barrier", transport, 6, network="direct", expect_success=False, limit=60).err
    assert any(f"btl_{build.names[component]}_port_range" in remedy for _, remedy in told(errors))


def jobs_follow_each_other(build, log):
    """The range has just enough ports, and each job leaves some of them in TIME_WAIT."""
    again = ["sh", "-c", 'for job in 1 2 3 4; do "$@" || exit; done', "sh"]
    transport = on_rails("ofi", "lan1", port_min=FIRST, port_range=6)
    command = [build.program("mpi-tests"), "every_pair_exchanges"]
    result = build.launch(log, command, 6, build.mca_for(transport), {"TEST_COMPONENT": build.names["ofi"]}, network="direct", wrapper=again)
    assert result.out.count("rank passed") == 4 * 6


def named_outgrows_btl_tcps_range(build, component, log):
    mca = {"btl_tcp_port_min_v4": FIRST, "btl_tcp_port_range_v4": 1}
    build.job(log, "alignment", on_rails(component), mca=mca, network="rails", limit=60)


def btl_tcp_keeps_its_ports(build, log):
    """Nobody has named us, and the site's range has one port for each rank."""
    mca = {"pml": "ob1", "btl": allowed(build), "btl_tcp_if_include": "lan1", "btl_tcp_port_min_v4": FIRST, "btl_tcp_port_range_v4": 1}
    command = [*filtered(FIREWALL), build.program("mpi-tests"), "lists_its_libraries"]
    result = build.launch(log, command, 2, mca, network="direct", limit=60)
    assert result.out.count("rank passed") == 2 and "carrier other" in result.out and not result.err.strip()


def large_frames_vanish(build, component, log):
    prefix = filtered("iif lan1 meta length > 1000 drop")
    result = build.job(log, "alignment", on_rails(component, verbose=2), prefix=prefix, network="rails", quiet=False, limit=60)
    assert interfaces_used(result, 0, 1) == interfaces_used(result, 1, 0) == {"lan2"}


def keeps_off_excluded_interfaces(build, component, log):
    prefix = filtered("iif lan1 meta l4proto { tcp, udp } counter", after="nft list ruleset")
    transport = on_every_interface(on_tcp(component), peer_timeout=300)
    result = build.job(log, "an_absent_peer_is_not_lost", transport, mca={"btl_tcp_if_exclude": "lo,lan1"},
                       env={"TEST_ABSENCE_MS": 600}, prefix=prefix, network="rails", limit=60)  # fmt: skip
    assert re.findall(r"counter packets (\d+)", result.out) == ["0", "0"]


def stopped(build, transport, rank, absence_ms, log, only_on=None, **options):
    """The stop outlasts every timeout, and btl/tcp would take a peer that we declined."""
    mca = {"btl": f"self,tcp,{build.names[transport.component]}", "btl_tcp_if_include": only_on}
    build.job(log, "stopped_at_first_contact", transport, mca=mca, env={"TEST_STOPPED": rank, "TEST_ABSENCE_MS": absence_ms}, **options)


def cases(build):
    for component in sorted({"ofi", "uct"} & set(build.names)):
        prefix = f"control/{component}"
        for case in (own_range, threads_in_range, btl_tcps_range, range_too_small, range_runs_out, named_outgrows_btl_tcps_range,
                     large_frames_vanish, keeps_off_excluded_interfaces):  # fmt: skip
            yield f"{prefix}/{case.__name__}", partial(case, build, component)
        yield f"{prefix}/no_range/one_network", partial(no_range, build, component, "lan1")
        yield f"{prefix}/no_range/two_networks", partial(no_range, build, component, "lan1,lan2")
        transport = on_every_interface(on_tcp(component), probe_timeout=600, peer_timeout=600)
        for rank in (0, 1):
            yield f"{prefix}/stopped/{rank}", partial(stopped, build, transport, rank, 2000, network="direct", limit=60)
    if "ofi" in build.names:
        yield "control/jobs_follow_each_other", partial(jobs_follow_each_other, build)
    if {"ofi", "uct"} & set(build.names):
        yield "control/btl_tcp_keeps_its_ports", partial(btl_tcp_keeps_its_ports, build)


def rdma_networks_are_not_joined(build, log):
    """The guests also share the network that starts the job."""
    transport = openib("rxe", spread=True, links=2).but(probe_timeout=2000)
    mca = {"btl": f"self,tcp,{build.names['openib']}", "btl_tcp_if_include": "lan0"}
    in_guest(log, transport, 2, "lab-link 1 loss 100%; lab-link 2 loss 100%")
    try:
        result = build.job(log, "lists_its_libraries", transport, mca=mca, quiet=False)
    finally:
        in_guest(log, transport, 2, "lab-link 1 clear; lab-link 2 clear")
    assert "carrier other" in result.out and "answered on none" in result.err


def stopped_beyond_a_slow_link(build, transport, log):
    """The ping's first attempt at the peer's only address times out."""
    in_guest(log, transport, 2, "lab-link 1 delay 250ms")
    try:
        stopped(build, transport, 1, 12000, log, only_on="lan1")
    finally:
        in_guest(log, transport, 2, "lab-link 1 clear")


def lab_cases(build):
    if "openib" in build.names:
        for device, method in (("rxe", "direct"), ("rxe", "rdmacm"), ("siw", "rdmacm")):
            transport = openib(device, spread=True).but(cpc_include=method, connect_timeout=3000, peer_timeout=3000)
            yield f"lab/control/openib:{device}/{method}/stopped", partial(stopped, build, transport, 1, 8000)
        distant = openib("rxe", spread=True).but(connect_timeout=4000)
        yield "lab/control/openib:rxe/stopped_beyond_a_slow_link", partial(stopped_beyond_a_slow_link, build, distant)
        yield "lab/control/openib/rdma_networks_are_not_joined", partial(rdma_networks_are_not_joined, build)
    if "uct" in build.names:
        on_verbs = uct_on_verbs(spread=True).but(connect_timeout=3000, peer_timeout=3000)
        yield "lab/control/uct/stopped", partial(stopped, build, on_verbs, 1, 8000)
