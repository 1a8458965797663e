# SPDX-License-Identifier: BSD-3-Clause
"""The transports that the MPI suites run on."""

import functools
import subprocess
from dataclasses import replace
from pathlib import Path

from runner.build import Place, Transport
from runner.lab import Layout
from runner.process import isolated


FEWER = {"TEST_MESSAGES": 8000}
EMULATED = {"TEST_MESSAGES": 4000, "TEST_LARGEST": 8 << 20, "TEST_SWEEP_STEP": 8}
# Between them these reach every protocol.
SAMPLE = ("sizes", "ordering", "collectives/4", "large_messages/puts")


def ofi(provider, **options):
    params = {"provider_include": provider, "domain_include": "lo"}
    return Transport(f"ofi:{provider}", "ofi", params, **options)


def uct(names, **options):
    """None of the software transports needs memory registered."""
    params = {"transports": names, "device_include": "lo"}
    return Transport(f"uct:{names}", "uct", params, {"TEST_REGISTERS": 0}, **options)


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
        yield ofi("sockets", env=FEWER)
    if "uct" in build.names:
        yield uct("tcp")
        yield uct("posix,cma", between_hosts=False)
        yield uct("sysv", between_hosts=False)


def real_device():
    if list(Path("/sys/class/infiniband").glob("*")):
        return Transport("openib", "openib", place=Place(real_device=True))
    return None


def openib(device, spread, links=1):
    place = Place(Layout(device, guests=2, links=links), spread)
    return Transport(f"openib:{device}:{'two' if spread else 'one'}", "openib", env=EMULATED, place=place)


def rdma_transports(build):
    """Each device meets the whole suite across two guests on one series, and samples otherwise."""
    if "openib" in build.names and real_device():
        yield real_device()
    devices = ("rxe", "siw") if build.series >= 5 else ("siw", "rxe")
    for device in devices:
        for spread in (True, False) if "openib" in build.names else ():
            transport = openib(device, spread)
            whole = spread and device == devices[0]
            yield transport if whole else replace(transport, only=("sizes",))
            per_peer = replace(transport.but(use_srq=0), label=f"{transport.label}:per_peer")
            if whole or build.full:
                yield replace(per_peer, only=SAMPLE[:2])
        # On Soft-iWARP this is known to hang, which the full check shows; see the README's limits.
        if "ofi" in build.names and (device == "rxe" or build.full):
            verbs = replace(openib(device, spread=True), label=f"ofi:verbs:{device}", component="ofi")
            verbs = verbs.but({"FI_UNIVERSE_SIZE": 8}, provider_include="verbs;ofi_rxm")
            yield replace(verbs, only=(*SAMPLE, "remapped_buffer") if device == devices[0] == "rxe" else ("collectives/4",))
