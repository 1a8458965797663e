# SPDX-License-Identifier: BSD-3-Clause
"""Runs the stacks in turn, and reduces their samples to medians and ratios."""

from __future__ import annotations

import argparse
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

from .bare import Program, check_installed, run_bare
from .bench import run_bench
from .cases import KINDS, RANDOM_ACCESS, START_UP, Case
from .hpcc import run_random_access
from .launch import RunFailed
from .report import BEST, JSON_FORMAT, SAME_LIBRARY_BEST, Report, Row
from .stacks import SAME_LIBRARY, Stack


def role_of(stack: Stack) -> str:
    return "trident" if stack.component else "unused" if stack.twin else "stock"


@dataclass
class Comparison:
    stacks: list[Stack]
    bare: list[Program]
    arguments: dict[str, list[str]]  # for trident-bench, by kind
    options: argparse.Namespace
    samples: dict[Case, dict[str, list[float]]] = field(default_factory=dict)
    kinds: dict[Case, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    lapses: Counter[str] = field(default_factory=Counter)

    def run(self) -> None:
        """Interleaves the stacks, since a machine's speed drifts from minute to minute."""
        for turn in range(self.options.rounds):
            shift = turn % len(self.stacks)
            for stack in self.stacks[shift:] + self.stacks[:shift]:
                for kind in self.arguments:
                    if (kind == START_UP or not stack.twin) and stack.label(kind) not in self.failures:
                        self.announce(turn, stack.label(kind))
                        self.sample(stack, kind)
            for program in self.bare:
                if program.name not in self.failures:
                    self.announce(turn, program.name)
                    self.sample_bare(program)

    def announce(self, turn: int, label: str) -> None:
        print(f"round {turn + 1}/{self.options.rounds}: {label}", file=sys.stderr, flush=True)

    def sample(self, stack: Stack, kind: str) -> None:
        try:
            if kind == RANDOM_ACCESS:
                figures = run_random_access(stack, self.options)
            else:
                figures = run_bench(stack, kind, self.arguments[kind], self.options)
        except RunFailed as failure:
            label = stack.label(kind)
            self.lapses[label] += 1
            if role_of(stack) == "stock" and self.lapses[label] <= self.options.forgive:
                print(f"{label} has no sample from this round: {failure}", file=sys.stderr, flush=True)
            else:
                self.failures[label] = str(failure)
            return
        for case, value in figures.items():
            self.kinds[case] = kind
            self.samples.setdefault(case, {}).setdefault(stack.name, []).append(value)

    def sample_bare(self, program: Program) -> None:
        """Each size stands alone, since a library's plain send has limits that MPI's has not."""
        try:
            check_installed(program)
        except RunFailed as failure:
            self.failures[program.name] = str(failure)
            return
        for case, samples in self.samples.items():
            label = f"{program.name} ({case.size} B)"
            if case.test == "latency" and label not in self.failures:
                try:
                    latency = run_bare(program, case.size, self.options.seconds, self.options.timeout)
                    samples.setdefault(program.name, []).append(latency)
                except RunFailed as failure:
                    self.failures[label] = str(failure)
                    samples.pop(program.name, None)

    def medians(self, case: Case) -> dict[str, float]:
        failed = {stack.name for stack in self.stacks if stack.label(self.kinds[case]) in self.failures}
        samples = self.samples[case]
        return {name: statistics.median(samples[name]) for name in self.roles() if name in samples.keys() - failed}

    def roles(self) -> dict[str, str]:
        stacks = sorted(self.stacks, key=lambda stack: not stack.component)
        return {**{s.name: role_of(s) for s in stacks}, **{program.name: "bare" for program in self.bare}}

    def divisors(self, stack: Stack, case: Case, medians: dict[str, float]) -> dict[str, float]:
        roles = self.roles()
        others = {name: value for name, value in medians.items() if value > 0 and roles[name] in ("stock", "bare")}
        if not stack.component:
            return {name: value for name, value in others.items() if name == stack.twin}
        stock = {name for name in others if roles[name] == "stock"}
        best_of = min if case.better == "lower" else max
        for title, names in ((BEST, stock), (SAME_LIBRARY_BEST, stock & SAME_LIBRARY[stack.component])):
            if names:
                others[title] = best_of(medians[name] for name in names)
        return others

    def row(self, case: Case) -> Row:
        medians = self.medians(case)
        ratios = {
            stack.name: {name: medians[stack.name] / by for name, by in self.divisors(stack, case, medians).items()}
            for stack in self.stacks
            if stack.name in medians and role_of(stack) != "stock"
        }
        return Row(test=case.test, size=case.size, unit=case.unit, better=case.better,
                   samples=self.samples[case], medians=medians, ratios=ratios)  # fmt: skip

    def report(self) -> Report:
        options = self.options
        return Report(format=JSON_FORMAT, wire=options.wire, rounds=options.rounds, ranks=options.ranks,
                      stacks=self.roles(), results=[self.row(case) for case in self.samples],
                      failures=self.failures)  # fmt: skip

    def trident_failed(self) -> bool:
        return any(stack.label(kind) in self.failures for stack in self.stacks if stack.component for kind in KINDS)
