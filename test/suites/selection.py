# SPDX-License-Identifier: BSD-3-Clause
"""Which cases run when. Each pattern is a regular expression that is sought in a case's name."""

from typing import NamedTuple, Optional

ALL = None


class Row(NamedTuple):
    """The sample takes so many of a suite's matching cases on Open MPI 4.1, and so many on later ones."""

    suite: str
    pattern: str
    on_4: Optional[int]
    on_5: Optional[int]


# A case belongs to the first row that matches it, and the seed draws among a row's cases. A case
# that matches no row always runs. To shorten contrib/check, lower the numbers. The lab's cost most,
# and most of all on 4.1, whose jobs start there several times slower.
SAMPLE = [
    Row("mpi", "^lab/mpi/[^/]*:two/collectives/2$", ALL, 0),
    Row("mpi", "^lab/mpi/[^/]*:two/collectives/4$", 0, ALL),
    Row("mpi", "^lab/mpi/openib", 0, 1),
    Row("mpi", "^lab/", 0, 1),
    Row("order", "^lab/order/openib:rxe:two/small_messages_behind_stalled_ones$", 0, ALL),
    Row("order", "^lab/", 0, 1),
    Row("memory", "^lab/memory/openib:rxe:two/freed_before_its_window$", 0, ALL),
    Row("memory", "^lab/", 0, 1),
    Row("gpu", "^lab/", 0, 1),
    Row("verbs", "^lab/extremes/", 0, 1),
    Row("verbs", "^lab/verbs:rxe/direct/", 0, 2),
    Row("verbs", "^lab/", 0, 8),
    Row("verbs_profiles", "/no_rnr_naks$", 0, ALL),
    Row("verbs_profiles", "/is_understood$", 0, 1),
    Row("verbs_profiles", "/(random_traffic|crossed_connects|links_are_replaced)", 0, 3),
    Row("verbs_profiles", "/infiniband/", 0, 1),
    Row("verbs_profiles", "", 0, 1),
    Row("fabrics", "^lab/", 0, 1),
    Row("fabrics", "/direct/", 2, 2),
    Row("fabrics", "^fabrics/ofi:", 2, 3),
    Row("fabrics", "^fabrics/uct:", 1, 2),
    Row("fabrics", "", 0, 1),
    Row("openib", "^lab/.*/shared/random_traffic$", 0, 1),
    Row("openib", "^lab/openib:siw/shared/small_transfers_across_a_page_boundary$", 0, ALL),
    Row("openib", "^lab/openib:siw/many_gets_cross$", 0, ALL),
    Row("openib", "^lab/", 0, 2),
    Row("uct", "^lab/", 0, 1),
    Row("windows", "^lab/", 0, 1),
    Row("deaths", "^lab/", 0, 1),
    Row("outages", "^lab/", 0, 1),
    Row("outages", "^core/", ALL, ALL),
    Row("outages", "^outages/(uct:tcp|ofi:tcp|ofi:tcp;ofi_rxm)/(two_rails/silent|one_rail/reset|eviction)$", ALL, ALL),
    Row("outages", "", 6, 6),
    Row("apps", "/lammps_survives_cuts/", 1, 1),
    Row("post_faults", "^lab/", 0, 1),
    Row("strangers", "^lab/", 0, 1),
    Row("control", "^lab/", 0, 1),
    Row("control", "", 6, 6),
    Row("cards", "^lab/", 0, 1),
    Row("cards", "^core/", ALL, ALL),
    Row("cards", "", 2, 2),
    Row("rivals", "", 1, 2),
    Row("choice", "^lab/", 0, 1),
    Row("report", "^lab/", 0, 1),
    Row("fabric_check", "^lab/", 0, 0),
    Row("fabric_check", "", 2, 4),
    Row("names", "^lab/", 0, 1),
    Row("info", "^lab/", 0, 1),
    Row("matrix", "^lab/", 0, 1),
    Row("order", "^order/ofi:tcp;ofi_rxm/(a_sleeping|a_burst_leaves_while_its_sender)", ALL, 0),
    Row("order", "^order/uct:tcp/a_rendezvous", ALL, ALL),
    Row("order", "^order/(uct:tcp|ofi:tcp)/", 4, 10),
    Row("order", "", 3, 3),
    Row("gpu", "^gpu/ofi:tcp/hmem/reused_addresses$", ALL, ALL),
    Row("gpu", "/cut$", 0, 1),
    Row("gpu", "/copies/", 0, 2),
    Row("gpu", "", 0, 3),
    Row("memory", "^memory/ofi:tcp;ofi_rxm/freed_before", ALL, ALL),
    Row("memory", "^memory/(ofi:tcp;ofi_rxm|uct:tcp)/", 3, 5),
    Row("memory", "", 2, 2),
    Row("paths", "/containers/", 12, 6),
    Row("paths", "/linking/", ALL, 0),
    Row("paths", "", 16, 10),
    Row("mpi", "/collectives/4$", ALL, ALL),
    Row("mpi", "^mpi/ofi:shm/flood_of_a_slow_receiver$", ALL, ALL),
    Row("mpi", "/sizes$", 2, 2),
    Row("mpi", "", 8, 14),
    Row("hosts", "^hosts/(?!ofi:sockets).*/direct$", ALL, ALL),
    Row("hosts", "", 2, 3),
    Row("windows", "/a_flushed_put_is_in_place$", ALL, ALL),
    Row("windows", "", 3, 4),
    Row("threads", "", 1, 2),
    Row("deaths", "/cut/with_defaults$", 0, 1),
    Row("deaths", "", 6, 12),
    Row("setup_faults", "", 1, 2),
    Row("strangers", "", 2, 2),
    Row("verbs", "^extremes/", 4, 4),
    Row("verbs", "^old_flags/", 6, 6),
    Row("settings", "", 10, 10),
    Row("ofi", "^mpi/", 1, 1),
    Row("ofi", "^ofi/", 10, ALL),
    Row("uct", "^uct/(refused|chooses)/", 5, 5),
    Row("uct", "/sizes_by_default$", 0, 1),
    Row("matrix", "", 3, 4),
    Row("tools", "^instructions/", ALL, ALL),
    Row("tools", "", 1, 2),
    Row("scale", "", 0, 1),
    Row("accounting", "", ALL, 0),
]

