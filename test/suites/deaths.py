# SPDX-License-Identifier: BSD-3-Clause
"""Peers that die, links that go silent, and peers that only seem to."""

import re
from functools import partial

from .hosts import on_every_interface
from .openib import in_guest
from .settings import HEADLINE
from .transports import lab_transports, resumes, transports, uct_on_verbs

MOMENTS = [
    "before_connecting", "while_connecting", "while_idle", "while_receiving", "while_sending", "before_answering",
    "with_sends_queued", "in_an_epoch",
]  # fmt: skip
MID_TRANSFER = "survivors_go_on_after_a_loss_in_mid_transfer"
# The shell outlives its rank, so that mpirun does not notice the death before we do.
UNSEEN = ["sh", "-c", '"$@"; status=$?; [ $status = 137 ] && : >"$TEST_SCRATCH/struck.0" && exec sleep 600; exit $status', "sh"]
# This one passes the death on, once a survivor has been told by us.
SEEN_LATE = ["sh", "-c", '"$@"; status=$?; [ $status = 137 ] || exit $status; until [ -e "$TEST_SCRATCH/told.0" ]; do sleep 0.1; done; kill -9 $$', "sh"]
# Frames for an address that nobody has are dropped without a word, and this needs no netem.
BLACK_HOLE = "ip neighbour replace 10.{0}.0.1 dev lan{1} lladdr 02:00:00:00:00:99 nud permanent"


def placed(transport, network="direct", **params):
    """Returns the transport with a short timeout, and the job's options."""
    transport = transport.but(**{"peer_timeout": 3000 if transport.place.layout else 600, **params})
    options = {"mca": {"odls_base_sigkill_timeout": 0}}
    if network and transport.between_hosts and not transport.place.layout:
        links = "lan1,lan2" if network == "rails" else "lan1"
        transport = transport.but(**{"domain_include" if transport.component == "ofi" else "device_include": links})
        options["network"] = network
    return transport, options


def check_told(errors, transport, pair="0 lost its connection to rank 1", link=r"\d"):
    told = re.search(rf"Host: +(\S+)\n +Device: (\S+).*\n +Cause: +rank {pair} on host (\S+): \w.+\n +Remedy: \w", errors)
    assert told and "check failed" not in errors and "Signal" not in errors and "btl_*" not in errors
    host, device, peer_host = told.groups()
    assert peer_host != "unknown" and (host != peer_host) == transport.between_hosts
    assert re.match(f"(lan|rxe|siw){link}" if transport.between_hosts else "shm|memory", device)


def killed(build, transport, moment, log):
    transport, options = placed(transport)
    errors = build.job(log, f"lost_{moment}", transport, prefix=UNSEEN, expect_success=False, limit=60, **options).err
    check_told(errors, transport)


def cut_job(build, transport, moment, log, how="loss 100%", rail=1, limit=60, **params):
    transport, options = placed(transport, "rails" if rail > 1 else "direct", **params)
    command = f"lab-link {rail} {how}" if transport.place.layout else BLACK_HOLE.format(rail + 2, rail)
    try:
        return build.job(log, f"lost_{moment}", transport, env={"TEST_CUT": command}, expect_success=False, limit=limit, **options).err
    finally:
        if transport.place.layout:
            in_guest(log, transport, 2, f"lab-link {rail} clear; lab-link {rail} up")


def cut(build, transport, moment, log, **params):
    pair = "0 lost its connection to rank 1"
    # On RDMA, uct's handshake reaches the peer over another network and waits for its next MPI call, as
    # it must for a peer that computes behind a firewall. So there the peer receives, and either rank may tell.
    if moment == "before_connecting" and transport.component == "uct" and transport.place.layout:
        moment, pair = "before_connecting_to_a_receiver", "[01] lost its connection to rank [01]"
        # No probe has succeeded, so the device must tell, and Soft-RoCE takes UCX's default of 7 to mean for ever.
        transport = transport.but({"UCX_RC_RETRY_COUNT": 6})
    check_told(cut_job(build, transport, moment, log, **params), transport, pair)


def cut_with_defaults(build, transport, log):
    """The limit is the promised 30 s, and time for the job to start and end."""
    limit = 50 if transport.place.layout else 35
    check_told(cut_job(build, transport, "while_idle", log, limit=limit, peer_timeout=None), transport)


def cut_after_arp(build, transport, log):
    """The peer's address is known, so nothing but connect_timeout ends the first attempt to connect."""
    in_guest(log, transport, 1, "ip neighbour replace 10.1.0.2 dev lan1 lladdr 52:54:00:00:01:02 nud permanent")
    try:
        cut(build, transport, "before_connecting", log, connect_timeout=3000)
    finally:
        in_guest(log, transport, 1, "ip neighbour flush dev lan1 nud permanent")


