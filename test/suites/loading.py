# SPDX-License-Identifier: BSD-3-Clause
"""What loading Trident changes in a job that did not ask for it."""

import re
from functools import partial
from pathlib import Path

from runner.process import Skip, can_isolate, run

from .choice import allowed
from .report import sections
from .transports import has_datagram_tcp, ofi, uct

PLUGIN_PATH = "OMPI_MCA_mca_base_component_path"
OWN_VARIABLES = {"TEST_OWN_CHANGED": "by the program", "TEST_OWN_REMOVED": 1}


def without_trident(build):
    return {PLUGIN_PATH: build.env[PLUGIN_PATH].split(":", 1)[1]}


def unnamed(build, **mca):
    """The site's own list may exclude our components, which would prove nothing."""
    return {"btl": allowed(build), **mca}


def lines_of(result, first_word):
    """After a warning of its own, Open MPI 5 may write a zero byte to standard output."""
    return re.findall(rf"^\0?{first_word} (.*)$", result.out, re.MULTILINE)


def run_case(build, log, case, mca, ranks=2, **options):
    result = build.launch(log, [build.program("mpi-tests"), case], ranks, mca, limit=60, **options)
    assert result.out.count("rank passed") == ranks
    return result


def loads_no_transport(build, mca, ranks, log, **options):
    """Open MPI 5 links UCX and libfabric itself, so a job without Trident is the measure."""
    job = partial(run_case, build, log, "lists_its_libraries", unnamed(build, **mca), ranks, **options)
    ours, stock = job(), job(launcher_env=without_trident(build))
    added = set(lines_of(ours, "mapped")) - set(lines_of(stock, "mapped"))
    assert "libmca_common_trident.so" in added
    loaders = {f"mca_btl_{name}.so" for plain, first in build.names.items() for name in (first, f"tri{plain}")}
    assert added <= {"libmca_common_trident.so", *loaders}, added
    assert lines_of(ours, "carrier") == ["other"] and ours.err == stock.err


def a_singleton(build, log):
    """Open MPI 4.1 starts a launcher of its own for it, unless it is told not to."""
    env = {**build.env, "OMPI_MCA_btl": allowed(build), "OMPI_MCA_ess_singleton_isolated": "1"}
    mapped = lines_of(run(log, [build.program("mpi-tests"), "lists_its_libraries"], env), "mapped")
    assert "libmca_common_trident.so" in mapped and not any(name.startswith("libtrident") for name in mapped), mapped


def another_pml(build, log):
    # From 6.0 the BTLs start under any PML, so windows would need us unless osc/rdma is left out.
    mca = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "osc": "^ucx,rdma" if build.series >= 6 else "^ucx"}
    if "pml:ucx" not in run(log, [Path(build.mpirun).with_name("ompi_info"), "--parsable"], {**build.env, "OMPI_MCA_pml": ""}).out:
        raise Skip("this Open MPI has no pml/ucx")
    loads_no_transport(build, mca, 2, log, network="direct", env={"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lan1"})


def loads_its_transports(build, mca, carries, log):
    result = run_case(build, log, "lists_its_libraries", unnamed(build, **mca))
    assert {f"libtrident_{plain}.so" for plain in build.names} <= set(lines_of(result, "mapped"))
    assert (lines_of(result, "carrier")[0] in build.names.values()) == carries


def the_report_says_why(build, log):
    result = run_case(build, log, "lists_its_libraries", unnamed(build, btl_ofi_report=1))
    assert not any(name.startswith("libtrident") for name in lines_of(result, "mapped"))
    assert sections(result.err)["Passed over"].count("the allocation is one host") == len(build.names)


def a_bad_setting_is_still_told(build, log):
    errors = run_case(build, log, "lists_its_libraries", unnamed(build, **{f"btl_{build.names['ofi']}_mode": 7})).err
    assert errors.count("has the invalid value") == 1


def alone_on_host_a(build, log, case, hosts, env):
    if not can_isolate():
        raise Skip("this user may not make network namespaces")
    mca = unnamed(build, mpi_yield_when_idle=1, btl_tcp_if_include="lan1", pml="ob1")
    mca[f"btl_{build.names['ofi']}_verbose"] = 1
    launcher = [build.mpirun, "-np", 1, "--bind-to", "none", *(word for pair in mca.items() for word in ("--mca", *pair))]
    command = build.across_hosts(launcher, 2, "direct")
    command[command.index("--host") + 1] = hosts
    return run(log, [*command, build.program("mpi-tests"), case], {**build.env, **env}, isolate=False)


def a_free_slot_elsewhere(build, log):
    env = {"TEST_VARIABLE": f"btl_{build.names['ofi']}_verbose"}
    result = alone_on_host_a(build, log, "prints_a_parameter", "host-a:1,host-b:1", env)
    assert "rank passed" in result.out and "using lan1" in result.err


