# SPDX-License-Identifier: BSD-3-Clause
"""Jobs with many ranks, and long ones. Their logs have the figures of docs/scale.md."""

import mmap
from functools import partial

from . import windows
from .transports import has_datagram_tcp, ofi, ofi_on_verbs, openib, uct, uct_on_verbs

SOAK_SECONDS = 600
SMALL_RECEIVE_BYTES = 4288
SHARED_RECEIVES_PER_DOUBLING = 32
DEDICATED_RECEIVES = 4
OCCASIONAL_BYTES = 90 << 10


def on_tcp(build):
    every = [ofi("tcp" if has_datagram_tcp() else "tcp;ofi_rxm")] if "ofi" in build.names else []
    return every + ([uct("tcp")] if "uct" in build.names else [])


def all_to_all(build, transport, ranks, log):
    build.job(log, "all_to_all_by_stages", transport, ranks, limit=900 if transport.place.layout else 300)


def soak(build, transport, log, seconds=0, **options):
    """A long one rests for most of its time, so that several can share a small machine."""
    # The pages of ofi_rxm's completion queue become resident as it goes round, so it must be short.
    env = {"TEST_SECONDS": seconds, "TEST_REST": 4 if seconds else 0, "FI_UNIVERSE_SIZE": 8, **options.pop("env", {})}
    return windows.job(build, "soak", transport, log, 4, {"osc": "rdma"}, env=env, limit=seconds + 600, **options)


def the_soak_notices(build, transport, leak, gauge, log):
    assert f"{gauge} not flat" in soak(build, transport, log, env=leak, expect_success=False).err


def cases(build):
    for transport in on_tcp(build) + ([uct("posix,cma")] if "uct" in build.names else []):
        yield f"scale/{transport.label}/64_ranks", partial(all_to_all, build, transport, 64)
    for transport in on_tcp(build):
        yield f"soak/{transport.label}/brief", partial(soak, build, transport)
        yield f"soak/{transport.label}/ten_minutes", partial(soak, build, transport, seconds=SOAK_SECONDS)
    for transport in on_tcp(build)[-1:]:
        for gauge, leak in (("heap", {"TEST_LEAK_BYTES": 20000}), ("descriptors", {"TEST_LEAK_DESCRIPTOR": 1})):
            yield f"soak/notices_lost_{gauge}", partial(the_soak_notices, build, transport, leak, gauge)


def sixteen_of_openib(device):
    """From 1 peer to 15 the shared queue deepens three times, and its reserve grows from 1 peer's credits to 16 peers'.

    That takes 11 registrations, each rounded up to a page, and the control blocks take a page more.
    In a few ranks, timing adds up to 90 KiB once, of which 20 are a block of registered buffers.
    """
    receives = 3 * SHARED_RECEIVES_PER_DOUBLING + 15 * DEDICATED_RECEIVES
    pinned = receives * SMALL_RECEIVE_BYTES + 12 * mmap.PAGESIZE
    return openib(device, spread=True).but({"TEST_RECEIVE_BYTES_PER_PEER": (pinned + OCCASIONAL_BYTES) // 14})


def lab_cases(build):
    every = [sixteen_of_openib("rxe"), uct_on_verbs(spread=True), ofi_on_verbs(), sixteen_of_openib("siw")]
    for transport in every:
        if transport.component in build.names:
            yield f"lab/scale/{transport.label}/16_ranks", partial(all_to_all, build, transport, 16)
    if "openib" in build.names:
        transport = openib("rxe", spread=True).but({"TEST_DEFERRED": 256})
        yield f"lab/soak/{transport.label}/ten_minutes", partial(soak, build, transport, seconds=SOAK_SECONDS)
