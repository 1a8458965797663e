# SPDX-License-Identifier: BSD-3-Clause
"""test/run and contrib/check must not pass work that they did not do."""

import signal
import sys
import tempfile
from functools import partial

from runner.build import SOURCE
from runner.lab import Layout, lab_for, run_in_lab
from runner.process import Failure, run

PASSES = "^released/configure_options$"
SKIPS = "^install/wrong_series_declines$"


def runner(build, log, *arguments, env=None, **options):
    command = [sys.executable, SOURCE / "test" / "run", "--build", build.directory, *arguments]
    return run(log, command, {**build.env, **(env or {})}, **options)


def listed(build, log, *arguments):
    return runner(build, log, "--list", *arguments).out.split()


def running_out_of_time_fails(build, log):
    assert runner(build, log, "--until", "1", PASSES, expect_success=False).out.endswith("\n0 passed, 1 failed, 0 skipped\n")


def a_strict_run_fails_a_skip(build, log):
    assert runner(build, log, SKIPS).out.endswith("\n0 passed, 0 failed, 1 skipped\n")
    assert runner(build, log, "--strict", SKIPS, expect_success=False).out.endswith("\n0 passed, 1 failed, 0 skipped\n")


def assertions_cannot_be_turned_off(build, log):
    assert "unset PYTHONOPTIMIZE" in runner(build, log, PASSES, env={"PYTHONOPTIMIZE": "1"}, expect_success=False).err


def a_run_resumes_under_its_own_label_alone(build, log):
    with tempfile.NamedTemporaryFile() as results:
        resume = partial(runner, build, log, "--results", results.name, "--resume", "--only", PASSES, PASSES, SKIPS)
        assert resume("--label", "a").out.endswith("1 of 2 cases were not selected, and 0 passed earlier\n1 passed, 0 failed, 0 skipped\n")
        assert resume("--label", "a").out.endswith("1 passed earlier\n0 passed, 0 failed, 0 skipped\n")
        assert resume("--label", "b").out.endswith("0 passed earlier\n1 passed, 0 failed, 0 skipped\n")


def shards_make_up_the_whole(build, log):
    first, second = (listed(build, log, "--full", "--shard", shard) for shard in ("1/2", "2/2"))
    assert first and second and sorted(first + second) == sorted(listed(build, log, "--full"))


def the_seed_rotates_the_sample(build, log):
    first, again, other = (listed(build, log, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other and len(first) == len(other)
    ranks = 4 if build.series >= 5 else 2
    for transport in ("openib:rxe", "openib:siw", "uct:rxe", "ofi:rxe"):
        assert f"lab/mpi/{transport}:two/collectives/{ranks}" in set(first) & set(other)


INTERRUPTED_RUN = """
import signal, sys
from runner import main
from runner.cases import Case

def cleans_up_badly(log):
    try:
        signal.raise_signal(number)
    finally:
        raise OSError("the guests have gone")

number = int(sys.argv.pop(1))
main.whole_matrix = lambda build: [Case(f"interrupted/{n}", "accounting", cleans_up_badly, False) for n in (1, 2)]
main.draw_sample = lambda *_: set()
main.main()
"""


def a_signal_ends_the_run_and_fails_no_case(build, log):
    for number in (signal.SIGINT, signal.SIGTERM):
        command = [sys.executable, "-Bc", INTERRUPTED_RUN, int(number), "--build", build.directory, "--full"]
        result = run(log, command, build.env, expect_success=False, cwd=SOURCE / "test")
        assert result.status == 128 + number and result.out == ""


def a_lost_guest_fails_one_case_alone(log):
    layout = Layout("siw")
    guest = lab_for(layout).processes[0]
    guest.kill()
    guest.wait()
    try:
        run_in_lab(log, layout, ["true"], {})
    except Failure as failure:
        assert "QEMU ended" in str(failure)
    else:
        raise Failure("a command ran without its guest")
    assert run_in_lab(log, layout, ["hostname"], {}).out == "guest1\n"


def closing_lines(build, log, body, passes=False, **env):
    """Runs a stage with this body in the way that contrib/check does."""
    script = f"""set -u; . "$0"; begin_results "$TEST_SCRATCH/results" 1 1; body() {{ {body}; }}
        run_stage host body; sum_up_results"""
    command = ["bash", "-c", f'. "${{0%/*}}/common.sh"; {script}', SOURCE / "contrib" / "lib" / "results.sh"]
    return run(log, command, {**build.env, "CI": "", **env}, expect_success=passes).out.splitlines()[-3:]


def the_check_counts_only_tests_as_passes(build, log):
    lines = closing_lines(build, log, "build_step a true; lint_step b true; test_case c true; only=e test_case d true", passes=True)
    assert lines == ["builds and linters: 2 done", "cases not selected: 1", "1 passed, 0 failed, 0 skipped"]


def the_check_fails_lost_work(build, log):
    for body in (":", "build_step a true", "build_step a false", "suite true", "deadline=1; test_case a true", "skip a b"):
        assert closing_lines(build, log, body, CI="true")[-1] == "0 passed, 1 failed, 0 skipped"
    assert closing_lines(build, log, "skip a b", passes=True)[-1] == "0 passed, 0 failed, 1 skipped"


def cases(build):
    for case in (
        running_out_of_time_fails,
        a_strict_run_fails_a_skip,
        assertions_cannot_be_turned_off,
        a_run_resumes_under_its_own_label_alone,
        shards_make_up_the_whole,
        a_signal_ends_the_run_and_fails_no_case,
        the_check_counts_only_tests_as_passes,
        the_check_fails_lost_work,
        *([the_seed_rotates_the_sample] if len(build.names) == 3 else []),
    ):
        yield f"accounting/{case.__name__}", partial(case, build)
    yield "lab/accounting/a_lost_guest_fails_one_case_alone", a_lost_guest_fails_one_case_alone
