# SPDX-License-Identifier: BSD-3-Clause
"""trident-bench and trident-compare. Speed is never asserted here."""

import json
import sys
from functools import partial

from runner.process import run

from .transports import transports


def bench(build, log, *arguments, ranks=2, **options):
    transport = next(transports(build))
    return build.launch(log, [build.tool("trident-bench"), *arguments], ranks, build.mca_for(transport), **options)


def bench_reports_each_case(build, log):
    arguments = ["--json", "--seconds", "0.01", "--sizes", "0,3", "latency", "rate", "bandwidth:32k-128k,1m"]
    report = json.loads(bench(build, log, *arguments, ranks=3).out)
    assert report["component"] in build.names.values()
    assert [row["size"] for row in report["results"]] == [0, 3, 0, 3, 1 << 15, 1 << 16, 1 << 17, 1 << 20]
    assert all(row["intact"] and row["value"] > 0 for row in report["results"])


def bench_notices_corruption(build, log):
    env = {"LD_PRELOAD": build.shim("corrupt")}
    for case in ("latency:8", "latency:4k"):
        assert "CORRUPT" in bench(build, log, "--seconds", "0.01", case, env=env, expect_success=False).out


def bench_explains_bad_input(build, log):
    for arguments, phrase in [
        (["latncy"], "choose latency, rate or bandwidth"),
        (["rate:8,x"], 'bad sizes "8,x"'),
        (["--window", "0"], "from 1 to 65536"),
        (["--fast"], '"--fast"'),
    ]:
        assert bench(build, log, *arguments, expect_success=False).err.count(phrase) == 1
    assert "needs two ranks" in bench(build, log, ranks=1, expect_success=False).err
    assert "--json" in run(log, [build.tool("trident-bench"), "--help"], build.env).out


def compare_gives_medians_and_ratios(build, log):
    compare = [sys.executable, build.tool("trident-compare"), "--mpirun", build.mpirun, "--mpirun-arg=--oversubscribe"]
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


def cases(build):
    for case in (bench_reports_each_case, bench_notices_corruption, bench_explains_bad_input, compare_gives_medians_and_ratios):
        yield f"tools/{case.__name__}", partial(case, build)
