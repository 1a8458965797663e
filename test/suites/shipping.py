# SPDX-License-Identifier: BSD-3-Clause
"""contrib/in-tree, an Open MPI that has Trident in it, and a tree that has a further transport."""

import hashlib
import json
import os
import re
import shlex
import shutil
import tempfile
from functools import partial
from pathlib import Path

from runner.build import SOURCE
from runner.process import run

SCRIPT = SOURCE / "contrib" / "in-tree"


def make_tree(root, version="5.0"):
    major, minor = version.split(".")
    files = {"VERSION": f"major={major}\nminor={minor}\n", "autogen.pl": "", "opal/mca/btl/btl.h": "", "opal/mca/common/ucx/a.c": "", "ompi/mca/common/ompio/a.c": "",
             "opal/mca/btl/uct/own.c": "uct", "opal/mca/btl/ofi/.hidden": "ofi", "opal/mca/btl/tcp/own.c": "tcp"}  # fmt: skip
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def contents(root):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() for path in root.rglob("*")}


def repeats_and_undoes(build, directory, log):
    tree = make_tree(directory / "a tree")
    before = contents(tree)
    run(log, [SCRIPT, tree], build.env)
    first = contents(tree)
    for ours, theirs in (("common/wire.h", "common/trident/wire.h"), ("btl_uct/send.c", "btl/uct/send.c")):
        assert (SOURCE / ours).read_bytes() == (tree / "opal/mca" / theirs).read_bytes()
    assert not (tree / "opal/mca/btl/uct/own.c").exists() and set(before.values()) <= set(first.values())
    (tree / "opal/mca/btl/uct/send.lo").write_text("")
    run(log, [SCRIPT, tree], build.env)
    assert contents(tree) == first
    run(log, [SCRIPT, "--undo", tree], build.env)
    assert contents(tree) == before


def make_variable(path, name):
    return re.search(rf"^{name} = (.*)$", path.read_text(), re.MULTILINE)[1]


def its_components_compile(build, directory, log):
    """A tree has makefiles of its own, which define other macros, and sources that no plug-in has."""
    tree = make_tree(directory)
    run(log, [SCRIPT, tree], build.env)
    (tree / "opal/mca/btl/btl.h").unlink()  # it would hide Open MPI's
    configured = partial(make_variable, build.directory / "Makefile")
    compiler = [*configured("CC").split(), "-fsyntax-only", "-Werror=implicit-function-declaration", f"-I{tree}"]
    for place in ("common/trident", *(f"btl/{prefix}{name}" for name in build.names for prefix in ("", "tri"))):
        folder = tree / "opal/mca" / place
        flags = make_variable(folder / "Makefile.am", "AM_CPPFLAGS")
        flags = re.sub(r"\$\(btl_(\w+)\)", lambda variable: configured(variable[1].upper()), flags)
        run(log, [*compiler, *shlex.split(f"{flags} {configured('OMPI_CPPFLAGS')}"), *sorted(folder.rglob("*.c"))], build.env, 240)


def refused(build, log, tree, phrase, *flags):
    before = contents(tree)
    assert phrase in run(log, [SCRIPT, *flags, tree], build.env, expect_success=False).err
    assert contents(tree) == before


def refuses_a_tree_it_does_not_know(build, directory, log):
    refused(build, log, directory, "is no Open MPI source tree")
    refused(build, log, make_tree(directory / "old", "4.0"), "is Open MPI 4.0")
    refused(build, log, make_tree(directory / "new"), "does not have Trident", "--undo")


def keeps_what_someone_changed(build, directory, log):
    for name in ("notes.txt", "send.c"):
        tree = make_tree(directory / name)
        run(log, [SCRIPT, tree], build.env)
        (tree / "opal/mca/btl/ofi" / name).write_text("mine")
        refused(build, log, tree, name)
        refused(build, log, tree, name, "--undo")


def layers_are_checked(build, directory, log):
    script = SOURCE / "contrib" / "check-layers"
    for folder in ("common", "btl_ofi"):
        shutil.copytree(SOURCE / folder, directory / folder)
    run(log, [script, directory], build.env)
    for name, header, reason in (
        ("common/mem/region.c", '"../proto/op.h"', "a higher layer"),
        ("common/mem/region.c", '"../oob/oob.h"', "a layer beside it"),
        ("common/proto/send.c", "<rdma/fabric.h>", "a transport's library"),
        ("btl_ofi/send.c", '"opal/mca/common/trident/proto/stream.h"', "a higher layer"),
    ):
        (directory / name).write_text(f"#include {header}\n")
        assert reason in run(log, [script, directory], build.env, expect_success=False).err
        shutil.copy(SOURCE / name, directory / name)


def add_tiny_transport(source):
    """Copies the sources, and adds only a folder and a line."""
    source.mkdir()
    built = shutil.ignore_patterns("aux", "bin", ".deps", ".libs", ".dirstamp", "*.l[ao]", "*.o", "trident-info", "trident-matrix", "trident-fabric", "transports.am")
    for folder in (*SOURCE.glob("btl_*"), *(SOURCE / name for name in ("common", "config", "contrib", "test", "test/btl_tiny"))):
        shutil.copytree(folder, source / folder.name, ignore=built)
    for name in ("autogen.sh", "LICENSE", "Makefile.am"):
        shutil.copy(SOURCE / name, source)
    line, last = "TRI_COMPONENT([tiny], [tiny], [libm], [TRI_CHECK_TINY])\n", "TRI_FINISH_COMPONENTS"
    (source / "configure.ac").write_text((SOURCE / "configure.ac").read_text().replace(last, line + last))
    for path in source.rglob("*"):
        path.chmod(path.stat().st_mode | 0o200)
    return source


