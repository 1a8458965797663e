# SPDX-License-Identifier: BSD-3-Clause
"""The real core on the in-memory transport."""

from functools import partial

from runner.process import run


def cases(build):
    env = {**build.env, "TEST_SEEDS": "5000" if build.full else "300"}
    for case in build.cases_of("core-tests"):
        command = [build.program("core-tests"), case]
        yield f"core/{case}", partial(run, command=command, env=env, limit=1800 if build.full else 40)