def one_rail_goes_down(build, transport, log):
    """On a transport that cannot resume. The others are in outages.py."""
    errors = cut_job(build, transport, "on_one_rail", log, how="down", rail=2)
    check_told(errors, transport, "[01] lost its connection to rank [01]", link=2)


def killed_before_the_probes(build, transport, log):
    everywhere = on_every_interface(transport, probe_timeout=300)
    errors = build.job(log, "lost_before_connecting", everywhere, prefix=UNSEEN, network="direct", expect_success=False).err
    assert re.search(r"Host: +host-a\n +Device: .*lan1.*\n +Cause: +rank 0 cannot reach rank 1 on host host-b: .* has ended", errors)


def absent(build, transport, log):
    transport, options = placed(transport)
    build.job(log, "an_absent_peer_is_not_lost", transport, env={"TEST_ABSENCE_MS": 2 * transport.params["peer_timeout"]}, **options)


def absent_for_a_minute(build, transport, log):
    """Longer than the libraries' own timeouts too."""
    transport, options = placed(transport, peer_timeout=None)
    build.job(log, "an_absent_peer_is_not_lost", transport, env={"TEST_ABSENCE_MS": 65000}, limit=240, **options)


def with_ulfm(build, transport, prefix, case, log, expect_success=True):
    transport, options = placed(transport)
    env = {"TEST_COMPONENT": build.names[transport.component], "TEST_ABSENCE_MS": transport.params["peer_timeout"]}
    command = ["--with-ft", "ulfm", *prefix, build.program("mpi-tests"), case]
    # After a death the runtime's last fence can hang, with no BTL at work.
    mca = {**options.pop("mca"), "async_mpi_finalize": 1}
    return build.launch_on(log, transport, command, 4, mca, env, limit=60, expect_success=expect_success, **options)


def shrinks(build, transport, prefix, case, log):
    result = with_ulfm(build, transport, prefix, case, log)
    assert result.out.count("rank passed") == 3 and "Signal" not in result.err
    assert result.err.count(HEADLINE) == result.err.count("lost its connection to rank 3") >= bool(prefix)


def a_stuck_library_ends_the_job(build, transport, log):
    result = with_ulfm(build, transport, [], MID_TRANSFER, log, expect_success=None)
    assert "rank 0 lost its connection to rank 3" in result.err and "MPI_ERRORS_ARE_FATAL" in result.err


def cases_on(build, transport):
    for moment in MOMENTS:
        if transport.between_hosts or moment != "in_an_epoch":
            yield f"killed/{moment}", partial(killed, build, transport, moment)
        if transport.between_hosts:
            yield f"cut/{moment}", partial(cut, build, transport, moment)
    if transport.between_hosts:
        yield "cut/with_defaults", partial(cut_with_defaults, build, transport)
    if transport.place.layout and transport.component != "ofi":
        yield "cut/after_arp", partial(cut_after_arp, build, transport)
    if transport.between_hosts and not transport.place.layout:
        yield "killed/before_the_probes", partial(killed_before_the_probes, build, transport)
    if transport.between_hosts and not transport.place.layout and not resumes(transport):
        yield "one_rail_goes_down", partial(one_rail_goes_down, build, transport)
    yield "absent", partial(absent, build, transport)
    yield "absent_for_a_minute", partial(absent_for_a_minute, build, transport)
    if build.series >= 5:
        yield "shrinks/told_by_us", partial(shrinks, build, transport, SEEN_LATE, "survivors_shrink_and_go_on")
        yield "shrinks/told_by_mpirun", partial(shrinks, build, transport, [], "survivors_shrink_and_go_on")
        yield "shrinks/amid_sending", partial(shrinks, build, transport.but({"TEST_VICTIM_SENDS": 1}), SEEN_LATE, MID_TRANSFER)
        if transport.label == "ofi:shm":
            yield "shrinks/unless_stuck", partial(a_stuck_library_ends_the_job, build, transport)
        else:
            yield "shrinks/amid_receiving", partial(shrinks, build, transport, SEEN_LATE, MID_TRANSFER)


def cases_among(build, prefix, some_transports):
    for transport in some_transports:
        for name, case in cases_on(build, transport):
            yield f"{prefix}/{transport.label}/{name}", case


def cases(build):
    return cases_among(build, "deaths", transports(build))


def lab_cases(build):
    yield from cases_among(build, "lab/deaths", lab_transports(build))
    if "uct" in build.names:
        transport = uct_on_verbs(True, links=2)
        yield f"lab/deaths/{transport.label}/one_rail_goes_down", partial(one_rail_goes_down, build, transport)
