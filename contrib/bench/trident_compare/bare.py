# SPDX-License-Identifier: BSD-3-Clause
"""Latency without MPI, from each library's own ping-pong program."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .launch import RunFailed, usable_cores

LOOPBACK = "127.0.0.1"
TRIAL_ITERATIONS = 200
ITERATIONS_MAX = 1_000_000
TCP_LISTEN = "0A"  # as /proc/net/tcp has it


@dataclass(frozen=True)
class Program(ABC):
    """A server and a client, which report the mean half round trip in microseconds."""

    name: str
    package: str
    wire: tuple[str, ...]  # the arguments that choose it

    @abstractmethod
    def arguments(self, size: int, iterations: int, port: int, is_client: bool) -> list[str]: ...

    @abstractmethod
    def read(self, lines: list[str]) -> float: ...


class FiPingpong(Program):
    def arguments(self, size: int, iterations: int, port: int, is_client: bool) -> list[str]:
        return ["-S", str(size), "-I", str(iterations), "-P" if is_client else "-B", str(port)]

    def read(self, lines: list[str]) -> float:
        return float(lines[-1].split()[lines[-2].split().index("usec/xfer")])


class UcxPerftest(Program):
    SHORT_MAX = 64  # every transport here takes this much inline

    def arguments(self, size: int, iterations: int, port: int, is_client: bool) -> list[str]:
        layout = "short" if size <= self.SHORT_MAX else "bcopy"
        counts = ["-n", str(iterations), "-w", str(iterations // 10)]
        return ["-t", "am_lat", "-D", layout, "-s", str(size), *counts, "-p", str(port), "-f", "-v"]

    def read(self, lines: list[str]) -> float:
        head = next(line for line in lines if "overall_lat" in line)
        return float(lines[-1].split(",")[head.split(",").index("overall_lat")])


class IbSendLat(Program):
    def arguments(self, size: int, iterations: int, port: int, is_client: bool) -> list[str]:
        return ["-s", str(size), "-n", str(iterations), "-p", str(port), "-F"]

    def read(self, lines: list[str]) -> float:
        head = next(index for index, line in enumerate(lines) if "t_avg[usec]" in line)
        row = next(words for words in map(str.split, lines[head + 1 :]) if words[0].isdigit())
        return float(row[lines[head].split().index("t_avg[usec]")])


def programs_for(wire: str) -> list[Program]:
    def fabric(*arguments: str) -> Program:
        return FiPingpong("fi_pingpong", "libfabric-bin", arguments)

    def ucx(transport: str, device: str) -> Program:
        return UcxPerftest("ucx_perftest", "ucx-utils", ("-x", transport, "-d", device))

    if wire == "tcp":
        return [fabric("-p", "tcp", "-e", "msg", "-d", "lo"), ucx("tcp", "lo")]
    if wire == "memory":
        return [fabric("-p", "shm", "-e", "rdm"), ucx("posix", "memory")]
    device = min((path.name for path in Path("/sys/class/infiniband").glob("*")), default="none")
    return [
        fabric("-p", "verbs", "-e", "msg", "-d", device),
        ucx("rc_verbs", f"{device}:1"),
        IbSendLat("ib_send_lat", "perftest", ("-d", device)),
    ]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """A trial connection would be taken for the client's."""
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)


@contextlib.contextmanager
def started(command: list[str], rank: int) -> Iterator[subprocess.Popen[str]]:
    """Binds it to a core, as mpirun does each of two ranks."""
    cores = usable_cores()
    # Where ucx_perftest is built with MPI, only a terminal tells it that mpirun did not start it.
    keyboard, terminal = os.openpty()
    with open(keyboard, "rb"), open(terminal, "rb") as stdin, subprocess.Popen(
        command, text=True, errors="replace", stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        preexec_fn=lambda: os.sched_setaffinity(0, cores[rank % len(cores)]),
    ) as process:  # fmt: skip
        try:
            yield process
        finally:
            process.kill()


def finish(process: subprocess.Popen[str], limit: float) -> list[str]:
    try:
        output, _ = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        raise RunFailed(f"no result within {limit:g} s") from None
    lines = [line.strip() for line in output.splitlines() if line.strip("+-| ")]
    if process.returncode != 0:
        cause = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "")
        raise RunFailed(f"exit status {process.returncode}: {cause}")
    return lines


def ping_pong(program: Program, size: int, iterations: int, limit: float) -> float:
    port = free_port()
    deadline = time.monotonic() + limit
    command = [program.name, *program.wire]
    with started([*command, *program.arguments(size, iterations, port, False)], 0) as server:
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                finish(server, 1)
                raise RunFailed("its server did not start")
            time.sleep(0.01)
        with started([*command, *program.arguments(size, iterations, port, True), LOOPBACK], 1) as client:
            lines = finish(client, limit)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=1)  # lets it remove its shared memory
    try:
        latency = program.read(lines)
    except (IndexError, StopIteration, ValueError):
        raise RunFailed("its output could not be read") from None
    if not latency > 0:
        raise RunFailed(f"it reported a latency of {latency}")
    return latency


def check_installed(program: Program) -> None:
    if not shutil.which(program.name):
        raise RunFailed(f"it was not found; install {program.package}")


def run_bare(program: Program, size: int, seconds: float, limit: float) -> float:
    """These programs take a count, so a short trial finds the one that fills the time."""
    trial = ping_pong(program, size, TRIAL_ITERATIONS, limit)
    iterations = min(int(seconds * 1e6 / (2 * trial)), ITERATIONS_MAX)
    return ping_pong(program, size, iterations, limit) if iterations > TRIAL_ITERATIONS else trial
