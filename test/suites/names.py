# SPDX-License-Identifier: BSD-3-Clause
"""triopenib, triuct and triofi, which mean Trident on every installation."""

import re
from functools import partial

from runner.build import SOURCE
from runner.process import run

from .choice import allowed
from .report import TITLE
from .transports import ofi, openib, uct


def starts_the_component(build, transport, btl, log):
    errors = build.job(log, "alignment", transport.but(report=1, verbose=1), mca={"btl": btl}, quiet=False).err
    assert errors.count(TITLE) == 1 and "has a problem" not in errors
    assert errors.count("rank 0: using ") == 1, "two instances have started"


def takes_parameters_under_either_name(build, log):
    env = {"TEST_VARIABLE": f"btl_{build.names['ofi']}_rd_num"}
    for btl in ("triofi", build.names["ofi"]):
        for spelling in ("triofi", "ofi"):
            mca = {"pml": "ob1", "btl": f"self,{btl}", f"btl_{spelling}_rd_num": 7}
            assert "value 7\n" in build.launch(log, [build.program("mpi-tests"), "prints_a_parameter"], 1, mca, env).out


def excludes_the_component(build, log):
    others = ",".join(f"tri{plain}" for plain in build.names)
    mca = {"pml": "ob1", "btl": f"{allowed(build)},vader,{others}", "btl_tcp_if_include": "lo"}
    assert build.launch(log, [build.program("mpi-tests"), "carried_by_another"], 2, mca).out.count("rank passed") == 2


def never_means_another_btl(build, log):
    """Without env.sh the name alone makes a job fail. Open MPI's text is not sought, since a dying rank may lose it."""
    env = {key: value for key, value in build.env.items() if "_MCA_mca_base_component_path" not in key}
    env.update(OMPI_MCA_pml="ob1", OMPI_MCA_ess_singleton_isolated="1")
    command = [build.program("mpi-tests"), "carried_by_another"]
    assert "rank passed" in run(log, command, {**env, "OMPI_MCA_btl": "self"}).out
    assert "MPI_Init" in run(log, command, {**env, "OMPI_MCA_btl": "self,triofi"}, expect_success=False).err


def the_manuals_lists_start_a_job(build, log):
    """Open MPI's own BTLs differ in name between series, and the manual has one spelling for all."""
    text = "".join(page.read_text() for page in (SOURCE / "README.md", *SOURCE.glob("docs/*.md")))
    lists = {re.sub(r"tri\w+", "triuct", names) for names in re.findall(r"btl[ =]+(self,[\w,]*tri\w+)", text)}
    assert lists
    for btl in sorted(lists):
        build.job(log, "alignment", uct("tcp").but(device_include="lan1"), mca={"btl": btl}, network="direct")


def cases(build):
    for transport in (uct("tcp"), ofi("tcp;ofi_rxm"), openib("rxe", spread=False)):
        plain = transport.component
        if plain in build.names:
            start = "lab/" if transport.place.layout else ""
            yield f"{start}names/{plain}/alone", partial(starts_the_component, build, transport, f"self,tri{plain}")
            yield f"{start}names/{plain}/with_the_first", partial(starts_the_component, build, transport, f"self,tri{plain},{build.names[plain]}")
            yield f"{start}names/{plain}/after_mpi_t", partial(build.job, case="mpi_t_starts_first", transport=transport, mca={"btl": f"self,tri{plain}"})
    if "ofi" in build.names:
        for case in (takes_parameters_under_either_name, excludes_the_component, *(() if build.in_tree else (never_means_another_btl,))):
            yield f"names/{case.__name__}", partial(case, build)
    if "uct" in build.names:
        yield "names/the_manuals_lists_start_a_job", partial(the_manuals_lists_start_a_job, build)
    if build.series >= 5 and "uct" in build.names:
        yield "names/in_sessions", partial(build.job, case="sessions", transport=uct("tcp"), mca={"btl": "self,triuct"})
