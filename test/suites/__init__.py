# SPDX-License-Identifier: BSD-3-Clause
"""Each suite takes a Build and yields (name, function of a Log)."""

from . import choice, core, deaths, hosts, install, matrix, mpi, ofi, openib, post_faults, settings, setup_faults
from . import apps, loading, memory, order, paths, verbs
from . import info, report, scale, shipping, strangers, threads, tools, uct, windows

SUITES = [
    core.cases, ofi.cases, uct.cases, mpi.cases, hosts.cases, windows.cases, threads.cases, choice.cases,
    strangers.cases, settings.cases, report.cases, info.cases, install.cases, shipping.cases,
    tools.cases, matrix.cases, openib.cases,
    matrix.siw_cases, mpi.rdma_cases, matrix.rxe_cases, strangers.lab_cases, choice.lab_cases, uct.lab_cases,
    scale.cases, scale.lab_cases,
    windows.lab_cases, deaths.cases, deaths.lab_cases, setup_faults.cases, setup_faults.lab_cases,
    post_faults.cases, post_faults.lab_cases, info.lab_cases, report.lab_cases, deaths.two_link_cases,
    order.cases, loading.cases, memory.cases, paths.cases, verbs.cases, apps.cases,
]  # fmt: skip

# Every component on the native transports, without the lab, the sweeps and the longest jobs.
QUICK = [
    "(core|ofi|uct|openib|threads|choice|report|require_rdma|install|post_faults)/",
    "mpi/(?!.*/(over_4_gib|hpcc|no_traffic|one_barrier|late_rank|collectives/[5-8])$)",
    "(hosts|windows)/.*/(direct|a_flushed_put_is_in_place)$",
]

# The same, and a job of each component on each of the lab's devices that it runs on.
SAMPLE = [*QUICK, "lab/mpi/[^/]*:two/collectives/4$"]
