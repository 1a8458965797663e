# SPDX-License-Identifier: BSD-3-Clause
"""Hosts with many cards, on the synthetic topologies of topologies.py."""

from functools import partial

from runner.process import run

from .topologies import directory_of


def unit(build, case, log):
    run(log, [build.program("cards-tests"), case], {**build.env, "TEST_TOPOLOGIES": str(directory_of(build))})


def cases(build):
    for case in build.cases_of("cards-tests"):
        yield f"core/cards/{case}", partial(unit, build, case)
