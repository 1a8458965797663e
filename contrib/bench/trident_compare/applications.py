# SPDX-License-Identifier: BSD-3-Clause
"""Unmodified applications on two ranks: their main loop's time, and their results."""

from __future__ import annotations

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .cases import APPLICATION, Case
from .launch import RunFailed, launch_with_times, launcher_for
from .stacks import Stack

ALL = "applications"
UNIT = "s"
TOLERANCE = 1e-9
INPUTS = Path(__file__).resolve().parents[1] / "applications"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Application:
    packages: str
    source: str  # a file or a directory of INPUTS
    command: str
    first_line: str  # the clock runs from a line that matches this
    last_line: str  # until one that matches this
    result: str  # its groups are the numbers that must agree
    result_file: str | None = None  # otherwise they are in the output
    preparation: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    uses_windows: bool = False


APPLICATIONS = {
    "meep": Application("meep-openmpi", "ring.ctl", "meep ring.ctl", "^stepping", "^result", r"^result (\S+)"),
    "lammps": Application(
        "lammps", "melt.lammps", "lmp -log none -in melt.lammps", r"^ *Step +Temp", "^Loop time", r"^result (\S+)"
    ),
    "nwchem": Application(
        "nwchem-openmpi", "ammonia.nw", "nwchem.openmpi ammonia.nw", "NWChem SCF Module", "Task +times",
        r"(?:Total SCF energy|CCSD total energy / hartree) += +(\S+)", uses_windows=True,
    ),
    "coarrays": Application(
        "gfortran and libcoarrays-openmpi-dev", "heat.f90", "./heat", "^stepping", "^result", r"^result +(\S+)",
        preparation=("gfortran -O2 -fcoarray=lib heat.f90 -o heat -lcaf_openmpi",), uses_windows=True,
    ),
    "openfoam": Application(
        "openfoam", "cavity", "icoFoam -parallel", "^Starting time loop", "^End",
        r"^Courant Number mean: (\S+) max: (\S+)", preparation=("blockMesh", "decomposePar"),
        env={"WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam")},
    ),
    "gromacs": Application(
        "gromacs", "water", "gmx_mpi -quiet -nobackup mdrun -s water.tpr -ntomp 1 -pin off -reprod -noconfout",
        "^starting mdrun", "^Performance", r"Total Energy +Temperature.*\n +(\S+) +(\S+)", "md.log",
        preparation=("gmx solvate -cs spc216.gro -box 2.4 -o water.gro -p water.top",
                     "gmx grompp -f water.mdp -c water.gro -p water.top -o water.tpr"),
    ),
}  # fmt: skip


def case_of(name: str) -> Case:
    return Case(name, 0, UNIT, "lower")


def check_carrier(application: Application, output: str) -> None:
    messages = re.search(r"Messages: +([1-9]\d*) in", output)
    transfers = re.search(r"RMA: +(\d+) puts and (\d+) gets.*; (\d+) atomics", output)
    if not messages:
        raise RunFailed("Trident's report shows no messages")
    if application.uses_windows and not (transfers and int(transfers[3])):
        raise RunFailed("Trident's report shows that it served no window")


def time_between(application: Application, lines: list[tuple[float, str]]) -> float:
    start, end = (
        next((moment for moment, line in lines if re.search(pattern, line)), None)
        for pattern in (application.first_line, application.last_line)
    )
    if start is None or end is None or end <= start:
        raise RunFailed("its output does not show its main loop")
    return end - start


def read_results(application: Application, output: str, directory: Path) -> list[float]:
    try:
        text = (directory / application.result_file).read_text() if application.result_file else output
        matches = re.finditer(application.result, text, re.MULTILINE)
        numbers = [float(number) for match in matches for number in match.groups()]
    except (OSError, ValueError):
        numbers = []
    if not any(numbers):
        raise RunFailed("it gave no result")
    return numbers


class Runner:
    """Prepares each application's input once, and gives each run a copy."""

    def __init__(self, names: list[str], options: argparse.Namespace) -> None:
        self.options = options
        self.scratch = tempfile.TemporaryDirectory(prefix="trident-compare.")
        self.first_results: dict[str, tuple[str, list[float]]] = {}
        self.results_differ = False
        for name in names:
            self.prepare(name)

    def prepare(self, name: str) -> None:
        application, directory = APPLICATIONS[name], Path(self.scratch.name, name)
        remedy = f"install {application.packages}, or name the other applications"
        if (INPUTS / application.source).is_dir():
            shutil.copytree(INPUTS / application.source, directory)
        else:
            directory.mkdir()
            shutil.copy(INPUTS / application.source, directory)
        for command in (*application.preparation, application.command):
            program = command.split()[0]
            if "/" not in program and not shutil.which(program):
                sys.exit(f"trident-compare: {name} needs {program}, which was not found; {remedy}")
        for command in application.preparation:
            env = {**os.environ, **application.env}
            step = subprocess.run(command.split(), cwd=directory, env=env, capture_output=True, errors="replace")
            if step.returncode:
                sys.exit(f"{step.stderr}trident-compare: '{command}' failed; {remedy}")

    def compare_results(self, name: str, stack: Stack, numbers: list[float]) -> None:
        other, expected = self.first_results.setdefault(name, (stack.name, numbers))
        if len(numbers) != len(expected) or not all(
            math.isclose(number, wanted, rel_tol=TOLERANCE) for number, wanted in zip(numbers, expected)
        ):
            self.results_differ = True
            raise RunFailed(f"its results differ from those on {other}")

    def run(self, name: str, stack: Stack) -> float:
        application, options = APPLICATIONS[name], self.options
        command, env = launcher_for(stack, APPLICATION, options.mpirun, options.mpirun_arg)
        if stack.component:
            command += ["--mca", f"btl_{stack.component}_report", "1"]
        for variable, value in {**ONE_THREAD, **application.env}.items():
            command += ["-x", f"{variable}={value}"]
        with tempfile.TemporaryDirectory(dir=self.scratch.name) as directory:
            shutil.copytree(Path(self.scratch.name, name), directory, dirs_exist_ok=True)
            command += ["--wdir", directory, *application.command.split()]
            lines = launch_with_times(command, env, options.timeout)
            output = "".join(line for _, line in lines)
            if stack.component:
                check_carrier(application, output)
            self.compare_results(name, stack, read_results(application, output, Path(directory)))
        return time_between(application, lines)
