# SPDX-License-Identifier: BSD-3-Clause
"""Jobs that survive a failing network, and jobs within a bound on their connections."""

import re
import time
from functools import partial

from runner.lab import shut_down
from runner.process import run as run_program

from .openib import in_guest, shimmed
from .settings import HEADLINE
from .transports import openib, resumes, transports, uct_on_verbs


class Namespaces:
    """Commands for host-b of contrib/bench/two-hosts."""

    @staticmethod
    def down(rail):
        return f"ip link set lan{rail} down"

    @staticmethod
    def mute(rail):
        return f"ip neighbour replace 10.{rail + 2}.0.1 dev lan{rail} lladdr 02:00:00:00:00:99 nud permanent"

    def silent(self, rail):
        return f"{self.deaf(rail)}; {self.mute(rail)}"

    def lossy(self, rail):
        return self.deaf(rail, "numgen random mod 100 == 0")

    @staticmethod
    def filtered(rail, rule):
        return f"echo 'table ip cut{rail} {{ chain in {{ type filter hook input priority 0; iifname lan{rail} {rule}; }}; }}' | nft -f -"

    def deaf(self, rail, share=""):
        return self.filtered(rail, f"{share} drop")

    def refusing(self, rail):
        return self.filtered(rail, "meta l4proto tcp reject with tcp reset")

    def forgetful(self, rail):
        """Drops the connections that exist, and admits new ones."""
        ports = f"""$(ss -Htn state established dst 10.{rail + 2}.0.1 | sed -E 's/.*:([0-9]+) .*:([0-9]+).*/\\1 . \\2/' | paste -sd,)"""
        return self.filtered(rail, f"""tcp dport . tcp sport {{ '"{ports}"' }} drop""")

    @staticmethod
    def reset(rail):
        return f"ss -tK dst 10.{rail + 2}.0.1 >/dev/null"

    @staticmethod
    def mend(rail):
        return f"ip link set lan{rail} up; nft delete table ip cut{rail} 2>/dev/null || :; ip neighbour flush dev lan{rail} nud permanent"


class Guests:
    """The same for the lab's second guest."""

    @staticmethod
    def down(rail):
        return f"lab-link {rail} down"

    @staticmethod
    def mute(rail):
        return f"lab-link {rail} loss 100%"

    @staticmethod
    def silent(rail):
        return f"lab-on guest1 lab-link {rail} loss 100%; lab-link {rail} loss 100%"

    @staticmethod
    def lossy(rail):
        return f"lab-link {rail} loss 1%"

    @staticmethod
    def mend(rail):
        return f"lab-on guest1 lab-link {rail} clear; lab-link {rail} clear; lab-link {rail} up"


def network_of(transport):
    return Guests() if transport.place.layout else Namespaces()


def run(build, transport, case, log, rails=2, ranks=2, env=None, mca=None, **options):
    """A device's atomics cannot survive, so they are off unless the transport names them."""
    transport = transport.but(**{"software_atomics": 1 if transport.place.layout else None, **transport.params})
    if not transport.place.layout:
        kind = "domain" if transport.component == "ofi" else "device"
        transport = transport.but(**{f"{kind}_include": "lan1,lan2" if rails == 2 else "lan1"})
        options.setdefault("network", "rails" if rails == 2 else "direct")
    try:
        return build.job(log, case, transport, ranks, mca, env, quiet=False, **options)
    finally:
        if transport.place.layout:
            mend_lab(transport, rails, log)


def mend_lab(transport, rails, log):
    """Soft-RoCE fails its GSI queue pair for good if a packet of rdmacm's cannot be sent."""
    in_guest(log, transport, 2, "; ".join(Guests.mend(rail + 1) for rail in range(rails)))
    if any("GSI state ERR" in in_guest(log, transport, guest, "rdma resource show qp") for guest in (1, 2)):
        shut_down()


def counters(result):
    return {name: int(value) for name, value in re.findall(r"^(\w+): (\d+)$", result.out, re.M)}


