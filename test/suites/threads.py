# SPDX-License-Identifier: BSD-3-Clause
"""Teams of 1 to 8 threads on each form of context."""

import os
import re
from functools import partial
from pathlib import Path

from .ofi import shimmed
from .settings import HEADLINE
from .transports import ofi, transports

SOCKETS = ofi("sockets")
FORMS = {
    "scalable": ({}, "a scalable endpoint"),
    "shared": ({"ep_count": 3}, "endpoints that share a transmit and a receive context"),
    "shared_tx": ({"disable_sep": 1, "disable_shared_rx": 1}, "endpoints that share a transmit context"),
    "shared_rx": ({"disable_sep": 1, "disable_shared_tx": 1}, "endpoints that share a receive context"),
    "plain": ({"disable_sep": 1, "disable_shared_tx": 1, "disable_shared_rx": 1}, "plain endpoints"),
}


def teams(build, transport, log, contexts=3, opened=3, threads=8):
    transport = transport.but({"TEST_THREADS": threads, "TEST_CONTEXTS": opened}, num_contexts_per_module=contexts, verbose=2)
    errors = build.job(log, "teams_of_every_size", transport, quiet=False, limit=300).err
    assert HEADLINE not in errors and errors.count("in a further context") >= 2 * (opened - 1)
    return errors


def form(build, params, description, log):
    assert f"are made of {description}\n" in teams(build, SOCKETS.but(**params), log)


def opening_fails_part_way(build, log):
    errors = teams(build, ofi("tcp;ofi_rxm").but(shimmed(build, "two-endpoints")), log, contexts=4, opened=2, threads=4)
    assert "has no room for a further context" in errors


def ranks_share_the_domain(build, log):
    teams(build, ofi("tcp;ofi_rxm").but(shimmed(build, "four-queues")), log, contexts=4, opened=2, threads=4)


def one_for_each_core_by_default(build, log):
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = len({Path(siblings.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})
    transport = next(transports(build)).but({"TEST_THREADS": 1}, verbose=1)
    for case, expected in (("one_barrier", 1), ("teams_of_every_size", min(cores, 8))):
        errors = build.job(log, case, transport, quiet=False).err
        assert set(re.findall(r", (\d+) contexts?\n", errors)) == {str(expected)}


def cores_come_from_the_topology(build, log):
    """hwloc is told that all this host's processors are threads of one core."""
    wrapper = ["env", f"HWLOC_SYNTHETIC=pack:1 core:1 pu:{max(os.sched_getaffinity(0)) + 1}"]
    transport = next(transports(build)).but({"TEST_THREADS": 1}, verbose=1)
    errors = build.job(log, "teams_of_every_size", transport, wrapper=wrapper, quiet=False).err
    assert set(re.findall(r", (\d+) contexts?\n", errors)) == {"1"}


def cases(build):
    yield "threads/cores_come_from_the_topology", partial(cores_come_from_the_topology, build)
    yield "threads/one_for_each_core_by_default", partial(one_for_each_core_by_default, build)
    for transport in transports(build):
        if transport.label != SOCKETS.label:
            yield f"threads/{transport.label}", partial(teams, build, transport)
    if "ofi" in build.names:
        for name, (params, description) in FORMS.items():
            yield f"threads/ofi:sockets/{name}", partial(form, build, params, description)
        for case in (opening_fails_part_way, ranks_share_the_domain):
            yield f"threads/ofi/{case.__name__}", partial(case, build)
