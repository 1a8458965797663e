# SPDX-License-Identifier: BSD-3-Clause
"""btl_ofi and btl_uct, with no setting, on imitations of the hardware that their libraries drive.

test/ofi/profiles.c and test/uct/profile.c hold the profiles and their sources.
"""

import re
import subprocess
from functools import partial

from runner.build import Transport

from .choice import allowed, named
from .settings import HEADLINE
from .transports import in_lab

# What `verbose` must show between hosts.
PROVIDERS = {
    "efa": "rdmap0s6-rdm (provider efa, fabric efa)",
    "cxi": "cxi0 (provider cxi, fabric cxi)",
    "opx": "hfi1_0 (provider opx, fabric OPX)",
    "psm3": "(provider psm3, fabric RoCE-10.8.0.0/24)",
    "verbs": "mlx5_0 (provider verbs;ofi_rxm",
}
NATIVE = ("efa", "cxi", "opx")

# A profile, the peers that each rank stands for, and the transport. DC wins above 60 peers.
UCT_CARDS = {
    "rc_mlx5": ("mlx5", 1),
    "dc_mlx5": ("mlx5", 32),
    "srd": ("srd", 1),
}
QUICK_SET = {"sizes": 2, "ordering": 2, "collectives": 4, "windows": 4, "a_flushed_put_is_in_place": 2}
SHORT = {"TEST_LARGEST": 4 << 20, "TEST_MESSAGES": 8000, "TEST_SWEEP_STEP": 8, "TEST_ROUNDS": 1, "TEST_BLOCKS": 10}


def ofi_profile(build, name):
    env = {"LD_PRELOAD": build.shim("ofi-profile"), "TEST_OFI_PROFILE": name, "TEST_DEVICE_DOES": "puts,gets,atomics"}
    return Transport(f"ofi:{name}", "ofi", env={**SHORT, **env})


def uct_profile(build, name, peers_per_rank=1):
    env = {"LD_PRELOAD": build.shim("uct-profile"), "TEST_UCT_PROFILE": name, "TEST_PEERS_PER_RANK": peers_per_rank}
    return Transport(f"uct:{name}", "uct", env={**SHORT, **env, "TEST_DEVICE_DOES": "puts,gets"})


def devices_between(errors, rank, peer):
    return set(re.findall(rf"rank {rank}: connected to rank {peer} over (.*)", errors))


