# SPDX-License-Identifier: BSD-3-Clause
"""Lists the whole matrix of cases, and draws a sample by the tables in suites/selection.py."""

import copy
import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Callable

from suites import SUITES
from suites.selection import FULL_ONLY, NEEDS_UCX_VERBS, SAMPLE, SIDE_BY_SIDE

from .process import Failure, Skip


@dataclass(frozen=True)
class Case:
    name: str
    suite: str
    run: Callable
    needs_full: bool

    @property
    def is_in_lab(self):
        return self.name.startswith("lab/")

    @property
    def may_share_cores(self):
        return not self.is_in_lab and matches(SIDE_BY_SIDE, self.name)


def matches(patterns, name):
    return any(re.search(pattern, name) for pattern in patterns)


def refuse_shared_name(log):
    raise Failure("several cases have this name, so only one of them could run; rename the others")


def skip_for_ucx(log):
    raise Skip("this UCX was built without its verbs transports")


def whole_matrix(build):
    """A case that its suite yields only under --full is listed too, so that it is counted."""
    deep = copy.copy(build)
    deep.full = True
    cases = []
    for suite in SUITES:
        module = suite.__module__.rpartition(".")[2]
        found = list(suite(build))
        cases += [Case(name, module, run, matches(FULL_ONLY, name)) for name, run in found]
        if not build.full:
            names = {name for name, _ in found}
            cases += [Case(name, module, run, True) for name, run in suite(deep) if name not in names]
    if "uct" in build.names and not build.ucx_has_verbs():
        cases = [replace(case, run=skip_for_ucx) if re.search(NEEDS_UCX_VERBS, case.name) else case for case in cases]
    counts = Counter(case.name for case in cases)
    unique = {case.name: case for case in cases}.values()
    return [case if counts[case.name] == 1 else replace(case, run=refuse_shared_name) for case in unique]


def draw_sample(cases, series, seed):
    """Returns the names. A case's chance does not depend on the order of the list."""
    groups = defaultdict(list)
    for case in cases:
        if not case.needs_full:
            rows = (row for row in SAMPLE if row.suite == case.suite and re.search(row.pattern, case.name))
            groups[next(rows, None)].append(case.name)
    sample = set(groups.pop(None, []))
    for row, names in groups.items():
        names.sort(key=lambda name: hashlib.sha256(f"{seed} {series} {name}".encode()).digest())
        sample.update(names[: row.on_5 if series >= 5 else row.on_4])
    return sample
