# SPDX-License-Identifier: BSD-3-Clause
"""A staged build, and MPI jobs on it."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from .lab import GUEST_COUNTS, Layout, run_in_lab
from .process import Skip, can_isolate, run, unshare

SOURCE = Path(__file__).resolve().parents[2]
HOSTS = ("host-a", "host-b")


@dataclass(frozen=True)
class Place:
    """Where jobs run: in a namespace of their own, unless they need a real device or the lab."""

    layout: Layout | None = None
    spread: bool = False  # over the lab's two guests
    real_device: bool = False


@dataclass(frozen=True)
class Transport:
    """One way to run a component. Parameters are named without their btl_NAME_ prefix."""

    label: str
    component: str
    params: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    place: Place = Place()
    between_hosts: bool = True
    wrapper: tuple = ()  # runs mpirun

    def but(self, env=None, **params):
        merged = {k: v for k, v in {**self.params, **params}.items() if v is not None}
        return replace(self, params=merged, env={**self.env, **(env or {})})


@functools.cache
def list_cases(program):
    return subprocess.check_output([program, "--list"], text=True).split()


class Build:
    in_tree = False

    def __init__(self, directory, full, foreign_plugins):
        self.directory, self.full, self.foreign_plugins = directory, full, foreign_plugins
        script = directory / "stage" / "env.sh"
        if not script.exists():
            sys.exit(f"test/run: {script} is missing; run \"make stage\" in {directory}")
        clean = {k: v for k, v in os.environ.items() if "_MCA_" not in k and k != "FI_PROVIDER"}
        dump = subprocess.check_output(["sh", "-c", '. "$0" && env -0', script], env=clean, text=True)
        self.env = dict(item.split("=", 1) for item in dump.split("\0") if item)
        self.env.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
        # Debian 12's libfabric loads libraries that would write a file on each crash.
        self.env.update(IPATH_NO_BACKTRACE="1", HFI_NO_BACKTRACE="1")
        self.names = dict(pair.split("=") for pair in self.env["TRIDENT_COMPONENTS"].split())
        self.mpirun = self.env["TEST_MPIRUN"]
        self.series = int(self.env["TEST_OMPI_VERSION"].split(".")[0])
        self.plugins = Path(self.env["OMPI_MCA_mca_base_component_path"].split(":")[0])

    def drop_plugins(self):
        # Were it unset, Debian's PMIx would put its own path there, and no DSO would be found.
        path = "OMPI_MCA_mca_base_component_path"
        self.env[path] = self.env[path].split(":", 1)[1]
        # Debian's own programs would load Debian's Open MPI.
        self.env["LD_LIBRARY_PATH"] = str(Path(self.mpirun).parents[1] / "lib")
        self.names = {plain: plain for plain in self.names}
        self.env["TRIDENT_COMPONENTS"] = " ".join(f"{plain}={plain}" for plain in self.names)
        self.in_tree = True

    def program(self, name):
        return self.directory / "test" / "bin" / name

    def shim(self, name):
        return str(self.program(".libs") / f"{name}-shim.so")

    def cases_of(self, program):
        return list_cases(self.program(program))

    def tool(self, name):
        path = shutil.which(name, path=self.env["PATH"])
        if not path:
            raise Skip(f"{name} is not installed")
        return path

    def ucx_has_verbs(self):
        listing = subprocess.run(["ldd", self.plugins / "../libtrident_uct.so"], env=self.env, capture_output=True, text=True).stdout
        found = re.search(r"=> (\S+)/libuct\.so", listing)
        return not found or any(Path(found[1], "ucx").glob("libuct_ib.so*"))

    def mca_for(self, transport):
        name = self.names[transport.component]
        # A finalize that waits in vain must show as a hang, not pass after a pause.
        settings = {"drain_timeout": 3600000, **transport.params}
        params = {f"btl_{name}_{key}": value for key, value in settings.items()}
        return {"pml": "ob1", "btl": f"self,{name}", **params}

    def execute(self, log, place, command, env, limit, isolate=True, **options):
        if place.layout:
            return run_in_lab(log, place.layout, command, env, limit, **options)
        return run(log, command, env, limit, isolate=isolate and not place.real_device, **options)

    def launch(self, log, command, ranks, mca, env=None, network=None, place=Place(), limit=120, wrapper=(), **options):
        """The variables in env reach the ranks alone. A network names a layout of contrib/bench/two-hosts."""
        launcher = [*wrapper, self.mpirun, "-np", ranks, "--oversubscribe", *options.pop("binding", ("--bind-to", "none"))]
        for key, value in {"mpi_yield_when_idle": 1, **mca}.items():
            launcher += ["--mca", key, value]
        for key, value in (env or {}).items():
            launcher += ["-x", f"{key}={value}"]
        # job_end then keeps the ranks out of the fence in MPI_Finalize until all are done.
        if not options.get("expect_success", True) and not mca.get("async_mpi_finalize"):
            launcher += ["-x", "TEST_MAY_ABORT=1"]
        if network:
            if not can_isolate():
                raise Skip("this user may not make network namespaces")
            launcher = self.across_hosts(launcher, ranks, network)
        if place.layout:
            first = (ranks + 1) // 2 if place.spread else ranks
            hosts = f"guest1:{first}" + (f",guest2:{ranks - first}" if ranks > first else "")
            launcher += ["--host", hosts, "-x", "TEST_SCRATCH"]
            launcher += [word for name in GUEST_COUNTS for word in ("-x", name)]
        launcher_env = {**self.env, **options.pop("launcher_env", {})}
        return self.execute(log, place, [*launcher, *command], launcher_env, limit, not network, **options)

    def across_hosts(self, launcher, ranks, network):
        script = SOURCE / "contrib" / "bench" / "two-hosts"
        runtime = "--prtemca" if self.series >= 5 else "--mca"
        agent = "plm_ssh_agent" if self.series >= 5 else "plm_rsh_agent"
        return [
            *unshare("--net", "--uts", "--mount", "--propagation", "unchanged"), script, network, *launcher,
            "--host", ",".join(f"{host}:{ranks // 2}" for host in HOSTS),
            runtime, agent, f"{script} --agent",
            runtime, "prte_if_include" if self.series >= 5 else "oob_tcp_if_include", "launch",
            "-x", "TEST_SCRATCH",
        ]  # fmt: skip

    def launch_on(self, log, transport, command, ranks, mca=None, env=None, wrapper=(), **options):
        """With all that the transport needs. A value of None in mca leaves that parameter out."""
        mca = {k: v for k, v in {**self.mca_for(transport), **(mca or {})}.items() if v is not None}
        env = {**transport.env, **(env or {})}
        return self.launch(log, command, ranks, mca, env, place=transport.place, wrapper=(*transport.wrapper, *wrapper), **options)

    def job(self, log, case, transport, ranks=2, mca=None, env=None, spawned=0, **options):
        """Runs a case of mpi-tests. Every rank must pass, and nothing else may be printed."""
        env = {"TEST_COMPONENT": self.names[transport.component], **transport.env, **(env or {})}
        # Open MPI 5 gives spawned ranks the launcher's environment, not what -x names.
        options["launcher_env"] = {k: str(env[k]) for k in ("TEST_COMPONENT", "FI_UNIVERSE_SIZE") if k in env}
        quiet = options.pop("quiet", True)
        command = [*options.pop("prefix", ()), self.program("mpi-tests"), case]
        result = self.launch_on(log, transport, command, ranks, mca, env, **options)
        if options.get("expect_success", True):
            assert result.out.count("rank passed") == ranks + spawned, "not every rank passed"
            assert not quiet or not result.err.strip(), "the job printed to standard error"
        return result
