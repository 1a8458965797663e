# SPDX-License-Identifier: BSD-3-Clause
"""The MPI stacks that are compared on each wire."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field, replace

from .cases import TWO_SIDED
from .hosts import LINK, RATES

# osc/rdma where the BTLs allow it, otherwise osc/pt2pt, which 5.0 lacks and so cannot be named.
# osc/sm would bypass the wire, and osc/ucx would bring its own.
RDMA_OR_PT2PT = "^sm,ucx"


@dataclass(frozen=True)
class Stack:
    name: str
    mca: dict[str, str]
    env: dict[str, str] = field(default_factory=dict)
    component: str | None = None  # plain name of the Trident component that must carry it
    one_sided: dict[str, str] = field(default_factory=lambda: {"osc": RDMA_OR_PT2PT})  # added to mca
    twin: str | None = None  # of a stack with Trident loaded but unused: the same without it

    def label(self, kind: str) -> str:
        return self.name if kind == TWO_SIDED else f"{self.name} ({kind})"


def ours(name: str, component: str, **params: str) -> Stack:
    """Parameters go under the plain name, which a prefixed component reads too."""
    mca = {f"btl_{component}_{k}": v for k, v in params.items()}
    return Stack(name, mca, {}, component, {"osc": "rdma"})


def ob1(name: str, btl: str, **params: str) -> Stack:
    mca = {f"btl_{btl}_{k}": v for k, v in params.items()}
    return Stack(name, {"pml": "ob1", "btl": f"self,{btl}", **mca})


def pml_ucx(**env: str) -> Stack:
    mca = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    return Stack("pml/ucx", mca, env, one_sided={"osc": "ucx"})


def mtl_ofi(provider: str, **env: str) -> Stack:
    """Left any BTL but self, osc/rdma would take shared memory."""
    mca = {"pml": "cm", "mtl": "ofi", "mtl_ofi_provider_include": provider}
    return Stack("mtl/ofi", mca, env, one_sided={"osc": RDMA_OR_PT2PT, "btl": "self"})


def on_tcp(interface: str) -> list[Stack]:
    return [
        ours("trident/ofi", "ofi", provider_include="tcp", domain_include=interface),
        ours("trident/uct", "uct", transports="tcp", device_include=interface),
        ob1("btl/tcp", "tcp", if_include=interface),
        pml_ucx(UCX_TLS="self,tcp", UCX_NET_DEVICES=interface),
        mtl_ofi("tcp;ofi_rxm", FI_TCP_IFACE=interface),
        Stack("btl/ofi", ob1("", "ofi", mode="1", provider_include="tcp").mca, {"FI_TCP_IFACE": interface}),
    ]


WIRES: dict[str, list[Stack]] = {
    "tcp": on_tcp("lo"),
    **dict.fromkeys(RATES, on_tcp(LINK)),
    "verbs": [
        ours("trident/openib", "openib"),
        ours("trident/uct", "uct", transports="rc"),
        # Without the last setting, UCX's set-up over UD times out on Soft-RoCE.
        pml_ucx(UCX_TLS="self,rc_verbs,ud_verbs", UCX_UD_ETH_DGID_CHECK="n"),
        mtl_ofi("verbs;ofi_rxm", FI_UNIVERSE_SIZE="4"),
        Stack(
            "btl/uct",
            ob1("", "uct", memory_domains="all", transports="rc_verbs,ud_verbs").mca,
            {"UCX_UD_ETH_DGID_CHECK": "n"},
        ),
    ],
    "memory": [
        ours("trident/uct", "uct", transports="posix,cma"),
        ours("trident/ofi", "ofi", provider_include="shm"),
        ob1("btl/sm", "vader"),  # the name that both series know
        pml_ucx(UCX_TLS="self,posix,cma"),
        ob1("btl/uct", "uct", memory_domains="posix", transports="posix"),
    ],
}

# The stock stacks over the library that a component uses. On verbs, all of them end in libibverbs.
SAME_LIBRARY = {
    "ofi": {"mtl/ofi", "btl/ofi"},
    "uct": {"pml/ucx", "btl/uct"},
    "openib": {stack.name for stack in WIRES["verbs"] if not stack.component},
}


def installed_components() -> dict[str, str]:
    pairs = (pair.split("=", 1) for pair in os.environ.get("TRIDENT_COMPONENTS", "").split())
    return {pair[0]: pair[-1] for pair in pairs}


def without_failover(stack: Stack) -> Stack:
    return replace(stack, name=f"{stack.name}:no-failover", mca={**stack.mca, f"btl_{stack.component}_failover": "0"})


def with_thread(stack: Stack) -> Stack:
    setting = f"btl_{stack.component or 'tcp'}_progress_thread"
    return replace(stack, name=f"{stack.name}:thread", mca={**stack.mca, setting: "1"})


def select_stacks(wire: str, wanted: str | None) -> list[Stack]:
    built = installed_components()
    usual = [s for s in WIRES[wire] if not s.component or s.component in built]
    variants = [without_failover(s) for s in usual if s.component]
    variants += [with_thread(s) for s in usual if s.component or s.name == "btl/tcp"]
    stacks = {s.name: s for s in usual + variants}
    names = [name.strip() for name in (wanted or "").split(",") if name.strip()]
    for name in names:
        if name not in stacks:
            sys.exit(f"trident-compare: no stack {name!r}; choose among {', '.join(stacks)}")
    return [stacks[name] for name in dict.fromkeys(names)] or usual


def with_trident_unused(stock: Stack, wire: str) -> Stack:
    """Trident's components open on the wire, but rank below every stock BTL."""
    built = installed_components()
    mca = dict(stock.mca)
    for stack in WIRES[wire]:
        if stack.component and stack.component in built:
            mca.update(stack.mca)
            mca[f"btl_{stack.component}_exclusivity"] = "1"
            mca["btl"] += f",{built[stack.component]}"
    return Stack(f"{stock.name}+unused", mca, twin=stock.name)


def unused_stacks(stacks: list[Stack], wire: str) -> list[Stack]:
    return [with_trident_unused(stack, wire) for stack in stacks if stack.name in ("btl/tcp", "btl/sm")]
