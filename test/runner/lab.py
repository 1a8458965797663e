# SPDX-License-Identifier: BSD-3-Clause
"""Commands in the lab's guests. A lab stays up for later cases, since a boot takes longer than most."""

import atexit
import contextlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .process import Failure, Result, Skip, judge

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "contrib"))

from guest.guests import QEMU, SHARED, Lab, LabError, Layout  # noqa: E402, F401

PASSED_ON = ("OMPI_", "PMIX_", "TRIDENT_", "TEST_", "PATH", "LD_", "IPATH_", "HFI_", "FI_UNIVERSE_SIZE", "TSAN_", "UCX_MEM_")
EXIT_TIMED_OUT = 124
# Under "make coverage". A guest cannot write to the host's directory, so it counts in its memory.
COUNTS = os.environ.get("GCOV_PREFIX")
GUEST_COUNTS = {"GCOV_PREFIX": "/run/tmp/counts", "GCOV_ERROR_FILE": "/dev/null"} if COUNTS else {}

# Each device with one link and with two. Idle guests take no processor time.
LABS_MAX = 4

running = {}  # by layout; the last is the one that was used last
failed_boots = []


def fetch_counts(lab):
    """Leaves each guest's in a directory of its own, beside the host's."""
    for guest in range(1, lab.layout.guests + 1):
        archive = f"counts{guest}.tar"
        command = ["tar", "-C", GUEST_COUNTS["GCOV_PREFIX"], "-cf", f"{SHARED}/{archive}", "."]
        if lab.run(command, {}, 60, guest).status == 0:
            directory = tempfile.mkdtemp(prefix="guest.", dir=Path(COUNTS).parent)
            subprocess.run(["tar", "-C", directory, "-xf", lab.shared / archive], check=True)


def close(layout):
    lab = running.pop(layout)
    with contextlib.closing(lab), contextlib.suppress(LabError, OSError):
        if COUNTS:
            fetch_counts(lab)


def shut_down():
    """Ends the lab that was used last, so that no other case meets what was changed there."""
    if running:
        close(list(running)[-1])


@atexit.register
def shut_down_all():
    while running:
        shut_down()


def lab_for(layout):
    if platform.machine() != "x86_64":
        raise Skip("the lab needs an x86-64 host")
    if not shutil.which(QEMU):
        raise Skip(f"the lab needs {QEMU}; contrib/check installs it")
    # A lab that will not boot must not cost every case the wait.
    if layout not in running and len(failed_boots) < 3:
        if len(running) == LABS_MAX:
            close(next(iter(running)))
        try:
            running[layout] = Lab(layout)
        except LabError as error:
            failed_boots.append(str(error))
    if layout not in running:
        raise Failure(failed_boots[-1])
    running[layout] = running.pop(layout)
    return running[layout]


def run_in_lab(log, layout, command, env, limit=60, expect_success=True, cwd=None, guest=1):
    lab = lab_for(layout)
    command = [str(word) for word in command]
    env = {name: value for name, value in env.items() if name.startswith(PASSED_ON)} | GUEST_COUNTS
    log.write(f"guest{guest}$ {shlex.join(command)}\n")
    limited = ["sh", "-c", f'TEST_SCRATCH=$LAB_JOB exec timeout -k 5 {limit} "$@"', "sh", *command]
    try:
        outcome = lab.run(limited, env, limit + 30, guest, cwd)
        log.write(outcome.out + outcome.err)
        timed_out = outcome.status in (EXIT_TIMED_OUT, 128 + 9)
        return judge(Result(None if timed_out else outcome.status, outcome.out, outcome.err), limit, expect_success)
    except (LabError, Failure) as error:
        if isinstance(error, LabError) or "still running" in str(error):
            log.write(lab.console(guest))
            shut_down()  # the next case must not meet this one's leftovers
        raise Failure(str(error)) from None


@contextlib.contextmanager
def work_directory(layout):
    """Yields a directory's path here, and where the job sees it."""
    with tempfile.TemporaryDirectory(dir=lab_for(layout).shared if layout else None) as path:
        yield Path(path), f"{SHARED}/{Path(path).name}" if layout else path
