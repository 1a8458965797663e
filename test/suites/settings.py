# SPDX-License-Identifier: BSD-3-Clause
"""Parameters, good and bad; speaking up when asked for, and keeping quiet when not."""

import re
import tempfile
from functools import partial
from pathlib import Path

from runner.process import run

from .ofi import shimmed
from .transports import ofi

HEADLINE = "BTL has a problem"
TCP = ofi("tcp")

# The transport, and what its one message must say. NAME is the component's name.
REFUSALS = {
    "unknown_provider": (TCP.but(provider_include="tcp,tpc"), ["btl_NAME_provider_include", '"tpc"', "tcp;ofi_rxm", "shm"]),
    "unknown_layer": (TCP.but(provider_include="tcp;ofi_rmx"), ['"tcp;ofi_rmx"', "tcp;ofi_rxm"]),
    "unknown_excluded_provider": (TCP.but(provider_include=None, provider_exclude="sokets"), ["btl_NAME_provider_exclude", '"sokets"', "sockets"]),
    "absent_provider": (TCP.but(provider_include="efa"), ['btl_NAME_provider_include is "efa"', "shm"]),
    "all_providers_excluded": (TCP.but(provider_include=None, provider_exclude="tcp,shm,sm2,sockets,udp,net"), ["btl_NAME_provider_exclude", "no usable provider"]),
    "both_provider_lists": (TCP.but(provider_exclude="shm"), ['btl_NAME_provider_include is "tcp"', 'btl_NAME_provider_exclude is "shm"', "only one"]),
    "both_domain_lists": (TCP.but(domain_exclude="eth0"), ["btl_NAME_domain_include", "btl_NAME_domain_exclude"]),
    "unknown_domain": (TCP.but(domain_include="eth9"), ['btl_NAME_domain_include is "eth9"', "one of: lo"]),
    "too_large": (TCP.but(num_cq_read=5000), ["btl_NAME_num_cq_read", '"5000"', "from 1 to 1024"]),
    "too_small": (TCP.but(eager_limit=12), ["btl_NAME_eager_limit", '"12"', "from 128 to"]),
    "negative": (TCP.but(rd_num=-3), ["btl_NAME_rd_num", '"-3"', "from 1 to 65536"]),
    "not_a_number": (TCP.but(max_send_size="big"), ["btl_NAME_max_send_size", '"big"']),
    "bad_choice": (TCP.but(mode=3), ["btl_NAME_mode", '"3"', "one-sided (0), two-sided (1), both (2)"]),
    "bad_boolean": (TCP.but(disable_inject="maybe"), ["btl_NAME_disable_inject", '"maybe"', "true or false"]),
    "bad_flag": (TCP.but(flags="send,fly"), ["btl_NAME_flags", "put (2)"]),
}  # fmt: skip


def refused(build, transport, phrases, log, rank_counts=(1, 2)):
    """One rank runs on without us; two cannot reach each other. Either way, one message."""
    for ranks in rank_counts:
        case = [build.program("mpi-tests"), "carried_by_another"]
        errors = build.launch_on(log, transport, case, ranks, env={"TEST_COMPONENT": "none"}, expect_success=ranks == 1).err
        assert errors.count(HEADLINE) == 1 and "Signal" not in errors
        message = errors[errors.index(HEADLINE) :].split("\n")[:5]
        assert [line.split(":")[0].strip() for line in message[1:]] == ["Host", "Device", "Cause", "Remedy"]
        for phrase in phrases:
            assert phrase.replace("NAME", build.names[transport.component]) in "\n".join(message), phrase
        if ranks == 1:
            assert len(errors.strip().splitlines()) == 5, "more than the one message was printed"


def quiet(build, selection, env, log):
    transport = TCP.but(env, provider_include=None)
    build.job(log, "carried_by_another", transport, mca={"btl": selection})


def says_eager_limit(build, mca, log, **options):
    name = build.names["ofi"]
    mca = {"pml": "ob1", "btl": f"self,{name}", f"btl_{name}_verbose": 1, **mca}
    case = [build.program("mpi-tests"), "one_barrier"]
    errors = build.launch(log, case, 2, mca, {"TEST_COMPONENT": name}, **options).err
    assert HEADLINE not in errors
    return errors


def plain_name_serves_a_prefixed_component(build, log):
    plain = {"btl_ofi_provider_include": "sockets", "btl_ofi_domain_include": "lo", "btl_ofi_eager_limit": 3000}
    errors = says_eager_limit(build, plain, log)
    assert "provider sockets" in errors and "eager limit 3000" in errors
    own = {f"btl_{build.names['ofi']}_eager_limit": 5000}
    assert "eager limit 5000" in says_eager_limit(build, {**plain, **own}, log)


