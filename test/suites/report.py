# SPDX-License-Identifier: BSD-3-Clause
"""The report at finalize, and require_rdma."""

import contextlib
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

from .choice import named
from .hosts import on_every_interface
from .openib import in_guest
from .settings import HEADLINE
from .transports import in_lab, ofi, uct

TITLE = "Trident's report on"


def sections(errors):
    """The one report, as its title and the lines under each heading."""
    assert errors.count(TITLE) == 1
    title, *lines = errors[errors.index(TITLE) :].splitlines()
    found = {"title": title}
    for line in lines:
        if re.match(r"  \S", line):
            heading, _, rest = line.strip().partition(":")
            found[heading] = rest.strip()
        elif line.startswith("    "):
            found[heading] += line.strip() + "\n"
    return found


def report_of(build, log, case, transport, ranks=2, **options):
    return sections(build.job(log, case, transport.but(report=1), ranks, quiet=False, **options).err)


def names_each_path(build, log):
    untuned = on_every_interface(ofi("")).but(provider_include=None)
    name = build.names["ofi"]
    report = report_of(build, log, "collectives", untuned, 4, network="direct")
    assert report["title"].endswith("4 ranks on 2 hosts")
    assert re.fullmatch(rf"all hosts: {name}, tcp\S* on lan1 \(TCP\)\n", report["Between hosts"])
    assert report["Within a host"] == f"all hosts: {name}, shm on shm (shared memory)\n"
    assert re.search(rf"{name}, launch: btl_{name}_domain_exclude leaves it out", report["Passed over"])
    assert "on dead0 (TCP): open, but" in report["Passed over"] and "on lan1" not in report["Passed over"]
    assert report["Connections"] == "12 made, 0 failed"


def counts_coalescing(build, log):
    messages = report_of(build, log, "ordering", ofi("tcp"), env={"TEST_MESSAGES": 4000})["Messages"]
    sent, packets, ratio = re.fullmatch(r"(\d+) in (\d+) packets, .*; (.*) a packet", messages).groups()
    assert int(sent) >= 4000 and ratio == f"{int(sent) / int(packets):.1f}"


def gives_no_ratio_for_rma(build, log):
    transport = on_every_interface(uct("tcp")).but({"TEST_DEVICE_DOES": "puts", "TEST_ROUNDS": 4, "TEST_BLOCKS": 3})
    messages = report_of(build, log, "contended_atomics", transport, 4, network="direct")["Messages"]
    assert messages.endswith("; most packets carried RMA or acknowledgements")


def counts_rails_and_sizes(build, transport, log):
    report = report_of(build, log, "sizes_at_the_edges_of_their_classes", on_every_interface(transport), network="rails")
    counts = re.findall(r"(?:up to|over) +(.*): +(\d+)", report["MPI messages by size"])
    assert [each for each in counts if each[0] != "8 B"] == [
        ("64 B", "1"), ("512 B", "2"), ("4.0 KiB", "7"), ("32.0 KiB", "5"), ("2.0 MiB", "6"), ("16.0 MiB", "7"),
    ]  # fmt: skip
    rails = dict(re.findall(r" on (\w+): (\S+) MiB", report["Bytes on each rail"]))
    assert set(rails) == {"lan1", "lan2"} and 113.6 < sum(map(float, rails.values())) < 115


def on_host_b(setting):
    return ["sh", "-c", f'[ $OMPI_COMM_WORLD_RANK -lt 2 ] || export TEST_NEAR=other OMPI_MCA_{setting}; exec "$@"', "sh"]


def with_btl_tcp(build, log, setting, **params):
    name = build.names["ofi"]
    mca = {"btl": f"self,tcp,{name}", "btl_tcp_if_include": "lan1"}
    env = {"TEST_NEAR": name, "TEST_FAR": "other"}
    transport = on_every_interface(ofi("tcp"), **params)
    return report_of(build, log, "one_component_carries_each_peer", transport, 4, mca=mca, env=env, prefix=on_host_b(setting), network="direct")


def shows_a_fallback(build, log):
    report = with_btl_tcp(build, log, f"btl_{build.names['ofi']}_provider_include=efa")
    assert report["Between hosts"] == "host-a: another BTL, where Trident found no path\nhost-b: nothing through Trident\n"
    assert re.search(r'host-b: .*provider_include is "efa"', report["Passed over"])


def outlasts_ranks_without_trident(build, log):
    assert "(2 more gave no account in time)" in with_btl_tcp(build, log, "btl=self,tcp", drain_timeout=1000)["title"]


def comes_once_a_session(build, log):
    errors = build.job(log, "sessions", ofi("tcp").but(report=1), quiet=False).err
    assert errors.count(TITLE) == errors.count(f"{TITLE} 2 ranks on 1 host\n") > 1


def comes_without_any_device(build, log):
    mca = {"btl": f"self,vader,{build.names['ofi']}"}
    report = report_of(build, log, "carried_by_another", ofi("efa"), mca=mca)
    assert report["Within a host"].endswith(": nothing through Trident\n") and '"efa"' in report["Passed over"]
    assert report["Messages"].startswith("0 in 0 packets") and "a packet" not in report["Messages"]


def ends_at_once(build, log, transport, mca, phrases, **options):
    result = build.job(log, "one_barrier", transport, mca=mca, expect_success=False, **options)
    assert "rank passed" not in result.out and "Signal" not in result.err
    for phrase in phrases:
        assert phrase in result.err, phrase


def refuses_tcp(build, transport, parameter, log):
    mca = {"btl": f"self,tcp,{build.names[transport.component]}", "btl_tcp_if_include": "lo", parameter: "Yes"}
    ends_at_once(build, log, transport, mca, ["runs on the kernel's sockets", "has an RDMA device"])


