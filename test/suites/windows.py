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
from .openib import as_user, impaired_link
from .settings import HEADLINE
from .threads import teams
from .transports import has_datagram_tcp, lab_transports, ofi, resumes, transports

# What each transport's own RDMA does; the core does the rest over messages.
DEVICE_DOES = {
    "ofi:tcp": "puts,gets",
    "ofi:rxe": "puts,gets",
    "uct:tcp": "puts",
    "uct:posix,cma": "puts,gets",
    "uct:sysv": "none",
    "openib:siw": "puts,gets",
}
# Only ob1 starts the BTLs, even if it then loses.
UCX = {"pml": "^cm", "pml_ob1_priority": 1, "pml_ucx_tls": "any", "pml_ucx_devices": "any", "osc": "rdma"}
WITHOUT_A_DESCRIPTOR = ("ofi:shm",)
UNHARMED = (
    "an_exclusive_lock_follows_an_unchecked_lock_of_all", "idle_flushes_serve_the_other_rank", "many_windows_take_little_memory",
    "an_unlock_leaves_while_its_rank_computes", "reading_ones_own_window_serves_the_other_rank",
    "a_loop_on_ones_own_window_lets_the_other_rank_lock",
)  # fmt: skip
FOUR_RANK_CASES = ("windows", "contended_atomics", "a_loop_under_a_lock_lets_a_writer_in")
PAIR_CASES = ("a_flushed_put_is_in_place", "threads_share_a_window")


def across_hosts(transport, options):
    """Returns the transport, told what to expect, and sets the job's network."""
    does = DEVICE_DOES.get(re.sub(":(one|two)$", "", transport.label), "puts,gets,atomics")
    # On TCP, failover leaves the library only the gets.
    if resumes(transport) and not transport.place.layout and transport.params.get("failover", 1):
        does = "gets" if "gets" in does else "none"
    slow = transport.place.layout or transport.label == "ofi:sockets"
    transport = transport.but({"TEST_DEVICE_DOES": does, "TEST_ROUNDS": 1 if slow else 4, "TEST_BLOCKS": 3 if slow else 70, **transport.env})
    if transport.between_hosts and not transport.place.layout:
        transport, options["network"] = on_every_interface(transport), "direct"
    return transport


def job(build, case, transport, log, ranks=2, mca=None, **options):
    return build.job(log, case, across_hosts(transport, options), ranks, mca, **options)


def progress_thread(build, transport, log):
    sleeps = {"TEST_SLEEPS": int(transport.label not in WITHOUT_A_DESCRIPTOR)}
    helped = transport.but(sleeps, progress_thread=1, num_contexts_per_module=2)
    job(build, "a_computing_target_serves_a_whole_epoch", helped, log)


def names_what_is_missing(build, transport, log):
    """Open MPI 5 makes windows of messages by itself."""
    case, mca = "windows_without_our_rdma", {"osc": "rdma"}
    errors = job(build, case, transport.but(flags="send"), log, mca=mca, expect_success=build.series >= 5).err
    assert build.series >= 5 or (HEADLINE in errors and "needs put, get and atomics, but the flags" in errors)


def leaves_windows_to_others(build, transport, log):
    job(build, "windows_without_our_rdma", transport, log, mca={"osc": "^ucx", "pml_ob1_use_all_rdma": 1})
    if build.series < 5:
        job(build, "windows_without_our_rdma", transport, log, mca={"osc": "^ucx", "btl": allowed(build)})


def ranks_differ(build, transport, log):
    """The second host's ranks do without their device's atomics."""
    variable = f"OMPI_MCA_btl_{build.names[transport.component]}_software_atomics"
    prefix = ["sh", "-c", f'{variable}=$((OMPI_COMM_WORLD_RANK / 2)) exec "$@"', "sh"]
    job(build, "contended_atomics", transport, log, 4, prefix=prefix)


def application(build, transport, command, log, **options):
    transport = across_hosts(transport, options).but(verbose=2)
    result = build.launch_on(log, transport, command, 4, limit=300, **options)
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


def our_settings_save_round_trips(build, transport, log):
    case = "an_accumulate_takes_few_round_trips"
    if transport.place.layout:
        job(build, case, transport.but({"TEST_GETS": 256}), log)
        return
    job(build, case, transport, log)
    job(build, case, transport.but({"TEST_GETS": 16, "TEST_OWN_BUFFER": 1}), log, mca={"osc_rdma_buffer_size": 1 << 19})


