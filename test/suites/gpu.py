# SPDX-License-Identifier: BSD-3-Clause
"""A simulated accelerator's memory, by copies and by RDMA. test/loading/simulated_accelerator.h describes it."""

import re
from dataclasses import replace
from functools import partial

from . import outages
from .memory import job
from .transports import has_datagram_tcp, lab_transports, ofi, openib, resumes, transports

RUNTIMES = {"cuda": "libcuda.so.1", "rocm": "libhsa-runtime64.so.1"}
TRANSFERS = {
    "messages": "messages_to_and_from_an_accelerator",
    "origins": "origins_on_an_accelerator",
    "windows": "windows_on_an_accelerator",
}
REGISTRATIONS = {
    "reused_addresses": "an_accelerator_reuses_addresses",
    "no_ids": "an_accelerator_gives_no_ids",
    "freed_before_its_window": "an_accelerators_memory_is_freed_before_its_window",
    "refused": "a_device_refuses_an_accelerators_memory",
    "out_of_room": "a_device_runs_out_of_room_for_an_accelerator",
    "unified_or_split": "memory_that_no_device_may_register",
}


def simulated(transport, registers_by="", direct="", accelerator="cuda"):
    """`direct` lists the operations that must go by RDMA."""
    env = {"TEST_ACCELERATOR": accelerator, "TEST_REGISTERS_BY": registers_by, "TEST_DIRECT": direct}
    # libfabric takes the simulated memory for the host's, and would cache it as such.
    if registers_by == "hmem":
        env["FI_MR_CACHE_MAX_COUNT"] = 0
    return replace(transport.but(env), label=f"{transport.label}/{registers_by or 'copies'}")


def preloaded(build, transport):
    """For dma-buf, the shim stands in for the accelerator's runtime too."""
    env = {"LD_PRELOAD": build.shim("accelerator")}
    if transport.env["TEST_REGISTERS_BY"] == "dma-buf":
        accelerator = transport.env["TEST_ACCELERATOR"]
        runtime = build.program(f"{accelerator}-runtime") / RUNTIMES[accelerator]
        runtime.parent.mkdir(exist_ok=True)
        runtime.unlink(missing_ok=True)
        runtime.symlink_to(env["LD_PRELOAD"])
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(runtime.parent), build.env.get("LD_LIBRARY_PATH")]))
    return env


def run(build, case, transport, log, **options):
    return job(build, case, transport, log, preloaded(build, transport), **options)


def a_refused_copy_ends_the_job(build, log):
    result = run(build, "an_accelerator_refuses_a_copy", simulated(ofi("tcp")), log, expect_success=False)
    assert "a copy to or from an accelerator's memory failed" in result.err
    assert "rank passed" not in result.out and "Signal" not in result.err


def a_refusal_is_explained(build, transport, log):
    errors = run(build, REGISTRATIONS["refused"], transport.but(verbose=1), log, quiet=False).err
    assert "an accelerator's memory by RMA" in errors
    assert len(re.findall(r"lan1 .* memory through the host: the device cannot register it", errors)) == 2


def survives_a_cut(build, transport, log):
    """The window's rail is cut, which is the one that has received more."""
    network = outages.network_of(transport)
    is_first = "awk '/lan1:/ { one = $2 } /lan2:/ { two = $2 } END { exit one < two }' /proc/net/dev"
    cut = f"if {is_first}; then {network.silent(1)}; else {network.silent(2)}; fi"
    env = {**preloaded(build, transport), "TEST_CUT": cut, "TEST_CUT_IS_SLOW": int(bool(transport.place.layout))}
    outages.run(build, transport, "transfers_of_an_accelerator_survive_a_cut", log, env=env, mca={"osc": "rdma"})


def cases_on(build, transport, names):
    for name, case in names.items():
        yield f"{transport.label}/{name}", partial(run, build, case, transport)


def cases_on_hmem(build):
    """With failover, the TCP providers have no put."""
    for plain in [ofi("tcp"), ofi("tcp;ofi_rxm")] if has_datagram_tcp() else [ofi("tcp;ofi_rxm")]:
        yield from cases_on(build, simulated(plain.but(failover=0), "hmem", "get,put"), {**TRANSFERS, **REGISTRATIONS})
    direct = simulated(plain.but(failover=0), "hmem", "get,put")
    yield "refusal_is_explained", partial(a_refusal_is_explained, build, direct)
    yield "refused_copy", partial(a_refused_copy_ends_the_job, build)
    variants = {
        "rocm": simulated(direct, "hmem", "get,put", "rocm"),
        "ze": simulated(direct, "hmem", "get,put", "ze"),
        "unknown_accelerator": simulated(direct, "hmem", accelerator="other"),
        "switched_off": simulated(direct.but(accelerator_rdma=0), "hmem"),
        "domain_refuses_hmem": simulated(direct, "broken-hmem"),
    }
    for name, transport in variants.items():
        yield name, partial(run, build, TRANSFERS["windows"], transport)
    yield "shm_keeps_copying", partial(run, build, TRANSFERS["messages"], simulated(ofi("shm", between_hosts=False), "hmem"))


def software_cases(build):
    for plain in transports(build):
        copying = simulated(plain)
        yield from cases_on(build, copying, TRANSFERS)
        if plain.label in ("ofi:tcp", "uct:tcp"):
            threaded = copying.but(progress_thread=1)
            yield from cases_on(build, threaded, {"progress_thread": "a_computing_target_serves_its_accelerator"})
        if resumes(plain):
            yield f"{copying.label}/cut", partial(survives_a_cut, build, copying)
        if resumes(plain) and plain.component == "ofi" and plain.label != "ofi:sockets":
            direct = simulated(plain, "hmem", "get")
            yield f"{direct.label}/cut", partial(survives_a_cut, build, direct)
    if "ofi" in build.names:
        yield from cases_on_hmem(build)


def lab_cases(build):
    for plain in lab_transports(build):
        yield from cases_on(build, simulated(plain), TRANSFERS)
        # Soft-iWARP fails on a region whose address for peers differs from the one that was pinned.
        if ":siw:" in plain.label:
            continue
        if plain.component == "ofi":
            direct = simulated(plain, "hmem", "get,put")
        else:
            direct = simulated(plain, "peer-memory", "get,put,atomic")
        yield from cases_on(build, direct, {**TRANSFERS, **REGISTRATIONS})
        yield from cases_on(build, direct, {"small_origins": "small_origins_on_an_accelerator"})
    if "openib" not in build.names:
        return
    for accelerator in RUNTIMES:
        direct = simulated(openib("rxe", spread=True), "dma-buf", "get,put,atomic", accelerator)
        names = {f"{accelerator}_{name}": case for name, case in {**TRANSFERS, **REGISTRATIONS}.items()}
        yield from cases_on(build, direct, names)
    direct = simulated(openib("rxe", spread=True, links=2), "peer-memory", "get,put")
    yield f"{direct.label}/cut", partial(survives_a_cut, build, direct)


def cases(build):
    # Open MPI 4.1 has no accelerator framework.
    if build.series < 5:
        return
    for name, case in software_cases(build):
        yield f"gpu/{name}", case
    for name, case in lab_cases(build):
        yield f"lab/gpu/{name}", case