def holds_under_ulfm(build, log):
    """Under ULFM the launcher ends no job on request."""
    mca = {**build.mca_for(ofi("tcp").but(require_rdma=1)), "btl": f"self,tcp,{build.names['ofi']}", "btl_tcp_if_include": "lo"}
    command = ["--with-ft", "ulfm", build.program("mpi-tests"), "carried_by_another"]
    result = build.launch(log, command, 2, mca, limit=60, expect_success=False)
    assert "rank passed" not in result.out and "has an RDMA device" in result.err and "Signal" not in result.err


def a_missing_library_is_no_way_round(build, log):
    """Without require_rdma the job takes btl/tcp, and nothing is said."""
    variable = "OMPI_MCA_mca_base_component_path"
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(shutil.copytree(build.plugins.parent, Path(directory) / "trident"))
        library = copy / "libtrident_ofi.so"
        library.write_bytes(library.read_bytes().replace(b"libfabric.so", b"libabsent.so"))
        others = {"openib", "uct", "ofi", *build.names.values()} - {build.names["ofi"]}
        env = {variable: build.env[variable].replace(str(build.plugins), str(copy / "mca"))}
        mca = {"pml": "ob1", "btl": "^" + ",".join(sorted(others))}
        job = partial(build.launch, log, [build.program("mpi-tests"), "carried_by_another"], 2, launcher_env=env)
        result = job(mca)
        assert result.out.count("rank passed") == 2 and HEADLINE not in result.err
        errors = job({**mca, "btl_ofi_require_rdma": 1}, expect_success=False).err
    assert "libabsent.so" in errors and "require_rdma is set" in errors


def off_means_off(build, log):
    build.job(log, "one_barrier", ofi("tcp").but(require_rdma="Off", report="no"), mca={"btl_openib_require_rdma": 0})


def cases(build):
    if "ofi" in build.names:
        sessions = (comes_once_a_session,) if build.series >= 5 else ()
        for case in (names_each_path, counts_coalescing, shows_a_fallback, outlasts_ranks_without_trident, comes_without_any_device, *sessions):
            yield f"report/{case.__name__}", partial(case, build)
        yield "report/counts_rails_and_sizes/ofi", partial(counts_rails_and_sizes, build, ofi("tcp"))
        yield "require_rdma/off_means_off", partial(off_means_off, build)
        yield "require_rdma/missing_library", partial(a_missing_library_is_no_way_round, build)
        yield "require_rdma/ofi", partial(refuses_tcp, build, ofi("tcp"), "btl_ofi_require_rdma")
        yield "require_rdma/set_for_another", partial(refuses_tcp, build, ofi("tcp"), "btl_openib_require_rdma")
        if build.series >= 5:
            yield "require_rdma/ulfm", partial(holds_under_ulfm, build)
    if "uct" in build.names:
        yield "report/gives_no_ratio_for_rma", partial(gives_no_ratio_for_rma, build)
        yield "report/counts_rails_and_sizes/uct", partial(counts_rails_and_sizes, build, uct("tcp"))
        yield "require_rdma/uct", partial(refuses_tcp, build, uct("tcp"), f"btl_{build.names['uct']}_require_rdma")


def all_with_tcp(build):
    return {"btl": named(build, "openib", "uct", "ofi") + ",tcp", "btl_tcp_if_include": "lan0"}


def on_rdma(build, transport, log):
    result = build.job(log, "one_barrier", transport.but(report=1), mca=all_with_tcp(build), quiet=False)
    report = sections(result.err)
    assert report["Between hosts"] == f"all hosts: {build.names['openib']}, RoCE on rxe1:1 (RDMA)\n"
    assert "rc_verbs on rxe1:1 (RDMA): open, but" in report["Passed over"] and "require_rdma is set" in report["Passed over"]
    assert HEADLINE not in result.err


@contextlib.contextmanager
def changed(log, transport, change, undo):
    in_guest(log, transport, 2, change)
    try:
        yield
    finally:
        in_guest(log, transport, 2, undo)


def one_guest_has_no_device(build, transport, log):
    restore = "rdma link add rxe1 type rxe netdev lan1; chmod 666 /dev/infiniband/*"
    with changed(log, transport, "rdma link delete rxe1", restore):
        ends_at_once(build, log, transport, all_with_tcp(build), ["Host:   guest2", "this host has no RDMA device", "require_rdma is set"])


def windows_alone_do_not_count(build, transport, log):
    mca = {**all_with_tcp(build), "btl": named(build, "openib") + ",tcp"}
    ends_at_once(build, log, transport.but(flags="put,get"), mca, ["has an RDMA device for messages"])


def devices_do_not_meet(build, transport, log):
    """Each guest has RDMA, but through a component that the other lacks."""
    split = f'[ $OMPI_COMM_WORLD_RANK = 0 ] || export OMPI_MCA_btl={named(build, "uct")},tcp; exec "$@"'
    mca = {**all_with_tcp(build), "btl": named(build, "openib") + ",tcp"}
    ends_at_once(build, log, transport, mca, ["no RDMA path leads to host guest"], prefix=["sh", "-c", split, "sh"])


def lab_cases(build):
    if {"openib", "uct", "ofi"} <= set(build.names):
        transport = in_lab("openib", "rxe", spread=True).but({"FI_UNIVERSE_SIZE": 8}, require_rdma=1)
        for case in (on_rdma, windows_alone_do_not_count, devices_do_not_meet, one_guest_has_no_device):
            yield f"lab/require_rdma/{case.__name__}", partial(case, build, transport)
