# SPDX-License-Identifier: BSD-3-Clause
"""trident-matrix, as installed: on one host, on two, in the lab, and with faults beneath it."""

import json
import re
import shlex
import shutil
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from runner.build import SOURCE
from runner.lab import Layout, run_in_lab
from runner.process import Skip, can_isolate, run, unshare

from .transports import has_datagram_tcp

HELPERS = SOURCE / "test" / "matrix"
TRAFFIC = {"connect", "send", "inject", "put", "get", "atomic"}
FORMS = {"plain", "scalable", "shared-tx", "shared-rx", "shared", "endpoints"}
FAILED, BAD_INPUT, CANNOT_RUN = 1, 2, 3
# What may be unsupported on a transport that works.
LIMITS = "injects \\d+ bytes at most|lacks this form|has no contexts of a scalable"

BAD_FLAGS = [
    ("--fast", 'unknown option "--fast"; see --help'),
    ("-xy", 'unknown option "-xy"'),
    ("host-b", "name a server with --connect"),
    ("--size", "--size has no value"),
    ("--size ,", "size has no value"),
    ("--size 8,x", 'bad size "x"; give bytes from 0 to 64m'),
    ("--size 65m", 'bad size "65m"'),
    ("--size 8-4", 'bad size "8-4"'),
    ("--size 1,000", "thousands separators"),
    ("--contexts 17", "from 2 to 16"),
    ("--timeout 0", "from 1 to 3600"),
    ("--cap -1", "from 1 to 65536"),
    ("--operation putt", 'unknown operation "putt"; choose among connect, send'),
    ("--component verbs", "choose among openib, uct, ofi"),
    ("--server --size 8", "--size is for a client"),
    ("--listen 127.0.0.1", "--listen is for a server; add --server"),
    ("--port 5000", "add --server or --connect"),
    ("--connect 127.0.0.1 --port 70000", "from 1 to 65535"),
    ("--connect ''", "give a name or an IP address"),
    ("--file /nonexistent", "cannot read /nonexistent: No such file"),
    ("--file /", "cannot read /: Is a directory"),
    ("--junit /nonexistent/report.xml", "cannot write /nonexistent/report.xml"),
]
BAD_FILES = [
    (b"", 'it is empty; begin it with "format = 1"'),
    (b"# sizes\nsize = 8\n", "line 2: the format is not stated"),
    (b"format = 2\n", 'line 1: the format is "2", and this release reads format 1'),
    (b"format = 1\r\n\r\nsizes = 8\r\n", 'line 3: unknown key "sizes"; choose among component,'),
    (b"format = 1\nsize 8\n", 'line 2: "size 8" has no "="; write "key = values"'),
    (b"format = 1\nsize = 1.5k\n", 'line 2: bad size "1.5k"; give bytes'),
    (b"format = 1\nserver-device = a, b\n", "line 2: server-device has several values"),
    (b"format = 1\nform =\n", "line 2: form has no value"),
    (b"format = 1\ndevice = " + b"x" * 100, "line 2: device is too long"),
    ("format = 1\n".encode("utf-16"), "save it as UTF-8"),
    (b"#" * 70000, "larger than 64 KiB"),
]


def tool(build):
    return shlex.quote(build.tool("trident-matrix"))


def on_loopback(build):
    """The site's parameters keep each component to loopback and memory."""
    lists = {"ofi_domain_include": "lo", "uct_device_include": "lo", "openib_if_include": "none"}
    return {**build.env, **{f"OMPI_MCA_btl_{name}": value for name, value in lists.items()}, "FI_SOCKETS_PE_WAITTIME": "0"}


def shell(build, log, script, status=0, server=None, limit=120):
    command = [HELPERS / "with-server", server, script] if server else ["sh", "-c", script]
    result = run(log, command, on_loopback(build), limit, expect_success=status == 0)
    assert result.status == status
    return result


def matrix(build, log, arguments, status=0, prefix="", **options):
    return shell(build, log, f"{prefix} {tool(build)} {arguments}", status, **options)


