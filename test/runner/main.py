# SPDX-License-Identifier: BSD-3-Clause
"""Selects cases, runs them and counts. With no pattern it runs the sample that contrib/check does."""

import argparse
import os
import random
import re
import signal
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from suites.selection import EXCUSED_SKIPS

from .build import Build
from .cases import draw_sample, matches, whole_matrix
from .process import Failure, Log, Skip, can_isolate, end_all
from .results import Results

signals = []  # that have come


def shard(text):
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f'"{text}" is no shard; give one such as 2/5')
    return int(found[1]), int(found[2])


def regex(text):
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f'"{text}" is no regular expression: {error}') from None


def parse_options():
    parser = argparse.ArgumentParser(prog="test/run", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", type=regex, help="run every case that matches any of these regexes")
    add("--build", type=Path, required=True, help="the build directory")
    add("--full", action="store_true", help="run every case, the longest too, with more launches and seeds")
    add("--quick", action="store_true", help="run the sample without the lab, as make check does")
    add("--part", choices=("sample", "rest"), help="run the sample's cases alone, or all others")
    add("--seed", type=int, default=random.randrange(10**6), help="draws the sample (default: a random one)")
    add("--only", type=regex, metavar="REGEX", help="run no case that does not match this too")
    add("--omit", type=regex, metavar="REGEX", help="run no case that matches this")
    add("--shard", type=shard, default=(1, 1), metavar="I/N", help="run one of N parts of the selected cases")
    add("--until", type=float, metavar="EPOCH", help="fail the cases that have not ended by this time")
    add("--strict", action="store_true", help="fail a case that skips for something that could be installed")
    add("--list", action="store_true", help="print the selected cases' names")
    add("--foreign", type=Path, help="plug-in directory built for another series")
    add("--in-tree", action="store_true", help="use the components inside Open MPI, not the plug-ins")
    add("--results", type=Path, metavar="FILE", help="append each case's outcome here")
    add("--label", default="run", help="names this build and these sources in the results")
    add("--resume", action="store_true", help="leave out what the results show as passed under this label")
    add("--tally", type=Path, help="append the counts here in place of the last line")
    options = parser.parse_args()
    if options.resume and not options.results:
        parser.error("--resume reads earlier results; name their file with --results")
    if options.quick or not (options.patterns or options.only or options.full or options.part):
        options.part = "sample"
    return options


def select(cases, sample, options):
    selected = [
        case
        for case in cases
        if options.full or not case.needs_full
        if not options.part or (case.name in sample) == (options.part == "sample")
        if not options.quick or not case.is_in_lab
        if not options.only or options.only.search(case.name)
        if not options.omit or not options.omit.search(case.name)
    ]
    index, count = options.shard
    return selected[index - 1 :: count]


def attempt(case, log, options):
    """Returns the outcome, and what to print after the case's name."""
    if options.until and time.time() > options.until:
        return "failed", ": not run, since the run's time is up"
    try:
        case.run(log)
    except Skip as skip:
        if options.strict and not matches(EXCUSED_SKIPS, str(skip)):
            return "failed", f": may not be skipped here: {skip}"
        return "skipped", f": {skip}"
    except Failure as failure:
        return "failed", f": {failure}\n{log.tail()}\n    see {log.path}"
    except Exception:
        return "failed", f"\n{log.tail()}\n{traceback.format_exc(limit=-1)}    see {log.path}"
    if options.until and time.time() > options.until:
        return "failed", ": ended after the run's time was up"
    return "passed", ""


def end_for_signal(number, frame=None):
    signals.append(number)
    sys.exit(128 + number)


def run_case(build, case, options, results):
    log = Log(build.directory / "test-logs" / (re.sub(r"[^\w.-]+", "_", case.name) + ".log"))
    start = time.monotonic()
    outcome, detail = attempt(case, log, options)
    seconds = time.monotonic() - start
    # A failure in the case's clean-up may have replaced the exit.
    if signals:
        end_for_signal(signals[0])
    print(f"{outcome:<8}{seconds:6.1f} s  {case.name}{detail}\n", end="", flush=True)
    results.add(outcome, case.name, seconds)


def run_cases(build, cases, options, results):
    """Jobs that run side by side need namespaces, or their ports and shared memory would meet."""
    sharing = [case for case in cases if case.may_share_cores and can_isolate()]
    pool = ThreadPoolExecutor(2 * len(os.sched_getaffinity(0)))
    try:
        list(pool.map(lambda case: run_case(build, case, options, results), sharing))
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        end_all()
        raise
    pool.shutdown()
    for case in cases:
        if case not in sharing:
            run_case(build, case, options, results)


def main():
    options = parse_options()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end_for_signal)
    build = Build(options.build.resolve(), options.full, options.foreign)
    if options.in_tree:
        build.drop_plugins()
    matrix = whole_matrix(build)
    cases = [case for case in matrix if not options.patterns or matches(options.patterns, case.name)]
    if not cases:
        sys.exit("test/run: no case matches; see --full --list")
    selected = select(cases, draw_sample(matrix, build.series, options.seed), options)
    # With a results file, this run is one part of several, and another part may have the cases.
    if not selected and not options.results:
        sys.exit(f"test/run: none of the {len(cases)} cases that match is selected; the longest need --full")
    if options.list:
        print("\n".join(case.name for case in selected))
        return 0

    results = Results(options.results, options.label)
    earlier = results.passed_before() if options.resume else set()
    names = {case.name for case in selected}
    for case in cases:
        if case.name not in names:
            results.add("unselected", case.name)
        elif case.name in earlier:
            results.add("earlier", case.name)
    if options.part:
        print(f"The sample is drawn by --seed {options.seed}", flush=True)
    run_cases(build, [case for case in selected if case.name not in earlier], options, results)

    counts = [results.counts[outcome] for outcome in ("passed", "failed", "skipped")]
    resumed = f", and {results.counts['earlier']} passed earlier" if options.resume else ""
    print(f"{results.counts['unselected']} of {len(cases)} cases were not selected{resumed}")
    if options.tally:
        with options.tally.open("a") as tally:
            print(*counts, file=tally)
    else:
        print("{} passed, {} failed, {} skipped".format(*counts))
    return int(counts[1] > 0)
