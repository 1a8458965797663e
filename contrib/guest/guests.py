# SPDX-License-Identifier: BSD-3-Clause
"""QEMU guests with software RDMA devices, joined by Unix sockets and nothing else."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
QEMU = "qemu-system-x86_64"
SHARED = "/run/lab"  # where guests see the lab's directory
BOOT_SECONDS = 180
KVM_PROBE_SECONDS = 8
PR_SET_PDEATHSIG = 1
# QEMU emulates "rep movsb" one byte at a time, and five levels of page tables cost it one more step.
EMULATED_CPU = "max,erms=off,la57=off"


class LabError(Exception):
    pass


@dataclass(frozen=True)
class Layout:
    device: str = "rxe"
    guests: int = 1
    links: int = 1
    memory_mib: int = 2048


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def find_kernel() -> Path:
    made = subprocess.run([HERE / "make-kernel"], stdout=subprocess.PIPE, text=True)
    if made.returncode != 0:
        raise LabError("the guests' kernel could not be made")
    return Path(made.stdout.strip())


def translates_each_address_anew() -> bool:
    """Before version 8, QEMU translates a library again for each address that it is mapped at."""
    banner = subprocess.run([QEMU, "--version"], capture_output=True, text=True).stdout
    return re.search(r"version [0-7]\.", banner) is not None


def machine(kernel: Path, accelerator: str, words: str) -> list[str]:
    # On a busy host the watchdog would give up the TSC, and an emulated kernel that then patches
    # its scheduler's clock can crash.
    words = f"tsc=nowatchdog {words}"
    # Fixed addresses halve a job's start there. Random ones show more faults, so others keep them.
    if accelerator != "kvm" and translates_each_address_anew():
        words += " norandmaps"
    return [
        QEMU, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
        "-accel", accelerator, "-cpu", "host" if accelerator == "kvm" else EMULATED_CPU,
        "-kernel", str(kernel / "vmlinuz"), "-initrd", str(kernel / "initrd"),
        "-append", f"console=ttyS0 quiet panic=-1 mitigations=off net.ifnames=0 {words}",
    ]  # fmt: skip


def choose_accelerator(kernel: Path) -> str:
    """Some hosts have a /dev/kvm that cannot boot an ordinary kernel, so try it."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if os.access("/dev/kvm", os.R_OK | os.W_OK) and flags & {"vmx", "svm"}:
        probe = [*machine(kernel, "kvm", "lab_probe"), "-m", "256", "-serial", "stdio"]
        with contextlib.suppress(subprocess.TimeoutExpired):
            boot = subprocess.run(
                probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=KVM_PROBE_SECONDS
            )
            if b"lab: booted" in boot.stdout:
                return "kvm"
    return "tcg,thread=multi"


