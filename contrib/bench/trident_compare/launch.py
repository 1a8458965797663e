# SPDX-License-Identifier: BSD-3-Clause
"""Starting an MPI job on a stack."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from .cases import APPLICATION, ONE_SIDED, THREADED
from .stacks import Stack, installed_components

PLUGIN_PATH = "OMPI_MCA_mca_base_component_path"
EXIT_UNSUPPORTED = 3  # of trident-bench


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Output:
    out: str
    err: str


def usable_cores() -> list[set[int]]:
    """Each core's hardware threads. mpirun counts a core once, however many it has."""
    cores: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), set()).add(cpu)
    return list(cores.values())


def placement(kind: str, ranks: int, arguments: list[str]) -> list[str]:
    """What the user's own arguments settle is left to them."""
    crowded = ranks > len(usable_cores())
    wanted = {
        "oversubscribe": (crowded, ["--oversubscribe"]),
        "bind-to": (crowded or kind == THREADED, ["--bind-to", "none"]),  # or threads would share a core
        "mpi_yield_when_idle": (crowded, ["--mca", "mpi_yield_when_idle", "1"]),
    }
    given = " ".join(arguments)
    return [word for key, (needed, words) in wanted.items() if needed and key not in given for word in words]


def launcher_for(
    stack: Stack, kind: str, mpirun: str, arguments: list[str], ranks: int = 2
) -> tuple[list[str], dict[str, str]]:
    mca, env = dict(stack.mca), {**os.environ, **stack.env}
    if kind in (ONE_SIDED, APPLICATION):
        mca.update(stack.one_sided)
    if stack.component:
        mca.update(pml="ob1", btl=f"self,{installed_components()[stack.component]}")
    elif not stack.twin:
        # A plug-in of the same name would stand in for the stock component.
        env.pop(PLUGIN_PATH, None)
    if "FI_UNIVERSE_SIZE" in stack.env:
        env["FI_UNIVERSE_SIZE"] = str(max(ranks, int(stack.env["FI_UNIVERSE_SIZE"])))
    command = [mpirun, "-np", str(ranks), *arguments, *placement(kind, ranks, arguments)]
    for name, value in mca.items():
        command += ["--mca", name, value]
    for name in stack.env:
        command += ["-x", name]
    return command, env


def likely_cause(errors: str) -> str:
    lines = [line.strip() for line in errors.splitlines() if line.strip("- ")]
    return next((line for line in lines if "Cause:" in line), lines[0] if lines else "")


def launch(command: list[str], env: dict[str, str], limit: float) -> Output:
    with subprocess.Popen(
        command, env=env, text=True, errors="replace", stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    ) as job:  # fmt: skip
        try:
            output, errors = job.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            job.terminate()  # mpirun ends its ranks
            job.communicate()
            raise RunFailed(f"no result within {limit:g} s") from None
    if "trident-bench:" in errors:
        complaint = next(line for line in errors.splitlines() if "trident-bench:" in line)
        if job.returncode != EXIT_UNSUPPORTED:
            sys.exit(complaint)
        raise RunFailed(complaint.partition("trident-bench: ")[2])
    if '"intact": false' in output:
        raise RunFailed("a payload was corrupt")
    if job.returncode != 0:
        raise RunFailed(f"exit status {job.returncode}: {likely_cause(errors)}")
    return Output(output, errors)


def launch_with_times(command: list[str], env: dict[str, str], limit: float) -> list[tuple[float, str]]:
    """Returns each line of both outputs, with the time at which it came."""
    start = time.monotonic()
    with subprocess.Popen(
        command, env=env, text=True, errors="replace", stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ) as job:  # fmt: skip
        timer = threading.Timer(limit, job.terminate)
        timer.start()
        try:
            lines = [(time.monotonic(), line) for line in job.stdout or ()]
        finally:
            timer.cancel()
    if time.monotonic() - start >= limit:
        raise RunFailed(f"no result within {limit:g} s")
    if job.returncode != 0:
        complaints = "".join(line for _, line in lines if re.search("error|cause:", line, re.IGNORECASE))
        raise RunFailed(f"exit status {job.returncode}: {likely_cause(complaints)}")
    return lines


def read_phases(stack: Stack, command: list[str], env: dict[str, str], limit: float) -> list[list[str]]:
    """Runs a counting program, and gives the words that follow "phase" on each of its lines."""
    lines = [line.split() for line in launch(command, env, limit).out.splitlines()]
    if ["carrier", installed_components().get(stack.component or "", "none")] not in lines:
        raise RunFailed("another component carried the messages")
    return [words[1:] for words in lines if words[:1] == ["phase"]]
