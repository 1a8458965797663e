# SPDX-License-Identifier: BSD-3-Clause
"""Trident on imitated hardware, beside another PML or Open MPI's own BTLs."""

import re
from functools import partial
from pathlib import Path

from runner.process import Skip, run

from .choice import allowed, named
from .fabrics import ofi_profile, uct_profile
from .report import sections

WITHDRAWN = "another PML carries the job"
UCX_ON_TCP = {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lan1"}
# In both, ob1 is a candidate, and so starts the BTLs.
PMLS = {
    "ucx": {"pml": "^cm", "pml_ob1_priority": 1, "pml_ucx_tls": "any", "pml_ucx_devices": "any"},
    "cm": {"pml": "^ucx", "pml_ob1_priority": 1, "mtl": "ofi", "mtl_ofi_provider_include": "tcp;ofi_rxm"},
}
TCP_ON_LAN1 = {"btl_tcp_if_include": "lan1"}


def require(build, log, component):
    framework = component.split(":")[0]
    listing = run(log, [Path(build.mpirun).with_name("ompi_info"), "--parsable"], {**build.env, f"OMPI_MCA_{framework}": ""})
    if f"mca:{component}:" not in listing.out:
        raise Skip(f"this Open MPI has no {component}")


def under(build, pml, transport, case, log, mca=None, **options):
    require(build, log, {"ucx": "pml:ucx", "cm": "mtl:ofi"}[pml])
    another_osc = {"osc": "^ucx"} if build.series < 5 else {"osc": "^monitoring", "osc_ucx_tls": "any", "osc_ucx_devices": "any"}
    mca = {**PMLS[pml], **TCP_ON_LAN1, "btl": allowed(build), **another_osc, **(mca or {})}
    transport = transport.but({**UCX_ON_TCP, "FI_TCP_IFACE": "lan1"}, verbose=1)
    return build.job(log, case, transport, 2, mca, network="direct", quiet=False, **options).err


def closes_its_devices(build, pml, transport, device, log):
    errors = under(build, pml, transport.but(report=1), "holds_no_device_under_another_pml", log)
    assert f"using {device}" in errors and WITHDRAWN in sections(errors)["Passed over"]


def named_without_osc_rdma(build, log):
    mca = {"btl": named(build, "uct"), "osc": "^rdma"}
    assert WITHDRAWN in under(build, "ucx", uct_profile(build, "mlx5"), "holds_no_device_under_another_pml", log, mca)


def others_then_serve_windows(build, log):
    assert WITHDRAWN in under(build, "ucx", uct_profile(build, "mlx5"), "a_window_does_without_us", log)


def stays_for_osc_rdma(build, log):
    transport = ofi_profile(build, "efa").but({"TEST_NO_MESSAGES": 1})
    assert WITHDRAWN not in under(build, "ucx", transport, "windows_without_our_messages", log, {"osc": "rdma"})


def stays_without_another_osc(build, log):
    """Debian's default. No other BTL reaches the peer."""
    transport = uct_profile(build, "mlx5").but({"TEST_NO_MESSAGES": 1})
    mca = {"osc": "^ucx,pt2pt", "btl": allowed(build) + ",tcp"}
    assert WITHDRAWN not in under(build, "cm", transport, "windows_without_our_messages", log, mca)


def mpi_t_does_not_cost_omni_path(build, log):
    transport = ofi_profile(build, "opx").but(verbose=1)
    mca = {**TCP_ON_LAN1, "btl": allowed(build)}
    assert "using hfi1_0" in build.job(log, "starts_mpi_t_first", transport, 2, mca, network="direct", quiet=False).err


def only_one_rank_stays(build, log):
    """The other has published an address, and closed the device behind it."""
    setting = f"OMPI_MCA_btl={named(build, 'uct')},tcp"
    prefix = ["sh", "-c", f'[ $OMPI_COMM_WORLD_RANK = 1 ] || export {setting}; exec "$@"', "sh"]
    errors = under(build, "ucx", uct_profile(build, "mlx5"), "a_window_does_without_us", log, prefix=prefix)
    assert set(re.findall(rf"rank (\d): .*{WITHDRAWN}", errors)) == {"1"} and "rank 0: using mlx5_0:1" in errors


def leaves_omni_path_to_the_mtl(build, log):
    errors = under(build, "cm", ofi_profile(build, "opx"), "holds_no_device_under_another_pml", log)
    assert "using hfi1_0" not in errors and "pml/cm may need the card's few contexts" in errors


def beside_stock_ofi(build, case, log, mca=None, **options):
    """Open MPI's btl/ofi takes the sockets provider for hardware."""
    require(build, log, "btl:ofi")
    stock = {"btl": named(build, "uct") + ",ofi,tcp", "btl_ofi_provider_include": "sockets", "btl_ofi_provider_exclude": "none"}
    transport = uct_profile(build, "mlx5").but({"FI_SOCKETS_IFACE": "lan1", "FI_SOCKETS_PE_WAITTIME": 0}, verbose=1)
    mca = {**stock, **TCP_ON_LAN1, **(mca or {})}
    return build.job(log, case, transport, 2, mca, network="direct", quiet=False, **options).err


def takes_windows_from_stock_ofi(build, log):
    assert "taking windows ahead of" in beside_stock_ofi(build, "windows_without_our_messages", log)


def require_stock_sends(build):
    if build.series >= 6:
        raise Skip("Open MPI 6.0's own ofi hangs as soon as it sends on the sockets provider, with or without Trident")


def the_users_list_stands(build, log):
    require_stock_sends(build)
    assert "taking windows" not in beside_stock_ofi(build, "a_window_does_without_us", log, {"osc_rdma_btls": "ofi"})


def stock_ofi_serves_a_host_without_us(build, log):
    require_stock_sends(build)
    prefix = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 0 ] || export OMPI_MCA_btl=self,ofi,tcp; exec "$@"', "sh"]
    assert "taking windows ahead of" in beside_stock_ofi(build, "a_window_does_without_us", log, prefix=prefix)


def cases(build):
    if not {"uct", "ofi"} <= set(build.names):
        return
    yield "rivals/ucx/closes_its_devices", partial(closes_its_devices, build, "ucx", ofi_profile(build, "efa"), "rdmap0s6")
    yield "rivals/cm/closes_its_devices", partial(closes_its_devices, build, "cm", uct_profile(build, "mlx5"), "mlx5_0:1")
    yield "rivals/cm/stays_without_another_osc", partial(stays_without_another_osc, build)
    yield "rivals/cm/mpi_t_does_not_cost_omni_path", partial(mpi_t_does_not_cost_omni_path, build)
    yield "rivals/cm/leaves_omni_path_to_the_mtl", partial(leaves_omni_path_to_the_mtl, build)
    for case in (named_without_osc_rdma, others_then_serve_windows, stays_for_osc_rdma, only_one_rank_stays):
        yield f"rivals/ucx/{case.__name__}", partial(case, build)
    # Elsewhere ours has the stock component's name, and hides it.
    for case in (takes_windows_from_stock_ofi, the_users_list_stands, stock_ofi_serves_a_host_without_us):
        if build.names["ofi"] != "ofi":
            yield f"rivals/stock/{case.__name__}", partial(case, build)
