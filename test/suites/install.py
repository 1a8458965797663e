# SPDX-License-Identifier: BSD-3-Clause
"""What is installed, and how Open MPI sees it."""

import re
from functools import partial
from pathlib import Path

from runner.build import SOURCE
from runner.process import Skip, run


def exported(build, library, log):
    listing = run(log, [build.tool("nm"), "-D", "--defined-only", library], build.env).out
    return {line.split()[-1] for line in listing.splitlines()}


def exports_only_the_component(build, log):
    for plain, name in build.names.items():
        for library in (f"mca_btl_{name}.so", f"../libtrident_{plain}.so"):
            assert exported(build, build.plugins / library, log) == {f"mca_btl_{name}_component"}
    core = exported(build, build.plugins / "../libmca_common_trident.so", log)
    assert core and all(symbol.startswith("tri_") for symbol in core)


def needs_no_static_tls(build, log):
    """A large process may have no room left for it, and dlopen then fails."""
    libraries = sorted(build.plugins.parent.rglob("*.so"))
    listing = run(log, [build.tool("readelf"), "-d", *libraries], build.env).out
    assert listing.count("Dynamic section") == len(libraries) > 0 and "STATIC_TLS" not in listing


def manual_has_the_generated_reference(build, log):
    if len(build.names) < 3:
        raise Skip("needs a build with all three components")
    path = f"{Path(build.mpirun).parent}:{build.env['PATH']}"
    result = run(log, [SOURCE / "contrib" / "reference"], {**build.env, "PATH": path})
    assert not result.err.strip()
    assert all(f"| `{entry}` |" in result.out for entry in ("eager_limit", "if_include", "transports", "messages_sent"))
    assert result.out == (SOURCE / "docs" / "parameters.md").read_text(), "replace docs/parameters.md with what contrib/reference prints"


def env_script_is_quiet_and_repeatable(build, log):
    script = build.directory / "stage" / "env.sh"
    result = run(log, ["sh", "-uc", '. "$0"; env; echo =====; . "$0"; env', script], {"PATH": "/usr/bin:/bin"})
    first, second = result.out.split("=====\n")
    assert first == second and "OMPI_MCA_btl=" not in first and not result.err
    # Another Open MPI, loaded later, must still find its own components.
    assert f"component_path={build.plugins}:SYSTEM_DEFAULT:USER_DEFAULT\n" in first


def wrong_series_declines(build, log):
    if not build.foreign_plugins:
        raise Skip("needs a build for the other series; contrib/check supplies one")
    variable = "OMPI_MCA_mca_base_component_path"
    env = {variable: build.env[variable].replace(str(build.plugins), str(build.foreign_plugins))}
    case = [build.program("mpi-tests"), "carried_by_another"]
    result = build.launch(log, case, 2, {"pml": "ob1", "btl": "^uct,ofi"}, launcher_env=env)
    assert result.out.count("rank passed") == 2
    said = re.findall(r"was built for Open MPI (\d)\.\d, and this is Open MPI (\d)\.\d", result.err)
    assert said and all(int(built) != int(host) == build.series for built, host in said)
    # A file for a second name says nothing unless the job names it.
    files = {path.stem.removeprefix("mca_btl_") for path in build.foreign_plugins.glob("*.so")}
    assert len(said) == len([name for name in files - {"uct", "ofi"} if name == "openib" or name.removeprefix("tri") not in files])


def unknown_series_declines(build, log):
    for name in build.names.values():
        command = [build.program("unknown-host"), build.plugins / f"mca_btl_{name}.so", f"mca_btl_{name}_component"]
        assert "does not show which series it is" in run(log, command, build.env).err


def cases(build):
    for case in (exports_only_the_component, needs_no_static_tls, manual_has_the_generated_reference, env_script_is_quiet_and_repeatable,
                 wrong_series_declines, unknown_series_declines):  # fmt: skip
        yield f"install/{case.__name__}", partial(case, build)
