# SPDX-License-Identifier: BSD-3-Clause
"""Buffers from unusual memory and unusual allocators."""

from functools import partial

from .hosts import on_every_interface
from .openib import in_guest
from .transports import lab_transports, transports


def job(build, case, transport, log, env=None, **options):
    """osc/rdma uses a BTL's atomics only in a job that spans hosts."""
    if transport.between_hosts and not transport.place.layout:
        transport, options["network"] = on_every_interface(transport), "direct"
    env = {"TEST_LIBRARY": build.shim("array"), "TEST_SPANS_HOSTS": int(transport.between_hosts), **(env or {})}
    return build.job(log, case, transport, mca={"osc": "rdma"}, env=env, **options)


def with_another_allocator(build, transport, log):
    env = {"LD_PRELOAD": build.shim("allocator"), "TEST_ALLOCATOR": 1}
    # With libfabric's own cache on verbs this job hangs. docs/ofi.md gives this setting for it.
    if transport.component == "ofi" and transport.place.layout:
        env["FI_MR_CACHE_MAX_COUNT"] = 0
    job(build, "buffers_of_every_kind", transport, log, env)


def in_huge_pages(build, transport, log):
    try:
        for guest in (1, 2):
            in_guest(log, transport, guest, "echo 8 >/proc/sys/vm/nr_hugepages")
        job(build, "buffers_in_reserved_huge_pages", transport, log)
    finally:
        for guest in (1, 2):
            in_guest(log, transport, guest, "echo 0 >/proc/sys/vm/nr_hugepages")


def cases_on(build, transport):
    yield "every_kind", partial(job, build, "buffers_of_every_kind", transport)
    yield "another_allocator", partial(with_another_allocator, build, transport)
    if transport.env.get("TEST_REGISTERS", 1):
        yield "freed_before_its_window", partial(job, build, "memory_is_freed_before_its_window", transport)
        yield "freed_during_a_send", partial(job, build, "the_front_of_a_block_is_freed_during_a_send", transport)
    if transport.place.layout:
        yield "huge_pages", partial(in_huge_pages, build, transport)


def cases(build):
    for transport in transports(build):
        for name, case in cases_on(build, transport):
            yield f"memory/{transport.label}/{name}", case
    for transport in lab_transports(build):
        for name, case in cases_on(build, transport):
            yield f"lab/memory/{transport.label}/{name}", case
