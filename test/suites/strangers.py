# SPDX-License-Identifier: BSD-3-Clause
"""Jobs that meet stray connections, another job's traffic, and truncated and oversized packets."""

import re
from dataclasses import replace
from functools import partial

from runner.process import Skip, can_isolate

from .transports import ofi_on_verbs, openib, transports, uct_on_verbs

# A message, four truncated packets and two oversized ones, all with another job's token.
PACKETS = 7
# Where there is a handshake of ours, the other job gets no further.
HANDSHAKE = 1
# What the software beneath us does not survive; docs/dev/fuzzing.md has the details.
SPARED = {
    "ofi:sockets": {"TEST_SENDS_BYTES": 0},
    "ofi:shm": {"TEST_OVERSIZED": 0, "TEST_REFUSALS": PACKETS - 2},
    "ofi:rxe:two": {"TEST_OVERSIZED": 0, "TEST_REFUSALS": PACKETS - 2},
    "openib:siw:one": {"TEST_HANGS_UP": 0},
}


def visited(build, transport, listeners, refusals, log, **options):
    if not transport.place.layout and not can_isolate():
        raise Skip("strangers are sent only within a network namespace, which this user may not make")
    other_job = build.program(f"other-job-{transport.component}")
    env = {"TEST_OTHER_JOB": other_job, "TEST_REFUSALS": refusals, **SPARED.get(transport.label, {})}
    result = build.job(log, "strangers", transport.but(max_send_size=4096), env=env, **options)
    for rank in (0, 1):
        assert set(re.findall(rf"rank {rank} visits its (\w+)", result.out)) == {"control", *listeners}


def cases(build):
    for transport in transports(build):
        if transport.between_hosts:
            kind = "domain" if transport.component == "ofi" else "device"
            on_lan = transport.but(**{f"{kind}_include": "lan1"})
            case = partial(visited, build, on_lan, ["library"], PACKETS, network="direct")
        else:
            case = partial(visited, build, transport, [], PACKETS)
        yield f"strangers/{transport.label}", case


def lab_cases(build):
    rdmacm = openib("rxe", spread=False)
    direct = replace(rdmacm.but(cpc_include="direct"), label=f"{rdmacm.label}:direct")
    for transport, listeners, refusals in [
        (rdmacm, [], HANDSHAKE),
        (direct, [], HANDSHAKE),
        (uct_on_verbs(spread=False), [], HANDSHAKE),
        (ofi_on_verbs(), [], PACKETS),
        (openib("siw", spread=False), ["iwarp"], HANDSHAKE),
    ]:
        if transport.component in build.names:
            yield f"lab/strangers/{transport.label}", partial(visited, build, transport, listeners, refusals)
