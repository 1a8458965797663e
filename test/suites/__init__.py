# SPDX-License-Identifier: BSD-3-Clause
"""Each suite takes a Build and yields all its cases as (name, function of a Log).

build.full may make a case longer. Which cases run is decided in selection.py.
"""

from . import choice, core, deaths, hosts, install, matrix, mpi, ofi, openib, post_faults, settings, setup_faults
from . import apps, cards, control, fabrics, gpu, loading, memory, order, outages, paths, verbs, verbs_profiles
from . import bounce, fabric_check, file_check, manual, names
from . import accounting, info, released, report, rivals, scale, shipping, strangers, threads, tools, uct, windows

SUITES = [
    accounting.cases, released.cases, core.cases, ofi.cases, uct.cases, mpi.cases, hosts.cases, windows.cases, threads.cases, choice.cases,
    strangers.cases, settings.cases, report.cases, info.cases, install.cases, shipping.cases,
    tools.cases, matrix.cases, openib.cases,
    mpi.rdma_cases, matrix.lab_cases, strangers.lab_cases, choice.lab_cases, uct.lab_cases,
    scale.cases, scale.lab_cases,
    windows.lab_cases, deaths.cases, deaths.lab_cases, setup_faults.cases, setup_faults.lab_cases,
    post_faults.cases, post_faults.lab_cases, info.lab_cases, report.lab_cases,
    order.cases, loading.cases, memory.cases, gpu.cases, paths.cases, verbs.cases, apps.cases, control.cases, control.lab_cases,
    outages.cases, outages.lab_cases, fabrics.cases, fabrics.lab_cases,
    verbs_profiles.lab_cases, cards.cases, cards.lab_cases, rivals.cases,
    bounce.cases, names.cases, file_check.cases, fabric_check.cases, manual.cases,
]  # fmt: skip
