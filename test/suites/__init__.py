# SPDX-License-Identifier: BSD-3-Clause
"""Each suite takes a Build and yields (name, function of a Log)."""

from . import core, hosts, install, mpi, ofi, openib, settings, tools

SUITES = [
    core.cases, ofi.cases, mpi.cases, hosts.cases, settings.cases, install.cases, tools.cases,
    openib.cases, mpi.rdma_cases,
]  # fmt: skip
