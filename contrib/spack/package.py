# SPDX-License-Identifier: BSD-3-Clause
"""Trident for Spack. Build it from a clone, with "spack dev-build"; see docs/install.md."""

from spack.package import *  # noqa: F403
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class Trident(AutotoolsPackage):
    """Verbs, UCT and libfabric byte transfer layers that load into Open MPI as plug-ins."""

    license("BSD-3-Clause")
    version("0.2.0")

    variant("verbs", default=True, description="Build the openib component")
    variant("ucx", default=True, description="Build the uct component")
    variant("ofi", default=True, description="Build the ofi component")
    conflicts("~verbs~ucx~ofi", msg="choose at least one component")

    depends_on("c", type="build")
    depends_on("autoconf", type="build")
    depends_on("automake", type="build")
    depends_on("libtool", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("python@3.9:", type=("build", "run"))
    depends_on("openmpi@4.1,5.0,6.0")
    depends_on("hwloc")
    depends_on("libevent")
    depends_on("pmix", when="^openmpi@5:")
    depends_on("rdma-core@35:", when="+verbs")
    depends_on("ucx@1.13:", when="+ucx")
    depends_on("libfabric@1.17:", when="+ofi")

    def autoreconf(self, spec: Spec, prefix: Prefix) -> None:
        Executable("./autogen.sh")()

    def configure_args(self) -> list[str]:
        """Spack's Open MPI has no internal headers, so they are made from its source."""
        openmpi = self.spec["openmpi"]
        stage = openmpi.package.stage
        stage.create()
        stage.fetch()
        stage.expand_archive()
        arguments = [f"--with-ompi={openmpi.prefix}", f"--with-ompi-source={stage.source_path}"]
        for option, library in (("verbs", "rdma-core"), ("ucx", "ucx"), ("ofi", "libfabric")):
            is_wanted = self.spec.satisfies(f"+{option}")
            arguments.append(f"--with-{option}={self.spec[library].prefix}" if is_wanted else f"--without-{option}")
        return arguments

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.extend(EnvironmentModifications.from_sourcing_file(self.prefix.share.trident.join("env.sh")))
