# SPDX-License-Identifier: BSD-3-Clause
"""A comparison's results: their JSON form, and their tables."""

from __future__ import annotations

import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any, TypedDict

from .applications import APPLICATIONS

JSON_FORMAT = 1
BEST, SAME_LIBRARY_BEST = "best", "same-library"
TITLE_WIDTH, COLUMN_WIDTH = 30, 15


class Row(TypedDict):
    test: str
    size: int
    unit: str
    better: str
    samples: dict[str, list[float]]
    medians: dict[str, float]
    ratios: dict[str, dict[str, float]]


class Report(TypedDict):
    format: int
    wire: str
    rounds: int
    ranks: int
    stacks: dict[str, str]  # each one's role: trident, stock, unused or bare
    results: list[Row]
    failures: dict[str, str]


def has_fields(value: Any, shape: type) -> bool:
    return isinstance(value, dict) and shape.__annotations__.keys() <= value.keys()


def load_report(path: Path) -> Report:
    remedy = "give --from a file that this version's --json wrote"
    try:
        report: Report = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"trident-compare: cannot read {path} ({error}); {remedy}")
    is_ours = has_fields(report, Report) and report["format"] == JSON_FORMAT and isinstance(report["results"], list)
    if not is_ours or not all(has_fields(row, Row) for row in report["results"]):
        sys.exit(f"trident-compare: {path} does not hold a comparison; {remedy}")
    return report


def describe_size(size: int) -> str:
    for suffix, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale and size % scale == 0:
            return f"{size // scale} {suffix}"
    return f"{size} B"


def is_application(row: Row) -> bool:
    return row["test"] in APPLICATIONS


def describe(row: Row) -> str:
    size = "" if is_application(row) else f" {describe_size(row['size'])}"
    return f"{row['test']}{size} ({row['unit']})"


def spread(samples: list[float]) -> float:
    """Half the distance between the quartiles, as a share of the median."""
    low, median, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else [samples[0]] * 3
    return (high - low) / 2 / median


def median_interval(values: list[float]) -> tuple[float, float] | None:
    """The sign test's 95% confidence interval for the median. Fewer than six values give none."""
    count, outside = len(values), 0
    while 40 * sum(math.comb(count, below) for below in range(outside + 1)) <= 2**count:
        outside += 1
    return (sorted(values)[outside - 1], sorted(values)[-outside]) if outside else None


def ratios_by_round(row: Row, name: str) -> list[float]:
    """Against the best stock stack. A forgiven run leaves the rounds unpaired, and so gives none."""
    ratios = row["ratios"].get(name, {})
    best = [other for other in row["samples"] if other in ratios and ratios[other] == ratios.get(BEST)]
    if not best or len(row["samples"][best[0]]) != len(row["samples"][name]):
        return []
    return [ours / theirs for ours, theirs in zip(row["samples"][name], row["samples"][best[0]]) if theirs]


def speeds(report: Report, name: str) -> dict[str, float]:
    """By application, the best stock stack's time divided by this stack's."""
    rows = [row for row in report["results"] if is_application(row) and BEST in row["ratios"].get(name, {})]
    return {row["test"]: 1 / row["ratios"][name][BEST] for row in rows}


def number(value: float) -> str:
    return f"{value:.3g}" if 0 < value < 0.1 else f"{value:,.2f}" if value < 100 else f"{value:,.0f}"


def print_table(title: str, names: list[str], rows: dict[str, dict[str, str]]) -> None:
    columns = [name for name in names if any(name in cells for cells in rows.values())]
    width = max(TITLE_WIDTH, len(title), *map(len, rows), 0)
    widths = {column: max(COLUMN_WIDTH, len(column) + 1) for column in columns}
    print(f"\n{title:<{width}}" + "".join(f"{column:>{widths[column]}}" for column in columns))
    for label, cells in rows.items():
        print(f"{label:<{width}}" + "".join(f"{cells.get(column, '-'):>{widths[column]}}" for column in columns))


def print_applications(report: Report) -> None:
    names = list(report["stacks"])
    rows = [row for row in report["results"] if is_application(row)]
    if not rows:
        return
    spreads = {row["test"]: {n: f"{100 * spread(row['samples'][n]):.1f}" for n in row["medians"]} for row in rows}
    print_table("Quartiles, +/- % of the median", names, spreads)
    table: dict[str, dict[str, str]] = {title: {} for title in [*spreads, "geometric mean"]}
    for name in names:
        if own := speeds(report, name):
            for test, speed in {**own, "geometric mean": statistics.geometric_mean(own.values())}.items():
                table[test][name] = f"{speed:.2f}"
    if any(table.values()):
        print_table("Speed against the best stock", names, table)


def print_intervals(report: Report, name: str) -> None:
    table = {}
    for row in report["results"]:
        ratios = ratios_by_round(row, name)
        if interval := median_interval(ratios):
            figures = {"median": statistics.median(ratios), "from": interval[0], "to": interval[1]}
            table[describe(row)] = {column: f"{figure:.2f}" for column, figure in figures.items()}
    if table:
        print_table(f"{name} divided by the best in each round, 95%", ["median", "from", "to"], table)


def print_tables(report: Report) -> None:
    names = list(report["stacks"])
    medians = {describe(row): {n: number(v) for n, v in row["medians"].items()} for row in report["results"]}
    print_table(f"Median of {report['rounds']}", names, medians)
    for name in names:
        ratios = {
            describe(row): {other: f"{ratio:.2f}" for other, ratio in row["ratios"][name].items()}
            for row in report["results"]
            if name in row["ratios"]
        }
        if ratios:
            print_table(f"{name} divided by", [*names, BEST, SAME_LIBRARY_BEST], ratios)
            print_intervals(report, name)
    print_applications(report)
    for name, cause in report["failures"].items():
        print(f"\n{name} did not run: {cause}")
