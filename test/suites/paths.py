# SPDX-License-Identifier: BSD-3-Clause
"""The paths that a site allows, and those that work."""

import json
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from runner.build import SOURCE
from runner.process import Skip, can_isolate, run, unshare

from .choice import allowed
from .hosts import interfaces_used
from .settings import HEADLINE
from .shipping import open_mpi_options
from .transports import has_datagram_tcp, ofi, uct


def untuned(component):
    if component == "ofi":
        return ofi("").but(provider_include=None, domain_include=None)
    return uct("").but(transports=None, device_include=None)


def on_tcp(component):
    return ofi("tcp") if component == "ofi" else uct("tcp")


def told(errors):
    """The cause and the remedy of each of our messages."""
    return re.findall(rf"{HEADLINE}.*\n.*\n.*\n +Cause: +(.*)\n +Remedy: (.*)", errors)


def check_told(errors, cause, remedy):
    """Peers may add that they lost the rank, but nothing may point at the network."""
    messages = told(errors)
    assert any(re.search(cause, each[0]) and re.search(remedy, each[1]) for each in messages), "the cause was not named"
    assert not any("the network" in each[1] for each in messages), "the network was blamed"
    assert not re.search("Signal|check failed", errors)


# ---- btl_tcp_if_include and btl_tcp_if_exclude ----


def obeys_tcp_lists(build, component, site, own, expected, log):
    """Without the lists, the job would stripe over launch, lan1 and lan2."""
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, ".openmpi", "mca-params.conf")
        file.parent.mkdir()
        file.write_text(site.get("file", ""))
        mca = {f"btl_tcp_{key}": value for key, value in site.items() if key != "file"}
        transport = untuned(component).but(verbose=2, **own)
        result = build.job(log, "every_pair_exchanges", transport, mca=mca, wrapper=["env", f"HOME={home}"], network="rails", quiet=False, limit=30)
    assert interfaces_used(result, 0, 1) | interfaces_used(result, 1, 0) == expected


def tcp_lists_leave_nothing(build, component, log):
    transport = on_tcp(component).but(domain_include=None, device_include=None)
    errors = build.job(log, "one_barrier", transport, mca={"btl_tcp_if_include": "eth9"}, expect_success=False, limit=30).err
    check_told(errors, "btl_tcp_if_include or btl_tcp_if_exclude leaves", "_include")


def tcp_list_cases(build, component):
    own = "domain" if component == "ofi" else "device"
    for name, (site, params, expected) in {
        "include_name": ({"if_include": "lan2"}, {}, {"lan2"}),
        "include_subnet_in_a_file": ({"file": "btl_tcp_if_include = 10.2.128.0/15\n"}, {}, {"lan1"}),
        "exclude_prefix_and_subnet": ({"if_exclude": "lau,10.3.0.0/24"}, {f"{own}_exclude": "dead0"}, {"lan2"}),
        "own_include_wins": ({"if_include": "lan2"}, {f"{own}_include": "lan1"}, {"lan1"}),
    }.items():
        yield name, partial(obeys_tcp_lists, build, component, site, params, expected)
    yield "leave_nothing", partial(tcp_lists_leave_nothing, build, component)


# ---- Where btl/tcp is faster ----


def only_rxm():
    """Makes a newer libfabric offer what 1.17 does."""
    return {"FI_PROVIDER": "tcp;ofi_rxm"} if has_datagram_tcp() else {}


def on_rxm(build, log, case, selection, prefix=(), mca=None, network="direct"):
    transport = untuned("ofi").but(only_rxm())
    mca = {"btl": selection, "btl_tcp_if_include": "lan1", "osc": "rdma", **(mca or {})}
    mca = {key: value for key, value in mca.items() if value is not None}
    build.job(log, case, transport, mca=mca, prefix=prefix, network=network, limit=30)


def on_rank_1(*settings):
    exports = " ".join(f"OMPI_MCA_{setting}" for setting in settings)
    return ["sh", "-c", f'[ $OMPI_COMM_WORLD_RANK = 0 ] || export {exports}; exec "$@"', "sh"]