def spawns(build, key, hosts, needed, log):
    """The child starts on host-b. Open MPI 5.0.7's mpirun corrupts its heap in such a spawn, so this is for 4.1."""
    env = {"TEST_SPAWN_KEY": key, "TEST_SPAWN_HOST": "host-b"}
    result = alone_on_host_a(build, log, "spawns_on_another_host", hosts, env)
    carriers = lines_of(result, "carrier")
    assert result.out.count("rank passed") == len(carriers) == 2 and "Trident" not in result.err
    assert (result.err.count("using lan1") == 2) == needed
    # Where libfabric has only ofi_rxm for TCP, we leave the messages to btl/tcp.
    carried = needed and has_datagram_tcp()
    assert all((name in build.names.values()) == carried for name in carriers), carriers


def settings_of(build, log, mca, component, env, **options):
    env = {"TEST_COMPONENT": component, **OWN_VARIABLES, **env}
    result = run_case(build, log, "prints_the_programs_settings", mca, env=env, **options)
    return set(lines_of(result, "running")), result


def keeps_the_programs_settings(build, transport, log):
    ours, result = settings_of(build, log, build.mca_for(transport), build.names[transport.component], transport.env)
    stock_mca = {"pml": "ob1", "btl": "self,tcp", "btl_tcp_if_include": "lo"}
    stock, _ = settings_of(build, log, stock_mca, "other", transport.env, launcher_env=without_trident(build))
    assert len(stock) > 100 and ours == stock, sorted(ours ^ stock)
    assert ("meddled" in result.out) == ("LD_PRELOAD" in transport.env)


def an_abort_leaves_no_shared_memory(build, log):
    """libfabric's shm would remove its files from a signal handler, and we take that away."""
    if not can_isolate():
        raise Skip("this user may not make a private /dev/shm")
    wrapper = ["sh", "-c", '"$@"; echo "left: $(ls /dev/shm)"', "sh"]
    command = [build.program("mpi-tests"), "the_first_rank_aborts"]
    result = build.launch(log, command, 2, build.mca_for(ofi("shm")), {"TEST_COMPONENT": build.names["ofi"]}, wrapper=wrapper)
    assert "check failed" not in result.err and result.out == "left: \n"


def a_parameter_is_listed(build, parameter, text, value, shown, log):
    """Open MPI's own parser knows fewer spellings than ours."""
    name = f"btl_{build.names['ofi']}_{parameter}"
    command = [Path(build.mpirun).with_name("ompi_info"), "--param", "btl", build.names["ofi"], "--level", 9, "--parsable"]
    listing = run(log, command, {**build.env, "OMPI_MCA_btl": "", f"OMPI_MCA_{name}": text})
    assert re.findall(rf":{name}:value:(.*)", listing.out) == [shown] and not listing.err
    result = run_case(build, log, "prints_a_parameter", unnamed(build, **{name: text}), 1, env={"TEST_VARIABLE": name})
    assert lines_of(result, "value") == [str(value)]


def idle_cases(build):
    yield "one_host", partial(loads_no_transport, build, {}, 2)
    yield "one_host_with_free_slots", partial(loads_no_transport, build, {}, 1)
    yield "a_singleton", partial(a_singleton, build)
    yield "another_pml", partial(another_pml, build)
    if build.series < 5:
        yield "spawn_outside_the_allocation", partial(spawns, build, "add-host", "host-a:1", False)
    yield "the_report_says_why", partial(the_report_says_why, build)
    yield "a_bad_setting_is_still_told", partial(a_bad_setting_is_still_told, build)


def needed_cases(build):
    def excluding(name):
        return {"btl": f"{allowed(build)},{name}"}

    yield "without_shared_memory", partial(loads_its_transports, build, excluding("vader"), True)
    yield "without_tcp", partial(loads_its_transports, build, excluding("tcp"), False)
    yield "by_exclusivity", partial(loads_its_transports, build, {"btl_ofi_exclusivity": 70000}, True)
    yield "a_free_slot_elsewhere", partial(a_free_slot_elsewhere, build)
    if build.series < 5:
        yield "spawn_in_the_allocation", partial(spawns, build, "host", "host-a:1,host-b:1", True)


def cases(build):
    if not {"uct", "ofi"} <= set(build.names):
        return
    # In an Open MPI tree the transports' libraries come with the components.
    if not build.in_tree:
        yield from ((f"loading/idle/{name}", case) for name, case in idle_cases(build))
        yield from ((f"loading/needed/{name}", case) for name, case in needed_cases(build))
        meddling = ofi("tcp").but({"LD_PRELOAD": build.shim("meddler")})
        for name, transport in {"uct": uct("tcp"), "ofi:shm": ofi("shm"), "meddling_library": meddling}.items():
            yield f"loading/settings_kept/{name}", partial(keeps_the_programs_settings, build, transport)
    # libfabric makes its buffers in whichever thread first needs them, so all threads must share the heap.
    one_heap = ofi("tcp").but({"MALLOC_ARENA_MAX": 1})
    yield "loading/settings_kept/heap", partial(build.job, case="the_heap_keeps_its_size", transport=one_heap)
    yield "loading/abort_leaves_no_shared_memory", partial(an_abort_leaves_no_shared_memory, build)
    for parameter, text, value, shown in [
        ("disable_inject", "yes", 1, "true"), ("disable_sep", "On", 1, "true"), ("mode", "Two-Sided", 1, "two-sided"),
    ]:  # fmt: skip
        yield f"loading/listed/{text}", partial(a_parameter_is_listed, build, parameter, text, value, shown)