def check_warnings(result, rail, outcome, events=1):
    """Each host warns at most once of each event, and names the link."""
    found = re.findall(rf"Host: +(\S+)\n +Device: [a-z]+{rail}\b.*\n +Cause: +at \S+ the link to host \S+ \(10\..* was interrupted: .+", result.err)
    assert found and len(found) == result.err.count(HEADLINE) and outcome in result.err
    assert all(found.count(host) <= events for host in found), "a host has warned of one event twice"


def one_rail_of_two_fails(build, transport, how, rail, log):
    """It stays down. Two ranks on each host meet it."""
    faults = getattr(network_of(transport), how)(rail)
    ranks = 2 if transport.place.layout else 4
    result = run(build, transport.but(report=1), "checked_traffic_survives", log, ranks=ranks, env={"TEST_FAULTS": faults})
    check_warnings(result, rail, "moved to another rail")
    assert counters(result)["failovers"] >= ranks and counters(result)["retransmissions"] > 0
    assert re.search(rf"Interrupted\n.*{rail}(:1)? to 10\.\S+: failed, and traffic moved", result.err)
    assert re.search(r"Recovery: +[1-9]\d* failovers", result.err)


def a_refusing_rail_is_no_death(build, transport, log):
    """A firewall answers the probes of one rail as the kernel would for a process that has ended."""
    env = {"TEST_FAULTS": Namespaces().refusing(1)}
    result = run(build, transport, "checked_traffic_survives", log, env=env)
    assert counters(result)["failovers"] >= 2 and "lost its connection" not in result.err


def connections_go_silent(build, transport, log):
    """The rail still answers probes."""
    result = run(build, transport, "checked_traffic_survives", log, rails=1, env={"TEST_FAULTS": Namespaces().forgetful(1)})
    assert counters(result)["reconnections"] > 0 and "nothing was lost" in result.err and "lost its connection" not in result.err


def ranks_first_meet_in_an_outage(build, transport, log):
    """It outlasts probe_timeout, and no other BTL could take the peer."""
    network = Namespaces()
    env = {"TEST_CUT": f"{network.silent(1)}; {network.down(2)}", "TEST_MEND": f"sleep 3; {network.mend(1)}; {network.mend(2)}"}
    run(build, transport.but(probe_timeout=500), "first_contact_waits_for_the_path", log, env=env)


def no_rank_is_marked_failed(build, transport, log):
    env = {"TEST_FAULTS": network_of(transport).silent(1)}
    result = run(build, transport, "checked_traffic_survives", log, env=env, prefix=["--with-ft", "ulfm"])
    assert counters(result)["failovers"] == 2 and "lost its connection" not in result.err


def traffic_returns_without_rdmacm(build, transport, log):
    """rdmacm's silence must not last until connect_timeout."""
    traffic_returns(build, transport.but(shimmed(build, "mute-rdmacm"), connect_timeout=3600000), log, exactly=False)


def traffic_returns(build, transport, log, exactly=True):
    network = network_of(transport)
    env = {"TEST_CUT": network.silent(1), "TEST_MEND": network.mend(1)}
    result = run(build, transport, "late_data_does_not_land", log, env=env)
    assert counters(result)["failovers"] >= 2 and counters(result)["reconnections"] >= 2
    if exactly:
        check_warnings(result, 1, "moved to another rail")
        assert counters(result)["failovers"] == counters(result)["reconnections"] == 2


def rails_fail_in_turn(build, transport, log):
    network = network_of(transport)
    faults = "; ".join(f"{network.silent(rail)}; sleep 4; {network.mend(rail)}" for rail in (1, 2, 1, 2))
    result = run(build, transport, "checked_traffic_survives", log, env={"TEST_FAULTS": faults})
    assert counters(result)["failovers"] >= 6 and "lost its connection" not in result.err


def a_slower_rail_stands_by(build, transport, log):
    """lan2 is routed, which ranks it lower."""
    env = {"TEST_FAULTS": Namespaces().silent(1)}
    result = run(build, transport.but(verbose=2), "checked_traffic_survives", log, env=env, network="standby")
    assert re.findall(r"rank 0: connected to rank 1 over (lan\d)", result.err) == ["lan1", "lan2"]
    assert counters(result)["failovers"] == 2