def over_tcp(build):
    """The flags for one match that writes to sockets. UCX starts faster."""
    if "uct" in build.names:
        return "--component uct --exact --transport tcp --form plain"
    if "ofi" in build.names:
        return "--component ofi --exact --transport 'tcp;ofi_rxm' --form plain"
    raise Skip("needs btl_uct or btl_ofi")


def shimmed(build, fault):
    return f"env LD_PRELOAD={shlex.quote(build.shim('matrix'))} TEST_SHIM={fault}"


def cases_in(result):
    """By name, once the tally and the progress agree with them."""
    report = json.loads(result.out)
    rows = report["cases"]
    counts = Counter(row["outcome"].replace(" ", "_") for row in rows)
    tally = report["tally"]
    assert report["format"] == 1
    assert all(tally[outcome] == counts[outcome] for outcome in ("passed", "failed", "unsupported", "timed_out"))
    assert "{passed} passed, {failed} failed, {unsupported} unsupported, {timed_out} timed out".format(**tally) in result.err
    # The workers write there too, and one that is stopped may leave its line unfinished.
    progress = re.findall(r"\[ *\d+/(\d+)\] (timed out|\w+) +(\S+?):?(?: |$)", result.err, re.MULTILINE)
    assert progress == [(str(len(rows) + tally["not_run"]), row["outcome"], row["name"]) for row in rows]
    assert all((row["outcome"] == "passed") == (row["client"]["outcome"] == row["server"]["outcome"] == "passed") for row in rows)
    return {row["name"]: row for row in rows}


def outcomes(rows):
    return {name.split("/", 4)[4]: row["outcome"] for name, row in rows.items()}


def passed(rows, *keys):
    return {tuple(row.get(key) for key in keys) for row in rows.values() if row["outcome"] == "passed"}


def details(row):
    return f"{row['client']['detail']} | {row['server']['detail']}"


def walks(build, component, log):
    """Every match that the site allows, with every operation."""
    narrow = "" if build.full else f"--size {'8,70001' if component == 'uct' else 8} --form plain --cap 2"
    rows = cases_in(matrix(build, log, f"--json --component {component} {narrow}", limit=900))
    expected = {"tcp", "posix", "sysv"} if component == "uct" else {"tcp;ofi_rxm", "shm"} | ({"tcp"} if has_datagram_tcp() else set())
    assert passed(rows, "transport", "operation") >= {(t, o) for t in expected for o in TRAFFIC | {"open-queues", "open-endpoints"}}
    assert not [row for row in rows.values() if row["transport"] == "sockets"]
    for row in rows.values():
        assert row["outcome"] == "passed" or row["transport"] not in expected or re.search(LIMITS, details(row))
        if row["operation"] == "get" and row["size"] > 0 and row["transport"] in ("tcp", "tcp;ofi_rxm"):
            assert row["client"]["detail"] == ("by messages" if component == "uct" else "by the transport")


def takes_each_form(build, component, transport, forms, log):
    narrow = "--contexts 2,16" if build.full else "--contexts 3 --size 8 --operation " + ("put" if component == "ofi" else "send,inject,get,atomic")
    named = ",".join(sorted(FORMS - {"plain"}))
    rows = cases_in(matrix(build, log, f"--json --component {component} --transport {transport} --form {named} {narrow}", limit=1800))
    assert {row["form"] for row in rows.values() if row["outcome"] == "passed" and row["operation"] != "connect"} == forms
    for form in FORMS - forms - {"plain"}:
        assert {row["not_run"] > 0 and "no such form" in details(row) for row in rows.values() if row["form"] == form} == {True}


def opens_what_is_claimed(build, log):
    arguments = "--json --component ofi --transport sockets --operation open-queues,open-contexts,open-endpoints --cap 20"
    rows = [row for row in cases_in(matrix(build, log, arguments)).values() if row["operation"] != "connect"]
    counts = [(row[side]["claimed"], row[side]["opened"]) for row in rows for side in ("client", "server")]
    assert len(counts) == 6 and all(opened == min(claimed, 20) for claimed, opened in counts)
    assert min(counts)[0] < 20 < max(counts)[0]


