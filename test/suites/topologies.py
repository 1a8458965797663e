# SPDX-License-Identifier: BSD-3-Clause
"""Synthetic hosts, as hwloc's XML. Each has two sockets of two NUMA nodes of four cores."""

import threading
from pathlib import Path

SOCKETS, NODES, CORES = 2, 4, 16
FIRST_BUS = 0x10


def located(kind, index, first_core, cores, *children, extra=""):
    node, last_node = (core * NODES // CORES for core in (first_core, first_core + cores - 1))
    cpus, nodes = ((1 << cores) - 1) << first_core, (2 << last_node) - (1 << node)
    sets = " ".join(f'{prefix}cpuset="{cpus:#x}" {prefix}nodeset="{nodes:#x}"' for prefix in ("", "complete_", *["allowed_"][: kind == "Machine"]))
    return f'<object type="{kind}" os_index="{index}" {sets} {extra}>\n{"".join(children)}</object>\n'


def card(name, bus):
    return (
        f'<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{bus:02x}-{bus:02x}]">\n'
        f'<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0" pci_type="0200 [0000:0000] [0000:0000] 00">\n'
        f'<object type="OSDev" name="{name}" osdev_type="{2 if name.startswith("lan") else 3}"/>\n</object>\n</object>\n'
    )


def host(names, by_node=False):
    """The cards go to the sockets, or to the NUMA nodes, in equal runs. None leaves a slot empty."""

    def cards_of(place, places):
        return [card(name, FIRST_BUS + i) for i, name in enumerate(names) if name and i * places // len(names) == place]

    def node(index):
        first, count = index * CORES // NODES, CORES // NODES
        cores = [located("Core", core, core, 1, located("PU", core, core, 1)) for core in range(first, first + count)]
        memory = located("NUMANode", index, first, count, extra='local_memory="1073741824"')
        return located("Group", index, first, count, memory, *cores, *(cards_of(index, NODES) if by_node else []))

    def socket(index):
        count = CORES // SOCKETS
        return located("Package", index, index * count, count, node(2 * index), node(2 * index + 1), *([] if by_node else cards_of(index, SOCKETS)))

    machine = located("Machine", 0, 0, CORES, *map(socket, range(SOCKETS)))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n<topology version="2.0">\n{machine}</topology>\n'


HOSTS = {
    "8_cards": host([f"card{i}" for i in range(8)]),
    "32_cards": host([f"card{i}" for i in range(32)]),
    "uneven": host(["card0", None, "card1", "card2", None, None, "card3", None], by_node=True),
    "2_interfaces": host(["lan1", "lan2"]),
    "2_rxe": host(["rxe2", "rxe1"]),
}


WRITING = threading.Lock()


def directory_of(build):
    """The files lie in the build, where the lab's guests see them too."""
    directory = Path(build.directory, "stage", "topologies").resolve()
    with WRITING:
        directory.mkdir(exist_ok=True)
        for name, text in HOSTS.items():
            if not (directory / f"{name}.xml").exists():
                (directory / f"{name}.xml").write_text(text)
    return directory
