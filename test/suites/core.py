# SPDX-License-Identifier: BSD-3-Clause
"""The real core on the in-memory transport."""

import re
from functools import partial

from runner.process import run


def bench(build, case, log, **settings):
    return run(log, [build.program("core-bench"), case], {**build.env, **settings}, limit=120).out


def the_benchmark_runs(build, log):
    assert float(bench(build, "scaling", log, TEST_ROUNDS="1", TEST_MILLISECONDS="20").split("ratio")[1]) > 0


def idling_is_measured(build, log):
    out = bench(build, "idling", log, TEST_PEERS="64", TEST_MILLISECONDS="50")
    ratios = [float(ratio) for ratio in re.findall(r"^ratio\D+([\d.]+)", out, re.MULTILINE)]
    assert len(ratios) == 2 and min(ratios) > 0


def cases(build):
    yield "core/the_benchmark_runs", partial(the_benchmark_runs, build)
    yield "core/bench/idling", partial(idling_is_measured, build)
    yield "core/bench/peer_memory", partial(bench, build, "peer_memory", TEST_PEERS="65536" if build.full else "4096")
    if "openib" in build.names:
        yield "core/bench/receive_buffers", partial(bench, build, "receive_buffers")
    env = {**build.env, "TEST_SEEDS": "5000" if build.full else "300"}
    for case in build.cases_of("core-tests"):
        command = [build.program("core-tests"), case]
        yield f"core/{case}", partial(run, command=command, env=env, limit=1800 if build.full else 240)