def reports_what_it_really_opened(build, log):
    arguments = "--json --component uct --transport tcp --operation open-queues --cap 5000"
    for prefix, cause in [("ulimit -n 100;", "the next was refused"), (shimmed(build, "small-host"), "the 1 MiB of memory")]:
        client = cases_in(matrix(build, log, arguments, prefix=prefix))["uct/tcp/lo/plain/open-queues"]["client"]
        assert 0 < client["opened"] < 5000 and f"opened {client['opened']} of 5000" in client["detail"] and cause in client["detail"]


def survives(build, fault, outcome, phrase, log):
    """The case is reported everywhere, the next one passes, and the printed command repeats it."""
    prefix = shimmed(build, fault)
    with tempfile.TemporaryDirectory() as directory:
        arguments = f"{over_tcp(build)} --operation put --size 8,6000,16 --json --junit {directory}/report.xml"
        result = matrix(build, log, f"{arguments} --timeout {3 if fault == 'hang' else 60}", FAILED, prefix)
        (suite,) = ElementTree.parse(f"{directory}/report.xml").getroot()
    rows = cases_in(result)
    assert outcomes(rows) == {"connect": "passed", "put/8": "passed", "put/6000": outcome, "put/16": "passed"}
    (bad,) = (row for row in rows.values() if row["outcome"] != "passed")
    assert phrase in details(bad) and phrase in result.err

    element, counts = ("error", ["4", "0", "1", "0"]) if outcome == "timed out" else ("failure", ["4", "1", "0", "0"])
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == counts
    assert [f"{case.get('classname')}/{case.get('name')}" for case in suite] == list(rows)
    (printed,) = re.findall(r"^ +repeat: (.*)$", result.err, re.MULTILINE)
    assert printed == bad["repeat"] and printed in suite[2].find(element).text and phrase in suite[2].find(element).text

    if fault != "hang" or build.full:
        again = cases_in(shell(build, log, f"{prefix} {printed} --json", FAILED))
        assert outcomes(again) == {"connect": "passed", "put/6000": outcome} and phrase in details(again[bad["name"]])
    assert outcomes(cases_in(shell(build, log, f"{printed} --json"))) == {"connect": "passed", "put/6000": "passed"}


def each_operation_notices_corruption(build, log):
    arguments = f"--json {over_tcp(build)} --operation send,get,atomic --size 6000,8"
    rows = cases_in(matrix(build, log, arguments, FAILED, shimmed(build, "corrupt")))
    corrupt = {name: row for name, row in rows.items() if "corrupt data" in details(row)}
    assert outcomes(corrupt) == {"send/6000": "failed", "get/6000": "failed", "atomic/8": "failed"}
    assert passed(rows, "operation", "size") == {("connect", None), ("send", 8), ("get", 8)}


def one_side_alone_fails_a_case(build, log):
    """Only the server sees the damage. It then serves the repeat, which must name it."""
    client = f"{shimmed(build, 'corrupt')} {tool(build)} --connect $ADDRESS --port $PORT {over_tcp(build)} --operation send --size 6000"
    script = f"""eval "{shimmed(build, 'corrupt')} $({client} | sed -n 's/^ *repeat: //p') --json" """
    result = shell(build, log, script, FAILED, server=f"{tool(build)} --server --port 0")
    _, row = cases_in(result).values()
    assert row["client"]["outcome"] == "stopped" and "corrupt data" in row["server"]["detail"]
    assert "listening on 127.0.0.1 port" in result.err and "--connect 127.0.0.1 --port" in row["repeat"]


def a_lost_server_ends_the_run_with_a_report(build, log):
    server = f"{shimmed(build, 'kill-parent')} {tool(build)} --server --once --port 0"
    arguments = f"--json --connect $ADDRESS --port $PORT {over_tcp(build)} --operation put --size 8,6000,16"
    result = matrix(build, log, arguments, CANNOT_RUN, server=server)
    assert outcomes(cases_in(result)) == {"connect": "passed", "put/8": "passed", "put/6000": "failed"}
    assert json.loads(result.out)["interruption"] and "lost the server" in result.err and "; 1 not run" in result.err


