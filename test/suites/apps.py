# SPDX-License-Identifier: BSD-3-Clause
"""Unmodified applications between two hosts, on default settings. Each must give btl/tcp's results."""

import math
import os
import re
import sys
import tempfile
from functools import partial
from typing import NamedTuple

from runner.build import SOURCE
from runner.process import Skip, can_isolate
from runner.process import run as run_program

INPUTS = SOURCE / "test" / "apps"
MELT = SOURCE / "contrib" / "bench" / "applications" / "melt.lammps"


class Application(NamedTuple):
    program: str
    arguments: list
    result: str  # a pattern for each number that must agree
    result_count: int
    has_bursts: bool = False
    uses_windows: bool = False


APPLICATIONS = {
    "meep": Application("meep", [INPUTS / "resonator.ctl"], r"^result (\S+)", 4, has_bursts=True),
    "lammps": Application("lmp", ["-log", "none", "-var", "steps", 300, "-in", MELT], r"^result (\S+)", 3),
    "nwchem": Application(
        "nwchem.openmpi", [INPUTS / "fluoride.nw"], r"Total (?:SCF|MP2) energy =? +(\S+)", 2, uses_windows=True
    ),
}


def run(build, log, application, mca):
    command = [build.tool(application.program), *application.arguments]
    with tempfile.TemporaryDirectory() as directory:
        env = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
        job = build.launch(log, command, 2, {"pml": "ob1", **mca}, env, network="direct", cwd=directory, limit=300)
    numbers = [float(number) for number in re.findall(application.result, job.out, re.MULTILINE)]
    assert len(numbers) == application.result_count and all(numbers), "the results are missing"
    return numbers, job.err


def check_on(build, log, application, expected, name, **params):
    """Returns the numbers of messages and packets."""
    mca = {"btl": f"self,{name}", **{f"btl_{name}_{key}": value for key, value in {"report": 1, **params}.items()}}
    numbers, report = run(build, log, application, mca)
    assert all(math.isclose(*pair, rel_tol=1e-9) for pair in zip(numbers, expected)), f"{numbers} != {expected}"
    messages, packets = (int(count) for count in re.search(r"(\d+) in (\d+) packets", report).groups())
    assert messages > 10, "Trident carried too little"
    assert not application.uses_windows or re.search(r"\b[1-9]\d* gets", report), "Trident served no window"
    return messages, packets


def agrees_with_btl_tcp(build, application, log):
    # The hosts have networks that lead nowhere, on which btl/tcp would hang.
    stock = {"btl": "self,tcp", "btl_tcp_if_include": "lan1", "osc": "pt2pt" if build.series < 5 else "rdma"}
    expected, _ = run(build, log, application, stock)
    for component in sorted({"ofi", "uct"} & build.names.keys()):
        check_on(build, log, application, expected, build.names[component])
    # By default the clock decides what is held. This holds all that can be.
    if application.has_bursts and "uct" in build.names:
        messages, packets = check_on(
            build, log, application, expected, build.names["uct"], coalesce_gap=1000, device_include="lan1"
        )
        assert packets < messages, "no messages shared a packet"


def lammps_survives_cuts(build, component, log):
    build.tool("lmp")
    if not can_isolate() or os.geteuid() != 0:
        raise Skip("this user may not make network namespaces")
    command = [sys.executable, SOURCE / "contrib" / "bench" / "cut-rails", "--steps", 40000 if build.full else 16000, f"trident/{component}"]
    summary = run_program(log, command, build.env, limit=400).out
    assert re.search(rf"trident/{component}: the same result .* [1-9]\d* failovers", summary)


def cases(build):
    for component in sorted({"ofi", "uct"} & build.names.keys()):
        yield f"apps/lammps_survives_cuts/{component}", partial(lammps_survives_cuts, build, component)
    for name, application in APPLICATIONS.items():
        yield f"apps/{name}", partial(agrees_with_btl_tcp, build, application)