def untidy_parameter_file(build, log):
    lines = ['btl_ofi_provider_include = "TCP;ofi_rxm , Sockets,"', "btl_ofi_domain_include = lo", "btl_ofi_eager_limit = 8K",
             "btl_ofi_mode = Two-Sided", "btl_ofi_disable_inject = Yes", ""]  # fmt: skip
    with tempfile.TemporaryDirectory() as home:
        Path(home, ".openmpi").mkdir()
        Path(home, ".openmpi", "mca-params.conf").write_bytes("\r\n".join(lines).encode())
        errors = says_eager_limit(build, {}, log, launcher_env={"HOME": home})
    assert "provider tcp;ofi_rxm" in errors and "eager limit 8192, put by messages" in errors


def listed_with(build, prefix, log, **env):
    """Runs ompi_info with one value in each of MCA's sources. Returns our parameters' values, and all that it printed."""
    name = build.names["ofi"]
    with tempfile.TemporaryDirectory() as directory:
        files = {
            "openmpi-mca-params-override.conf": {"eager_limit": 1001, "disable_sep": "true"},
            "openmpi-mca-params.conf": {"eager_limit": 1003, "put_limit": 2003, "get_limit": "3 KiB", "disable_inject": "On"},
        }
        for file, values in files.items():
            lines = ["btl_self_latency = 1", *(f"{prefix}{key} = {value}" for key, value in values.items()), ""]
            Path(directory, file).write_text("\n".join(lines))
        env |= {"HOME": directory, "OPAL_SYSCONFDIR": directory, "OMPI_MCA_btl": "", f"OMPI_MCA_{prefix}put_limit": "2002"}
        command = [Path(build.mpirun).with_name("ompi_info"), "--param", "btl", "all", "--level", "9", "--parsable", "--internal"]
        result = run(log, command, {**build.env, **env})
    return dict(re.findall(rf":btl_{name}_(\w+):value:(.*)", result.out)), result


def sources_keep_their_precedence(build, log):
    for name in sorted({"ofi", build.names["ofi"]}):
        values, result = listed_with(build, f"btl_{name}_", log)
        found = [values[key] for key in ("eager_limit", "disable_sep", "put_limit", "get_limit", "disable_inject")]
        assert found == ["1001", "true", "2002", "3072", "true"], found
        assert "btl_trident" not in result.out, "the variable for lookups is listed"
        if name == build.names["ofi"]:
            # Both files set both of these. A lookup must add nothing to MCA's own warnings.
            assert result.err.count(f"btl_{name}_eager_limit") == result.err.count("btl_self_latency") > 0


def no_parameter_file_is_read_under_none(build, log):
    """MCA then skips the override file too."""
    values, _ = listed_with(build, "btl_ofi_", log, OMPI_MCA_mca_base_param_files="none")
    assert [values[key] for key in ("eager_limit", "put_limit", "get_limit")] == ["0", "2002", "0"]


def cases(build):
    if "ofi" not in build.names:
        return
    refusals = {
        **REFUSALS,
        "no_device": (TCP.but(shimmed(build, "no-device")), ["offers no provider", "fi_info"]),
        "endpoint_fails": (TCP.but(shimmed(build, "no-endpoint")), ["Device: lo (provider tcp", "fi_endpoint failed: No space"]),
    }
    for name, (transport, phrases) in refusals.items():
        yield f"settings/refused/{name}", partial(refused, build, transport, phrases)

    # Without btl/tcp our components open their devices even on one host.
    allowed = "^uct,tcp"
    for name, selection, env in [
        ("site_default", None, {"TEST_IDLE_MEMORY": 2 << 20}),
        ("another_is_named", "self,vader", {}),
        ("another_wins", allowed, {"TEST_IDLE_MEMORY": 2 << 20}),
        ("no_device", allowed, shimmed(build, "no-device")),
        ("device_fails", allowed, shimmed(build, "no-endpoint")),
    ]:
        yield f"settings/quiet/{name}", partial(quiet, build, selection, env)

    for name, params in {
        "smallest_limits": {"eager_limit": 128, "max_send_size": 512, "get_limit": "100k"},
        "largest_limits": {"eager_limit": "1m", "max_send_size": "4m"},
        "two_sided": {"mode": 1, "num_contexts_per_module": 4, "disable_sep": 1, "progress_mode": "manual"},
        "plain_calls": {"disable_inject": 1, "disable_multi_recv": 1, "coalesce_limit": 0, "flags": "send,put,get"},
        "no_window": {"handover_window": 0},
    }.items():
        yield f"settings/{name}", partial(build.job, case="sizes", transport=TCP.but(**params), env={"TEST_LARGEST": 8 << 20})
    yield "settings/unpinned", partial(
        build.job, case="large_messages_by_the_expected_protocol", transport=TCP,
        mca={"mpi_leave_pinned": 0}, env={"TEST_COUNTER": "puts"},
    )  # fmt: skip
    for case in (plain_name_serves_a_prefixed_component, untidy_parameter_file, sources_keep_their_precedence,
                 no_parameter_file_is_read_under_none):  # fmt: skip
        yield f"settings/{case.__name__}", partial(case, build)
