# SPDX-License-Identifier: BSD-3-Clause
"""trident-bench and trident-compare. Speed is never asserted here."""

import json
import platform
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from runner.build import SOURCE
from runner.process import Skip, can_isolate, run

from .transports import transports


def bench(build, log, *arguments, ranks=2, **options):
    return build.launch_on(log, next(transports(build)), [build.tool("trident-bench"), *arguments], ranks, {"osc": "rdma"}, **options)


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


VARIANTS = ["fresh-latency", "fresh-bandwidth", "strided-latency", "strided-bandwidth"]
PATTERNS = ["halo", "many-to-one", "all-to-all", "farm"]


def bench_reports_patterns_variants_and_start_up(build, log):
    tests = ["halo", *VARIANTS, "many-to-one", "all-to-all", "farm"]  # the middle ranks work, rest and work again
    arguments = ["--json", "--seconds", "0.005", "--window", "5", "--sizes", "3,67,128k", *tests, "start-up"]
    rows = {(row["test"], row["size"]): row for row in json.loads(bench(build, log, *arguments, ranks=6).out)["results"]}
    start_up = [("start-up-time", 8), ("start-up-memory", 8)]
    assert list(rows) == [(test, size) for test in tests for size in (3, 67, 1 << 17)] + start_up
    assert all(row["intact"] and row["value"] > 0 for row in rows.values())
    for test, in_a_step in {"halo": 6 * 4 * 4, "many-to-one": 5 * 5, "all-to-all": 6 * 5, "farm": 5 * 4}.items():
        assert rows[test, 67]["messages"] % in_a_step == 0
    assert [(rows[case]["unit"], rows[case]["better"]) for case in [("many-to-one", 3), ("halo", 3), *start_up]] == [
        ("msg/s", "higher"), ("us", "lower"), ("ms", "lower"), ("KiB", "lower"),
    ]  # fmt: skip
    # A ping-pong cannot share packets, and counting from the job's start would give far more.
    assert 1 <= rows["strided-latency", 3]["per_message"]["packets"] < 10
    assert rows["strided-latency", 1 << 17]["per_message"]["packets"] > 1


OVERLAP_AND_EPOCHS = ["exchange", "overlap", "busy-sender", "accumulate-latency", "lock-latency"]


def bench_reports_overlap_and_epochs(build, log):
    report = json.loads(bench(build, log, "--json", "--seconds", "0.01", "--sizes", "8,128k", *OVERLAP_AND_EPOCHS).out)
    rows = report["results"]
    assert [(row["unit"], row["better"]) for row in rows[::2]] == [("us", "lower"), ("%", "higher"), *[("us", "lower")] * 3]
    assert all(row["intact"] and (row["value"] > 0 or row["test"] == "overlap") for row in rows)
    assert report["puts"] >= sum(row["messages"] for row in rows[6:])


def bench_notices_corruption(build, log):
    env = {"LD_PRELOAD": build.shim("corrupt")}
    damaged = ["latency:8,4k", "put-latency:8,4k", "get-rate:8,4k", "atomic-rate:4,8"]
    damaged += [f"{test}:8,4k" for test in ("rate", *VARIANTS, *PATTERNS, *OVERLAP_AND_EPOCHS)] + ["start-up"]
    table = bench(build, log, "--seconds", "0.005", *damaged, ranks=3, env=env, expect_success=False).out
    assert table.count("CORRUPT") == 38 and " ok\n" not in table
    assert "Each message of halo:4096 took" in table


