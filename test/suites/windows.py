# SPDX-License-Identifier: BSD-3-Clause
"""One-sided MPI on every transport. osc/rdma locks through a BTL only in a job that spans hosts."""

import re
import subprocess
from dataclasses import replace
from functools import partial

from runner.build import SOURCE
from runner.process import Skip, run

from .choice import allowed, named
from .hosts import on_every_interface
from .openib import as_user, in_guest
from .settings import HEADLINE
from .transports import in_lab, ofi, ofi_on_verbs, openib, transports, uct_on_verbs

# What each transport's own RDMA does; the core does the rest over messages.
DEVICE_DOES = {
    "ofi:tcp": "puts,gets",
    "uct:tcp": "puts",
    "uct:posix,cma": "puts,gets",
    "uct:sysv": "none",
    "openib:siw": "puts,gets",
}
PAIR_CASES = ("a_flushed_put_is_in_place", "threads_share_a_window")


def across_hosts(transport, options):
    """Returns the transport, told what to expect, and sets the job's network."""
    does = DEVICE_DOES.get(re.sub(":(one|two)$", "", transport.label), "puts,gets,atomics")
    slow = transport.place.layout or transport.label == "ofi:sockets"
    transport = transport.but({"TEST_DEVICE_DOES": does, "TEST_ROUNDS": 2 if slow else 10, **transport.env})
    if transport.between_hosts and not transport.place.layout:
        transport, options["network"] = on_every_interface(transport), "direct"
    return transport


def job(build, case, transport, log, ranks=2, mca=None, **options):
    if build.series < 5 and case == "windows":
        # Or osc/rdma of 4.1.4 unpacks a strided MPI_Get_accumulate from beyond its own buffer.
        mca = {**(mca or {}), "osc_rdma_network_max_amo": 0}
    return build.job(log, case, across_hosts(transport, options), ranks, mca, **options)


def progress_thread(build, transport, log):
    job(build, "a_computing_target_serves_a_whole_epoch", transport.but(progress_thread=1, num_contexts_per_module=2), log)


def names_what_is_missing(build, transport, log):
    """Open MPI 5 makes windows of messages by itself."""
    case, mca = "windows_without_our_rdma", {"osc": "rdma"}
    errors = job(build, case, transport.but(flags="send"), log, mca=mca, expect_success=build.series >= 5).err
    assert build.series >= 5 or (HEADLINE in errors and "osc/rdma needs put and get" in errors)


def ranks_differ(build, transport, log):
    """The second host's ranks do without their device's atomics."""
    variable = f"OMPI_MCA_btl_{build.names[transport.component]}_software_atomics"
    prefix = ["sh", "-c", f'{variable}=$((OMPI_COMM_WORLD_RANK / 2)) exec "$@"', "sh"]
    job(build, "contended_atomics", transport, log, 4, prefix=prefix)


def application(build, transport, command, log, **options):
    transport = across_hosts(transport, options).but(verbose=2)
    result = build.launch(log, command, 4, build.mca_for(transport), transport.env, place=transport.place, limit=300, **options)
    assert result.out.count("rank passed") == 4 and HEADLINE not in result.err
    assert len(set(re.findall(rf"btl {build.names[transport.component]}, .*(rank \d): connected to", result.err))) == 4


def require(name, *probe):
    if subprocess.run(["env", *probe], capture_output=True).returncode:
        raise Skip(f"{name} is not installed")


def armci(build, transport, log):
    program = build.program("armci-test")
    source = [SOURCE / "test" / "apps" / "armci.c", SOURCE / "contrib" / "bench" / "counters.c"]
    require("ARMCI-MPI", "mpicc", "-E", "-include", "armci.h", "-xc", "/dev/null")
    run(log, ["mpicc", *source, "-o", program, "-larmci-openmpi", "-lm"], build.env)
    application(build, transport, [program], log)


def mpi4py(build, transport, log):
    python = "/usr/bin/python3"
    require("mpi4py", python, "-c", "import mpi4py")
    application(build, transport.but(num_contexts_per_module=2), [python, SOURCE / "test" / "apps" / "threads.py"], log)


def cases_on(build, transport):
    for case in ("windows", "contended_atomics"):
        yield case, partial(job, build, case, transport, ranks=4)
    for case in PAIR_CASES:
        yield case, partial(job, build, case, transport)
    yield "progress_thread", partial(progress_thread, build, transport)


def cases(build):
    for transport in transports(build):
        for name, case in cases_on(build, transport):
            yield f"windows/{transport.label}/{name}", case
        if transport.label in ("ofi:tcp;ofi_rxm", "uct:tcp"):
            patient = transport.but(coalesce_gap=1000000)
            yield f"windows/{transport.label}/small_puts", partial(job, build, "small_puts_share_packets", patient)
            for case in (armci, mpi4py):
                yield f"windows/{transport.label}/{case.__name__}", partial(case, build, transport)
    if "ofi" in build.names:
        rxm = ofi("tcp;ofi_rxm")
        for case in (names_what_is_missing, ranks_differ):
            yield f"windows/ofi/{case.__name__}", partial(case, build, rxm)
        yield "windows/ofi/untuned", partial(job, build, "windows", rxm.but(provider_include=None, env={"TEST_DEVICE_DOES": "puts,gets"}), ranks=4, mca={"btl": allowed(build)})
        yield "windows/ofi/one_sided_mode", partial(
            job, build, "windows_without_our_messages", rxm.but(mode=0),
            mca={"btl": named(build, "ofi") + ",tcp", "btl_tcp_if_include": "lan1"},
        )  # fmt: skip
    if {"ofi", "uct"} <= set(build.names):
        both = {"btl": named(build, "uct", "ofi")}
        yield "windows/two_components", partial(job, build, "windows_without_our_messages", replace(ofi("tcp"), label="ofi:tcp"), ranks=4, mca={**both, f"btl_{build.names['uct']}_transports": "posix,cma"})


def under_delay(build, transport, log):
    in_guest(log, transport, 1, "lab-link 1 delay 10ms")
    try:
        for case in PAIR_CASES:
            job(build, case, transport, log)
    finally:
        in_guest(log, transport, 1, "lab-link 1 clear")


def beyond_memlock(build, transport, log):
    alone = replace(transport, place=replace(transport.place, spread=False))
    job(build, "a_window_beyond_the_memlock_limit", alone, log, wrapper=as_user(build, 8192))


def lab_cases(build):
    everything = []
    if "openib" in build.names:
        everything += [openib("siw", spread=True), openib("rxe", spread=True)]
    if "uct" in build.names:
        everything.append(uct_on_verbs(spread=True))
    if "ofi" in build.names:
        everything.append(ofi_on_verbs())
    for transport in everything:
        forced = partial(job, build, transport=transport, ranks=4, mca={"osc": "rdma"}, limit=300)
        named_cases = {
            "windows": lambda log, forced=forced: forced("windows", log=log),
            "contended_atomics": lambda log, forced=forced: forced("contended_atomics", log=log),
            **{case.__name__: partial(case, build, transport) for case in (under_delay, progress_thread, beyond_memlock)},
        }
        if transport.component == "openib":
            named_cases.update({case.__name__: partial(case, build, transport) for case in (armci, mpi4py, ranks_differ)})
        for name, case in named_cases.items():
            yield f"lab/windows/{transport.label}/{name}", case
