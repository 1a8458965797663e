# SPDX-License-Identifier: BSD-3-Clause
"""What release 0.1.0 offers must stay. The files in frozen/ were written by that release.

Each list there has one fact a line. A build may add facts, but may not lose or change one.
"""

import json
import re
import tempfile
from functools import partial
from pathlib import Path

from runner.build import SOURCE, Transport
from runner.process import run

from .matrix import matrix
from .settings import HEADLINE
from .tools import bench, compare, compare_command

FROZEN = Path(__file__).parent / "frozen"
COMPONENTS = ("openib", "uct", "ofi")


def described(build, plain, kind, log, **env):
    """Returns what ompi_info says of a component's parameters or counters, as (name, field, text)."""
    name = build.names[plain]
    command = [Path(build.mpirun).with_name("ompi_info"), "--param", "btl", name, "--level", "9", "--parsable"]
    return re.findall(rf":{kind}:btl_{name}_(\w+):(\w+):(.*)", run(log, command, {**build.env, **env}).out)


def parameters(build, log):
    for plain in COMPONENTS:
        fields = described(build, plain, "param", log)
        types = {name: text for name, field, text in fields if field == "type"}
        yield from (f"btl_{plain}_{name} {type_name}" for name, type_name in types.items())
        for name, field, text in fields:
            if field == "enumerator" and types[name] != "bool":
                yield f"btl_{plain}_{name} {text}"


def counters(build, log):
    for plain in COMPONENTS:
        for name, field, text in described(build, plain, "pvar", log):
            if field in ("class", "type"):
                yield f"btl_{plain}_{name} {field} {text}"


def flags(build, log):
    commands = {name: [build.tool(name)] for name in ("trident-bench", "trident-compare", "trident-info", "trident-matrix")}
    commands |= {name: [SOURCE / name] for name in ("contrib/check", "contrib/lab", "test/run")}
    for name, command in commands.items():
        usage = run(log, [*command, "--help"], build.env).out
        yield from (f"{name} {flag}" for flag in re.findall(r"--[a-z][a-z-]*", usage))
    for test in json.loads(run(log, [build.tool("trident-bench"), "--list"], build.env).out)["tests"]:
        yield "trident-bench {test} {kind} {unit} {better}".format(**test)


def configure_options(build, log):
    usage = run(log, [SOURCE / "configure", "--help"], build.env).out
    return re.findall(r"^  (--(?:with|enable)-[a-z-]+|[A-Z_]+)\b", usage, re.MULTILINE)


def keys_of(path, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from keys_of(f"{path}.{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from keys_of(f"{path}[]", item)
    elif value is not None:
        yield f"{path} " + {str: "string", bool: "boolean", int: "number", float: "number"}[type(value)]


def json_keys(build, log):
    info = [build.tool("trident-info"), "--json", "--peers", "4"]
    tests = ["strided-latency:8", "put-latency:8", "get-latency:8", "atomic-latency"]
    cases = "--json --component uct --transport tcp --form plain --operation put,open-queues --size 8 --cap 2"
    for tool, result in [
        ("trident-info", run(log, info, build.env)),
        ("trident-info", run(log, info, {**build.env, "OMPI_MCA_pml": "^ob1"}, expect_success=None)),
        ("trident-bench", bench(build, log, "--json", "--seconds", "0.005", *tests)),
        ("trident-bench--list", run(log, [build.tool("trident-bench"), "--list"], build.env)),
        ("trident-compare", compare(build, log, "--json", "--stacks", "trident/uct,btl/tcp", "latency:8")),
        ("trident-matrix", matrix(build, log, cases)),
    ]:
        yield from keys_of(tool, json.loads(result.out))


def check_lines(file, lines):
    frozen = (FROZEN / file).read_text().splitlines()
    lost = [line for line in frozen if line not in lines]
    assert frozen and not lost, f"frozen/{file} has these, and this build does not: {lost}"


def are_kept(build, facts, log):
    check_lines(f"{facts.__name__}.txt", set(facts(build, log)))


def a_saved_matrix_file_is_read(build, log):
    listing = matrix(build, log, f"--list --file '{FROZEN}/narrowing.matrix'").out
    assert listing == (FROZEN / "narrowing.txt").read_text()


def a_saved_comparison_is_read(build, log):
    tables = run(log, [*compare_command(build), "--from", FROZEN / "comparison.json"], build.env).out
    check_lines("comparison.txt", tables.splitlines())


def a_saved_parameter_file_is_obeyed(build, log):
    text = (FROZEN / "mca-params.conf").read_text()
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, ".openmpi", "mca-params.conf")
        file.parent.mkdir()
        file.write_text(re.sub(r"btl_([a-z]+)_", lambda found: f"btl_{build.names[found[1]]}_", text))
        for plain in COMPONENTS:
            fields = described(build, plain, "param", log, HOME=home)
            values = {(name, value.strip('"')) for name, field, value in fields if field == "value"}
            saved = set(re.findall(rf"^btl_{plain}_(\w+) = (.*)$", text, re.MULTILINE))
            assert saved and saved <= values, saved - values
        for plain in ("uct", "ofi"):
            mca = build.mca_for(Transport(plain, plain))
            command = [build.program("mpi-tests"), "alignment"]
            result = build.launch(log, command, 2, mca, {"TEST_COMPONENT": build.names[plain]}, launcher_env={"HOME": home})
            assert result.out.count("rank passed") == 2 and "eager limit 5000" in result.err and HEADLINE not in result.err


def cases(build):
    yield "released/configure_options", partial(are_kept, build, configure_options)
    yield "released/a_saved_comparison_is_read", partial(a_saved_comparison_is_read, build)
    if set(COMPONENTS) <= set(build.names):
        for facts in (parameters, counters, flags, json_keys):
            yield f"released/{facts.__name__}", partial(are_kept, build, facts)
        for case in (a_saved_matrix_file_is_read, a_saved_parameter_file_is_obeyed):
            yield f"released/{case.__name__}", partial(case, build)
