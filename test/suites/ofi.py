# SPDX-License-Identifier: BSD-3-Clause
"""btl_ofi on real providers without MPI, and on providers made stricter or poorer by the shim."""

from functools import partial

from runner.process import Skip, can_isolate, run

from .transports import ofi, transports

NEED_THE_SHIM = ("each_put", "small_sends")
SHAPES = ["strict", "no-rma", "no-delivery", "no-inject,one-iov", "no-multi-recv", "small-messages", "again"]


def shimmed(build, shape):
    return {"LD_PRELOAD": build.shim("ofi"), "TEST_SHIM": shape}


def direct(build, case, provider, shape, log):
    env = {**build.env, "TEST_PROVIDER": provider, "FI_SOCKETS_PE_WAITTIME": "0", **(shimmed(build, shape) if shape is not None else {})}
    run(log, [build.program("ofi-tests"), case], env, limit=120)


def passes_a_dead_ranks_memory_by(build, log):
    """The file has the name that shm would give this rank, and a header that names a live process."""
    script = r'file=/dev/shm/$$:$(id -u):0; printf "\0\0\0\0\1" >$file; truncate -s 1M $file; exec "$@"'
    if not can_isolate():
        raise Skip("needs a /dev/shm of its own, and this user may not make namespaces")
    build.job(log, "ordering", ofi("shm"), prefix=["sh", "-c", script, "sh"])


def cases(build):
    if "ofi" not in build.names:
        return
    for transport in transports(build):
        provider = transport.params.get("provider_include")
        for case in build.cases_of("ofi-tests") if transport.component == "ofi" else []:
            if case.startswith("on_tcp") and not provider.startswith("tcp"):
                continue
            shape = "" if case.startswith(NEED_THE_SHIM) else None
            yield f"ofi/{provider}/{case}", partial(direct, build, case, provider, shape)
    for shape in SHAPES:
        for provider in ("tcp", "shm"):
            yield f"ofi/{provider}/{shape}", partial(direct, build, "random_traffic", provider, shape)
        transport = ofi("tcp").but(shimmed(build, shape))
        yield f"mpi/ofi:{shape}/sizes", partial(build.job, case="sizes", transport=transport, env={"TEST_LARGEST": 4 << 20})
    strict = ofi("tcp").but(shimmed(build, "strict"))
    yield "ofi/tcp/strict/puts", partial(direct, build, "each_put_takes_the_cheapest_call", "tcp", "strict")
    yield "mpi/ofi:strict/remapped_buffer", partial(build.job, case="remapped_buffer", transport=strict)
    yield "mpi/ofi:shm/passes_a_dead_ranks_memory_by", partial(passes_a_dead_ranks_memory_by, build)