def a_device_that_does_not_open_fails(build, log):
    arguments = "--json --component uct --transport tcp,posix,sysv --form plain --operation connect"
    broken = "UCX_TCP_TX_SEG_SIZE=1 UCX_POSIX_DIR=/nonexistent UCX_POSIX_USE_PROC_LINK=n"
    rows = cases_in(matrix(build, log, arguments, FAILED, broken))
    failed = {name: details(row) for name, row in rows.items() if row["outcome"] == "failed"}
    assert "uct_iface_open failed" in failed["uct/tcp/lo/plain/connect"] and "domain posix" in failed["uct/list"]
    assert passed(rows, "transport") == {("sysv",)}


def a_named_component_is_never_passed_over(build, log):
    rows = cases_in(matrix(build, log, "--json --component uct,ofi --transport sysv --form plain --operation connect"))
    assert rows["ofi/list"]["outcome"] == "unsupported" and "no case" in details(rows["ofi/list"])
    errors = matrix(build, log, "--component uct,ofi --transport ofi_rxm", BAD_INPUT, "FI_PROVIDER=absent").err
    assert "ofi has none: its library lists no device" in errors


def a_run_that_ends_early_leaves_its_reports(build, log):
    with tempfile.TemporaryDirectory() as directory:
        command = f"{tool(build)} {over_tcp(build)} --operation put --size 1-64m --json --junit {directory}/report.xml"
        shell(build, log, f"{command} --device eth99", BAD_INPUT)
        assert "eth99" in ElementTree.parse(f"{directory}/report.xml").find(".//error").get("message")
        begun = f"until grep -qs passed {directory}/errors; do sleep 0.05; done"
        script = f"setsid {command} 2>{directory}/errors & {begun}; kill -TERM -$!; wait $!"
        report = json.loads(shell(build, log, script, CANNOT_RUN).out)
        (suite,) = ElementTree.parse(f"{directory}/report.xml").getroot()
    assert "signal" in report["interruption"] and report["tally"]["not_run"] > 0 and report["tally"]["failed"] == 0
    assert len(suite) == len(report["cases"]) + 1 > 1 and suite.get("errors") == "1"


def the_server_has_no_thread_to_hold_a_lock_when_it_forks(build, log):
    """UCX's thread would stay, to wait for this socket."""
    with tempfile.TemporaryDirectory() as directory:
        server = f"env UCX_VFS_SOCK_PATH={directory}/vfs.sock {tool(build)} --server --port 0"
        result = shell(build, log, "cat /proc/$PID/task/*/comm", server=server)
    assert result.out.split() == ["trident-matrix"]


def the_server_outlasts_a_client_that_dies(build, log):
    client = f"{tool(build)} --json --connect $ADDRESS --port $PORT {over_tcp(build)} --operation put"
    script = f"{shimmed(build, 'kill-parent')} {client} --size 6000 >/dev/null 2>&1; {client} --size 8"
    result = shell(build, log, script, server=f"{tool(build)} --server --port 0")
    assert outcomes(cases_in(result)) == {"connect": "passed", "put/8": "passed"} and "dropped 127.0.0.1" in result.err


def the_server_drops_strangers_and_goes_on(build, log):
    arguments = f"--json --connect $ADDRESS --port $PORT {over_tcp(build)} --operation connect"
    result = matrix(build, log, arguments, prefix=f"{shlex.quote(str(HELPERS / 'strangers'))} &&", server=f"{tool(build)} --server --port 0")
    assert outcomes(cases_in(result)) == {"connect": "passed"}
    reasons = Counter(re.findall(r"dropped 127.0.0.1: .*(no trident-matrix message|another version|closed|not allowed)", result.err))
    assert reasons == {"no trident-matrix message": 5, "another version": 1, "closed": 1, "not allowed": 2}


