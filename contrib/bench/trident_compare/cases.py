# SPDX-License-Identifier: BSD-3-Clause
"""What can be measured, as trident-bench lists it, and what a run gives back."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import dataclass

# Each kind has runs of its own, so that it can neither slow the others nor take them down.
KINDS = "two-sided", "one-sided", "threaded", "pattern", "start-up", "random-access", "application"
TWO_SIDED, ONE_SIDED, THREADED, PATTERN, START_UP, RANDOM_ACCESS, APPLICATION = KINDS


@dataclass(frozen=True)
class Case:
    test: str
    size: int
    unit: str
    better: str  # "lower" or "higher"


Figures = dict[Case, float]


def kinds_by_test(bench: str) -> dict[str, str]:
    try:
        listing = subprocess.run([bench, "--list"], capture_output=True, text=True, check=True).stdout
        kinds = {row["test"]: row["kind"] for row in json.loads(listing)["tests"]}
    except (OSError, subprocess.CalledProcessError, ValueError):
        sys.exit(f"trident-compare: '{bench} --list' failed; give --bench a trident-bench of this version")
    return {**kinds, START_UP: START_UP, RANDOM_ACCESS: RANDOM_ACCESS}


def sort_by_kind(arguments: list[str], bench: str, applications: list[str]) -> dict[str, list[str]]:
    """Takes TEST[:SIZES] arguments. The sizes are trident-bench's to judge."""
    kinds = {**kinds_by_test(bench), **dict.fromkeys(applications, APPLICATION)}
    by_kind: dict[str, list[str]] = {kind: [] for kind in KINDS}
    for argument in arguments:
        test, colon, _ = argument.partition(":")
        if test not in kinds:
            sys.exit(f"trident-compare: unknown test {test!r}; choose among {', '.join(kinds)}")
        if test == RANDOM_ACCESS and colon:
            sys.exit(f"trident-compare: {test} always updates 8 bytes, so name no size")
        if test in applications and colon:
            sys.exit(f"trident-compare: {test} has one input, so name no size")
        by_kind[kinds[test]].append(argument)
    return {kind: chosen for kind, chosen in by_kind.items() if chosen}