def info_recommends_btl_tcp(build, log):
    """The line that it prints leaves the messages to btl/tcp, and still gives windows."""
    if not can_isolate():
        raise Skip("this user may not make network namespaces")
    hosts = [*unshare("--net", "--uts", "--mount", "--propagation", "unchanged"), SOURCE / "contrib" / "bench" / "two-hosts", "direct"]
    found = run(log, [*hosts, build.tool("trident-info"), "--json"], {**build.env, **only_rxm()}, isolate=False).out
    words = json.loads(found)["command"].split()
    mca = dict(zip(words[2::3], words[3::3]))
    on_rxm(build, log, "only_the_window_is_ours", mca["btl"], mca=mca)


def rxm_has_short_queues(build, log):
    def peak_kib(env):
        result = build.job(log, "prints_its_peak_memory", ofi("tcp;ofi_rxm"), env=env, limit=30)
        return max(map(int, re.findall(r"peak (\d+) KiB", result.out)))

    assert peak_kib({"FI_OFI_RXM_MSG_RX_SIZE": 4096}) - peak_kib({}) > 32 * 1024


def rxm_cases(build):
    name = build.names["ofi"]
    others = [plain for plain in build.names if plain != "ofi"]
    unnamed, without_tcp = allowed(build, *others), allowed(build, *others) + ",tcp"
    for label, (case, selection, prefix) in {
        "yields_messages": ("only_the_window_is_ours", unnamed, ()),
        "one_rank_names_us": ("every_pair_exchanges", unnamed, on_rank_1(f"btl=self,tcp,{name}")),
        "one_rank_prefers_btl_tcp": ("only_the_window_is_ours", f"self,tcp,{name}", on_rank_1(f"btl_{name}_exclusivity=50")),
        "named": ("every_pair_exchanges", f"self,tcp,{name}", ()),
        "without_btl_tcp": ("every_pair_exchanges", without_tcp, ()),
    }.items():
        yield label, partial(on_rxm, build, case=case, selection=selection, prefix=prefix)
    # On Open MPI 5, btl/tcp itself waits for ever for the address of a rank that lacks it.
    if build.series < 5:
        prefix = on_rank_1(f"btl={without_tcp}")
        yield "one_rank_lacks_btl_tcp", partial(on_rxm, build, case="every_pair_exchanges", selection=unnamed, prefix=prefix)
    # btl/tcp would wait for ever on these.
    for label, other in (("a_network_is_dead", "dead0"), ("both_hold_an_address", "bridge0")):
        yield label, partial(on_rxm, build, case="every_pair_exchanges", selection=unnamed, mca={"btl_tcp_if_include": f"lan1,{other}"})
    one_lacks_it = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 0 ] || ip link delete dead0; exec "$@"', "sh"]
    yield "one_host_has_a_dead_network", partial(on_rxm, build, case="every_pair_exchanges", selection=unnamed, prefix=one_lacks_it,
                                                 mca={"btl_tcp_if_include": None, "btl_tcp_if_exclude": "lo,bridge0,dead1,launch"}, network="routed")  # fmt: skip
    yield "info_recommends_btl_tcp", partial(info_recommends_btl_tcp, build)
    # A newer ofi_rxm refuses the long queue that this case compares with.
    if not has_datagram_tcp():
        yield "has_short_queues", partial(rxm_has_short_queues, build)


# ---- Containers ----


def inside(*namespaces, setup=":"):
    return ["unshare", *namespaces, "sh", "-c", f'{setup} && exec "$@"', "sh"]


def with_dev_shm(size):
    return inside("--mount", "--propagation", "unchanged", setup=f"mount --make-private /dev/shm && mount -t tmpfs -o size={size} tmpfs /dev/shm")


def only_ranks_from(first, prefix):
    return ["sh", "-c", f'[ $OMPI_COMM_WORLD_RANK -ge {first} ] || shift {len(prefix)}; exec "$@"', "sh", *prefix]


NO_PTRACE = ["setpriv", "--bounding-set", "-sys_ptrace", "--inh-caps", "-sys_ptrace"]
CONTAINERS = {
    "user": inside("--map-root-user"),
    "pid": inside("--pid", "--fork"),
    "ipc": inside("--ipc"),
    "dev_shm": with_dev_shm("1g"),
    "uts": inside("--uts", setup="hostname container-$OMPI_COMM_WORLD_RANK"),
    "undumpable": [*NO_PTRACE, "env", "TEST_UNDUMPABLE=1"],
    "capabilities": NO_PTRACE,
    "small_dev_shm": with_dev_shm("1m"),
}
# Those across which shared memory is still used.
SHARES_MEMORY = {"ofi": {"ipc", "uts"}, "uct": {"dev_shm", "uts"}}