class Lab:
    """Boots on creation. Guests end with close(), or with this process."""

    def __init__(self, layout: Layout) -> None:
        if not shutil.which(QEMU):
            raise LabError(f"{QEMU} is missing; install qemu-system-x86")
        self.layout = layout
        self.processes: list[subprocess.Popen[bytes]] = []
        self.ports: list[socket.socket] = []
        self.jobs = 0
        kernel = find_kernel()
        self.private = Path(tempfile.mkdtemp(prefix="trident-lab."))
        self.shared = self.private / "shared"
        try:
            self.boot(kernel)
        except BaseException:
            self.close()
            raise

    def boot(self, kernel: Path) -> None:
        shutil.copytree(HERE / "bin", self.shared / "bin")
        (self.shared / "status").mkdir()
        (self.shared / "status").chmod(0o777)
        (self.shared / "hostfile").write_text("".join(f"{name} slots=2\n" for name in self.names()))
        self.accelerator = choose_accelerator(kernel)
        for guest in range(1, self.layout.guests + 1):
            self.start(kernel, guest)
        for guest in range(1, self.layout.guests + 1):
            self.read_line(guest, BOOT_SECONDS)

    def names(self) -> list[str]:
        return [f"guest{guest}" for guest in range(1, self.layout.guests + 1)]

    def cable(self, guest: int, link: int) -> list[str]:
        """Two guests are joined directly, and more by a hub in the first guest's QEMU. The hub
        loses or reorders packets of a long burst, and Soft-RoCE then waits for its timeout."""

        def stream(other: int) -> str:
            return f"stream,addr.type=unix,addr.path={self.private}/link{link}-{other}"

        if guest > 1:
            return ["-netdev", f"{stream(guest)},id=lan{link},server=off"]
        if self.layout.guests == 2:
            return ["-netdev", f"{stream(2)},id=lan{link},server=on"]
        words = []
        for other in range(2, self.layout.guests + 1):
            words += ["-netdev", f"{stream(other)},id=to{link}-{other},server=on", "-netdev"]
            words += [f"hubport,id=port{link}-{other},hubid={link},netdev=to{link}-{other}"]
        return [*words, "-netdev", f"hubport,id=lan{link},hubid={link}"]

    def network(self, guest: int) -> list[str]:
        words = []
        for link in range(self.layout.links + 1):
            card = f"virtio-net-pci,mac=52:54:00:00:{link:02x}:{guest:02x},romfile="
            # A hub with one port would block; a card with no cable drops what it is given.
            if self.layout.guests > 1:
                words += self.cable(guest, link)
                card += f",netdev=lan{link}"
            words += ["-device", card]
        return words

    def start(self, kernel: Path, guest: int) -> None:
        layout = self.layout
        words = f"lab_guest={guest} lab_guests={layout.guests} lab_links={layout.links}"
        ours, theirs = socket.socketpair()
        self.ports.append(ours)
        # QEMU 7.2 can crash if one processor maps a device while another runs, so the guest
        # starts its second only when its devices are set up.
        words += " maxcpus=1"
        command = [
            *machine(kernel, self.accelerator, f"{words} lab_device={layout.device}"),
            "-smp", "2", "-m", str(layout.memory_mib),
            "-serial", f"file:{self.private}/console{guest}",
            "-chardev", f"socket,id=jobs,fd={theirs.fileno()}", "-serial", "chardev:jobs",
            "-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap",
            "-virtfs", f"local,path={self.shared},mount_tag=lab,security_model=none",
            *self.network(guest),
        ]  # fmt: skip
        with theirs, open(self.private / f"qemu{guest}", "wb") as log:
            self.processes.append(
                subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                    pass_fds=[theirs.fileno()], preexec_fn=die_with_parent,
                )
            )  # fmt: skip
        last_socket = self.private / f"link{layout.links}-{layout.guests}"
        while layout.guests > 1 and not last_socket.exists() and self.processes[0].poll() is None:
            time.sleep(0.02)

    def console(self, guest: int) -> str:
        files = (self.private / f"{name}{guest}" for name in ("qemu", "console"))
        return "".join(file.read_text(errors="replace") for file in files if file.exists())

    def read_line(self, guest: int, limit: float, tick: Callable[[], None] = lambda: None) -> str:
        port, line, deadline = self.ports[guest - 1], b"", time.monotonic() + limit
        port.settimeout(0.2)
        while not line.endswith(b"\n"):
            tick()
            if time.monotonic() > deadline:
                raise LabError(f"guest{guest} gave no answer in {limit:g} s\n{self.console(guest)}")
            with contextlib.suppress(socket.timeout):
                byte = port.recv(1)
                if not byte:
                    status = self.processes[guest - 1].wait()
                    raise LabError(f"guest{guest}'s QEMU ended ({status})\n{self.console(guest)}")
                line += byte
        return line.decode().strip()

    def environment(self) -> dict[str, str]:
        """Lets mpirun of any series reach all guests."""
        env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        launchers = [("PRTE", "prte", "ssh", "prte")]
        # Open MPI 6.0 warns of the names that 4.1 has.
        if shutil.which("orted"):
            launchers.append(("OMPI", "orte", "rsh", "oob_tcp"))
        for prefix, runtime, agent, network in launchers:
            env[f"{prefix}_MCA_plm_{agent}_agent"] = f"{SHARED}/bin/lab-on"
            env[f"{prefix}_MCA_{network}_if_include"] = "lan0"
            env[f"{prefix}_MCA_{runtime}_default_hostfile"] = f"{SHARED}/hostfile"
        return env

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        limit: float,
        guest: int = 1,
        directory: str | None = None,
        follow: Callable[[str, bytes], None] | None = None,
    ) -> Outcome:
        """LAB_JOB names a directory that all guests can write; it is the default directory."""
        self.jobs += 1
        job, inside = self.shared / f"job{self.jobs}", f"{SHARED}/job{self.jobs}"
        job.mkdir()
        job.chmod(0o777)
        variables = {**self.environment(), **env, "LAB_JOB": inside}
        variables["PATH"] = f"{SHARED}/bin:{env.get('PATH', '/usr/bin')}:/usr/sbin"
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines += [f"cd {shlex.quote(directory or inside)} || exit", f"exec {shlex.join(command)}\n"]
        (job / "script").write_text("\n".join(lines))
        seen = {"out": b"", "err": b""}

        def catch_up() -> None:
            for name, before in seen.items():
                seen[name] = (job / name).read_bytes() if (job / name).exists() else b""
                if follow and len(seen[name]) > len(before):
                    follow(name, seen[name][len(before) :])

        # If the guest has gone, the read says so.
        with contextlib.suppress(BrokenPipeError):
            self.ports[guest - 1].sendall(f"{job.name}\n".encode())
        status = int(self.read_line(guest, limit, catch_up))
        catch_up()
        return Outcome(status, *(text.decode(errors="replace") for text in seen.values()))

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        for port in self.ports:
            port.close()
        shutil.rmtree(self.private, ignore_errors=True)
