# SPDX-License-Identifier: BSD-3-Clause
"""Hosts with many cards, on the synthetic topologies of topologies.py."""

import json
import re
from functools import partial

from runner.process import Skip, can_isolate, run, unshare

from .fabrics import ofi_profile, uct_profile
from .hosts import on_every_interface
from .openib import in_guest
from .topologies import directory_of
from .transports import ofi, openib, uct

ONE_RAIL = "small_messages_keep_to_one_rail"


def bound(ranks, place):
    return "--map-by", f"ppr:{ranks}:{place}", "--bind-to", "core"


BY_SOCKET = bound(1, "socket")


def unit(build, case, log):
    run(log, [build.program("cards-tests"), case], {**build.env, "TEST_TOPOLOGIES": str(directory_of(build))})


def on_host(build, topology):
    return {"HWLOC_XMLFILE": str(directory_of(build) / f"{topology}.xml"), "HWLOC_THISSYSTEM": "1"}


def efas(build):
    return ofi_profile(build, "efa").but({"TEST_CARDS": 32})


def connectx(build):
    return uct_profile(build, "mlx5").but({"TEST_CARDS": 8}, transports="rc_mlx5")


def cards_of(build, transport, topology, case, ranks, log, env=None, prefix=(), **options):
    """Runs a job on two such hosts."""
    host = on_host(build, topology)
    preload = ":".join(filter(None, [transport.env.get("LD_PRELOAD"), build.shim("binding")]))
    wrapper = ["env", f"LD_PRELOAD={build.shim('binding')}", *(f"{name}={value}" for name, value in host.items())]
    env = {**host, "LD_PRELOAD": preload, **(env or {})}
    options = {"network": "direct", "wrapper": wrapper, "prefix": prefix, "quiet": False, **options}
    return cards_in(build.job(log, case, transport.but(verbose=1), ranks, env=env, **options).err, ranks)


def cards_in(errors, ranks):
    """The numbers of the cards that each rank opened, in order."""
    return [[int(card) for card in re.findall(rf"rank {rank}: using (?:rdmap|card|lan|rxe)(\d+)", errors)] for rank in range(ranks)]