def many_windows_within_memlock(build, transport, log):
    alone = replace(transport, place=replace(transport.place, spread=False))
    job(build, "many_windows_take_little_memory", alone, log, mca={"osc": "rdma"}, wrapper=as_user(build, 65536), limit=900)


def cases_on(build, transport):
    for case in FOUR_RANK_CASES:
        yield case, partial(job, build, case, transport, ranks=4)
    for case in PAIR_CASES:
        yield case, partial(job, build, case, transport)
    yield "progress_thread", partial(progress_thread, build, transport)
    if resumes(transport):
        yield "without_failover", partial(job, build, "windows", transport.but(failover=0), ranks=4)
    if transport.label in ("ofi:tcp;ofi_rxm", "uct:tcp"):
        yield "small_puts", partial(job, build, "small_puts_share_packets", transport.but(coalesce_gap=1000000))
        yield "unlocks_share_packets", partial(job, build, "an_unlock_shares_the_next_locks_packet", transport.but(coalesce_gap=1000000))
        for case in UNHARMED:
            yield case, partial(job, build, case, transport)
        for case in (armci, mpi4py, our_settings_save_round_trips):
            yield case.__name__, partial(case, build, transport)


def ofi_cases(build):
    rxm = ofi("tcp;ofi_rxm")
    for case in (names_what_is_missing, leaves_windows_to_others):
        yield case.__name__, partial(case, build, rxm)
    yield "ranks_differ", partial(ranks_differ, build, rxm.but(failover=0))
    untuned = (ofi("tcp") if has_datagram_tcp() else rxm).but(provider_include=None)
    yield "untuned", partial(job, build, "a_flushed_put_is_in_place", untuned, mca={"btl": allowed(build)})
    yield "parts", partial(job, build, "windows_on_parts_of_the_job", rxm, ranks=4)
    yield "spawned", partial(build.job, case="a_window_with_spawned_ranks", transport=rxm, spawned=2)
    if build.series < 5:
        yield "strided_fetch", partial(job, build, "windows", rxm, mca={"osc_rdma_network_max_amo": 0})
    mute = rxm.but({"TEST_NO_MESSAGES": 1})
    beside_tcp = {"btl": named(build, "ofi") + ",tcp", "btl_tcp_if_include": "lan1"}
    yield "one_sided_mode", partial(job, build, "windows_without_our_messages", mute.but(mode=0), mca=beside_tcp)
    yield "another_pml", partial(job, build, "windows_without_our_messages", replace(mute, between_hosts=False), mca=UCX)
    if build.series != 5:
        alone = {**UCX, "pml": "ucx"}
        yield "without_ob1", partial(job, build, "windows_without_our_messages", replace(mute, between_hosts=False), mca=alone)
    if "uct" in build.names:
        both = {"btl": named(build, "uct", "ofi"), f"btl_{build.names['uct']}_transports": "posix,cma"}
        yield "beside_uct", partial(job, build, "windows_without_our_messages", rxm, ranks=4, mca=both)


def cases(build):
    for transport in transports(build):
        for name, case in cases_on(build, transport):
            yield f"windows/{transport.label}/{name}", case
    for name, case in ofi_cases(build) if "ofi" in build.names else ():
        yield f"windows/ofi/{name}", case


def under_delay(build, transport, log):
    with impaired_link(log, transport, 1, "delay 10ms"):
        for case in PAIR_CASES:
            job(build, case, transport, log)


def beyond_memlock(build, transport, log):
    alone = replace(transport, place=replace(transport.place, spread=False))
    job(build, "a_window_beyond_the_memlock_limit", alone, log, wrapper=as_user(build, 8192))


def lab_cases_on(build, transport):
    for case in FOUR_RANK_CASES:
        yield case, partial(job, build, case, transport, ranks=4, mca={"osc": "rdma"}, limit=600)
    yield "parts_of_a_sent_buffer", partial(job, build, "windows_on_parts_of_a_sent_buffer", transport)
    further = [under_delay, progress_thread]
    # ofi_rxm's own buffers need more than the limit.
    further += [beyond_memlock] if transport.component != "ofi" else []
    further += [armci, mpi4py, ranks_differ, many_windows_within_memlock] if transport.component == "openib" else []
    further += [our_settings_save_round_trips] if transport.place.spread else []
    for case in further:
        yield case.__name__, partial(case, build, transport)
    yield "teams", partial(teams, build, transport, threads=8 if build.full else 4)


def lab_cases(build):
    for transport in lab_transports(build):
        for name, case in lab_cases_on(build, transport):
            yield f"lab/windows/{transport.label}/{name}", case