def takes_a_further_transport(build, directory, log):
    tree = make_tree(directory / "tree")
    run(log, [add_tiny_transport(directory / "source") / "contrib/in-tree", tree], build.env)
    macros = (tree / "opal/mca/btl/tiny/configure.m4").read_text()
    assert "([tiny], [tiny], [TRI_CHECK_TINY]," in macros and "AC_DEFUN([TRI_CHECK_TINY]" in macros
    assert (tree / "opal/mca/btl/tiny/select.c").exists()
    assert '"ofi", "tiny"' in (tree / "opal/mca/common/trident/btl/trident_transports.h").read_text()


def open_mpi_options(build, log):
    options = shlex.split(run(log, [build.directory / "config.status", "--config"], build.env).out)
    return [option for option in options if option.startswith(("--with-ompi", "PKG_CONFIG_PATH=", "PMIX_"))]


def a_transport_is_a_folder_and_a_line(build, directory, log):
    source, prefix = add_tiny_transport(directory / "source"), directory / "prefix"
    options = open_mpi_options(build, log)
    options += [f"--prefix={prefix}", "--without-verbs", "--without-ucx", "--without-ofi", "--enable-werror", "CFLAGS=-O0"]
    steps = f'cd "$0" && ./autogen.sh && ./configure "$@" && make -j {len(os.sched_getaffinity(0))} install'
    run(log, ["sh", "-c", steps, source, *options], dict(os.environ), 900)

    def installed(*command, **checks):
        env = {**os.environ, "OMPI_MCA_btl_tiny_device_exclude": "tiny1"}
        return run(log, ["sh", "-c", '. "$0" && "$@"', prefix / "share/trident/env.sh", *command], env, **checks).out

    components = json.loads(installed("trident-info", "--json", expect_success=False))["components"]
    assert [each["component"] for each in components] == ["openib", "uct", "ofi", "tiny"]
    causes = {each["device"]: each["cause"] for each in components[-1]["unused"]}
    assert causes == {"tiny0": "it is unplugged", "tiny1": "btl_tiny_device_exclude leaves it out"}
    listed = installed("trident-matrix", "--list", "--component", "tiny", "--operation", "connect", "--form", "plain")
    assert listed.split() == ["tiny/wire/tiny0/plain/connect"]
    assert "btl_tiny_device_include" in installed(Path(build.mpirun).with_name("ompi_info"), "--param", "btl", "tiny")


def in_directory(case, build, log):
    with tempfile.TemporaryDirectory() as directory:
        case(build, Path(directory), log)


def stock_stack_works(build, mca, env, log):
    result = build.launch(log, [build.tool("trident-bench"), "--seconds", "0.05", "latency:8,1m"], 2, mca, env)
    assert result.out.count(" ok") == 2 and "Carried by Trident" not in result.out


def has_the_tools(build, log):
    """They are Open MPI's own, and need no variable of ours."""
    tools = Path(build.mpirun).parent
    env = {key: value for key, value in build.env.items() if key != "TRIDENT_COMPONENTS"}
    found = json.loads(run(log, [tools / "trident-info", "--json"], env).out)
    assert [each["name"] for each in found["components"] if each["used"]] == ["uct", "ofi"]
    assert "plug-in" not in str(found["traps"])
    assert " 0 failed" in run(log, [tools / "trident-matrix", "--component", "uct,ofi", "--operation", "connect"], env).out
    mca = {"pml": "ob1", "btl": "self,triuct"}
    assert "Carried by Trident's uct" in build.launch(log, [tools / "trident-bench", "--seconds", "0.01", "latency:8"], 2, mca).out
    for tool in ("trident-fabric", "trident-compare"):
        assert "--json" in run(log, [tools / tool, "--help"], env).out


def plugins_cannot_take_its_names(build, directory, log):
    """From 5.0 the tri names are built in, and would hide plug-ins of the same names."""
    command = [SOURCE / "configure", *open_mpi_options(build, log)]
    errors = run(log, command, build.env, limit=240, expect_success=False, cwd=directory).err
    assert "has triopenib built in" in errors and "--with-component-prefix" in errors


def cases(build):
    yield "lint/layers_are_checked", partial(in_directory, layers_are_checked, build)
    for case in (repeats_and_undoes, its_components_compile, refuses_a_tree_it_does_not_know, keeps_what_someone_changed, takes_a_further_transport):
        yield f"in-tree/{case.__name__}", partial(in_directory, case, build)
    yield "build/a_transport_is_a_folder_and_a_line", partial(in_directory, a_transport_is_a_folder_and_a_line, build)
    if build.in_tree:
        yield "in-tree/has_the_tools", partial(has_the_tools, build)
        if build.series >= 5:
            yield "in-tree/plugins_cannot_take_its_names", partial(in_directory, plugins_cannot_take_its_names, build)
        any_ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
        yield "in-tree/pml_ucx_works", partial(stock_stack_works, build, any_ucx, {"UCX_TLS": "self,posix"})
        cm = {"pml": "cm", "mtl": "ofi", "mtl_ofi_provider_include": "tcp;ofi_rxm"}
        yield "in-tree/mtl_ofi_works", partial(stock_stack_works, build, cm, {})
