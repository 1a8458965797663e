# SPDX-License-Identifier: BSD-3-Clause
"""trident-info."""

import json
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

from runner.build import Place
from runner.process import Skip, can_isolate, run

from .openib import as_user
from .report import changed
from .transports import openib

SEARCH_PATH = "OMPI_MCA_mca_base_component_path"


def info(build, log, *arguments, env=None, status=0, place=Place(), prefix=(), guest=None):
    command = [*prefix, build.tool("trident-info"), "--json", *arguments]
    options = {"guest": guest} if guest else {}
    result = build.execute(log, place, command, {**build.env, **(env or {})}, 120, expect_success=None, **options)
    assert result.status == status
    found = json.loads(result.out)
    return found | {component["component"]: component for component in found["components"]}


def text_of(findings):
    return "\n".join(f"{each['device']}: {each['cause']}; {each['remedy']}" for each in findings)


def its_command_runs(build, log):
    text = run(log, [build.tool("trident-info")], build.env).out
    _, *arguments, program = text.splitlines()[-1].split()
    assert program == "./app" and re.search(r"^  uses .*: shared memory", text, re.MULTILINE)
    env = {**build.env, "TEST_COMPONENT": build.names[arguments[-1].split(",tri")[-1]]}
    job = [build.mpirun, "-np", 2, "--oversubscribe", *arguments, build.program("mpi-tests"), "alignment"]
    assert run(log, job, env).out.count("rank passed") == 2


def counts_fast_boxes(build, log):
    def memory(peers):
        found = info(build, log, "--peers", peers, env={"OMPI_MCA_btl_uct_transports": "posix", "OMPI_MCA_btl_uct_max_inboxes": "8"})
        return json.dumps(found["uct"]["used"])

    assert re.search(r'"inboxes", "entries": 3\b', memory("3")) and re.search(r'"inboxes", "entries": 8\b', memory("64"))


def says_why_not(build, log):
    found = info(build, log, env={"OMPI_MCA_btl_ofi_provider_include": " TCP, "})["ofi"]
    assert [each["medium"] for each in found["used"]] == ["TCP"]
    assert f"shm: btl_{found['name']}_provider_include leaves it out; None" in text_of(found["unused"])


def a_bad_parameter_stays_text(build, log):
    value = '1"}\\<\x1b[2J\u00e9'
    env = {"OMPI_MCA_btl_ofi_rd_num": value, "OMPI_MCA_btl_uct_transports": "none"}
    assert f'invalid value "{value}"; set it to' in text_of(info(build, log, env=env, status=1)["ofi"]["unused"])
    assert "\x1b" not in run(log, [build.tool("trident-info")], {**build.env, **env}, expect_success=False).out


def names_the_file_that_excludes_us(build, log):
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, ".openmpi", "mca-params.conf")
        file.parent.mkdir()
        file.write_text("btl = self,tcp\npml = ^ob1\n")
        traps = text_of(info(build, log, env={"HOME": home})["traps"])
    assert f'{file} sets btl to "self,tcp"' in traps and f'{file} sets pml to "^ob1"' in traps
    assert not info(build, log, env={"OMPI_MCA_btl": "^tcp"})["traps"]


def notices_hidden_plugins(build, log):
    hosts_own = build.env[SEARCH_PATH].split(":", 1)[1]
    assert "env.sh" in text_of(info(build, log, env={SEARCH_PATH: hosts_own})["traps"])
    with tempfile.TemporaryDirectory() as earlier:
        twin = shutil.copy(build.plugins / f"mca_btl_{build.names['ofi']}.so", earlier)
        found = info(build, log, env={SEARCH_PATH: f"{earlier}:{build.env[SEARCH_PATH]}"})
    assert found["ofi"]["hidden"] and f"would load {twin}" in text_of(found["traps"])
    assert not found["command"].endswith("ofi")
    cut_short = info(build, log, env={SEARCH_PATH: f"{hosts_own.split(':')[0]}:/nonexistent:{build.plugins}"}, status=1)
    assert "search ends at /nonexistent" in text_of(cut_short["traps"])


def notices_a_built_in(build, log):
    """The tool has the names in it, so a copy with another name stands for another build."""
    tool = Path(build.tool("trident-info"))
    names = build.env["TRIDENT_COMPONENTS"].encode()
    with tempfile.NamedTemporaryFile(dir=tool.parent, delete=False) as copy:
        copy.write(tool.read_bytes().replace(names, b"ofi=ofi".ljust(len(names))))
    try:
        shutil.copymode(tool, copy.name)
        assert "has a BTL named ofi built in" in run(log, [copy.name], build.env, expect_success=False).out
    finally:
        Path(copy.name).unlink()


def knows_require_rdma(build, log):
    found = info(build, log, env={"OMPI_MCA_btl_openib_require_rdma": "1"}, status=1)
    assert found["command"] is None and "so a job would end" in text_of(found["traps"])


def survives_a_library(build, shape, phrase, log):
    env = {"LD_PRELOAD": build.shim("ofi"), "TEST_SHIM": shape}
    found = info(build, log, "--timeout", "5", env=env)
    assert phrase in text_of(found["ofi"]["unused"]) and not found["ofi"]["used"] and found["uct"]["used"]


def bundle(build, log, *arguments, env=None, **options):
    return run(log, [build.tool("trident-info"), "--bundle", *arguments], {**build.env, **(env or {})}, **options)