def carries(build, transport, device, case, ranks, log, mca=None):
    """Across two hosts. The first rank reaches the last by `device` alone."""
    errors = build.job(log, case, transport.but(verbose=2), ranks, mca, network="direct", quiet=False).err
    used = devices_between(errors, 0, ranks - 1) | devices_between(errors, 0, ranks // 2)
    assert used and all(device in each for each in used) and HEADLINE not in errors


def is_preferred(build, transport, device, other, log):
    """The other component also has an RDMA path, and no parameter names either."""
    env = {**other.env, **transport.env, "LD_PRELOAD": f"{transport.env['LD_PRELOAD']}:{other.env['LD_PRELOAD']}"}
    for case in ("alignment", "a_flushed_put_is_in_place"):
        carries(build, transport.but(env), device, case, 2, log, {"btl": allowed(build), "osc": "rdma"})


def sockets_are_not_rdma(build, name, log):
    transport = ofi_profile(build, name)
    carries(build, transport.but(domain_exclude="launch"), "(provider tcp", "alignment", 2, log)
    errors = build.job(log, "one_barrier", transport.but(provider_include="psm3", require_rdma=1), expect_success=False).err
    assert "runs on the kernel's sockets" in errors


def an_event_is_reported(build, log):
    transport = ofi_profile(build, "efa").but({"TEST_OFI_EVENT": 1})
    errors = build.job(log, "ordering", transport, network="direct", expect_success=False).err
    assert HEADLINE in errors and "the handshake could not be posted" in errors and "profile:" not in errors


def direct(build, program, case, env, log):
    build.execute(log, Transport("", "").place, [build.program(program), case], {**build.env, **env}, 120)


def ofi_cases(build):
    for name, device in PROVIDERS.items():
        transport = ofi_profile(build, name)
        for case, ranks in QUICK_SET.items():
            yield f"ofi:{name}/{case}", partial(carries, build, transport, device, case, ranks)
        eager = transport.but({"TEST_LARGE_EAGER": 12000})
        yield f"ofi:{name}/a_sleeping_receiver", partial(carries, build, eager, device, "a_mebibyte_completes_while_its_receiver_sleeps", 2)
        env = {"LD_PRELOAD": transport.env["LD_PRELOAD"], "TEST_OFI_PROFILE": name, "TEST_PROVIDER": name}
        for case in ("random_traffic", "a_run_of_puts_may_end_in_a_large_one"):
            yield f"ofi:{name}/direct/{case}", partial(direct, build, "ofi-tests", case, env)
    efa = ofi_profile(build, "efa")
    plain = efa.but(disable_multi_recv=1, software_atomics=1)
    yield "ofi:efa/without_efa_direct", partial(carries, build, plain, PROVIDERS["efa"], "alignment", 2)
    yield "ofi:efa/an_event_is_reported", partial(an_event_is_reported, build)
    cxi = ofi_profile(build, "cxi")
    yield "ofi:cxi/a_receiver_registers_nothing", partial(carries, build, cxi, PROVIDERS["cxi"], "a_get_registers_only_its_source", 2)
    by_put = ofi_profile(build, "verbs").but({"TEST_COUNTER": "puts"}, flags="send,put", min_rdma_size=1)
    yield "ofi:verbs/messages_by_put", partial(carries, build, by_put, PROVIDERS["verbs"], "large_messages_by_the_expected_protocol", 2)
    for name in ("psm3_sockets", "psm3_multirail_sockets"):
        yield f"ofi:{name}/is_not_rdma", partial(sockets_are_not_rdma, build, name)


def real_psm3_cases(build):
    """It runs over sockets with no card, but few distributions build it."""
    if "psm3:" not in subprocess.run(["fi_info", "-l"], capture_output=True, text=True).stdout:
        return
    untuned = Transport("ofi:psm3", "ofi", {"domain_include": "lan1"}, {**SHORT, "TEST_DEVICE_DOES": "none"})
    for case, ranks in {**QUICK_SET, "buffers_unmapped_after_one_send": 2}.items():
        yield f"real_psm3/{case}", partial(carries, build, untuned.but(provider_include="psm3"), "lan1 (provider psm3", case, ranks)
    yield "real_psm3/yields_to_tcp", partial(carries, build, untuned, "(provider tcp", "alignment", 2)


def xpmem_keeps_the_fast_boxes(build, log):
    errors = build.job(log, "one_barrier", uct_profile(build, "xpmem").but(verbose=1), quiet=False).err
    assert "using memory (transports posix and xpmem)" in errors


def uct_cases(build):
    for name, (profile, peers) in UCT_CARDS.items():
        transport = uct_profile(build, profile, peers)
        for case, ranks in QUICK_SET.items():
            yield f"uct:{name}/{case}", partial(carries, build, transport, f"(transport {name},", case, ranks)
    without_put = uct_profile(build, "mlx5_without_dc_put", 32)
    yield "uct:rc_mlx5/where_dc_lacks_put", partial(carries, build, without_put, "(transport rc_mlx5,", "alignment", 2)
    env = {"LD_PRELOAD": build.shim("uct-profile"), "TEST_UCT_PROFILE": "mlx5"}
    yield "uct:dc_mlx5/direct/wins_by_scale", partial(direct, build, "uct-tests", "profile_dc_wins_in_a_large_job", env)
    xpmem = uct_profile(build, "xpmem").but({"TEST_COALESCES": 0}, min_rdma_size=1)
    for case, ranks in QUICK_SET.items():
        yield f"uct:xpmem/{case}", partial(build.job, case=case, transport=xpmem, ranks=ranks)
    yield "uct:xpmem/keeps_the_fast_boxes", partial(xpmem_keeps_the_fast_boxes, build)


def choice_cases(build):
    srd = uct_profile(build, "srd")
    for name in NATIVE:
        yield f"choice/{name}_over_uct", partial(is_preferred, build, ofi_profile(build, name), PROVIDERS[name], srd)
    mlx5 = uct_profile(build, "mlx5")
    yield "choice/uct_over_psm3", partial(is_preferred, build, mlx5, "(transport rc_mlx5,", ofi_profile(build, "psm3"))


def cases(build):
    groups = [({"ofi"}, ofi_cases), ({"ofi"}, real_psm3_cases), ({"uct"}, uct_cases), ({"ofi", "uct"}, choice_cases)]
    for components, group in groups:
        for name, case in group(build) if components <= set(build.names) else ():
            yield f"fabrics/{name}", case


def beats_openib(build, log):
    """openib has a real Soft-RoCE device, as it has hfi1's verbs beside opx."""
    env = {**ofi_profile(build, "opx").env, "TEST_LARGEST": 1 << 20}
    transport = in_lab("ofi", "rxe", spread=True).but(env, verbose=2)
    errors = build.job(log, "one_barrier", transport, mca={"btl": named(build, "openib", "ofi")}, quiet=False).err
    assert all(PROVIDERS["opx"] in each for each in devices_between(errors, 0, 1) or {""})


def lab_cases(build):
    if {"openib", "ofi"} <= set(build.names):
        yield "lab/fabrics/choice/opx_over_openib", partial(beats_openib, build)
