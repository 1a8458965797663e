# SPDX-License-Identifier: BSD-3-Clause
"""trident-bench and trident-compare. Speed is never asserted here."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from runner.build import SOURCE
from runner.process import run

from .transports import transports


def bench(build, log, *arguments, ranks=2, **options):
    transport = next(transports(build))
    mca = {**build.mca_for(transport), "osc": "rdma"}
    return build.launch(log, [build.tool("trident-bench"), *arguments], ranks, mca, **options)


def bench_reports_each_case(build, log):
    arguments = ["--json", "--seconds", "0.01", "--sizes", "0,3", "latency", "rate", "bandwidth:32k-128k,1m"]
    report = json.loads(bench(build, log, *arguments, ranks=3).out)
    assert report["component"] in build.names.values()
    assert [row["size"] for row in report["results"]] == [0, 3, 0, 3, 1 << 15, 1 << 16, 1 << 17, 1 << 20]
    assert all(row["intact"] and row["value"] > 0 for row in report["results"])
    assert "atomics" not in report


def bench_reports_one_sided_and_threaded_cases(build, log):
    tests = ["put-latency", "put-rate", "get-latency", "get-rate", "thread-rate", "atomic-latency", "atomic-rate:4"]
    report = json.loads(bench(build, log, "--json", "--seconds", "0.01", "--sizes", "3,32k", "--threads", "3", *tests).out)
    rows = report["results"]
    assert [row["size"] for row in rows] == [3, 1 << 15] * 5 + [8, 4]
    assert [row["unit"] for row in rows[:10:2]] == ["us", "op/s", "us", "op/s", "msg/s"]
    assert all(row["intact"] and row["value"] > 0 for row in rows)
    assert rows[8]["messages"] % (3 * 64) == 0
    for word in ("put", "get", "atomic"):
        assert report[f"{word}s"] >= sum(row["messages"] for row in rows if row["test"].startswith(word))


def bench_notices_corruption(build, log):
    env = {"LD_PRELOAD": build.shim("corrupt")}
    damaged = ["latency:8,4k", "put-latency:8,4k", "get-rate:8,4k", "atomic-rate:4,8"]
    table = bench(build, log, "--seconds", "0.01", *damaged, env=env, expect_success=False).out
    assert table.count("CORRUPT") == 8


def bench_explains_bad_input(build, log):
    for arguments, phrase in [
        (["latncy"], "choose latency, rate or bandwidth"),
        (["rate:8,x"], 'bad sizes "8,x"'),
        (["--window", "0"], "from 1 to 65536"),
        (["atomic-rate:16"], "4 or 8 bytes"),
        (["--threads", "65"], "from 1 to 64"),
        (["--fast"], '"--fast"'),
    ]:
        assert bench(build, log, *arguments, expect_success=False).err.count(phrase) == 1
    assert "needs two ranks" in bench(build, log, ranks=1, expect_success=False).err
    assert "--json" in run(log, [build.tool("trident-bench"), "--help"], build.env).out


def compare_command(build):
    return [sys.executable, build.tool("trident-compare"), "--mpirun", build.mpirun, "--mpirun-arg=--oversubscribe"]


def compare_gives_medians_and_ratios(build, log):
    compare = compare_command(build)
    arguments = ["--stacks", "trident/ofi,btl/tcp", "--rounds", "3", "--seconds", "0.01", "latency:8"]
    result = run(log, [*compare, *arguments, "--json"], build.env)
    (row,) = json.loads(result.out)["results"]
    medians = {name: sorted(samples)[1] for name, samples in row["samples"].items()}
    assert row["medians"] == medians
    assert row["ratios"]["trident/ofi"]["best"] == medians["trident/ofi"] / medians["btl/tcp"]
    assert result.err.splitlines()[1:3] == ["round 1/3: btl/tcp", "round 2/3: btl/tcp"]

    broken = {**build.env, "OMPI_MCA_btl_ofi_rd_num": "x"}
    table = run(log, [*compare, *arguments], broken, expect_success=False).out
    assert "trident/ofi did not run" in table and "btl_ofi_rd_num" in table and "latency 8 B" in table


def compare_keeps_kinds_of_test_apart(build, log):
    arguments = ["--stacks", "trident/ofi,btl/tcp", "--rounds", "1", "--seconds", "0.01", "--json", "put-latency:8"]
    report = json.loads(run(log, [*compare_command(build), *arguments], build.env).out)
    assert not report["failures"] and report["results"][0]["ratios"]["trident/ofi"]["best"] > 0

    with tempfile.TemporaryDirectory() as directory:
        idle = Path(directory) / "idle-bench"  # as if the puts had gone some other way
        idle.write_text(f"#!/bin/sh\n'{build.tool('trident-bench')}' \"$@\" | sed 's/\"puts\"/\"other\"/'\n")
        idle.chmod(0o755)
        command = [*compare_command(build), *arguments, "rate:8", "--stacks", "trident/ofi", "--bench", idle]
        report = json.loads(run(log, command, build.env, expect_success=False).out)
    assert list(report["failures"]) == ["trident/ofi (one-sided)"]
    assert "Trident did 0 of the" in report["failures"]["trident/ofi (one-sided)"]
    assert [(row["test"], list(row["medians"])) for row in report["results"]] == [("rate", ["trident/ofi"])]


def instructions_are_counted(build, log):
    build.tool("valgrind")
    command = [sys.executable, SOURCE / "contrib/bench/count-instructions", build.directory / "contrib/bench/lockstep"]
    table = run(log, [*command, "--stacks", "trident/uct,btl/sm"], build.env, limit=600).out
    rows = {tuple(words[:2]): [float(word) for word in words[2:]] for words in map(str.split, table.splitlines()[1:])}
    total, own, packets = rows["trident/uct", "ping-pong"]
    assert total > own > rows["trident/uct", "poll"][1] > 0 and packets == 1 and len(rows["btl/sm", "window"]) == 1


def cases(build):
    if build.full and "uct" in build.names:
        yield "tools/instructions_are_counted", partial(instructions_are_counted, build)
    for case in (
        bench_reports_each_case,
        bench_reports_one_sided_and_threaded_cases,
        bench_notices_corruption,
        bench_explains_bad_input,
        compare_gives_medians_and_ratios,
        compare_keeps_kinds_of_test_apart,
    ):
        yield f"tools/{case.__name__}", partial(case, build)
