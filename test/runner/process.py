# SPDX-License-Identifier: BSD-3-Clause
"""Running one command: in a network of its own, under a time limit, with a log."""

import contextlib
import functools
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from dataclasses import dataclass

EXIT_SKIP = 77
# mpirun and the agent that it forks both set the agent's group, and mpirun warns if it is second.
LAUNCHER_NOISE = re.compile(r"^\[\S+\] plm:[rs]sh: Warning: setpgid\(\d+,\d+\) failed in parent .*\n", re.MULTILINE)
# Open MPI 6.0's osc/ucx says this of each window that it does not want.
OSC_UCX_NOISE = re.compile(r"^\[\S+\] \S+ +Error: OSC UCX component priority set inside component query failed\s*\n", re.MULTILINE)

jobs = set()
is_ending = threading.Event()


class Failure(Exception):
    pass


class Skip(Exception):
    pass


class Log:
    def __init__(self, path):
        self.path = path
        path.parent.mkdir(exist_ok=True)
        path.write_text("")

    def write(self, text):
        with self.path.open("a") as file:
            file.write(text)

    def tail(self):
        lines = [line for line in self.path.read_text().splitlines() if not line.startswith("environment:")]
        return "\n".join("    " + line for line in lines[-20:])


@dataclass
class Result:
    status: int
    out: str
    err: str


def unshare(*kinds):
    return ["unshare", *kinds] + ([] if os.geteuid() == 0 else ["--map-root-user"])


@functools.cache
def can_isolate():
    try:
        probe = subprocess.run([*unshare("--net"), "ip", "link", "set", "lo", "up"], capture_output=True)
    except FileNotFoundError:
        return False
    return probe.returncode == 0


def isolated(command):
    """Without namespaces the tests still name loopback as their only interface."""
    if not can_isolate():
        return command
    # A killed rank leaves its shared memory behind.
    own_memory = "{ mount --make-private /dev/shm && mount -t tmpfs tmpfs /dev/shm; } 2>/dev/null"
    namespaces = unshare("--net", "--mount", "--propagation", "unchanged")
    return [*namespaces, "sh", "-c", f'{own_memory}; ip link set lo up && exec "$@"', "sh", *command]


def end(job):
    """mpirun ends its ranks on the first signal; the second is for whatever is left."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(5)


def end_all():
    """Ends the jobs of other threads, which a signal does not interrupt, and lets them start no more."""
    is_ending.set()
    for job in list(jobs):
        end(job)


def run(log, command, env, limit=60, expect_success=True, isolate=True, cwd=None):
    command = [str(word) for word in command]
    changed = [f"{k}={shlex.quote(v)}" for k, v in env.items() if os.environ.get(k) != v]
    log.write(f"environment: {' '.join(changed)}\n$ {shlex.join(command)}\n")
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="trident-test."))
        out, err = (stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in "12")
        job = subprocess.Popen(
            isolated(command) if isolate else command,
            env={**env, "TEST_SCRATCH": scratch, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd=cwd, start_new_session=True,
        )  # fmt: skip
        jobs.add(job)
        try:
            if is_ending.is_set():
                raise Failure("the run was interrupted")
            status = job.wait(limit)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            end(job)
            jobs.remove(job)
        out.seek(0)
        err.seek(0)
        result = Result(status, out.read(), err.read())
    log.write(result.out + result.err)
    return judge(result, limit, expect_success)


def judge(result, limit, expect_success):
    """A status of None means that the time ran out. An expectation of None accepts any other."""
    if result.status is None:
        raise Failure(f"still running after {limit} s")
    if result.status == EXIT_SKIP and "SKIP: " in result.err:
        raise Skip(result.err.split("SKIP: ")[1].splitlines()[0])
    if expect_success is not None and (result.status == 0) != expect_success:
        raise Failure(f"exit status {result.status}")
    return Result(result.status, result.out, OSC_UCX_NOISE.sub("", LAUNCHER_NOISE.sub("", result.err)))
