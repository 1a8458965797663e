# SPDX-License-Identifier: BSD-3-Clause
"""Collects the cases, runs them one at a time, and counts."""

import argparse
import re
import signal
import sys
import time
import traceback
from pathlib import Path

from suites import QUICK, SAMPLE, SUITES

from .build import Build
from .process import Failure, Log, Skip


def parse_options():
    parser = argparse.ArgumentParser(prog="test/run", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run the cases that match any of these regexes")
    parser.add_argument("--build", type=Path, required=True, help="the build directory")
    parser.add_argument("--full", action="store_true", help="repeat the launch tests many times")
    parser.add_argument("--quick", action="store_true", help="run the few minutes' worth that make check does")
    parser.add_argument("--part", choices=("sample", "rest"), help="run the quick cases and a few in the lab, or all others")
    parser.add_argument("--until", type=float, metavar="EPOCH", help="skip the cases that would start after this time")
    parser.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("--foreign", type=Path, help="plug-in directory built for another series")
    parser.add_argument("--in-tree", action="store_true", help="use the components inside Open MPI, not the plug-ins")
    parser.add_argument("--tally", type=Path, help="append the counts here in place of the last line")
    return parser.parse_args()


def run_case(build, name, case, until):
    log = Log(build.directory / "test-logs" / (re.sub(r"[^\w.-]+", "_", name) + ".log"))
    start = time.monotonic()
    try:
        if until and time.time() > until:
            raise Skip("the run's time is up")
        case(log)
        outcome, detail = "passed", ""
    except Skip as skip:
        outcome, detail = "skipped", f": {skip}"
    except Failure as failure:
        outcome, detail = "failed", f": {failure}\n{log.tail()}\n    see {log.path}"
    except Exception:
        outcome, detail = "failed", f"\n{log.tail()}\n{traceback.format_exc(limit=-1)}    see {log.path}"
    print(f"{outcome:<8}{time.monotonic() - start:6.1f} s  {name}{detail}", flush=True)
    return outcome


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    build = Build(options.build.resolve(), options.full, options.foreign)
    if options.in_tree:
        build.drop_plugins()
    cases = [
        (name, case)
        for suite in SUITES
        for name, case in suite(build)
        if not options.patterns or any(re.search(p, name) for p in options.patterns)
        if not options.quick or any(re.match(p, name) for p in QUICK)
        if not options.part or (options.part == "sample") == any(re.match(p, name) for p in SAMPLE)
    ]
    if not cases:
        sys.exit("test/run: no case matches; see --list")
    if options.list:
        print("\n".join(name for name, _ in cases))
        return 0

    outcomes = [run_case(build, name, case, options.until) for name, case in cases]
    counts = [outcomes.count(outcome) for outcome in ("passed", "failed", "skipped")]
    if options.tally:
        with options.tally.open("a") as tally:
            print(*counts, file=tally)
    else:
        print("{} passed, {} failed, {} skipped".format(*counts))
    return int(counts[1] > 0)
