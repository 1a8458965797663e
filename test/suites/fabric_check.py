# SPDX-License-Identifier: BSD-3-Clause
"""trident-fabric, among namespace hosts that each have two rails."""

import itertools
import json
import re
import tempfile
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from runner.build import SOURCE
from runner.process import Skip, can_isolate, run, unshare

from .openib import in_guest
from .transports import openib

SCRIPT = SOURCE / "test" / "many-hosts"
# Where the hosts share two cores, a healthy link may wait for the scheduler and look slow. So only the
# cases with a shaped link lower the tolerance, and they overlook what is far faster than that link.
QUICK = ["--seconds", "0.02", "--tolerance", "1000"]
STRICT = ["--tolerance", "30"]
SHAPE = "root tbf rate 8mbit burst 16kb latency 2s"


def among(build, log, count, fault, *arguments, component="uct", status=1, site_file=None):
    if not can_isolate():
        raise Skip("this user may not make network namespaces")
    hosts = ",".join(f"node{host + 1}" for host in range(count))
    env = {**build.env, "OMPI_MCA_btl": f"self,tri{component}", "OMPI_MCA_btl_tcp_if_exclude": "launch,lo"}
    if site_file:
        del env["OMPI_MCA_btl"]
        env["OMPI_MCA_mca_base_param_files"] = site_file
    if build.series >= 5:
        env.update(PRTE_MCA_plm_ssh_agent=f"{SCRIPT} --agent", PRTE_MCA_prte_if_include="launch")
    else:
        env.update(OMPI_MCA_plm_rsh_agent=f"{SCRIPT} --agent", OMPI_MCA_oob_tcp_if_include="launch")
    command = [build.mpirun, "--host", hosts, "--map-by", "ppr:1:node", "--bind-to", "none", build.tool("trident-fabric"), *QUICK, *arguments]
    namespaces = unshare("--net", "--mount", "--propagation", "unchanged")
    result = run(log, [*namespaces, SCRIPT, count, fault, *command], env, 120, expect_success=None, isolate=False)
    assert result.status == status
    return result.out


def outliers_of(text):
    found = [each for each in json.loads(text)["outliers"] if (each["megabytes_per_s"] or 0) < 2]
    return {(each["from"], each["to"], each["rail"].split()[0], each["outcome"]) for each in found}


def measures_every_pair(build, component, count, log):
    found = json.loads(among(build, log, count, ":", "--json", component=component, status=0))
    pairs = itertools.permutations(found["hosts"], 2)
    assert len(found["hosts"]) == count and not found["outliers"]
    assert sorted((each["from"], each["to"], each["rail"].split()[0]) for each in found["links"]) == sorted(
        (*pair, rail) for pair in pairs for rail in ("lan1", "lan2")
    )
    assert all(each["latency_us"] > 0 and each["megabytes_per_s"] > 0 and build.names[component] in each["rail"] for each in found["links"])


def names_a_slow_host(build, log):
    with tempfile.TemporaryDirectory() as directory:
        picture = Path(directory, "map.svg")
        text = among(build, log, 4, f"on 3 tc qdisc add dev lan2 {SHAPE}", *STRICT, "--heat-map", picture)
        titles = [each.text for each in ElementTree.parse(picture).iter("{http://www.w3.org/2000/svg}title")]
    (line,) = [each for each in text.split("Outliers:\n")[1].splitlines() if re.search(r" [01]\.\d MB/s", each)]
    assert re.match(r"  from node3 to 3 of 3 hosts on lan2 .*, at worst: [01]\.\d MB/s", line)
    slow = [title for title in titles if re.search(r" [01]\.\d MB/s", title)]
    assert len(slow) == 6 and all(title.startswith("node3 to ") for title in slow)


def names_a_slow_link(build, log):
    tc = "on 2 tc"
    fault = f"""{tc} qdisc add dev lan1 root handle 1: htb; {tc} class add dev lan1 parent 1: classid 1:1 htb rate 8mbit
        {tc} filter add dev lan1 parent 1: protocol ip u32 match ip dst 10.1.0.4 flowid 1:1"""
    assert outliers_of(among(build, log, 4, fault, *STRICT, "--json")) == {("node2", "node4", "lan1", "measured")}


def names_a_dead_rail(build, log):
    found = outliers_of(among(build, log, 4, "ip link set lan1-2 nomaster", "--json", "--timeout", "2"))
    assert found == {(None, "node2", "lan1", "no path")}


def names_a_rail_that_is_dead_everywhere(build, log):
    fault = "ip link set lan2-2 nomaster"
    text = among(build, log, 2, fault, "--timeout", "1", status=0)
    assert re.search(r"lan2 .*; a rail to no host on node1 and 1 more\n", text)
    found = outliers_of(among(build, log, 2, fault, "--timeout", "1", "--rails", "2", "--json"))
    assert {(each[0], each[1], each[3]) for each in found} == {("node1", "node2", "no path"), ("node2", "node1", "no path")}
    among(build, log, 2, ":", "--rails", "2", status=0)


def obeys_the_sites_btl(build, log):
    for component in {"uct", "ofi"} & set(build.names):
        with tempfile.NamedTemporaryFile("w") as file:
            print(f"btl = self,vader,tri{component}", file=file, flush=True)
            found = json.loads(among(build, log, 2, ":", "--json", site_file=file.name, status=0))
        assert found["links"] and all(build.names[component] in each["rail"] for each in found["links"])


def refuses_bad_input(build, log):
    tool = build.tool("trident-fabric")
    for ranks, arguments, phrase in (
        (2, [], "has several ranks; start one rank on each host"),
        (1, [], "it takes 2 to 512 hosts"),
        (2, ["--seconds", "nan"], '--seconds is "nan"; give a number'),
        (2, ["--heat\x1b[2J"], "unknown option"),
    ):
        result = build.launch(log, [tool, *arguments], ranks, {}, expect_success=False)
        assert result.status == 2 and result.err.count(phrase) == 1 and "\x1b" not in result.err
    assert "--heat-map FILE" in run(log, [tool, "--help"], build.env).out


def in_the_lab(build, device, log):
    transport = openib(device, spread=True, links=2)
    command = [build.tool("trident-fabric"), "--json", "--tolerance", "5"]
    in_guest(log, transport, 2, "lab-link 2 delay 20ms")
    try:
        found = json.loads(build.launch(log, command, 2, {}, place=transport.place, expect_success=None).out)
    finally:
        in_guest(log, transport, 2, "lab-link 2 clear")
    assert len(found["links"]) == 4 and all(each["outcome"] == "measured" and "openib" in each["rail"] for each in found["links"])
    assert all(each["latency_us"] > 9000 for each in found["links"] if each["rail"].startswith(f"{device}2"))


def cases(build):
    for component, count in (("uct", 5), ("ofi", 4)):
        if component in build.names:
            yield f"fabric_check/{component}/measures_every_pair", partial(measures_every_pair, build, component, count)
    on_uct = (names_a_slow_host, names_a_slow_link, names_a_dead_rail, names_a_rail_that_is_dead_everywhere, obeys_the_sites_btl, refuses_bad_input)
    for case in on_uct if "uct" in build.names else ():
        yield f"fabric_check/{case.__name__}", partial(case, build)
    for device in ("rxe", "siw") if "openib" in build.names else ():
        yield f"lab/fabric_check/{device}", partial(in_the_lab, build, device)