def the_only_link_returns(build, transport, how, seconds, log):
    network = network_of(transport)
    faults = f"{getattr(network, how)(1)}; sleep {seconds}; {network.mend(1)}"
    result = run(build, transport, "checked_traffic_survives", log, rails=1, env={"TEST_FAULTS": faults})
    check_warnings(result, 1, "Its traffic waits")
    assert counters(result)["failovers"] == 0


def connections_are_reset(build, transport, rails, log):
    """Resets within 5 s of a warning count as the same event."""
    start = time.monotonic()
    faults = f"for i in $(seq 40); do {Namespaces.reset(1)}; sleep 0.05; done"
    env = {"TEST_FAULTS": faults, "TEST_AWAITED": "reconnections"}
    result = run(build, transport, "checked_traffic_survives", log, rails=rails, env=env)
    check_warnings(result, 1, "the job goes on", events=1 + (time.monotonic() - start) // 5)
    assert "UCX" not in result.err


def resets_meet_evictions(build, transport, log):
    faults = f"for i in $(seq 60); do {Namespaces.reset(1)}; {Namespaces.reset(2)}; sleep 0.05; done"
    result = run(build, transport.but(max_connections=1), "checked_traffic_survives", log, ranks=4, env={"TEST_FAULTS": faults})
    assert counters(result)["evictions"] > 0 and "lost its connection" not in result.err


def finalize_on_an_evicted_carrier(build, transport, log):
    env = {"TEST_FAULTS": Namespaces().silent(1)}
    result = run(build, transport.but(max_connections=1, drain_timeout=3000), "checked_traffic_survives", log, ranks=4, env=env)
    assert counters(result)["evictions"] > 0 and "finalized with data" not in result.err


def queue_pairs_fail(build, transport, shape, log):
    env = {"TEST_FAULTS": "sleep 6", "TEST_AWAITED": "reconnections"}
    result = run(build, transport.but(shimmed(build, shape)), "checked_traffic_survives", log, rails=1, env=env)
    check_warnings(result, 1, "nothing was lost", events=8)


def the_sender_has_left(build, transport, rails, log):
    """The messages go into a silent link, and then its sockets are destroyed."""
    network = network_of(transport)
    env = {"TEST_CUT": network.silent(1)}
    if rails == 1:
        env["TEST_MEND"] = f"sleep 0.3; {network.reset(1)}; {network.mend(1)}; sleep 0.2"
    result = run(build, transport, "completed_sends_outlive_their_link", log, rails=rails, env=env)
    assert counters(result)["retransmissions"] > 0


def finalize_waits(build, transport, rails, log):
    """The outage ends between two of TCP's retransmissions, which are further apart than drain_timeout."""
    network = network_of(transport)
    env = {"TEST_CUT": network.silent(1), **({"TEST_MEND": f"sleep 4; {network.mend(1)}"} if rails == 1 else {})}
    result = run(build, transport.but(drain_timeout=1500, verbose=1), "finalize_waits_for_the_path", log, rails=rails, env=env, mca={"async_mpi_finalize": 1})
    assert "finalized with data" not in result.err and "has not confirmed" not in result.err


def check_undisturbed(result):
    assert not result.err.strip() and counters(result) == dict.fromkeys(["failovers", "reconnections", "evictions", "retransmissions"], 0)


def loss_causes_no_failover(build, transport, log):
    """Soft-RoCE may use up a queue pair's retries, and the link is then made again."""
    faults = f"{network_of(transport).lossy(1)}; sleep 5"
    result = run(build, transport, "checked_traffic_survives", log, env={"TEST_FAULTS": faults})
    assert counters(result)["failovers"] == 0
    if ":rxe:" not in transport.label:
        check_undisturbed(result)


def absence_causes_no_failover(build, transport, seconds, log):
    check_undisturbed(run(build, transport, "an_absent_peer_causes_no_failover", log, env={"TEST_ABSENCE_MS": 1000 * seconds}, limit=300))


def without_failover(build, transport, log):
    faults = network_of(transport).down(2)
    strict = transport.but(failover=0, peer_timeout=3000)
    result = run(build, strict, "checked_traffic_survives", log, env={"TEST_FAULTS": faults}, expect_success=False)
    assert re.search(r"Device: [a-z]+2\b.*\n +Cause: +rank \d lost its connection", result.err) and "check failed" not in result.err


def atomics_meet_an_outage(build, transport, in_software, log):
    env = {"TEST_CUT": Guests.silent(1)}
    result = run(build, transport.but(software_atomics=int(in_software)), "atomics_meet_an_outage", log, env=env, expect_success=in_software)
    assert in_software != bool(re.search(r"Remedy: set btl_\w+_software_atomics to 1", result.err))
    assert "Signal" not in result.err and "check failed" not in result.err


def within_a_bound_of_two(build, transport, ranks, log):
    """A library that hides its connections may have one in each direction. openib has two lanes."""
    env = {"TEST_CONNECTIONS": 4, "TEST_QUEUE_PAIRS": int(bool(transport.place.layout))}
    result = build.job(log, "all_to_all_within_the_bound", transport.but(max_connections=2), ranks, env=env, limit=300)
    assert counters(result)["evictions"] >= ranks and counters(result)["reconnections"] > 0


def a_refused_queue_pair_evicts(build, transport, log):
    env = {"TEST_CONNECTIONS": 4, "TEST_QUEUE_PAIRS": 1, **shimmed(build, "four-qps")}
    result = build.job(log, "all_to_all_within_the_bound", transport, 5, env=env, limit=300, quiet=False)
    assert counters(result)["evictions"] > 0 and "lost its connection" not in result.err


def a_closed_link_still_holds_the_room(build, transport, log):
    """The master asks for its next link while the queue pairs of its only other one are being flushed."""
    transport = transport.but(shimmed(build, "two-qps"), max_connections=1)
    result = build.job(log, "a_master_calls_its_workers_in_turn", transport, 3, limit=300, quiet=False)
    assert counters(result)["evictions"] >= 10 and "lost its connection" not in result.err


def connects_despite(build, transport, shape, log):
    result = build.job(log, "checked_traffic_survives", transport.but(shimmed(build, shape)), quiet=False)
    assert "shim: refused" in result.err and HEADLINE not in result.err
    assert counters(result)["reconnections"] == 0


def common_cases(build, two_rails, one_rail):
    yield "two_rails/down", partial(one_rail_of_two_fails, build, two_rails, "down", 2)
    yield "two_rails/silent", partial(one_rail_of_two_fails, build, two_rails, "silent", 1)
    yield "two_rails/mute", partial(one_rail_of_two_fails, build, two_rails, "mute", 1)
    yield "two_rails/traffic_returns", partial(traffic_returns, build, two_rails)
    yield "two_rails/in_turn", partial(rails_fail_in_turn, build, two_rails)
    yield "two_rails/the_sender_has_left", partial(the_sender_has_left, build, two_rails, 2)
    yield "two_rails/finalize", partial(finalize_waits, build, two_rails, 2)
    yield "two_rails/loss", partial(loss_causes_no_failover, build, two_rails)
    yield "two_rails/absent", partial(absence_causes_no_failover, build, two_rails, 3)
    yield "two_rails/absent_for_a_minute", partial(absence_causes_no_failover, build, two_rails, 60)
    yield "two_rails/without_failover", partial(without_failover, build, two_rails)
    yield "one_rail/down", partial(the_only_link_returns, build, one_rail, "down", 4)
    yield "one_rail/silent", partial(the_only_link_returns, build, one_rail, "silent", 10)
    yield "one_rail/finalize", partial(finalize_waits, build, one_rail, 1)


SEEDED = "jobs_survive_links_killed_at_every_step"


def simulate(build, case, log, expect_success=True, **settings):
    env = {**build.env, "TEST_PEERS": "100000" if build.full else "4000", **{k: str(v) for k, v in settings.items()}}
    return run_program(log, [build.program("outage-tests"), case], env, limit=1800 if build.full else 240, expect_success=expect_success)


def a_planted_fault_is_caught(build, plant, symptom, log):
    assert symptom in simulate(build, SEEDED, log, expect_success=False, TEST_PLANT=plant, TEST_SEEDS=1000).err


def simulated_cases(build):
    for case in build.cases_of("outage-tests"):
        if case != SEEDED:
            yield case, partial(simulate, build, case)
    yield SEEDED, partial(simulate, build, SEEDED, TEST_SEEDS=1000)
    for first in range(1, 100000, 10000):
        yield f"{SEEDED}/{first}/ten_thousand", partial(simulate, build, SEEDED, TEST_SEED=first, TEST_SEEDS=10000)
    yield "a_planted_duplicate_is_caught", partial(a_planted_fault_is_caught, build, "duplicate", "arrivals is 2, not 1")
    yield "a_planted_loss_is_caught", partial(a_planted_fault_is_caught, build, "loss", "hang: never")


def cases(build):
    for name, case in simulated_cases(build):
        yield f"core/outages/{name}", case
    for transport in transports(build):
        if not transport.between_hosts:
            continue
        if not resumes(transport):
            transport = transport.but(eager_limit=16000, max_send_size=16000)
        if build.series >= 5:
            yield f"outages/{transport.label}/two_rails/ulfm", partial(no_rank_is_marked_failed, build, transport)
        for name, case in [
            *common_cases(build, transport, transport),
            ("two_rails/deaf", partial(one_rail_of_two_fails, build, transport, "deaf", 2)),
            ("two_rails/reset", partial(connections_are_reset, build, transport, 2)),
            ("two_rails/refusing", partial(a_refusing_rail_is_no_death, build, transport)),
            ("two_rails/first_contact", partial(ranks_first_meet_in_an_outage, build, transport)),
            ("standby", partial(a_slower_rail_stands_by, build, transport)),
            ("one_rail/reset", partial(connections_are_reset, build, transport, 1)),
            ("one_rail/silent_connections", partial(connections_go_silent, build, transport)),
            ("one_rail/the_sender_has_left", partial(the_sender_has_left, build, transport, 1)),
            ("eviction_and_resets", partial(resets_meet_evictions, build, transport)),
            ("eviction_and_failover", partial(finalize_on_an_evicted_carrier, build, transport)),
            ("eviction", partial(within_a_bound_of_two, build, transport, 8)),
        ]:
            yield f"outages/{transport.label}/{name}", case


def lab_cases(build):
    for device in ("siw", "rxe") if "openib" in build.names else ():
        two_rails, one_rail = openib(device, True, links=2), openib(device, True)
        prefix = f"lab/outages/{one_rail.label}"
        for name, case in common_cases(build, two_rails, one_rail):
            yield f"{prefix}/{name}", case
        yield f"{prefix}/eviction", partial(within_a_bound_of_two, build, one_rail, 6)
        yield f"{prefix}/two_rails/software_atomics", partial(atomics_meet_an_outage, build, two_rails, True)
        yield f"{prefix}/rdmacm_fails_at_first", partial(connects_despite, build, one_rail, "flaky-rdmacm")
        yield f"{prefix}/refused_queue_pairs", partial(a_refused_queue_pair_evicts, build, one_rail)
        yield f"{prefix}/one_rail/queue_pair_errors", partial(queue_pairs_fail, build, one_rail, "qp-errors")
        yield f"{prefix}/rdmacm_fails_for_the_bulk_lane", partial(connects_despite, build, one_rail, "flaky-later")
        if device == "siw":
            yield f"{prefix}/one_rail/untidy_flush", partial(queue_pairs_fail, build, one_rail, "qp-errors,untidy-flush")
        if device == "rxe":
            direct = one_rail.but(cpc_include="direct")
            yield f"{prefix}/refused_queue_pairs/after_a_close", partial(a_closed_link_still_holds_the_room, build, direct)
            yield f"{prefix}/rdmacm_finds_no_route", partial(connects_despite, build, one_rail, "no-route")
            yield f"{prefix}/two_rails/rdmacm_is_mute", partial(traffic_returns_without_rdmacm, build, two_rails)
            yield f"{prefix}/two_rails/device_atomics", partial(atomics_meet_an_outage, build, two_rails, False)
    if "uct" in build.names:
        yield "lab/outages/uct:rxe:two/eviction", partial(within_a_bound_of_two, build, uct_on_verbs(True), 6)