def explains_socket_errors(build, log):
    server = f"{tool(build)} --server --port 0"
    assert "and --port a free port" in matrix(build, log, "--server --port $PORT", CANNOT_RUN, server=server).err
    if not can_isolate():
        raise Skip("only a network namespace of its own is sure to have no server")
    errors = matrix(build, log, "--connect 127.0.0.1", CANNOT_RUN).err
    assert "Connection refused" in errors and "trident-matrix --server" in errors


def escapes_outside_text(build, log):
    """The program's own name is outside text that a test can choose."""
    name = r"""$'a<&"\'\\ ]]>\t\x01\x1b\xc3\xa9\xff\xed\xa0\x80\xef\xbf\xbf\xe2\x82'"""
    with tempfile.TemporaryDirectory() as directory:
        arguments = f"{over_tcp(build)} --operation put --size 6000 --json --junit {directory}/report.xml"
        script = shlex.quote(f"exec -a {name} {tool(build)} {arguments}")
        result = shell(build, log, f"{shimmed(build, 'exit')} bash -c {script}", FAILED)
        in_xml = ElementTree.parse(f"{directory}/report.xml").find(".//failure").text
    start, end = "a<&\"'\\ ]]>", "\u00e9" + "\ufffd" * 9
    assert shlex.split(json.loads(result.out)["cases"][1]["repeat"])[0] == f"{start}\t\x01\x1b{end}"
    assert shlex.split(in_xml.split("repeat: ")[1])[0] == f"{start}\t\ufffd\ufffd{end}"
    assert "\x1b" not in result.err


def listed(build, log, contents, flags="", status=0):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(contents)
        return matrix(build, log, f"--list --file {file.name} {flags}", status)


def reads_untidy_files(build, log):
    def trials(contents, flags=""):
        return [name.split("/", 3)[3] for name in listed(build, log, contents, f"{match} {flags}").out.split()]

    match = over_tcp(build).removesuffix("--form plain")
    tidy = b"format = 1\noperation = put, atomic\nsize = 4, 32k-64k\nform = endpoints\ncontexts = 2\n"
    untidy = b'\xef\xbb\xbf# Rack 4\r\n\r\n FORMAT=1\r\nOperation\t= "PUT",, Atomic, # no more\r\nsize\xc2\xa0=\xc2\xa04,\r\nSize = 32 KiB - 64K\r\nform=Endpoints,\r\ncontexts = 2'
    expected = [f"endpoints:2/{trial}" for trial in ("connect", "put/4", "put/32768", "put/65536", "atomic/4")]
    assert trials(tidy) == trials(untidy) == trials(tidy.replace(b"\n", b"\r")) == expected
    assert trials(tidy, "--size 8 --form plain") == ["plain/connect", "plain/put/8", "plain/atomic/8"]


def explains_bad_input(build, log):
    for arguments, phrase in BAD_FLAGS:
        result = matrix(build, log, arguments, BAD_INPUT)
        assert phrase in result.err and len(result.err.splitlines()) == 1 and not result.out
    for contents, phrase in BAD_FILES:
        assert phrase in listed(build, log, contents, status=BAD_INPUT).err
    for arguments, pattern in [
        ("--transport tpc", 'unknown transport "tpc"; choose among .*tcp'),
        ("--device lo,eth99", 'unknown device "eth99"; choose among .*lo'),
        ("--server-device eth99", 'unknown server-device "eth99"; choose among .*lo'),
        ("--device memory" if "uct" in build.names else "--device shm", "no case is left"),
    ]:
        assert re.search(pattern, matrix(build, log, f"{over_tcp(build)} {arguments}", BAD_INPUT).err)
    slip = listed(build, log, b"format = 1\ndevice = lo,\nserver-device = lo,\ndevice = eth99\n", over_tcp(build), BAD_INPUT)
    assert 'line 4: unknown device "eth99"' in slip.err
    setting = " ".join(f"OMPI_MCA_btl_{plain}_eager_limit=x" for plain in build.names)
    assert 'eager_limit has the invalid value "x"; set it to' in matrix(build, log, over_tcp(build), CANNOT_RUN, setting).err


