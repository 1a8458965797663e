# SPDX-License-Identifier: BSD-3-Clause
"""Posts that are refused for now or for good, and operations that complete with an error."""

from functools import partial

from .transports import ofi, openib, uct, uct_on_verbs

# For each component and shape of its shim, the cause that the user must be given.
CAUSES = {
    "ofi": {"broken-send": "fi_sendmsg failed: Invalid argument", "bad-completion": "failed: Input/output error (provider's code 12: transport retry counter exceeded)"},
    "uct": {"broken-send": "copy failed: Invalid parameter", "bad-completion": "a put failed: Input/output error"},
    "openib": {"broken-send": "queue pair failed: Invalid argument", "bad-completion": "a get failed: remote access error"},
}


def shimmed(build, transport, shape):
    return transport.but({"LD_PRELOAD": build.shim(transport.component), "TEST_SHIM": shape})


def refusals_lose_nothing(build, transport, log):
    build.job(log, "refused_posts_are_retried", shimmed(build, transport, "again"))


def is_told_once(build, transport, shape, log):
    # With failover, uct on TCP posts no put, and takes an I/O error for the network's.
    params = {"flags": "send,put", "failover": 0} if transport.component == "uct" else {}
    errors = build.job(log, "refused_posts_are_retried", shimmed(build, transport, shape).but(**params), expect_success=False).err
    told = [errors.count(f"rank {rank} lost its connection to rank {1 - rank} on host") for rank in (0, 1)]
    assert max(told) == 1 and CAUSES[transport.component][shape] in errors
    assert "Signal" not in errors and "check failed" not in errors


def cases_among(build, prefix, some_transports):
    for transport in some_transports:
        if transport.component in build.names:
            yield f"{prefix}/{transport.label}/again", partial(refusals_lose_nothing, build, transport)
            for shape in CAUSES[transport.component]:
                yield f"{prefix}/{transport.label}/{shape}", partial(is_told_once, build, transport, shape)


def cases(build):
    return cases_among(build, "post_faults", [ofi("tcp"), uct("tcp")])


def lab_cases(build):
    every = [openib("rxe", spread=True), uct_on_verbs(spread=True)]
    return cases_among(build, "lab/post_faults", every)