def check_sockets(cards, per_socket, sockets):
    """Both hosts are alike, and no two ranks of one share a card."""
    for host in (cards[: len(sockets)], cards[len(sockets) :]):
        assert [{card // per_socket for card in own} for own in host] == [{socket} for socket in sockets], cards
        assert len({card for own in host for card in own}) == sum(map(len, host)), cards


def efas_by_socket(build, log):
    cards = cards_of(build, efas(build), "32_cards", ONE_RAIL, 4, log, {"TEST_RAILS": 4}, binding=BY_SOCKET)
    check_sockets(cards, 16, [0, 1])
    assert {len(own) for own in cards} == {4}


def eight_cards(build, binding, sockets, rails, log):
    cards = cards_of(build, connectx(build), "8_cards", ONE_RAIL, 2 * len(sockets), log, {"TEST_RAILS": rails}, binding=binding)
    check_sockets(cards, 4, sockets)


def bound_by_a_script(build, log):
    """The launcher binds nobody, and a host's second rank moves itself to the second socket."""
    script = ["sh", "-c", 'TEST_CORE=$((OMPI_COMM_WORLD_LOCAL_RANK * 8)) exec "$@"', "sh"]
    check_sockets(cards_of(build, connectx(build), "8_cards", "alignment", 4, log, prefix=script), 4, [0, 1])


def a_broken_card_is_replaced(build, transport, topology, name, log):
    cards = cards_of(build, transport.but(max_rails=1), topology, "alignment", 2, log, {"TEST_BROKEN_CARD": name}, binding=bound(1, "node"))
    assert cards == [[1], [1]]


def windows_span_the_cards(build, log):
    cards_of(build, efas(build), "32_cards", "windows", 4, log, binding=BY_SOCKET)


def one_card_of_a_kind_is_measured(build, log):
    """Its five transports are, and then four cards open."""
    if not can_isolate():
        raise Skip("this user may not make namespaces")
    files = "ports/1/rate ports/1/link_layer board_id fw_ver device/current_link_speed device/current_link_width"
    script = f"""mount --make-rprivate /sys; mount -t tmpfs tmpfs /sys/class; for card in $(seq 0 7); do
        mkdir -p /sys/class/infiniband/card$card && cd /sys/class/infiniband/card$card && mkdir -p ports/1 device
        for file in {files}; do echo alike >$file; done; done; exec "$@" """
    env = {**build.env, **connectx(build).env, **on_host(build, "8_cards"), "TEST_MOST_IFACES": 9}
    command = [*unshare("--mount", "--propagation", "unchanged"), "sh", "-ec", script, "sh", build.tool("trident-info"), "--json", "--ranks", 1]
    used = component_of(run(log, command, {name: str(value) for name, value in env.items()}), "uct")["used"]
    assert sum(each["medium"] == "RDMA" for each in used) == 4


def each_fabric_gets_a_card(build, file, log):
    """The last of eight cards differs from the others in this file."""
    if not can_isolate():
        raise Skip("this user may not make namespaces")
    script = f"""mount --make-rprivate /sys; mount -t tmpfs tmpfs /sys/class; for card in $(seq 0 7); do
        mkdir -p /sys/class/infiniband/card$card/ports/1; echo $((card / 7)) >/sys/class/infiniband/card$card/ports/1/{file}
        done; exec "$@" """
    env = {**build.env, **connectx(build).env, **on_host(build, "8_cards")}
    command = [*unshare("--mount", "--propagation", "unchanged"), "sh", "-ec", script, "sh", build.tool("trident-info"), "--json", "--ranks", 8]
    used = component_of(run(log, command, {name: str(value) for name, value in env.items()}), "uct")["used"]
    assert sum(each["medium"] == "RDMA" for each in used) == 2 and "card7:1" in json.dumps(used)


def info_assigns_no_tcp_interface(build, log):
    if not can_isolate():
        raise Skip("this user may not make namespaces")
    script = """ip link set lo up; ip link add lan1 type veth peer name lan2; ip address add 10.1.0.1/24 dev lan1
        ip address add 10.2.0.1/24 dev lan2; ip link set lan1 up; ip link set lan2 up; exec "$@" """
    command = [*unshare("--net"), "sh", "-ec", script, "sh", build.tool("trident-info"), "--json", "--ranks", 2]
    listed = component_of(run(log, command, build.env), "ofi")
    assert len(listed["used"]) >= 2 and not listed.get("ranks")


def component_of(result, name):
    return next(each for each in json.loads(result.out)["components"] if each["component"] == name)


def info_shows_each_ranks_card(build, log):
    env = {name: str(value) for name, value in {**build.env, **efas(build).env, **on_host(build, "32_cards")}.items()}
    listed = component_of(run(log, [build.tool("trident-info"), "--json", "--ranks", 8], env), "ofi")["ranks"]
    cards = {int(re.findall(r"\d+", each["card"])[0]): each["rank"] for each in listed}
    assert len(cards) == 32 and all(card // 16 == rank // 4 for card, rank in cards.items())
    assert [each["rank"] for each in listed if each["small_messages"]] == list(range(8))
    text = run(log, [build.tool("trident-info")], env).out
    assert "with 16 on this host" in text and "rdmap16s0-rdm: 8\n" in text and "rdmap31s0-rdm: 15 (large messages)" in text


def tcp_rails(build, transport, log):
    """Every interface opens, the nearest first."""
    kind = "domain" if transport.component == "ofi" else "device"
    both = transport.but(**{f"{kind}_include": "lan1,lan2"})
    cards = cards_of(build, both, "2_interfaces", ONE_RAIL, 4, log, {"TEST_RAILS": 2}, binding=BY_SOCKET, network="rails")
    assert cards == [[1, 2], [2, 1]] * 2


def max_rails_of_one(build, log):
    build.job(log, ONE_RAIL, on_every_interface(ofi("tcp"), max_rails=1), env={"TEST_RAILS": 1}, network="rails")


def ofi_cases(build):
    for case in (efas_by_socket, windows_span_the_cards, info_shows_each_ranks_card, max_rails_of_one):
        yield case.__name__, partial(case, build)
    yield "a_broken_card_is_replaced", partial(a_broken_card_is_replaced, build, efas(build), "32_cards", "rdmap0s0-rdm")
    yield "info_assigns_no_tcp_interface", partial(info_assigns_no_tcp_interface, build)
    yield "tcp_rails", partial(tcp_rails, build, ofi("tcp"))


def uct_cases(build):
    yield "by_socket", partial(eight_cards, build, bound(2, "socket"), [0, 0, 1, 1], 2)
    yield "by_core", partial(eight_cards, build, bound(2, "node"), [0, 0], 2)
    for case in (bound_by_a_script, one_card_of_a_kind_is_measured):
        yield case.__name__, partial(case, build)
    yield "a_broken_card_is_replaced", partial(a_broken_card_is_replaced, build, connectx(build), "8_cards", "card0:1")
    for file in ("link_layer", "sm_lid"):
        yield f"each_fabric_gets_a_card/{file}", partial(each_fabric_gets_a_card, build, file)
    yield "tcp_rails", partial(tcp_rails, build, uct("tcp"))


def in_the_lab(build, log, case=ONE_RAIL, env=None, **params):
    """Each guest has two devices, and two ranks that are not bound."""
    transport = openib("rxe", spread=True, links=2).but(verbose=1, **params)
    return cards_in(build.job(log, case, transport, 4, env=env, quiet=False, limit=300).err, 4)


def each_rank_has_its_port_and_a_standby(build, log):
    """A rail has a connection for each lane."""
    assert in_the_lab(build, log, env={"TEST_RAILS": 2}) == [[1, 2], [2, 1]] * 2


def one_port_for_each_rank(build, log):
    """Without a gateway, the second port would reach only half of the job."""
    assert in_the_lab(build, log, "one_barrier", max_btls=1) == [[1]] * 4


def one_routed_port_for_each_rank(build, log):
    transport = openib("rxe", spread=True, links=2)
    routes = "for n in 1 2; do ip route {} 10.10$n.0.0/24 via 10.$n.0.2 dev lan$n table 7; done"
    env = {**build.env, "OMPI_MCA_btl_openib_max_btls": "1"}
    command = ["env", *(f"{name}={value}" for name, value in on_host(build, "2_rxe").items()), build.tool("trident-info"), "--json", "--ranks", 2]
    in_guest(log, transport, 1, routes.format("add"))
    try:
        found = component_of(build.execute(log, transport.place, command, env, 240), "openib")
    finally:
        in_guest(log, transport, 1, routes.format("del"))
    assert [each["card"] for each in found["ranks"]] == ["rxe2:1", "rxe1:1"]
    assert [each["device"][:4] for each in found["used"]] == ["rxe2"]


def lab_cases(build):
    for case in (each_rank_has_its_port_and_a_standby, one_port_for_each_rank, one_routed_port_for_each_rank):
        if "openib" in build.names:
            yield f"lab/cards/openib/{case.__name__}", partial(case, build)


def cases(build):
    for case in build.cases_of("cards-tests"):
        yield f"core/cards/{case}", partial(unit, build, case)
    for component, group in (("ofi", ofi_cases), ("uct", uct_cases)):
        for name, case in group(build) if component in build.names else ():
            yield f"cards/{component}/{name}", case
