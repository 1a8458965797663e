# SPDX-License-Identifier: BSD-3-Clause
"""The real core on the in-memory transport."""

from functools import partial

from runner.process import run


def bench(build, case, log, **settings):
    return run(log, [build.program("core-bench"), case], {**build.env, **settings}, limit=1800 if build.full else 120).out


def cases(build):
    # This checks each window's sum. Its rates, and the benchmark "idling", are no test.
    yield "core/bench/scaling_delivers_every_window", partial(bench, build, "scaling", TEST_ROUNDS="1", TEST_MILLISECONDS="20")
    yield "core/idle_connections_cost_progress_nothing", partial(bench, build, "idle_connections_cost_progress_nothing")
    yield "core/bench/peer_memory", partial(bench, build, "peer_memory", TEST_PEERS="65536" if build.full else "4096")
    if "openib" in build.names:
        yield "core/bench/receive_buffers", partial(bench, build, "receive_buffers")
    env = {**build.env, "TEST_SEEDS": "5000" if build.full else "300"}
    for case in build.cases_of("core-tests"):
        command = [build.program("core-tests"), case]
        yield f"core/{case}", partial(run, command=command, env=env, limit=1800 if build.full else 240)
