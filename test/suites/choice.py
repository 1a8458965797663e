# SPDX-License-Identifier: BSD-3-Clause
"""With several components in a job, one carries each peer and the rest keep out of the way."""

from functools import partial

from .transports import in_lab, ofi, uct


def allowed(build, *excluded):
    """Overrides the site's list, and leaves out the host's own components of our names."""
    hosts_own = [plain for plain, name in build.names.items() if plain != name]
    return "^" + ",".join([*hosts_own, *(build.names[plain] for plain in excluded)] or ["ugni"])


def named(build, *components):
    return ",".join(["self", *(build.names[plain] for plain in components)])


def carried(build, transport, selection, near, far, log, mca=None, **options):
    env = {"TEST_NEAR": build.names.get(near, "other"), "TEST_FAR": build.names[far]}
    build.job(log, "one_component_carries_each_peer", transport, 4, {"btl": selection, **(mca or {})}, env, **options)


def freed_memory(build, component, log):
    """All three are open, and so is pml/ucx. The one under test is given the highest rank."""
    transport = in_lab(component, "rxe", spread=True).but({"FI_UNIVERSE_SIZE": 8}, exclusivity=5000)
    mca = {"btl": named(build, "openib", "uct", "ofi"), "pml": "ob1,ucx", "pml_ucx_priority": 0}
    for case in ("remapped_buffer", "reallocated_buffer"):
        build.job(log, case, transport, mca=mca)


def one_for_windows_alone_yields(build, log):
    """Its shared memory would otherwise outbid the other's TCP."""
    name = build.names["uct"]
    mca = {"btl": named(build, "uct", "ofi"), f"btl_{name}_transports": "posix,cma", f"btl_{name}_flags": "put,get"}
    build.job(log, "alignment", ofi("tcp"), mca=mca)


def cases(build):
    if {"uct", "ofi"} <= set(build.names):
        yield "choice/one_for_windows_alone_yields", partial(one_for_windows_alone_yields, build)
    if not {"uct", "ofi"} <= set(build.names):
        return
    untuned = uct("tcp").but(transports=None, device_include=None)
    both = named(build, "uct", "ofi")
    for name, (transport, selection, near, far) in {
        "no_parameters": (untuned, allowed(build), "other", "ofi"),
        "both_named": (untuned, both, "uct", "uct"),
        "each_where_it_reaches": (untuned.but(transports="posix"), both, "uct", "ofi"),
        "by_exclusivity": (untuned.but(exclusivity=200), both, "ofi", "ofi"),
    }.items():
        yield f"choice/{name}", partial(carried, build, transport, selection, near, far, network="direct")
    # Open MPI would stripe over equals, so here the loser must decline.
    equal = {f"btl_{build.names[plain]}_exclusivity": 300 for plain in ("uct", "ofi")}
    yield "choice/among_equals", partial(carried, build, untuned, both, "uct", "uct", mca=equal, network="direct")


def lab_cases(build):
    if not {"openib", "uct", "ofi"} <= set(build.names):
        return
    for far, excluded in (("openib", ()), ("uct", ("openib",))):
        untuned = in_lab(far, "rxe", spread=True)
        yield f"lab/choice/{far}", partial(carried, build, untuned, allowed(build, *excluded), "other", far)
    for component in ("openib", "uct", "ofi"):
        yield f"lab/choice/freed_memory/{component}", partial(freed_memory, build, component)
