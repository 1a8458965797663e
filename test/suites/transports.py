# SPDX-License-Identifier: BSD-3-Clause
"""The transports that the MPI suites run on."""

import functools
import subprocess
from dataclasses import replace
from pathlib import Path

from runner.build import Place, Transport
from runner.lab import Layout
from runner.process import can_isolate, isolated


FEWER = {"TEST_MESSAGES": 8000}
EMULATED = {"TEST_MESSAGES": 4000, "TEST_LARGEST": 8 << 20, "TEST_SWEEP_STEP": 8}
LARGE_RECEIVE_BUFFERS = ("sh", "-c", 'echo 4096 4194304 6291456 >/proc/sys/net/ipv4/tcp_rmem && exec "$@"', "sh")


def ofi(provider, **options):
    params = {"provider_include": provider, "domain_include": "lo"}
    transport = Transport(f"ofi:{provider}", "ofi", params, **options)
    if provider != "sockets":
        return transport
    # Its threads would spin on the cores that the ranks need.
    transport = transport.but({"FI_SOCKETS_PE_WAITTIME": 0})
    # It reads a header only once all of it has come. The first bytes of one keep the kernel's whole
    # buffer, and if that is as large as the socket's, the window stays closed to the rest.
    return replace(transport, wrapper=LARGE_RECEIVE_BUFFERS) if can_isolate() else transport


def uct(names, **params):
    """On a software transport. None of them needs memory registered."""
    env = {"TEST_REGISTERS": 0, "TEST_COALESCES": int(names == "tcp")}
    params = {"transports": names, "device_include": "lo", **params}
    return Transport(f"uct:{names}", "uct", params, env, between_hosts=names == "tcp")


@functools.cache
def has_datagram_tcp():
    """libfabric 1.17's tcp has such endpoints only under ofi_rxm."""
    listing = subprocess.run(
        isolated(["fi_info", "-p", "tcp", "-t", "FI_EP_RDM"]), capture_output=True, text=True
    )
    return "provider: tcp\n" in listing.stdout


def resumes(transport):
    """Whether it survives a broken link. A libfabric whose tcp needs no ofi_rxm has lost what that needs."""
    if transport.label == "ofi:tcp;ofi_rxm":
        return not has_datagram_tcp()
    return transport.between_hosts and (transport.component == "openib" or not transport.place.layout)


def transports(build):
    if "ofi" in build.names:
        if has_datagram_tcp():
            yield ofi("tcp")
        yield ofi("tcp;ofi_rxm")
        yield ofi("shm", between_hosts=False)
        yield ofi("sockets", env=FEWER)
    if "uct" in build.names:
        yield uct("tcp")
        yield uct("posix,cma")
        yield uct("sysv")


def real_device():
    if list(Path("/sys/class/infiniband").glob("*")):
        return Transport("openib", "openib", place=Place(real_device=True))
    return None


def in_lab(component, device, spread, links=1):
    place = Place(Layout(device, guests=2, links=links), spread)
    label = f"{component}:{device}:{'two' if spread else 'one'}"
    return Transport(label, component, env=EMULATED, place=place)


def openib(device, spread, links=1):
    return in_lab("openib", device, spread, links)


def uct_on_verbs(spread, links=1):
    """Within a guest it would otherwise take shared memory."""
    transport = in_lab("uct", "rxe", spread, links)
    return transport.but(memory_domains=",".join(f"rxe{link + 1}" for link in range(links)))


def ofi_on_verbs():
    return in_lab("ofi", "rxe", spread=True).but({"FI_UNIVERSE_SIZE": 8}, provider_include="verbs;ofi_rxm")


def openib_transports(device):
    shared = [openib(device, spread=True), openib(device, spread=False)]
    return shared + [replace(each.but(use_srq=0), label=f"{each.label}:per_peer") for each in shared]


def rdma_transports(build):
    if "openib" in build.names:
        yield from [real_device()] if real_device() else []
        yield from openib_transports("siw")
        yield from openib_transports("rxe")
    # UCX does not run on Soft-iWARP, and ofi_rxm hangs there under Open MPI's own mtl/ofi too.
    if "uct" in build.names:
        yield uct_on_verbs(spread=True)
        yield uct_on_verbs(spread=False)
    if "ofi" in build.names:
        yield ofi_on_verbs()


def lab_transports(build):
    """Across two guests."""
    every = [openib("siw", True), openib("rxe", True), uct_on_verbs(True), ofi_on_verbs()]
    return [transport for transport in every if transport.component in build.names]
