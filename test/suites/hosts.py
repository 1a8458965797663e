# SPDX-License-Identifier: BSD-3-Clause
"""Jobs across two network namespaces that act as hosts; contrib/bench/two-hosts describes them."""

import re
from functools import partial

from .mpi import repeated
from .transports import ofi, transports

ON_DEMAND = {"pmix_base_async_modex": 1, "pmix_base_collect_data": 0}


def on_every_interface(transport, **params):
    kind = "domain" if transport.component == "ofi" else "device"
    return transport.but(**{f"{kind}_include": None, f"{kind}_exclude": "launch"}, **params)


def interfaces_used(result, rank, peer):
    return set(re.findall(rf"rank {rank}: connected to rank {peer} over (\S+)", result.err))


def finds(build, transport, network, interfaces, log):
    verbose = on_every_interface(transport, verbose=2)
    result = build.job(log, "collectives", verbose, 4, network=network, quiet=False)
    used = interfaces_used(result, 0, 2)
    assert used and used <= interfaces and used == interfaces_used(result, 2, 0)


def untuned(build, log):
    """Nothing but the component's name: memory within a host, the network between them."""
    transport = ofi("").but(provider_include=None, domain_include=None, verbose=2)
    result = build.job(log, "collectives", transport, 4, network="direct", quiet=False)
    assert interfaces_used(result, 0, 1) == {"shm"}
    assert interfaces_used(result, 0, 2) <= {"launch", "lan1"} and interfaces_used(result, 0, 2)


def unnamed(build, log):
    """With Trident merely allowed, it carries the traffic between hosts in place of btl/tcp."""
    transport = ofi("").but(provider_include=None, domain_include=None)
    build.job(log, "sizes", transport, network="direct", mca={"btl": "^uct"})


def nothing_connects(build, log):
    transport = on_every_interface(ofi("tcp"), probe_timeout=300, peer_timeout=600)
    errors = build.job(log, "one_barrier", transport, network="none", expect_success=False).err
    assert "answered on none of the" in errors and "Host:   host-" in errors


def memory_alone(build, log):
    errors = build.job(log, "one_barrier", ofi("shm"), network="direct", expect_success=False).err
    assert "which offers shm (within its host)" in errors


def one_host_goes_without(build, setting, mca, log):
    """Ranks 2 and 3 publish no addresses. A launcher that is asked for them may wait for ever."""
    name = build.names["ofi"]
    transport = on_every_interface(ofi("tcp"))
    prefix = ["sh", "-c", f'[ $OMPI_COMM_WORLD_RANK -lt 2 ] || export TEST_NEAR=other OMPI_MCA_{setting}; exec "$@"', "sh"]
    mca = {"btl": f"self,tcp,{name}", "btl_tcp_if_include": "lan1", **mca}
    env = {"TEST_NEAR": name, "TEST_FAR": "other"}
    build.job(log, "one_component_carries_each_peer", transport, 4, mca, env, prefix=prefix, network="direct", quiet=False, limit=60)


def cards_are_fetched_on_demand(build, log):
    """Ranks 0 and 2 ask before their partners on the other host have published."""
    late = ["sh", "-c", 'sleep $((OMPI_COMM_WORLD_RANK % 2)); exec "$@"', "sh"]
    build.job(log, "alignment", on_every_interface(ofi("tcp")), 4, ON_DEMAND, prefix=late, network="direct")


def cases(build):
    for transport in transports(build):
        if not transport.between_hosts:
            continue
        prefix = f"hosts/{transport.label}"
        yield f"{prefix}/direct", partial(finds, build, transport, "direct", {"lan1"})
        yield f"{prefix}/routed", partial(finds, build, transport, "routed", {"lan1"})
        yield f"{prefix}/rails", partial(finds, build, transport, "rails", {"lan1", "lan2"})
        job = partial(build.job, transport=on_every_interface(transport))
        yield f"{prefix}/sizes_on_rails", partial(job, case="sizes", network="rails")
        yield f"{prefix}/full_path", partial(job, case="prompt_delivery_on_a_full_path", network="direct")
        if build.series >= 5:
            yield f"{prefix}/sessions", partial(job, case="sessions", network="direct")
        yield f"{prefix}/late_rank", partial(
            repeated, build, on_every_interface(transport), "late_rank", 4,
            100 if build.full else 2, network="direct",
        )  # fmt: skip
    if "ofi" in build.names:
        for case in (untuned, unnamed, nothing_connects, memory_alone, cards_are_fetched_on_demand):
            yield f"hosts/ofi/{case.__name__}", partial(case, build)
        for name, setting, mca in [
            ("has_no_device", f"btl_{build.names['ofi']}_provider_include=none", {}),
            ("lacks_the_component", "btl=self,tcp", {}),
            ("lacks_the_component/on_demand", "btl=self,tcp", ON_DEMAND),
        ]:
            yield f"hosts/ofi/one_host_{name}", partial(one_host_goes_without, build, setting, mca)