def bench_explains_bad_input(build, log):
    for arguments, phrase in [
        (["latncy"], "choose latency, rate or bandwidth"),
        (["rate:8,x"], 'bad sizes "8,x"'),
        (["--window", "0"], "from 1 to 65536"),
        (["atomic-rate:16"], "4 or 8 bytes"),
        (["accumulate-latency:12"], "multiples of 8"),
        (["start-up:4k"], "name no size"),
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


def compare_says_how_sure_a_ratio_is(build, log):
    """Of 20 values, the sign test's interval runs from the 6th to the 15th."""

    def table_of(rounds):
        stock = [1.0 + turn % 2 for turn in range(rounds)]
        samples = {"trident/ofi": [time * (1 + turn / 10) for turn, time in enumerate(stock)], "btl/tcp": stock}
        row = {"test": "latency", "size": 8, "unit": "us", "better": "lower", "samples": samples}
        row |= {"medians": {"trident/ofi": 3, "btl/tcp": 1.5}, "ratios": {"trident/ofi": {"btl/tcp": 2, "best": 2}}}
        report = {"format": 1, "wire": "tcp", "rounds": rounds, "ranks": 2, "results": [row], "failures": {}}
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump({**report, "stacks": {"trident/ofi": "trident", "btl/tcp": "stock"}}, file)
            file.flush()
            return run(log, [*compare_command(build), "--from", file.name], build.env).out

    assert table_of(20).split("95%")[1].split()[-3:] == ["1.95", "1.50", "2.40"]
    assert "95%" not in table_of(5)


def compare_forgives_stock_stacks_alone(build, log):
    with tempfile.TemporaryDirectory() as directory:
        # Each stack's first run fails.
        once = f"mkdir '{directory}'/$(echo \"$*\" | cksum | tr -d ' ') 2>/dev/null && exit 1; exec '{build.mpirun}' \"$@\""
        launcher = write_script(Path(directory) / "launcher", once)
        arguments = ["--stacks", "trident/ofi,btl/tcp", "--rounds", "3", "--seconds", "0.01", "--forgive", "1", "--json", "latency:8"]
        result = run(log, [*compare_command(build), "--mpirun", launcher, *arguments], build.env, expect_success=False)
    report = json.loads(result.out)
    assert list(report["failures"]) == ["trident/ofi"] and len(report["results"][0]["samples"]["btl/tcp"]) == 2
    assert result.err.count("btl/tcp has no sample") == 1


def compare_keeps_kinds_of_test_apart(build, log):
    arguments = ["--stacks", "trident/ofi,btl/tcp", "--rounds", "1", "--seconds", "0.01", "--json", "put-latency:8"]
    report = json.loads(run(log, [*compare_command(build), *arguments], build.env).out)
    assert not report["failures"] and report["results"][0]["ratios"]["trident/ofi"]["best"] > 0

    with tempfile.TemporaryDirectory() as directory:
        # As if the puts had gone some other way.
        idle = write_script(Path(directory) / "idle-bench", f"'{build.tool('trident-bench')}' \"$@\" | sed 's/\"puts\"/\"other\"/'")
        command = [*compare_command(build), *arguments, "rate:8", "--stacks", "trident/ofi", "--bench", idle]
        report = json.loads(run(log, command, build.env, expect_success=False).out)
    assert list(report["failures"]) == ["trident/ofi (one-sided)"]
    assert "Trident did 0 of the" in report["failures"]["trident/ofi (one-sided)"]
    assert [(row["test"], list(row["medians"])) for row in report["results"]] == [("rate", ["trident/ofi"])]


def compare(build, log, *arguments, **options):
    command = [*compare_command(build), "--rounds", "1", "--seconds", "0.005", *arguments]
    return run(log, command, build.env, limit=180, **options)


def rows_of(result):
    return {row["test"]: row for row in json.loads(result.out)["results"]}


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def compare_runs_patterns_and_start_up(build, log):
    stacks = ["--stacks", "trident/uct,btl/tcp,pml/ucx", "--ranks", "3"]
    result = compare(build, log, *stacks, "--json", "halo:8", "many-to-one:8", "start-up")
    rows = rows_of(result)
    for test, best_of in {"halo": min, "many-to-one": max, "start-up-time": min, "start-up-memory": min}.items():
        medians, ratios = rows[test]["medians"], rows[test]["ratios"]["trident/uct"]
        assert ratios["best"] == medians["trident/uct"] / best_of(medians["btl/tcp"], medians["pml/ucx"])
        assert ratios["same-library"] == ratios["pml/ucx"]
        assert ("btl/tcp+unused" in medians) == test.startswith("start-up")
    memory = rows["start-up-memory"]
    added = memory["medians"]["btl/tcp+unused"] / memory["medians"]["btl/tcp"]
    assert memory["ratios"]["btl/tcp+unused"] == {"btl/tcp": added} and added > 1

    with tempfile.TemporaryDirectory() as directory:
        saved = Path(directory) / "saved.json"
        saved.write_text(result.out)
        tables = run(log, [*compare_command(build), "--from", saved], {"PATH": build.env["PATH"]}).out
    assert "start-up-memory 8 B (KiB)" in tables and f"{memory['medians']['btl/tcp']:,.0f}" in tables
    assert "same-library" in tables and "btl/tcp+unused divided by" in tables


def compare_checks_random_access(build, log):
    build.tool("hpcc")
    arguments = ["--json", "--ranks", "2", "random-access"]
    row = rows_of(compare(build, log, *arguments, "--stacks", "trident/uct"))["random-access"]
    assert row["medians"]["trident/uct"] > 0 and (row["unit"], row["better"]) == ("GUP/s", "higher")

    summary = r"Success=1\nMPIRandomAccess_Errors=3\nMPIRandomAccess_GUPs=0.5\n"
    with tempfile.TemporaryDirectory() as directory:
        # It sends nothing, and counts errors.
        hpcc = write_script(Path(directory) / "hpcc", f"printf '{summary}' >>hpccoutf.txt")
        result = compare(build, log, *arguments, "--stacks", "trident/uct,btl/tcp", "--hpcc", hpcc, expect_success=False)
    assert json.loads(result.out)["failures"] == {
        "trident/uct (random-access)": "Trident made 0 of the 2 connections",
        "btl/tcp (random-access)": "hpcc found 3 errors in its table",
    }


def compare_adds_bare_libraries(build, log):
    build.tool("fi_pingpong")
    result = compare(build, log, "--json", "--bare", "--stacks", "trident/uct,btl/tcp", "latency:8")
    row, failures = rows_of(result)["latency"], json.loads(result.out)["failures"]
    ratios = row["ratios"]["trident/uct"]
    assert ratios["fi_pingpong"] > 0 and ratios["best"] == ratios["btl/tcp"]
    assert "ucx_perftest" in ratios or "install ucx-utils" in failures["ucx_perftest"]


def compare_runs_applications_between_hosts(build, log):
    build.tool("lmp")
    if not can_isolate():
        raise Skip("this user may not make network namespaces")
    arguments = ["--wire", "1gbit", "--stacks", "trident/uct,btl/tcp", "lammps"]
    result = compare(build, log, "--json", *arguments, "bandwidth:1m")
    rows = rows_of(result)
    assert all(0 < rate < 130 for rate in rows["bandwidth"]["medians"].values()), "the link is not shaped"
    with tempfile.TemporaryDirectory() as directory:
        saved = Path(directory) / "saved.json"
        saved.write_text(result.out)
        tables = run(log, [*compare_command(build), "--from", saved], build.env).out
        assert re.search(rf"geometric mean +{1 / rows['lammps']['ratios']['trident/uct']['best']:.2f}\n", tables)

        # Its result depends on the stack, and it sends nothing.
        output = 'echo Step Temp; sleep 0.05; echo Loop time; case "$*" in *pml_ucx*) echo result 2 ;; *) echo result 1 ;; esac'
        launcher = write_script(Path(directory) / "launcher", output)
        arguments = ["--mpirun", launcher, "--json", "--stacks", "btl/tcp,pml/ucx,trident/uct", "lammps"]
        failures = json.loads(compare(build, log, *arguments, expect_success=False).out)["failures"]
    assert failures == {
        "pml/ucx (lammps)": "its results differ from those on btl/tcp",
        "trident/uct (lammps)": "Trident's report shows no messages",
    }


def compare_runs_every_application(build, log):
    for program in ("meep", "lmp", "nwchem.openmpi", "gfortran", "icoFoam", "gmx_mpi"):
        build.tool(program)
    command = [*compare_command(build), "--mpirun-arg=--mca", "--mpirun-arg=mpi_yield_when_idle", "--mpirun-arg=1"]
    arguments = ["--rounds", "1", "--timeout", "400", "--wire", "veth", "--stacks", "btl/tcp,trident/uct", "--json", "applications"]
    report = json.loads(run(log, [*command, *arguments], build.env, limit=1200).out)
    assert not report["failures"] and [len(row["medians"]) for row in report["results"]] == [2] * 6


def compare_explains_bad_input(build, log):
    for arguments, phrase in [
        (["hallo"], "choose among latency,"),
        (["--ranks", "1", "halo"], "--ranks 2 or more"),
        (["--bare", "rate:8"], "latency alone"),
        (["random-access:8"], "name no size"),
        (["meep:8"], "name no size"),
        (["--wire", "veth", "--bare"], "runs on one host"),
        (["--hpcc", "/nowhere", "random-access"], "install the package hpcc"),
        (["--from", "/nowhere"], "cannot read /nowhere"),
    ]:
        assert phrase in compare(build, log, *arguments, expect_success=False).err
    # -S hides every package beyond the standard library.
    without = [sys.executable, "-S", *compare_command(build)[1:], "--plot", "/nowhere"]
    assert "install python3-matplotlib" in run(log, without, build.env, expect_success=False).err


def python_with_matplotlib():
    for python in (sys.executable, "/usr/bin/python3"):
        if Path(python).exists() and not subprocess.run([python, "-c", "import matplotlib"], capture_output=True).returncode:
            return python
    raise Skip("python3-matplotlib is not installed")


def compare_plots_reproducibly(build, log):
    command = [python_with_matplotlib(), build.tool("trident-compare")]
    result = compare(build, log, "--json", "--stacks", "trident/uct,btl/tcp", "latency:0,8,4k", "rate:8")
    with tempfile.TemporaryDirectory() as directory:
        saved, first, second = (Path(directory) / name for name in ("saved.json", "first", "second"))
        saved.write_text(result.out)
        for place in (first, second):
            run(log, [*command, "--from", saved, "--plot", place], build.env)
        plots, again = ({path.name: path.read_text() for path in place.iterdir()} for place in (first, second))
    assert plots == again and sorted(plots) == ["tcp-latency.svg", "tcp-rate.svg"]
    for text in ("latency over tcp", "trident/uct", "btl/tcp", "4 KiB", "us (lower is better)"):
        assert f">{text}" in plots["tcp-latency.svg"]


def instructions_are_counted(build, log):
    build.tool("valgrind")
    command = [sys.executable, SOURCE / "contrib/bench/count-instructions", build.directory / "contrib/bench/lockstep"]
    table = run(log, [*command, "--stacks", "trident/uct,btl/sm"], build.env, limit=600).out
    rows = {tuple(words[:2]): [float(word) for word in words[2:]] for words in map(str.split, table.splitlines()[1:])}
    total, own, packets = rows["trident/uct", "ping-pong"]
    assert total > own > rows["trident/uct", "poll"][1] > 0 and packets == 1 and len(rows["btl/sm", "window"]) == 1


# Trident's own instructions from GCC at -O2 on x86-64. The counts of docs/dev/costs.md are 5% lower.
CEILINGS = {
    ("memory", "uct"): {"ping-pong": 345, "window": 187, "poll": 127},
    ("tcp", "uct"): {"ping-pong": 642, "window": 402, "poll": 95},
    ("tcp", "ofi"): {"ping-pong": 680, "window": 407, "poll": 92},
}


def has_the_counted_build(build):
    """Other options give other counts."""
    path = build.directory / "Makefile"
    makefile = path.read_text() if path.exists() else ""
    is_plain = "\nCC = gcc\n" in makefile and "\nCFLAGS = -g -O2\n" in makefile and "TRI_DEBUG=1" not in makefile
    return is_plain and build.series < 5 and platform.machine() == "x86_64"


def instructions_stay_few(build, wire, component, log):
    build.tool("valgrind")
    command = [sys.executable, SOURCE / "contrib/bench/count-instructions", build.directory / "contrib/bench/lockstep"]
    table = run(log, [*command, "--wire", wire, "--stacks", f"trident/{component}"], build.env, limit=600).out
    counts = {words[1]: int(words[3]) for words in map(str.split, table.splitlines()[1:])}
    for phase, ceiling in CEILINGS[wire, component].items():
        assert 0 < counts[phase] <= ceiling, f"{phase} takes {counts[phase]} instructions, not at most {ceiling}"


def cases(build):
    for wire, component in CEILINGS if has_the_counted_build(build) else ():
        if component in build.names:
            yield f"instructions/{component}/{wire}", partial(instructions_stay_few, build, wire, component)
    over_uct = [compare_runs_patterns_and_start_up, compare_checks_random_access, compare_adds_bare_libraries]
    over_uct += [compare_plots_reproducibly, instructions_are_counted]
    if "uct" in build.names:
        for case in (compare_runs_applications_between_hosts, compare_runs_every_application):
            yield f"apps/{case.__name__}", partial(case, build)
    for case in (
        bench_reports_each_case,
        bench_reports_one_sided_and_threaded_cases,
        bench_reports_patterns_variants_and_start_up,
        bench_reports_overlap_and_epochs,
        bench_notices_corruption,
        bench_explains_bad_input,
        compare_gives_medians_and_ratios,
        compare_says_how_sure_a_ratio_is,
        compare_forgives_stock_stacks_alone,
        compare_keeps_kinds_of_test_apart,
        compare_explains_bad_input,
        *(over_uct if "uct" in build.names else []),
    ):
        yield f"tools/{case.__name__}", partial(case, build)
