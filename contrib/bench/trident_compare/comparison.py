# SPDX-License-Identifier: BSD-3-Clause
"""Runs the stacks in turn, and reduces their samples to medians and ratios."""

from __future__ import annotations

import argparse
import itertools
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

from .applications import Runner, case_of
from .bare import Program, check_installed, run_bare
from .bench import run_bench
from .cases import APPLICATION, RANDOM_ACCESS, START_UP, Case, Figures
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
    applications: Runner
    samples: dict[Case, dict[str, list[float]]] = field(default_factory=dict)
    runs_by_case: dict[Case, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    lapses: Counter[str] = field(default_factory=Counter)

    def runs(self) -> list[str]:
        """Each kind of test has a run of its own, and so has each application."""
        return [kind for kind in self.arguments if kind != APPLICATION] + self.arguments.get(APPLICATION, [])

    def run(self) -> None:
        """Interleaves the stacks, since a machine's speed drifts from minute to minute."""
        for turn in range(self.options.rounds):
            shift = turn % len(self.stacks)
            for run, stack in itertools.product(self.runs(), self.stacks[shift:] + self.stacks[:shift]):
                if (run == START_UP or not stack.twin) and stack.label(run) not in self.failures:
                    self.announce(turn, stack.label(run))
                    self.sample(stack, run)
            for program in self.bare:
                if program.name not in self.failures:
                    self.announce(turn, program.name)
                    self.sample_bare(program)

    def announce(self, turn: int, label: str) -> None:
        print(f"round {turn + 1}/{self.options.rounds}: {label}", file=sys.stderr, flush=True)

    def measure(self, stack: Stack, run: str) -> Figures:
        if run == RANDOM_ACCESS:
            return run_random_access(stack, self.options)
        if run in self.arguments:
            return run_bench(stack, run, self.arguments[run], self.options)
        return {case_of(run): self.applications.run(run, stack)}

    def sample(self, stack: Stack, run: str) -> None:
        try:
            figures = self.measure(stack, run)
        except RunFailed as failure:
            label = stack.label(run)
            self.lapses[label] += 1
            if role_of(stack) == "stock" and self.lapses[label] <= self.options.forgive:
                print(f"{label} has no sample from this round: {failure}", file=sys.stderr, flush=True)
            else:
                self.failures[label] = str(failure)
            return
        for case, value in figures.items():
            self.runs_by_case[case] = run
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
        failed = {stack.name for stack in self.stacks if stack.label(self.runs_by_case[case]) in self.failures}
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
        """If results differ, nothing says whose are right."""
        labels = {stack.label(run) for stack in self.stacks if stack.component for run in self.runs()}
        return self.applications.results_differ or not labels.isdisjoint(self.failures)
