# SPDX-License-Identifier: BSD-3-Clause
"""Each allocation and set-up call of one rank fails in turn; test/faults/fault.h has the method."""

import re
import subprocess
from functools import partial

from runner.process import Failure

from .deaths import placed
from .settings import HEADLINE
from .transports import lab_transports, transports, uct

# A case takes one fault in this many, so that the sample can take a few and a run can resume.
SLICES = 8
# Which side connects first is a race, so a job may not reach a site that the census reached.
JOBS_TO_REACH_A_SITE = 5


def job(build, transport, fault, log, network=None):
    # A rank that has no memory left for a status cannot get its last acks, and its close runs out.
    if fault.endswith("+"):
        transport = transport.but(drain_timeout=10000)
    transport, options = placed(transport.but(num_contexts_per_module=2), network)
    shim = {"LD_PRELOAD": build.shim("fault"), "TEST_FAULT": fault, "TEST_FAULT_RANK": 1}
    interface = "lan1" if network or transport.place.layout else "lo"
    fallback = {"btl": f"self,tcp,{build.names[transport.component]}", "btl_tcp_if_include": interface}
    mca = {**options.pop("mca"), **fallback}
    command = [build.program("mpi-tests"), "a_little_of_everything"]
    return build.launch_on(log, transport, command, 2, mca, shim, expect_success=None, limit=120 if transport.place.layout else 40, **options)


def is_carried(build, transport, result):
    return result.out.count(f"carried by {build.names[transport.component]}\n") == 2


def verdict(build, transport, result):
    """Returns what is wrong with the outcome, if anything."""
    said = re.findall(rf"\[(\S+)\] Trident's \w+ {HEADLINE}", result.err)
    if re.search("Signal|signal (6|7|11)|check failed", result.out + result.err):
        return "a crash or wrong data"
    if len(said) > len(set(said)):
        return "a rank printed more than one message"
    if re.search(r"([Oo]ut of|Cannot allocate) memory.*\n.*Remedy: .*the network", result.err):
        return "a lack of memory was blamed on the network"
    struck = re.search(r"fault struck (\S+) (\w+)", result.out)
    if not struck and (result.status != 0 or said or not is_carried(build, transport, result)):
        return "the job was disturbed, though no fault struck"
    if result.status != 0:
        # Every fault is a lack of memory.
        names_it = re.search(rf"Cause: .*([Mm]emory|{struck[2]})", result.err)
        return None if said and names_it else "the job failed and Trident did not say why"
    # ofi_rxm cannot close an endpoint that it could not bind or enable, and stands in for tcp.
    is_abandoned = re.search(r"fault struck \S+ ep_(bind|control)", result.out) and re.search("tcp|rxm", transport.params.get("provider_include", ""))
    if "fault leaked" in result.out and not is_abandoned:
        return "leaked " + ", ".join(sorted(set(re.findall(r"fault leaked \S+ (\S+)", result.out))))
    if result.out.count("rank passed") != 2:
        return "not every rank passed"
    return None if said or is_carried(build, transport, result) else "declined without a word"


def source_of(build, site):
    library, offset = site.split(":")[0].split("+")
    command = ["addr2line", "-sipfe", build.plugins.parent / library, hex(int(offset, 16) - 1)]
    return subprocess.run(command, capture_output=True, text=True).stdout.replace("\n", "")


def strike(build, transport, fault, log, network):
    """Returns whether the fault struck, and what was wrong in any of the jobs."""
    for _ in range(JOBS_TO_REACH_A_SITE):
        try:
            result = job(build, transport, fault, log, network)
        except Failure as failure:
            return True, str(failure)
        has_struck, problem = "fault struck" in result.out, verdict(build, transport, result)
        if has_struck or problem:
            break
    return has_struck, problem


def sweep(build, transport, index, log, network=None):
    census = job(build, transport, "census", log, network)
    assert not verdict(build, transport, census)
    faults = []
    for site, count in re.findall(r"fault site (\S+) \S+ (\d+)", census.out):
        turns = {"1", "2", count, "1+"} if build.full and not transport.place.layout else {"1"}
        faults += [f"{site}:{turn}" for turn in sorted(turns) if int(turn.rstrip("+")) <= int(count) and (turn, count) != ("1+", "1")]
    assert len(faults) > 20
    problems, unreached = [], []
    for fault in sorted(faults)[index::SLICES]:
        has_struck, problem = strike(build, transport, fault, log, network)
        if problem:
            problems.append(f"{fault} {source_of(build, fault)}: {problem}\n")
        elif not has_struck:
            unreached.append(f"{fault} {source_of(build, fault)}: never reached\n")
    log.write("".join(problems + unreached))
    # The census may have met one call that jobs seldom make.
    assert not problems and len(unreached) <= 1


def one_rank_has_no_registration_cache(build, transport, log):
    """Its peer's window has keys, and so invites atomics on the device."""
    census = job(build, transport, "census", log)
    site = re.search(r"fault site (\S+) mca_rcache_base_module_create", census.out)[1]
    result = job(build, transport, f"{site}:1", log)
    assert "fault struck" in result.out and is_carried(build, transport, result)
    assert result.status == 0 and not verdict(build, transport, result)


def the_control_ports_number_is_unknown(build, transport, log):
    """Peers that were told of port 0 would blame the network."""
    census = job(build, transport, "census", log, "direct")
    site = re.search(r"fault site (libmca_common\S+) getsockname", census.out)[1]
    result = job(build, transport, f"{site}:1", log, "direct")
    assert "the control port could not be opened" in result.err
    assert result.status == 0 and not verdict(build, transport, result)


def sweeps(build, prefix, some_transports):
    for transport in some_transports:
        networks = {transport.label: None}
        if transport.between_hosts and not transport.place.layout:
            networks[f"{transport.label}/rails"] = "rails"
        for name, network in networks.items():
            for index in range(SLICES):
                yield f"{prefix}/{name}/{index + 1}_of_{SLICES}", partial(sweep, build, transport, index, network=network)


def cases(build):
    yield from sweeps(build, "setup_faults", transports(build))
    if "uct" in build.names:
        case = the_control_ports_number_is_unknown
        yield f"setup_faults/uct:tcp/{case.__name__}", partial(case, build, uct("tcp"))


def lab_cases(build):
    yield from sweeps(build, "lab/setup_faults", lab_transports(build))
    for transport in lab_transports(build):
        if transport.label in ("openib:rxe:two", "uct:rxe:two"):
            case = one_rank_has_no_registration_cache
            yield f"lab/setup_faults/{transport.label}/{case.__name__}", partial(case, build, transport)
