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
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        rows = (line.split("\t") for line in lines)
        return {row[-1] for row in rows if row[:2] == [self.label, "passed"]}

    def add(self, outcome, name, seconds=0.0):
        with self.lock:
            self.counts[outcome] += 1
            if self.path:
                with self.path.open("a") as file:
                    file.write(f"{self.label}\t{outcome}\t{seconds:.1f}\t{name}\n")