def can_make_user_namespaces():
    return subprocess.run(["unshare", "--map-root-user", "true"], capture_output=True).returncode == 0


def contained(build, transport, prefix, log, ranks=3, **options):
    """The last rank is in the container, so one way in may be open and the way back shut."""
    if not can_isolate():
        raise Skip("this user may not make namespaces")
    if "--map-root-user" in prefix and not can_make_user_namespaces():
        raise Skip("the kernel allows no user namespace here, as in any chroot")
    transport = transport.but(verbose=2, min_rdma_size=65536)
    prefix = only_ranks_from(ranks - 1, prefix)
    return build.job(log, "every_pair_exchanges", transport, ranks, prefix=prefix, quiet=False, limit=30, **options)


def takes_the_next_path(build, component, kind, log):
    result = contained(build, untuned(component), CONTAINERS[kind], log)
    memory = {"shm" if component == "ofi" else "memory"}
    assert interfaces_used(result, 0, 1) == memory
    expected = memory if kind in SHARES_MEMORY[component] else {"lo"}
    assert interfaces_used(result, 0, 2) == expected == interfaces_used(result, 2, 0)
    assert all(" btl " in line for line in result.err.splitlines()), "more than the verbose lines was printed"


def still_shares_memory(build, transport, kind, log):
    contained(build, transport, CONTAINERS[kind], log)


def names_what_separates(build, transport, kind, cause, remedy, log):
    check_told(contained(build, transport, CONTAINERS[kind], log, ranks=2, expect_success=False).err, cause, remedy)


def one_name_on_two_networks(build, component, log):
    prefix = inside("--uts", setup="hostname container")
    transport = untuned(component).but(verbose=2)
    result = build.job(log, "every_pair_exchanges", transport, mca={"btl_tcp_if_include": "lan1"}, prefix=prefix, network="direct", quiet=False, limit=30)
    assert interfaces_used(result, 0, 1) == {"lan1"}


def container_cases(build, component):
    for kind in CONTAINERS:
        yield kind, partial(takes_the_next_path, build, component, kind)
    yield "net", partial(one_name_on_two_networks, build, component)
    if component == "ofi":
        memory = ofi("shm")
        working = {"without_cma/user": memory.but({"FI_SHM_DISABLE_CMA": 1}), "without_cma/pid": memory.but({"FI_SHM_DISABLE_CMA": 1})}
        refused = {"pid": "different PID namespaces", "dev_shm": "different file systems at /dev/shm"}
    else:
        memory = uct("posix,cma")
        by_name = memory.but({"UCX_POSIX_USE_PROC_LINK": "n"})
        working = {"by_name/user": by_name, "by_name/pid": by_name, "sysv/undumpable": uct("sysv,cma")}
        refused = {"user": "different user namespaces", "ipc": "different IPC namespaces", "undumpable": "not dumpable"}
    for name, transport in working.items():
        yield name, partial(still_shares_memory, build, transport, name.split("/")[1])
    for kind, cause in refused.items():
        yield f"no_other_path/{kind}", partial(names_what_separates, build, memory, kind, cause, "share that")
    yield "no_other_path/small_dev_shm", partial(names_what_separates, build, memory, "small_dev_shm", "/dev/shm has", "larger")


# ---- Shortages, and MPI_Abort ----


def descriptors_run_out(build, transport, rank, log):
    env = {"TEST_SHORT_RANK": rank}
    errors = build.job(log, "descriptors_run_out", transport, env=env, expect_success=False, limit=30).err
    check_told(errors, f"rank {rank} .*run out of file descriptors", "ulimit -n")


def address_space_runs_out(build, transport, rank, log, case="address_space_runs_out", ranks=2):
    # malloc would fall back on another thread's arena, whose address space is reserved already.
    env = {"TEST_SHORT_RANK": rank, "MALLOC_ARENA_MAX": 1}
    errors = build.job(log, case, transport, ranks, env=env, expect_success=False, limit=30).err
    check_told(errors, f"rank {rank} .*of address space left", "ulimit -v")
    assert errors.count("\n") < 100, "the output was flooded"


