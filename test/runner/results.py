# SPDX-License-Identifier: BSD-3-Clause
"""Counts outcomes, and appends each to the results file that contrib/check sums up."""

import threading
from collections import Counter


class Results:
    """A line of the file has a label, an outcome, seconds and a case's name, with tabs between.

    The outcomes are passed, failed, skipped, unselected, and earlier for a pass that --resume found.
    """

    def __init__(self, path, label):
        self.path, self.label = path, label
        self.counts = Counter()
        self.lock = threading.Lock()

    def passed_before(self):
        """Returns the names of the cases that passed when they last ran."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        rows = (line.split("\t") for line in lines)
        last = {row[-1]: row[1] for row in rows if row[0] == self.label and row[1] in ("passed", "failed")}
        return {name for name, outcome in last.items() if outcome == "passed"}

    def add(self, outcome, name, seconds=0.0):
        with self.lock:
            self.counts[outcome] += 1
            if self.path:
                with self.path.open("a") as file:
                    file.write(f"{self.label}\t{outcome}\t{seconds:.1f}\t{name}\n")
