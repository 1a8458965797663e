# SPDX-License-Identifier: BSD-3-Clause
"""Two network namespaces that act as hosts, and the link between them."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[1] / "two-hosts"
LINK = "lan1"
RATES = {"veth": None, "1gbit": "1gbit", "10gbit": "10gbit"}  # by wire
SECOND_HOST = "TWO_HOSTS_B"  # the script sets it to a process there
BURST_BYTES = 128 * 1024  # two of TCP's largest segments


def enter(layout: str) -> None:
    """Starts this program again on the first host, unless it is there."""
    if SECOND_HOST in os.environ:
        return
    unshare = ["unshare", "--net", "--uts", "--mount", "--propagation", "unchanged"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
        os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "tc"))):
        sys.exit("trident-compare: two hosts need unshare, nsenter, ip and tc; install util-linux and iproute2")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        sys.exit("trident-compare: this user may not make network namespaces; run it as root, or give --wire tcp")
    os.execvp("unshare", [*unshare, str(SCRIPT), layout, sys.executable, *sys.argv])


def shape(rate: str) -> None:
    shaper = f"tc qdisc replace dev {LINK} root tbf rate {rate} burst {BURST_BYTES} latency 50ms".split()
    for command in (shaper, ["nsenter", "--target", os.environ[SECOND_HOST], "--net", *shaper]):
        if subprocess.run(command).returncode:
            sys.exit("trident-compare: the link could not be shaped; load the module sch_tbf, or give --wire veth")


def launcher_arguments() -> list[str]:
    """Sets the launcher's variables too. Open MPI 4.1 has its own names for them, of which 6.0 warns."""
    agent = f"{SCRIPT} --agent"
    os.environ.update(PRTE_MCA_plm_ssh_agent=agent, PRTE_MCA_prte_if_include="launch")
    if shutil.which("orted"):
        os.environ.update(OMPI_MCA_plm_rsh_agent=agent, OMPI_MCA_oob_tcp_if_include="launch")
    return ["--host", "host-a,host-b", "--bind-to", "none"]