def most_ranks_decline(build, transport, log):
    """PMIx would keep the first two waiting for 8 s for each of the others' addresses."""
    name = build.names[transport.component]
    prefix = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK -lt 2 ] || export "$0"; exec "$@"', f"OMPI_MCA_btl_{name}_port_min=none"]
    mca = {"btl": f"self,tcp,{name}", "btl_tcp_if_include": "lo"}
    errors = build.job(log, "two_ranks_use_us_and_the_others_decline", transport, 8, mca, prefix=prefix, quiet=False, limit=30).err
    check_told(errors, "port_min", "")


def a_peer_aborts(build, transport, log, env=None):
    result = build.job(log, "a_peer_aborts", transport, env=env, expect_success=False, limit=30)
    assert result.status == 42 and not told(result.err) and "An error occurred" not in result.err


def no_rank_finalizes_before_an_abort(build, transport, log):
    """Otherwise mpirun would now and then crash or hang in any case that ends a job."""
    result = build.job(log, "a_rank_aborts_after_its_peer_is_done", transport, expect_success=False, limit=30)
    assert result.status == 42 and "in MPI_Finalize" not in result.out


def shortage_cases(build, component):
    for transport in (on_tcp(component), ofi("shm") if component == "ofi" else uct("posix,cma")):
        for rank, role in enumerate(("connecting", "accepting")):
            # libfabric's plain tcp needs no large pool, and its shm crashes by itself.
            if component == "uct":
                yield f"{transport.label}/address_space/{role}", partial(address_space_runs_out, build, transport, rank)
            # There libfabric 1.17's shm crashes by itself.
            if transport.label == "ofi:shm" and role == "accepting" and not has_datagram_tcp():
                continue
            yield f"{transport.label}/descriptors/{role}", partial(descriptors_run_out, build, transport, rank)
        yield f"{transport.label}/abort", partial(a_peer_aborts, build, transport)
    # Without failover, the survivor explains the lost connection before the launcher ends it.
    yield f"{component}/abort_with_little_address_space", partial(a_peer_aborts, build, on_tcp(component).but(failover=0), env={"TEST_SPARE_MIB": 24})
    yield f"{component}/abort_after_the_peer_is_done", partial(no_rank_finalizes_before_an_abort, build, on_tcp(component))
    yield f"{component}/most_ranks_decline", partial(most_ranks_decline, build, on_tcp(component))
    if component == "ofi":
        for rank, role in enumerate(("connecting", "accepting")):
            yield f"ofi:tcp;ofi_rxm/address_space/{role}", partial(address_space_runs_out, build, ofi("tcp;ofi_rxm"), rank)
        receiving = {"case": "address_space_runs_out_while_receiving", "ranks": 3}
        yield "ofi:tcp;ofi_rxm/address_space/receiving", partial(address_space_runs_out, build, ofi("tcp;ofi_rxm"), 0, **receiving)
        for transport in (ofi("tcp;ofi_rxm"), ofi("shm")):
            yield f"{transport.label}/handled_malloc_failure", partial(build.job, case="a_handled_malloc_failure_precedes_each_send", transport=transport, limit=30)


# ---- Linking and loading ----


def shared_object(build, log, path, soname, source="", libraries=()):
    compiler = [build.tool("cc"), "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", path]
    Path(f"{path}.c").write_text(source)
    run(log, [*compiler, f"{path}.c", "-Wl,--no-as-needed", *libraries], build.env)


def prefix_holds_another_open_mpi(build, log):
    """The component is linked again from this build's objects, with the flags of a new configure."""
    with tempfile.TemporaryDirectory() as scratch:
        prefix, tree = Path(scratch, "prefix"), Path(scratch, "build")
        for directory in (prefix / "include", prefix / "lib", tree):
            directory.mkdir(parents=True)
        for name in ("open-pal", "event_core", "hwloc", "pmix"):
            shared_object(build, log, prefix / "lib" / f"lib{name}.so", f"lib{name}.so.foreign")
        shared_object(build, log, prefix / "lib" / "libfabric.so", "libfabric.so.wanted", "void fi_open(void) {}")
        options = [*open_mpi_options(build, log), f"--with-ofi={prefix}", "--without-ucx", "--without-verbs"]
        run(log, [SOURCE / "configure", "--disable-dependency-tracking", *options], build.env, limit=240, cwd=tree)
        (tree / ".libs").mkdir()
        for name in ("libcore", "libbtl_ofi"):
            shutil.copy(build.directory / f"{name}.la", tree)
            shutil.copy(build.directory / ".libs" / f"{name}.a", tree / ".libs")
        make = ["make", "-o", "Makefile", "-o", "libcore.la", "-o", "libbtl_ofi.la", "LDFLAGS=-Wl,--no-as-needed", "libtrident_ofi.la"]
        run(log, make, build.env, cwd=tree)
        needed = run(log, [build.tool("readelf"), "-d", tree / ".libs" / "libtrident_ofi.so"], build.env).out
    assert "libfabric.so.wanted" in needed and "libopen-pal" in needed and "foreign" not in needed


