# SPDX-License-Identifier: BSD-3-Clause
"""triopenib, triuct and triofi, which mean Trident on every installation."""

import re
from functools import partial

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
    """Without env.sh. On 4.1 the job has no launcher, which at times garbles the text that a dying rank sends it."""
    env = {key: value for key, value in build.env.items() if "_MCA_mca_base_component_path" not in key}
    env.update(OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,triofi", OMPI_MCA_ess_singleton_isolated="1")
    launcher = [build.mpirun, "-np", 2, "--oversubscribe"] if build.series >= 5 else []
    result = run(log, [*launcher, build.program("mpi-tests"), "carried_by_another"], env, expect_success=False)
    assert re.search(r"Component: +triofi", result.err) and "rank passed" not in result.out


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
    if build.series >= 5 and "uct" in build.names:
        yield "names/in_sessions", partial(build.job, case="sessions", transport=uct("tcp"), mca={"btl": "self,triuct"})