# These take a minute or more each, or need packages that only contrib/check --full installs.
FULL_ONLY = [
    "/(ten_minutes|absent_for_a_minute|ten_thousand|over_4_gib|64_ranks|16_ranks)$",
    "^(lab/mpi/.*|mpi/ofi:sockets)/hpcc$",
    "^build/a_transport_is_a_folder_and_a_line$",
    "^lab/(accounting/|setup_faults/|deaths/.*/with_defaults$)",
    "^apps/compare_runs_every_application$",
    "^lab/windows/.*/many_windows_within_memlock$",
    "^tools/(compare_plots_reproducibly|instructions_are_counted)$",
]

# These mostly wait, or are one process, so several run at a time. Every other case has the machine to itself.
SIDE_BY_SIDE = [
    "^(core|control|ofi|openib|deaths|outages|extremes|old_flags|post_faults|setup_faults|require_rdma|in-tree|released)/",
    "^(names|settings|info|report|choice|rivals|loading|paths|accounting)/",
    "^uct/(refused/|chooses/|hooks_|(tcp|posix,cma|sysv)/(?!sizes))",
    "^matrix/survives/",
    "^hosts/ofi/",
    "^soak/.*/ten_minutes$",
]

NEEDS_UCX_VERBS = "^lab/.*uct"

# The reasons for a skip that no package could cure. Under --strict, any other skip is a failure.
EXCUSED_SKIPS = [
    "this kernel has no IPv6",
    "this malloc keeps no statistics",
    "this system does not allow ptrace",
    "this system ignores a limit on address space",
    "needs 10 GiB of free memory",
    "the lab needs an x86-64 host",
    "this UCX was built without its verbs transports",
    "the kernel allows no user namespace here",
    "on a host without an RDMA device",
    "Open MPI 6.0's own ofi hangs",
]
