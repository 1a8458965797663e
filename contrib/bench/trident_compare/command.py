# SPDX-License-Identifier: BSD-3-Clause
"""Runs trident-bench over Trident and the stock stacks in turn; prints medians and ratios."""

from __future__ import annotations

import argparse
import json
import os
import shutil
from pathlib import Path

from . import applications, hosts, plot
from .bare import programs_for
from .cases import APPLICATION, RANDOM_ACCESS, START_UP, sort_by_kind
from .comparison import Comparison
from .report import load_report, print_tables
from .stacks import WIRES, installed_components, select_stacks, unused_stacks

DEFAULT_CASES = ["latency:8,4k", "rate:8", "bandwidth:1m"]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trident-compare", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="TEST[:SIZES]",
        help=f"as for trident-bench, or {RANDOM_ACCESS}, or {applications.ALL}, which stands for "
             f"{', '.join(applications.APPLICATIONS)} (default: {' '.join(DEFAULT_CASES)})")  # fmt: skip
    add("--wire", choices=WIRES, default="tcp", help="what to compare on (default: tcp)")
    add("--stacks", metavar="A,B", help="run only these stacks")
    add("--bare", action="store_true", help="add the libraries' own ping-pong programs to latency")
    add("--rounds", type=positive, default=7, help="runs of each stack (default: 7)")
    add("--seconds", type=float, default=0.25, help="time for each figure (default: 0.25)")
    add("--ranks", type=positive, default=4, help=f"ranks for the patterns and {RANDOM_ACCESS} (default: 4)")
    add("--threads", type=positive, default=2, help="threads a rank for thread-rate (default: 2)")
    add("--timeout", type=positive, default=120, help="seconds for one run (default: 120)")
    add("--forgive", type=positive, default=0, metavar="N", help="keep a stock stack despite N failed runs")
    add("--mpirun", default="mpirun", help="the launcher (default: mpirun)")
    add("--mpirun-arg", action="append", default=[], metavar="ARG", help="pass ARG to mpirun")
    add("--bench", default=shutil.which("trident-bench"), help="path of trident-bench")
    add("--hpcc", default="hpcc", help=f"path of hpcc, for {RANDOM_ACCESS}")
    add("--json", action="store_true", help="print one JSON object in place of the tables")
    add("--plot", type=Path, metavar="DIR", help="also write an SVG plot of each test there")
    add("--from", type=Path, dest="saved", metavar="FILE", help="run nothing; take what --json printed earlier")
    return parser


def set_up_hosts(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.bare:
        parser.error("--bare runs on one host; give --wire tcp, verbs or memory")
    hosts.enter("direct")
    if rate := hosts.RATES[options.wire]:
        hosts.shape(rate)
    options.mpirun_arg += [*hosts.launcher_arguments(), "--oversubscribe"]


def plan(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Comparison:
    if not options.bench or not installed_components():
        parser.error("Trident is not in the environment; source share/trident/env.sh first")
    if not shutil.which(options.mpirun):
        parser.error(f"{options.mpirun} was not found; put Open MPI on PATH or give --mpirun")
    if options.ranks < 2:
        parser.error("one rank has no peer; give --ranks 2 or more")
    cases = [
        case
        for given in options.cases or DEFAULT_CASES
        for case in (applications.APPLICATIONS if given == applications.ALL else [given])
    ]
    if options.bare and not any(case.partition(":")[0] == "latency" for case in cases):
        parser.error("--bare applies to latency alone; add that test")
    arguments = sort_by_kind(list(dict.fromkeys(cases)), options.bench, list(applications.APPLICATIONS))
    if RANDOM_ACCESS in arguments:
        hpcc = shutil.which(options.hpcc)
        if not hpcc:
            parser.error(f"{options.hpcc} was not found; install the package hpcc or give --hpcc")
        options.hpcc = os.path.abspath(hpcc)  # it runs in another directory
    stacks = select_stacks(options.wire, options.stacks)
    if START_UP in arguments:
        stacks += unused_stacks(stacks, options.wire)
    if options.wire in hosts.RATES:
        set_up_hosts(parser, options)
    runner = applications.Runner(arguments.get(APPLICATION, []), options)
    return Comparison(stacks, programs_for(options.wire) if options.bare else [], arguments, options, runner)


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.saved and options.cases:
        parser.error("--from runs nothing; leave out either it or the tests")
    comparison = None if options.saved else plan(parser, options)
    if options.plot:
        plot.prepare(options.plot)
    if comparison:
        comparison.run()
    report = comparison.report() if comparison else load_report(options.saved)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print_tables(report)
    if options.plot:
        plot.write_plots(report, options.plot)
    return int(comparison is not None and comparison.trident_failed())