def the_manual_has_every_option(build, log):
    options = set(re.findall(r"--[a-z-]+", matrix(build, log, "--help").out))
    (page,) = (build.directory / "stage").rglob("trident-matrix.1")
    assert len(options) > 15 and options | {"--help"} == set(re.findall(r"--[a-z-]+", page.read_text().replace("\\-", "-")))


def a_missing_library_costs_only_its_component(build, log):
    program = Path(build.tool("trident-matrix"))
    needed = run(log, [build.tool("readelf"), "-d", program], build.env).out
    assert "libmca_common_trident" in needed and not re.search(r"libfabric|libuc[stm]|libibverbs|librdmacm", needed)
    with tempfile.TemporaryDirectory() as directory:
        stage = shutil.copytree(build.directory / "stage", Path(directory) / "stage")
        for library in stage.rglob("libtrident_*openib.so"):
            library.unlink()
        (library,) = stage.rglob("libtrident_ofi.so")
        library.write_bytes(library.read_bytes().replace(b"libfabric.so", b"libabsent.so"))
        moved = stage / program.relative_to(build.directory / "stage")
        rows = cases_in(shell(build, log, f"{moved} --json --transport tcp --form plain --operation connect"))
        alone = shell(build, log, f"{moved} --component ofi", CANNOT_RUN)
    assert [row["outcome"] for row in rows.values()] == ["unsupported", "passed", "unsupported"]
    assert "built without it" in details(rows["openib/list"])
    assert re.search("libabsent.so.*install the missing library", details(rows["ofi/list"]))
    assert "nothing was tested" in alone.err


def across_hosts(build, log, network, arguments, status=0):
    if not can_isolate():
        raise Skip("this user may not make network namespaces")
    script = SOURCE / "contrib" / "bench" / "two-hosts"
    server = f"{script} --agent host-b {tool(build)} --server --once --listen 10.0.0.2"
    client = f"{tool(build)} --json --connect $ADDRESS {arguments}"
    namespaces = unshare("--net", "--uts", "--mount", "--propagation", "unchanged")
    command = [*namespaces, script, network, HELPERS / "with-server", server, client]
    result = run(log, command, build.env, 900, expect_success=status == 0, isolate=False)
    report = json.loads(result.out)
    assert result.status == status and (report["client_host"], report["server_host"]) == ("host-a", "host-b")
    assert "served 10.0.0.1" in result.err
    return cases_in(result)


def joins_two_hosts(build, component, log):
    narrow = "" if build.full else "--form plain --operation send,put,get --size 70001"
    transport = "--transport tcp" if build.full or component == "uct" else "--transport ofi_rxm"
    rows = across_hosts(build, log, "routed", f"--component {component} {transport} --device lo,bridge0,lan1 {narrow}")
    assert passed(rows, "device", "server_device") == {("lan1", "lan1")}
    assert passed(rows, "operation") >= {(operation,) for operation in ("connect", "send", "put", "get")}
    reasons = {row["device"]: details(row) for row in rows.values() if row["outcome"] == "unsupported"}
    assert "only its own host" in reasons["lo"] and "both hosts have this device's address" in reasons["bridge0"]


def a_dead_link_costs_one_case(build, log):
    rows = across_hosts(build, log, "direct", f"{over_tcp(build)} --device dead0,lan1 --operation get --size 8,16 --timeout 3", FAILED)
    (dead,) = (row for row in rows.values() if row["device"] == "dead0")
    assert dead["operation"] == "connect" and dead["outcome"] in ("failed", "timed out") and dead["not_run"] == 2
    assert passed(rows, "device", "size") == {("lan1", None), ("lan1", 8), ("lan1", 16)}


def finds_the_servers_device(build, log):
    rows = across_hosts(build, log, "rails", f"{over_tcp(build)} --device lan2 --server-device any --operation get --size 8")
    assert passed(rows, "device", "server_device", "operation") == {("lan2", "any", "connect"), ("lan2", "any", "get")}
    assert all(row["server"]["detail"].startswith("lan2 ") for row in rows.values() if row["operation"] == "connect")
    assert all("--server-device any" in row["repeat"] for row in rows.values())


