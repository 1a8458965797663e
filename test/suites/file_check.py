# SPDX-License-Identifier: BSD-3-Clause
"""trident-info --check."""

import json
import tempfile
from functools import partial
from pathlib import Path

from runner.build import SOURCE
from runner.process import run

# Each line, its verdict, and a phrase of its cause or remedy.
SITE = [
    ("btl = self,vader,triuct,triofi", "right", ""),
    ("btl_uct_eager_limit = 16k", "right", ""),
    ("btl_uct_failover = maybe", "wrong", "true or false"),
    ("btl_uct_peer_timeout = -5", "wrong", "a number from"),
    ("btl_uct_eagre_limit = 16k", "no effect", "you meant btl_uct_eager_limit"),
    ("btl_uct_put_alignment = 8", "no effect", "puts need no alignment"),
    ("btl_uct_max_rails = 2", "no effect", "line 9 sets it again"),
    ("btl_uct_max_rails = 3", "right", ""),
    ("btl_ofi_provider_include = verbz", "wrong", 'no provider "verbz"'),
    ("btl_openib_mtu = 3", "no effect", "line 2 leaves out openib"),
    ("btl_tcp_if_inclde = lo", "no effect", "no such parameter"),
    ("--mca btl_tcp_port_min_v4 46000", "right", ""),
    ("pml = ob1, cm", "wrong", "without spaces"),
    ("osc = rdmaa", "wrong", 'no osc component named "rdmaa"'),
    ("btl_triopenib_report = 1", "right", ""),
    ("ompi_mtl = nonsense", "wrong", 'no mtl component named "nonsense"'),
    ("--mca btl_tcp_links 2 --mca mtl nonsense", "not checked", "a line of its own"),
    ("this is no setting", "wrong", "cannot read this line"),
    ("hwloc_base_binding_policy = core", "not checked", ""),
    ("-x OMP_NUM_THREADS=1", "not checked", ""),
]


def check(build, log, content, *arguments, env=None, status=0):
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "site.conf")
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        result = run(log, [build.tool("trident-info"), "--check", file, *arguments], {**build.env, **(env or {})}, expect_success=None)
    assert result.status == status
    return result


def lines_of(build, log, content, **options):
    result = check(build, log, content, "--json", **options)
    assert not result.err.strip()
    return json.loads(result.out)["lines"]


def judges_each_line(build, log):
    content = "# A site's settings\n" + "\n".join(text for text, _, _ in SITE)
    lines = lines_of(build, log, content, status=1)
    assert [(line["line"], line["text"], line["verdict"]) for line in lines] == [(i + 2, *row[:2]) for i, row in enumerate(SITE)]
    for line, (_, _, phrase) in zip(lines, SITE):
        assert phrase in f"{line['cause']}; {line['remedy']}", line
    text = check(build, log, content, status=1).out
    assert "site.conf:4: wrong: btl_uct_failover = maybe\n" in text
    assert text.endswith("7 wrong, 5 with no effect, 5 right, 3 not checked\n")


def judges_the_file_alone(build, log):
    env = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_triofi_provider_include": "tcp"}
    assert [line["verdict"] for line in lines_of(build, log, "btl_ofi_provider_include = verbz\n", env=env, status=1)] == ["wrong"]


def judges_against_the_devices(build, log):
    cases = ["btl_triuct_device_include = nosuch0\n"]
    if not any(Path("/sys/class/infiniband").glob("*")):
        cases.append("btl = self,triuct\nbtl_triopenib_require_rdma = 1\n")
    for content in cases:
        assert lines_of(build, log, content, status=1)[-1]["verdict"] == "wrong"
    assert lines_of(build, log, "btl_triopenib_require_rdma = 0\nbtl_triuct_transports = posix,cma\n")


def reads_what_people_save(build, log):
    clean = lines_of(build, log, "btl_uct_failover = no\nbtl_uct_transports = tcp\n")
    untidy = lines_of(build, log, '/* Was:\n btl = x y\n */\n\tbtl_uct_failover="No"  \r\nbtl_uct_transports =  TCP, \r\n')
    assert [line["verdict"] for line in clean] == [line["verdict"] for line in untidy] == ["right", "right"]


def agrees_with_open_mpi_on_windows_files(build, log):
    """The first line is lost, and the second would end the job."""
    first, second = lines_of(build, log, "\ufeffbtl_uct_failover = 0\r\nbtl = self,tcp\r\n", status=1)
    assert "byte order mark" in first["cause"] and "carriage return" in second["cause"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"btl = self,tcp\r\n")
        file.flush()
        mca, env = {"pml": "ob1", "btl_tcp_if_include": "lo"}, {"OMPI_MCA_mca_base_param_files": file.name}
        build.launch(log, [build.program("mpi-tests"), "carried_by_another"], 2, mca, env, expect_success=False)


def refuses_what_is_no_parameter_file(build, log):
    assert "save it as UTF-8" in check(build, log, "btl = self,tcp\n".encode("utf-16"), status=2).err
    assert "is over 256 KiB" in check(build, log, "#" * 300000, status=2).err
    assert "the line is over 8 KiB" in check(build, log, "btl_uct_transports = " + "x" * 100000, status=1).out
    assert "\x1b" not in check(build, log, "btl_uct_failover = \x1b[2J\n", status=1).out
    for path, phrase in (("/nonexistent", "No such file"), ("/", "Is a directory"), ("/dev/zero", "is over")):
        assert phrase in run(log, [build.tool("trident-info"), "--check", path], build.env, expect_success=False).err


def passes_a_released_file(build, log):
    content = (SOURCE / "test/suites/frozen/mca-params.conf").read_text()
    assert not any("no such parameter" in (line["cause"] or "") for line in lines_of(build, log, content))


def cases(build):
    if len(build.names) == 3:
        for case in (judges_each_line, judges_the_file_alone, judges_against_the_devices, reads_what_people_save, agrees_with_open_mpi_on_windows_files,
                     refuses_what_is_no_parameter_file, passes_a_released_file):  # fmt: skip
            yield f"info/check/{case.__name__}", partial(case, build)
