# SPDX-License-Identifier: BSD-3-Clause
"""One-sided MPI on every transport. Atomics reach a BTL only in a job that spans hosts."""

from functools import partial

from .hosts import on_every_interface
from .transports import transports

# What each transport's own RDMA does; the core does the rest over messages.
DEVICE_DOES = {
    "ofi:tcp": "puts,gets",
    "ofi:tcp;ofi_rxm": "puts,gets,atomics",
    "ofi:shm": "puts,gets,atomics",
    "ofi:sockets": "puts,gets,atomics",
    "uct:tcp": "puts",
    "uct:posix,cma": "puts,gets",
    "uct:sysv": "none",
}


def job(build, case, transport, log, ranks=4, **options):
    transport = transport.but({"TEST_DEVICE_DOES": DEVICE_DOES[transport.label]})
    if transport.between_hosts:
        transport, options["network"] = on_every_interface(transport), "direct"
    if build.series < 5 and case == "windows":
        options["mca"] = {"osc_rdma_network_max_amo": 0}
    return build.job(log, case, transport, ranks, limit=90, **options)


def cases(build):
    for transport in transports(build):
        prefix = f"windows/{transport.label}"
        for case in ("windows", "contended_atomics"):
            yield f"{prefix}/{case}", partial(job, build, case, transport)
        for case in ("a_flushed_put_is_in_place", "threads_share_a_window", "teams_of_every_size"):
            yield f"{prefix}/{case}", partial(job, build, case, transport, ranks=2)
        yield f"{prefix}/progress_thread", partial(job, build, "a_computing_target_serves_a_whole_epoch", transport.but(progress_thread=1), ranks=2)
