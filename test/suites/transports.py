# SPDX-License-Identifier: BSD-3-Clause
"""The transports that the MPI suites run on."""

import functools
import subprocess

from runner.build import Transport
from runner.process import isolated


def ofi(provider, **options):
    params = {"provider_include": provider, "domain_include": "lo"}
    return Transport(f"ofi:{provider}", "ofi", params, **options)


@functools.cache
def has_datagram_tcp():
    """libfabric 1.17's tcp has such endpoints only under ofi_rxm."""
    listing = subprocess.run(
        isolated(["fi_info", "-p", "tcp", "-t", "FI_EP_RDM"]), capture_output=True, text=True
    )
    return "provider: tcp\n" in listing.stdout


def transports(build):
    if "ofi" in build.names:
        if has_datagram_tcp():
            yield ofi("tcp")
        yield ofi("tcp;ofi_rxm")
        yield ofi("shm", between_hosts=False)
        yield ofi("sockets", slow=True)