def in_lab(build, device, component, transport, operations, log):
    """The client in one guest, and the server in the other."""
    narrow = "" if build.full else f"--form plain --size 70001 --cap 8 --operation {','.join(operations)}"
    server = f"lab-on guest2 env FI_UNIVERSE_SIZE=8 {tool(build)} --server --once --listen 10.0.0.2"
    client = f"FI_UNIVERSE_SIZE=8 {tool(build)} --json --connect guest2 --component {component} --transport '{transport}' {narrow}"
    result = run_in_lab(log, Layout(device, guests=2, links=1), [HELPERS / "with-server", server, client], build.env, 1800 if build.full else 240)
    rows = cases_in(result)
    assert json.loads(result.out)["server_host"] == "guest2"
    assert passed(rows, "transport", "operation") >= {(transport, operation) for operation in operations}
    for row in rows.values():
        assert row["device"].startswith(device) and (row["outcome"] == "passed" or re.search(LIMITS, details(row)))
        if row["operation"] in ("put", "get") and row["size"] > 0:
            assert row["client"]["detail"] == row["server"]["detail"] == "by the transport"


def cases(build):
    for component in ("uct", "ofi"):
        if component in build.names:
            yield f"matrix/{component}/walks", partial(walks, build, component)
            yield f"matrix/{component}/joins_two_hosts", partial(joins_two_hosts, build, component)
    if "uct" in build.names:
        yield "matrix/uct/takes_each_form", partial(takes_each_form, build, "uct", "posix", {"endpoints"})
        yield "matrix/uct/reports_what_it_really_opened", partial(reports_what_it_really_opened, build)
        yield "matrix/uct/a_device_that_does_not_open_fails", partial(a_device_that_does_not_open_fails, build)
    if "ofi" in build.names:
        yield "matrix/ofi/takes_each_form", partial(takes_each_form, build, "ofi", "sockets", FORMS - {"plain"})
        yield "matrix/ofi/opens_what_is_claimed", partial(opens_what_is_claimed, build)
    if {"uct", "ofi"} <= set(build.names):
        yield "matrix/a_missing_library_costs_only_its_component", partial(a_missing_library_costs_only_its_component, build)
        yield "matrix/a_named_component_is_never_passed_over", partial(a_named_component_is_never_passed_over, build)
    for fault, outcome, phrase in [
        ("crash", "failed", "crashed with signal 11"),
        ("exit", "failed", "exited with status 7"),
        ("hang", "timed out", "at the time limit"),
        ("corrupt", "failed", "corrupt data: byte"),
    ]:
        yield f"matrix/survives/{fault}", partial(survives, build, fault, outcome, phrase)
    for case in (
        each_operation_notices_corruption,
        one_side_alone_fails_a_case,
        a_lost_server_ends_the_run_with_a_report,
        a_run_that_ends_early_leaves_its_reports,
        the_server_has_no_thread_to_hold_a_lock_when_it_forks,
        the_server_outlasts_a_client_that_dies,
        the_server_drops_strangers_and_goes_on,
        a_dead_link_costs_one_case,
        finds_the_servers_device,
        explains_socket_errors,
        escapes_outside_text,
        reads_untidy_files,
        explains_bad_input,
        the_manual_has_every_option,
    ):
        yield f"matrix/{case.__name__}", partial(case, build)


def lab_cases(build):
    """UCX does not run on Soft-iWARP, and ofi_rxm hangs there."""
    every = ["send", "put", "get", "atomic", "open-queues", "open-contexts", "open-endpoints"]
    for device, component, transport, operations in [
        ("siw", "openib", "iwarp", every),
        ("rxe", "openib", "roce", every),
        ("rxe", "uct", "rc_verbs", ["put"]),
        ("rxe", "ofi", "verbs;ofi_rxm", ["get"]),
    ]:
        if component in build.names:
            yield f"lab/matrix:{device}/{component}", partial(in_lab, build, device, component, transport, operations)
