# SPDX-License-Identifier: BSD-3-Clause
"""btl_uct's own cases: on the software transports, and on rc_verbs in the lab."""

import os
import re
from functools import partial

from runner.process import run

from .openib import as_user, impaired_link, names_the_limit
from .settings import HEADLINE, refused
from .transports import uct, uct_on_verbs

TCP = uct("tcp")
REFUSALS = {
    "unknown_transport": (uct("posx"), ['btl_NAME_transports names "posx"', "posix", "sysv", "tcp"]),
    "unknown_domain": (TCP.but(memory_domains="mlx5_0"), ['btl_NAME_memory_domains names "mlx5_0"', "domains (", "posix"]),
    "no_domain": (TCP.but(memory_domains="none"), ['btl_NAME_memory_domains is "none"']),
    "no_messages": (uct("cma"), ['btl_NAME_transports is "cma"', "no transport for messages"]),
    "another_domain": (TCP.but(memory_domains="sysv"), ['is "tcp"', 'is "sysv"', "no transport for messages"]),
    "unknown_device": (TCP.but(device_include="eth9"), ['btl_NAME_device_include is "eth9"', "devices (lo)"]),
    "both_device_lists": (TCP.but(device_exclude="eth0"), ["btl_NAME_device_include", "only one"]),
    "interface_fails": (TCP.but({"UCX_TCP_TX_SEG_SIZE": "1m"}), ["Device: lo (transport tcp", "uct_iface_open failed: RX segment size"]),
}  # fmt: skip

# Settings, and the device that they lead to within a host.
CHOICES = {
    "tcp": ({}, "lo (transport tcp, domain tcp): eager limit 65664, put by messages, get by messages"),
    "untuned": ({"transports": None}, "memory (transports posix and cma): eager limit 32992, put by RMA"),
    "by_domain": ({"transports": None, "memory_domains": "sysv,cma"}, "memory (transports sysv and cma)"),
    "beside_a_tcp_setting": ({"transports": "posix", "env": {"UCX_TCP_TX_SEG_SIZE": "8k"}}, "memory (transport posix, domain posix): eager limit 32992"),
    "own_segment_size": ({"transports": "posix", "env": {"UCX_MM_SEG_SIZE": "8256"}}, "memory (transport posix, domain posix): eager limit 8224"),
    "in_order": ({"transports": "sysv,posix"}, "memory (transport sysv, domain sysv): eager limit 32992, put by messages"),
    "upstream_defaults": (
        {"transports": "dc_mlx5,rc_mlx5,ud,ugni_rdma,ugni_smsg,any", "num_contexts_per_module": 0, "connection_domains": "tcp",
         "bind_threads_to_contexts": 1, "disable_ucx_memory_hooks": 0},
        "memory (transports posix and cma)",
    ),
}  # fmt: skip


def direct(build, transport, case, log):
    names = transport.params.get("transports", "rc")
    env = {**build.env, "TEST_TRANSPORTS": names, "TEST_STEPS": "300" if transport.place.layout else "3000"}
    if transport.place.layout:
        # Soft-RoCE takes UCX's 7 retries to mean for ever.
        prefix = ["env", "UCX_RC_RETRY_COUNT=3", "UCX_RC_TIMEOUT=200ms"] if case.startswith("network_") else []
    else:
        prefix, env["TEST_DEVICE"] = [], "lo"
    if not transport.between_hosts and ("was_gone" in case or "finalized_before" in case):
        env["LSAN_OPTIONS"] = "detect_leaks=0"  # UCX leaks when a peer's shared memory has gone
    if "TSAN_OPTIONS" in env:
        # glibc calls the memory hooks as a thread ends, after ThreadSanitizer has freed that thread's state.
        env.update(OMPI_MCA_memory="^patcher", UCX_MEM_EVENTS="n")
    build.execute(log, transport.place, [*prefix, build.program("uct-tests"), case], env, limit=120)


def direct_cases(build, transport):
    kinds = ("hooks_", "profile_") + (() if transport.place.layout else ("verbs_",)) + (() if transport.between_hosts else ("network_",))
    for case in build.cases_of("uct-tests"):
        if not case.startswith(kinds):
            yield case, partial(direct, build, transport, case)


def chooses(build, params, device, log):
    errors = build.job(log, "one_barrier", TCP.but(verbose=1, **params), quiet=False).err
    assert f"using {device}" in errors and HEADLINE not in errors


def a_misspelt_second_transport_is_pointed_out(build, log):
    errors = build.job(log, "one_barrier", uct("posix,cmaa"), quiet=False).err
    assert errors.count(HEADLINE) == 1 and 'names "cmaa", which this host lacks' in errors
    build.job(log, "one_barrier", uct("posix,cmaa", warn_nonexistent=0))