def a_bundle_holds_settings_and_no_secrets(build, log):
    secrets = ["AWS_SECRET_ACCESS_KEY", "FI_OPX_UUID", "FI_PROVIDER_TOKEN", "PSM3_UUID", "PMIX_SERVER_URI2",
               "OMPI_MCA_orte_precondition_transports", "SLINGSHOT_VNIS"]  # fmt: skip
    env = {name: f"secret-{name}" for name in secrets}
    env |= {"UCX_LOG_LEVEL": "error", "OMPI_MCA_btl_ofi_rd_num": "24", "OMPI_MCA_osc": "rdma\x1b[2J"}
    with tempfile.TemporaryDirectory() as directory:
        said = bundle(build, log, env=env, cwd=directory).out
        (file,) = Path(directory).iterdir()
        text = file.read_text()
        assert file.name in said and file.stat().st_mode & 0o777 == 0o600
        again = bundle(build, log, file, expect_success=False)
        assert again.status == 3 and "File exists" in again.err and file.read_text() == text
    assert "secret-" not in text and "AWS_" not in text and "\x1b" not in text
    for line in ("It holds:", "FI_OPX_UUID is set; its value is left out", "UCX_LOG_LEVEL=error", "osc=rdma", "Kernel: Linux",
                 f"btl_{build.names['ofi']}_rd_num=24", f"Built for Open MPI: {build.env['TEST_OMPI_VERSION']}", "UCX 1.",
                 "libfabric ", "  max_msg_size ", "  eager_limit ", "Locked memory"):  # fmt: skip
        assert f"\n{line}" in text, line


def a_bundle_survives_a_library(build, log):
    text = bundle(build, log, "-", env={"LD_PRELOAD": build.shim("ofi"), "TEST_SHIM": "crash-on-query"}).out
    assert "ended in a signal" in text and "Cut short by a signal" in text and "\nUCX 1." in text


def refuses_bad_input(build, log):
    for arguments, phrase in [(["--peers", "0"], "from 1 to"), (["--peers=many"], '"many"'), (["--peers"], "no value"),
                              (["--ranks", "0"], "from 1 to"), (["--bundle", "--json"], "plain text"),
                              (["--fast"], "unknown option"), (["eth0"], 'unexpected "eth0"')]:  # fmt: skip
        result = run(log, [build.tool("trident-info"), *arguments], build.env, expect_success=False)
        assert result.status == 2 and phrase in result.err and not result.out
    assert "--peers" in run(log, [build.tool("trident-info"), "--help"], build.env).out


def without_rdma(case, log):
    if not can_isolate() or list(Path("/sys/class/infiniband").glob("*")):
        raise Skip("needs a network namespace, on a host without an RDMA device")
    case(log)


def cases(build):
    yield "info/refuses_bad_input", partial(refuses_bad_input, build)
    if not {"uct", "ofi"} <= set(build.names):
        return
    for case in (its_command_runs, counts_fast_boxes, says_why_not, a_bad_parameter_stays_text, names_the_file_that_excludes_us,
                 notices_hidden_plugins, *([notices_a_built_in] if build.series >= 5 else []), knows_require_rdma):  # fmt: skip
        yield f"info/{case.__name__}", partial(without_rdma, partial(case, build))
    for case in (a_bundle_holds_settings_and_no_secrets, a_bundle_survives_a_library):
        yield f"info/{case.__name__}", partial(case, build)
    for shape, phrase in (("crash-on-query", "ended in a signal"), ("hang-on-query", "took more than 5 s")):
        yield f"info/{shape}", partial(survives_a_library, build, shape, phrase)


def sizes_a_job(build, transport, log):
    found = info(build, log, "--peers", "1k", place=transport.place, prefix=as_user(build, 8192))
    assert found["command"].endswith(build.names["openib"])
    (port,) = found["openib"]["used"]
    queues = {queue["name"]: queue["entries"] for queue in port["queues"]}
    assert port["medium"] == "RDMA" and queues["queue pairs"] == 2048
    # Without a limit on locked memory the queue would have 256 + 10 * 32 entries.
    assert queues["shared receives, small"] == 416 and port["memory"] <= 8 << 20
    assert port["memory"] > sum(queue["entries"] * queue["entry_size"] for queue in port["queues"])
    assert re.search(r"locked-memory limit is 8.0 MiB.*ulimit -l", text_of(found["traps"]))


def finds_a_bad_port(build, transport, log):
    for change, undo, phrase in [
        ("ip address flush dev lan1 scope global", "ip address add 10.1.0.2/24 dev lan1", "has no usable IP address; give"),
        ("lab-link 1 down", "lab-link 1 up", "is not active; check the cable"),
    ]:
        with changed(log, transport, change, undo):
            found = info(build, log, place=transport.place, guest=2)
        assert f"rxe1:1: the port {phrase}" in text_of(found["openib"]["unused"])


def a_bundle_holds_the_cards_limits(build, transport, log):
    text = build.execute(log, transport.place, [build.tool("trident-info"), "--bundle", "-"], build.env, 240).out
    for pattern in (r"^rxe1\n  firmware .*\n  max_qp [1-9]", r"^  port 1: state 4, .*active_mtu \d+", r"/rxe1/ports/1/link_layer: Ethernet$"):
        assert re.search(pattern, text, re.MULTILINE), pattern


def lab_cases(build):
    if {"openib", "ofi"} <= set(build.names):
        for case in (sizes_a_job, finds_a_bad_port, a_bundle_holds_the_cards_limits):
            yield f"lab/info/{case.__name__}", partial(case, build, openib("rxe", spread=True))
