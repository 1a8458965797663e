# SPDX-License-Identifier: BSD-3-Clause
"""The real core on the in-memory transport."""

from functools import partial

from runner.process import run


def the_benchmark_runs(build, log):
    env = {**build.env, "TEST_ROUNDS": "1", "TEST_MILLISECONDS": "20"}
    assert float(run(log, [build.program("core-bench"), "scaling"], env).out.split("ratio")[1]) > 0


def cases(build):
    yield "core/the_benchmark_runs", partial(the_benchmark_runs, build)
    env = {**build.env, "TEST_SEEDS": "5000" if build.full else "300"}
    for case in build.cases_of("core-tests"):
        command = [build.program("core-tests"), case]
        yield f"core/{case}", partial(run, command=command, env=env, limit=1800 if build.full else 240)
