# SPDX-License-Identifier: BSD-3-Clause
"""One SVG file for each test of a report. The same report gives the same bytes."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

from .applications import ALL
from .report import Report, Row, describe_size, is_application, number, spread

SETTINGS = {
    "svg.fonttype": "none", "svg.hashsalt": "trident", "font.family": "DejaVu Sans",
    "font.size": 9, "figure.figsize": (7.2, 3.8), "figure.constrained_layout.use": True,
    "axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True,
}  # fmt: skip
LINES = {
    "trident": {"linestyle": "-", "linewidth": 2.2, "zorder": 3},
    "stock": {"linestyle": "--", "linewidth": 1.1},
    "unused": {"linestyle": "-.", "linewidth": 1.1},
    "bare": {"linestyle": ":", "linewidth": 1.1},
}
MARKERS = "osD^v<>PX*"
TICKS_MAX = 9


def load_matplotlib() -> Any:
    try:
        matplotlib = importlib.import_module("matplotlib")
        importlib.import_module("matplotlib.figure")
    except ImportError:
        sys.exit(f"trident-compare: --plot needs matplotlib, which {sys.executable} lacks; install python3-matplotlib")
    return matplotlib


def prepare(directory: Path) -> None:
    """Called before measuring, so that a long run is not lost to what can be known at once."""
    load_matplotlib()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"trident-compare: cannot make {directory} ({error.strerror}); give --plot another directory")


def draw_lines(axes: Any, rows: list[Row], stacks: dict[str, str]) -> None:
    for index, (name, role) in enumerate(stacks.items()):
        points = [(row["size"], row["medians"][name]) for row in rows if row["medians"].get(name, 0) > 0]
        if points:
            marker = MARKERS[index % len(MARKERS)]
            axes.plot(*zip(*points), label=name, color=f"C{index}", marker=marker, markersize=4, **LINES[role])
    sizes = [row["size"] for row in rows]
    if 0 in sizes:
        axes.set_xscale("symlog", base=2, linthresh=1)
    else:
        axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    ticks = sizes[:: 1 + (len(sizes) - 1) // TICKS_MAX]
    axes.set_xticks(ticks)
    axes.set_xticklabels([describe_size(size) for size in ticks])
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    low, high = axes.get_ylim()
    if high < 10 * low:  # there may be no power of ten to label
        axes.yaxis.set_minor_formatter(lambda value, _: f"{value:,.10g}")
    axes.set(xlabel="message size", ylabel=f"{rows[0]['unit']} ({rows[0]['better']} is better)")
    axes.grid(color="0.9")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def draw_bars(axes: Any, row: Row, stacks: dict[str, str]) -> None:
    """One size makes no line."""
    for index, name in enumerate(stacks):
        if name in row["medians"]:
            value = row["medians"][name]
            axes.barh(name, value, color=f"C{index}")
            axes.annotate(f" {number(value)}", (value, name), va="center")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel(f"{row['unit']} at {describe_size(row['size'])} ({row['better']} is better)")


def draw_applications(axes: Any, rows: list[Row], stacks: dict[str, str]) -> None:
    """Speeds, so that applications of any length share one axis."""
    width = 0.8 / len(stacks)
    for index, name in enumerate(stacks):
        for place, row in enumerate(rows):
            medians = row["medians"]
            if name in medians:
                best = min([time for other, time in medians.items() if stacks[other] == "stock"] or medians.values())
                speed = best / medians[name]
                axes.bar(place + (index + 0.5) * width - 0.4, speed, width, color=f"C{index}", label=name,
                         yerr=speed * spread(row["samples"][name]), alpha=1 if stacks[name] == "trident" else 0.45)  # fmt: skip
    bars = dict(zip(*reversed(axes.get_legend_handles_labels())))
    axes.legend(bars.values(), bars.keys(), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.axhline(1, color="0.3", linewidth=0.8)
    axes.set_xticks(range(len(rows)), [row["test"] for row in rows])
    axes.set_ylabel("speed against the best stock stack (higher is better)")


def plot_of(row: Row) -> str:
    return ALL if is_application(row) else row["test"]


def write_plots(report: Report, directory: Path) -> None:
    matplotlib = load_matplotlib()
    matplotlib.rcdefaults()
    matplotlib.rcParams.update(SETTINGS)
    drawable = [row for row in report["results"] if any(value > 0 for value in row["medians"].values())]
    for test in dict.fromkeys(map(plot_of, drawable)):
        rows = sorted((row for row in drawable if plot_of(row) == test), key=lambda row: row["size"])
        figure = matplotlib.figure.Figure()
        axes = figure.subplots()
        if test == ALL:
            draw_applications(axes, rows, report["stacks"])
        elif len(rows) > 1:
            draw_lines(axes, rows, report["stacks"])
        else:
            draw_bars(axes, rows[0], report["stacks"])
        axes.set_title(f"{test} over {report['wire']}, median of {report['rounds']}")
        path = directory / f"{report['wire']}-{test}.svg".replace("/", "-")
        try:
            figure.savefig(path, metadata={"Date": None, "Creator": None})
        except OSError as error:
            sys.exit(f"trident-compare: cannot write {path} ({error.strerror}); give --plot another directory")
        print(f"wrote {path}", file=sys.stderr)
