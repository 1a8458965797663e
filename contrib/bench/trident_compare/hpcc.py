# SPDX-License-Identifier: BSD-3-Clause
"""MPIRandomAccess, from a run of the HPC Challenge benchmark."""

from __future__ import annotations

import argparse
import math
import re
import tempfile
from pathlib import Path

from .cases import RANDOM_ACCESS, Case, Figures
from .launch import RunFailed, launch, launcher_for
from .stacks import Stack, installed_components

CASE = Case(RANDOM_ACCESS, 8, "GUP/s", "higher")
MATRIX_ORDER = 400  # hpcc sizes its table of words to match this matrix
VERBOSE_PEERS = "2"


def input_for(ranks: int) -> str:
    """HPL.dat's layout. Only the order and the grid bear on RandomAccess."""
    rows = max(n for n in range(1, math.isqrt(ranks) + 1) if ranks % n == 0)
    problem = f"title title HPL.out 8 1 {MATRIX_ORDER} 1 40 0 1 {rows} {ranks // rows} 16.0"
    algorithm = "1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8"
    transpose = "# 0 1200 0 40"
    return "".join(f"{word}\n" for word in f"{problem} {algorithm} {transpose}".split())


def read_figure(path: Path) -> float:
    text = path.read_text(errors="replace") if path.exists() else ""
    summary = dict(re.findall(r"^(\w+)=(\S+)$", text, re.MULTILINE))
    try:
        errors, figure = int(summary["MPIRandomAccess_Errors"]), float(summary["MPIRandomAccess_GUPs"])
    except (KeyError, ValueError):
        raise RunFailed("hpcc wrote no figure for MPIRandomAccess") from None
    if errors:
        raise RunFailed(f"hpcc found {errors} errors in its table")
    if summary.get("Success") != "1" or figure <= 0:
        raise RunFailed("hpcc did not report success")
    return figure


def check_connections(log: str, component: str, ranks: int) -> None:
    """Every rank updates every other's table, so Trident must have connected them all."""
    made = len(re.findall(rf"btl {component}, .*connected to rank", log))
    if made < ranks * (ranks - 1):
        raise RunFailed(f"Trident made {made} of the {ranks * (ranks - 1)} connections")


def run_random_access(stack: Stack, options: argparse.Namespace) -> Figures:
    command, env = launcher_for(stack, RANDOM_ACCESS, options.mpirun, options.mpirun_arg, options.ranks)
    if stack.component:
        command += ["--mca", f"btl_{stack.component}_verbose", VERBOSE_PEERS]
    with tempfile.TemporaryDirectory(prefix="trident-compare.") as directory:
        Path(directory, "hpccinf.txt").write_text(input_for(options.ranks))
        log = launch([*command, "--wdir", directory, options.hpcc], env, options.timeout).err
        if stack.component:
            check_connections(log, installed_components()[stack.component], options.ranks)
        return {CASE: read_figure(Path(directory, "hpccoutf.txt"))}
