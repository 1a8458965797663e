# SPDX-License-Identifier: BSD-3-Clause
"""One run of trident-bench, and the proof of who carried it."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .cases import PATTERN, THREADED, Case, Figures
from .launch import RunFailed, launch, launcher_for
from .stacks import Stack, installed_components

COUNTERS = {"put": "puts", "get": "gets", "atomic": "atomics", "lock": "puts", "accumulate": "puts"}  # by a test's first word


def check_one_sided(report: dict[str, Any]) -> None:
    """Open MPI can also do these in shared memory or over messages, and says nothing if it does."""
    for word, counter in COUNTERS.items():
        rows = [row for row in report["results"] if row["test"].startswith(f"{word}-")]
        timed = sum(row["messages"] for row in rows if row["size"] > 0)
        if report.get(counter, 0) < timed:
            raise RunFailed(f"Trident did {report.get(counter, 0)} of the {timed} {counter}")


def run_bench(stack: Stack, kind: str, arguments: list[str], options: argparse.Namespace) -> Figures:
    ranks = options.ranks if kind == PATTERN else 2
    command, env = launcher_for(stack, kind, options.mpirun, options.mpirun_arg, ranks)
    command += [options.bench, "--json", "--seconds", str(options.seconds)]
    if kind == THREADED:
        command += ["--threads", str(options.threads)]
    output = launch(command + arguments, env, options.timeout).out
    try:
        report, _ = json.JSONDecoder().raw_decode(output, output.index('{\n  "format"'))
    except ValueError:
        raise RunFailed("its output could not be read") from None
    expected = installed_components()[stack.component] if stack.component else None
    if report["component"] != expected:
        raise RunFailed(f"carried by {report['component'] or 'something other than Trident'}")
    if stack.component:
        check_one_sided(report)
    return {Case(row["test"], row["size"], row["unit"], row["better"]): row["value"] for row in report["results"]}