def info_loads_what_a_job_loads(build, log):
    """A PML brings a libfabric that lacks our calls, and a process has only one of that name."""
    with tempfile.TemporaryDirectory() as scratch:
        shared_object(build, log, Path(scratch, "libfabric.so"), "libfabric.so.1")
        Path(scratch, "libfabric.so.1").symlink_to("libfabric.so")
        # These are the fields of mca_base_component_t, up to its name.
        component = """struct {
            int mca[3]; char project[16]; int project_version[3]; char type[32]; int type_version[3]; char name[64]; char rest[256];
        } mca_pml_other_component = {{2, 1, 0}, "ompi", {4, 1, 0}, "pml", {2, 0, 0}, "other"};"""
        libraries = [f"-L{scratch}", f"-Wl,-rpath,{scratch}", "-lfabric"]
        shared_object(build, log, Path(scratch, "mca_pml_other.so"), "mca_pml_other.so", component, libraries)
        path = "OMPI_MCA_mca_base_component_path"
        env = {**build.env, path: f"{build.env[path].split(':USER')[0]}:{scratch}"}
        found = json.loads(run(log, [build.tool("trident-info"), "--json"], env, expect_success=None).out)
    (component,) = [each for each in found["components"] if each["component"] == "ofi"]
    assert not component["used"] and "undefined symbol: fi_" in component["unused"][0]["cause"]


def with_another_core(build, log, directory, version):
    """Makes a libopen-pal that has another release's core, and takes all else from the real one."""
    source = "void abort(void); void tri_component_init(void) { abort(); } void tri_candidate_pass_over(void) { abort(); }"
    if version:
        source += f'const char *tri_version(void) {{ return "{version}"; }}'
    needed = run(log, ["ldd", build.tool("trident-info")], build.env).out
    soname, real = re.search(r"(libopen-pal\S+) => (\S+)", needed).groups()
    rest = directory / "librest.so"
    shared_object(build, log, rest, rest)
    shared_object(build, log, directory / soname, soname, source, [rest])
    rest.unlink()
    rest.symlink_to(real)
    return {"LD_LIBRARY_PATH": ":".join(filter(None, (str(directory), build.env.get("LD_LIBRARY_PATH"))))}


def another_trident_is_inside(build, version, log):
    """That core would get our transports' calls."""
    with tempfile.TemporaryDirectory() as scratch:
        env = with_another_core(build, log, Path(scratch), version)
        job = [build.program("mpi-tests"), "carried_by_another"]
        errors = build.launch(log, job, 1, {"pml": "ob1", "btl": "self,vader,triofi"}, env, expect_success=None).err
        info = run(log, [build.tool("trident-info")], {**build.env, **env}, expect_success=False).out
    assert "Aborted" not in errors and "mpirun " not in info
    for text in (errors, " ".join(info.split())):
        assert "has another release of Trident inside it" in text and "contrib/in-tree" in text


def cases(build):
    if "ofi" in build.names and not build.in_tree:
        for version in (None, "99.0.0"):
            yield f"paths/linking/another_trident_is_inside/{version or 'unnumbered'}", partial(another_trident_is_inside, build, version)
        yield "paths/linking/prefix_holds_another_open_mpi", partial(prefix_holds_another_open_mpi, build)
        # From 5.0 on, libopen-pal itself brings libfabric.
        if build.series < 5:
            yield "paths/linking/info_loads_what_a_job_loads", partial(info_loads_what_a_job_loads, build)
    for component in sorted({"ofi", "uct"} & set(build.names)):
        for name, case in tcp_list_cases(build, component):
            yield f"paths/tcp_lists/{component}/{name}", case
        for name, case in container_cases(build, component):
            yield f"paths/containers/{component}/{name}", case
        for name, case in shortage_cases(build, component):
            yield f"paths/shortages/{name}", case
    if "ofi" in build.names:
        for name, case in rxm_cases(build):
            yield f"paths/rxm/{name}", case
