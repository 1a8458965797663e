# SPDX-License-Identifier: BSD-3-Clause
"""The MPI suite, on every transport."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from runner.lab import shut_down_all, work_directory
from runner.process import Skip

from .transports import rdma_transports, transports

PAIR_CASES = [
    "sizes", "alignment", "datatypes", "send_modes", "probes", "ordering",
    "both_post_before_waiting", "prompt_delivery", "prompt_delivery_on_a_full_path",
    "a_lone_isend_needs_no_wait_to_arrive", "threads",
    "remapped_buffer", "reallocated_buffer", "read_only_send_buffer", "popen_between_transfers",
]  # fmt: skip

# Settings that lead large messages down each protocol, and the counter that shows it.
PROTOCOLS = {
    "puts": {"flags": "send,put"},
    "software_puts": {"flags": "send,put", "software_rma": 1},
    "software_gets": {"software_rma": 1},
    "packets_sent": {"flags": "send,inplace"},
}

# HPL.dat's layout: a 2 x 2 grid and a problem small enough for seconds.
HPCC_INPUT = "\n".join(
    ["title", "title", "HPL.out", "8", "1", "400", "1", "40", "0", "1", "2", "2", "16.0"]
    + ["1", "2", "1", "4", "1", "2", "1", "1", "1", "1", "1", "1", "2", "64", "0", "0", "1", "8"]
    + ["#", "0", "1200", "0", "40", ""]
)


def over_4_gib(build, transport, log):
    available_kib = int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1])
    if available_kib < 10 << 20:
        raise Skip("needs 10 GiB of free memory")
    if transport.place.layout:
        layout = replace(transport.place.layout, memory_mib=5120 if transport.place.spread else 9728)
        transport = replace(transport, place=replace(transport.place, layout=layout))
    try:
        build.job(log, "over_4_gib", transport.but(min_rdma_size=1), limit=1800 if transport.place.layout else 600)
    finally:
        shut_down_all()  # guests never give their memory back


def repeated(build, transport, case, ranks, launches, log, **options):
    for _ in range(launches):
        build.job(log, case, transport, ranks, limit=60, **options)


def hpcc(build, transport, log):
    with work_directory(transport.place.layout) as (here, there):
        (here / "hpccinf.txt").write_text(HPCC_INPUT.replace("400", "120" if transport.place.layout else "400"))
        result = build.launch_on(log, transport.but(verbose=2), [build.tool("hpcc")], 4, cwd=there, limit=1800)
        report = (here / "hpccoutf.txt").read_text()
    log.write(report[report.find("Begin of Summary") :])
    assert len(re.findall(rf"btl {build.names[transport.component]}, .*connected to", result.err)) >= 12
    assert "\nSuccess=1\n" in report and "PASSED" in report and "FAILED" not in report
    assert re.search(r"\nMPIRandomAccess_Errors=0\n", report)
    assert float(re.search(r"\nPTRANS_residual=(\S+)", report)[1]) < 16


def cases_on(build, transport):
    job = partial(build.job, transport=transport)
    for case in PAIR_CASES:
        yield case, partial(job, case=case)
    yield "over_4_gib", partial(over_4_gib, build, transport)
    for counter, params in PROTOCOLS.items():
        yield f"large_messages/{counter}", partial(
            build.job, case="large_messages_by_the_expected_protocol",
            transport=transport.but(min_rdma_size=1, **params), env={"TEST_COUNTER": counter},
        )  # fmt: skip
    patient = transport.but(coalesce_gap=1000000)
    yield "bursts_share_packets", partial(build.job, case="bursts_share_packets", transport=patient)
    yield "unexpected_flood", partial(job, case="unexpected_flood", ranks=4)
    yield "flood_of_a_slow_receiver", partial(job, case="flood_of_a_slow_receiver", ranks=4)
    yield "a_busy_peer", partial(job, case="a_busy_peer_does_not_stall_the_others", ranks=3)
    for ranks in range(2, 9):
        yield f"collectives/{ranks}", partial(job, case="collectives", ranks=ranks)
    yield "a_ring_connects_only_neighbours", partial(job, case="a_ring_connects_only_neighbours", ranks=8)
    # Across hosts, spawning fails in the runtime of both of Debian's builds, before any BTL.
    one_host = replace(transport, place=replace(transport.place, spread=False))
    yield "spawn", partial(build.job, case="spawn", transport=one_host, spawned=2)
    if build.full or not (transport.place.layout and transport.place.spread):
        yield "spawns_leave_nothing_behind", partial(build.job, case="spawns_leave_nothing_behind", transport=one_host, ranks=1, spawned=4)
    if build.series >= 5:
        yield "sessions", partial(job, case="sessions")
    again = partial(repeated, build, transport)
    # A launch in emulated guests takes as long as ten native ones.
    if transport.place.layout:
        launches = 5 if build.full else 1
    else:
        launches = 50 if build.full else 1
    yield "late_rank", partial(again, "late_rank", 4, 2 * launches)
    for case in ("no_traffic", "one_barrier"):
        yield case, partial(again, case, 8, 3 * launches if build.full else launches)
    yield "hpcc", partial(hpcc, build, transport)


def cases_among(build, prefix, some_transports):
    for transport in some_transports:
        for name, case in cases_on(build, transport):
            yield f"{prefix}/{transport.label}/{name}", case


def cases(build):
    return cases_among(build, "mpi", transports(build))


def rdma_cases(build):
    return cases_among(build, "lab/mpi", rdma_transports(build))