def another_release_is_declined(build, log):
    transport = TCP.but({"LD_PRELOAD": os.environ["TEST_OTHER_UCP"]})
    refused(build, transport, ["it was built for UCX", "--with-ucx"], log)


def untuned_takes_the_device(build, transport, log):
    errors = build.job(log, "one_barrier", transport.but(memory_domains=None, verbose=2), quiet=False).err
    assert "connected to rank 1 over rxe1:1 (transport rc_verbs" in errors and "UCX " not in errors


def rails_used(build, transport, log):
    errors = build.job(log, "collectives", transport.but(verbose=2), quiet=False).err
    return set(re.findall(r"connected to rank \d+ over rxe(\d):1", errors))


def finds_the_rails_that_connect(build, transport, log):
    assert rails_used(build, transport, log) == {"1", "2"}
    with impaired_link(log, transport, 1, "loss 100%"):
        assert rails_used(build, transport, log) == {"2"}


def puts_survive_loss(build, transport, log):
    """A lost packet makes the device repeat the read that confirms the put."""
    with impaired_link(log, transport, 1, "loss 2%"):
        by_puts = transport.but({"UCX_RC_TIMEOUT": "100ms"}, min_rdma_size=1, flags="send,put")
        build.job(log, "large_messages_by_the_expected_protocol", by_puts, env={"TEST_COUNTER": "puts"}, limit=90)


def ud_with_rc(build, case, log):
    # On Soft-RoCE, UCX's check of the destination drops every datagram.
    transport = uct_on_verbs(spread=True).but({"UCX_UD_ETH_DGID_CHECK": "n"}, transports="ud,rc", verbose=1)
    assert "(transports ud_verbs and rc_verbs)" in build.job(log, case, transport, quiet=False).err


def fits_8_mib(build, transport, log):
    build.job(log, "large_messages_under_a_memlock_limit", transport, 4, wrapper=as_user(build, 8192))
    beside_others = transport.but(memory_domains=None, verbose=1)
    assert "using rxe1:1" in build.job(log, "one_barrier", beside_others, wrapper=as_user(build, 8192), quiet=False).err


def cases(build):
    if "uct" not in build.names:
        return
    for transport in (TCP, uct("posix,cma"), uct("sysv")):
        for name, case in direct_cases(build, transport):
            yield f"uct/{transport.params['transports']}/{name}", case
    for case in build.cases_of("uct-tests"):
        if case.startswith("hooks_"):
            yield f"uct/{case}", partial(run, command=[build.program("uct-tests"), case], env=build.env)
    for name, (transport, phrases) in REFUSALS.items():
        yield f"uct/refused/{name}", partial(refused, build, transport, phrases)
    if "TEST_OTHER_UCP" in os.environ:
        yield "uct/refused/another_release", partial(another_release_is_declined, build)
    for name, (params, device) in CHOICES.items():
        yield f"uct/chooses/{name}", partial(chooses, build, params, device)
    yield "uct/a_misspelt_second_transport_is_pointed_out", partial(a_misspelt_second_transport_is_pointed_out, build)
    yield "uct/messages_alone_make_no_rdma_endpoint", partial(
        build.job, case="messages_alone_make_no_rdma_connection", transport=uct("posix,cma")
    )
    yield "uct/64_kib_are_eager_on_tcp", partial(build.job, case="a_message_of_64_kib_needs_no_rendezvous", transport=TCP)
    wide = uct("posix,cma").but({"UCX_MM_SEG_SIZE": "256k", "TEST_LARGEST": 1 << 20}, eager_limit=200000)
    yield "uct/posix,cma/sizes_with_segments_beyond_64_kib", partial(build.job, case="sizes", transport=wide)
    for names in ("posix", "posix,cma"):
        yield f"uct/{names}/sizes_by_default", partial(build.job, case="sizes", transport=uct(names), env={"TEST_LARGEST": 32 << 20})


def lab_cases(build):
    if "uct" not in build.names:
        return
    for name, case in direct_cases(build, uct_on_verbs(spread=True)):
        yield f"lab/uct:rxe/{name}", case
    yield "lab/uct:rxe/untuned_takes_the_device", partial(untuned_takes_the_device, build, uct_on_verbs(spread=True))
    yield "lab/uct:rxe/puts_survive_loss", partial(puts_survive_loss, build, uct_on_verbs(spread=True))
    yield "lab/uct:rxe/fits_8_mib", partial(fits_8_mib, build, uct_on_verbs(spread=False))
    yield "lab/uct:rxe/names_the_limit", partial(names_the_limit, build, uct_on_verbs(spread=False))
    for case in ("threads", "read_only_send_buffer"):
        yield f"lab/uct:rxe/ud_with_rc/{case}", partial(ud_with_rc, build, case)
    yield "lab/uct:rxe/finds_the_rails_that_connect", partial(finds_the_rails_that_connect, build, uct_on_verbs(True, links=2))
