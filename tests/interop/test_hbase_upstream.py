"""HBase's own client tests, from its test jars, and its clients for the aggregation endpoint."""

import json
import subprocess
import tomllib
from collections import Counter
from xml.etree import ElementTree

import pytest
from harness import hbase
from harness.tools import HERE

pytestmark = pytest.mark.basalt_only

PLAN = tomllib.loads((HERE / "hbase/upstream/tests.toml").read_text())
OPENED = ["java.util", "java.util.concurrent", "jdk.internal.misc"]
OPTIONS = ["-ea", "-Xmx1500m", *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in OPENED)]


@pytest.fixture(scope="module")
def run(start_cluster, tmp_path_factory):
    """Runs a class on a cluster of its own, since HBase's tests delete every table."""
    directory = tmp_path_factory.mktemp("upstream")
    with start_cluster(3) as cluster:
        masters = ",".join(f"{host}:16000" for host in cluster.hosts)
        # The tests make their own configurations, so only a site file reaches them all.
        site = ElementTree.Element("configuration")
        settings = hbase.by_zookeeper(cluster) | {
            "hbase.masters": masters,
            "hbase.client.bootstrap.servers": masters,
            "hbase.client.retries.number": "6",
            "hbase.fs.tmp.dir": str(directory),
        }
        for name, value in settings.items():
            setting = ElementTree.SubElement(site, "property")
            ElementTree.SubElement(setting, "name").text = name
            ElementTree.SubElement(setting, "value").text = value
        ElementTree.ElementTree(site).write(directory / "hbase-site.xml")

        def run_class(main, *args):
            command = hbase.java(main, *args, profile="upstream", conf=directory, options=OPTIONS)
            return subprocess.check_output(command, cwd=directory, timeout=900)

        yield run_class


@pytest.fixture(scope="module")
def totals(figures):
    counts = Counter()
    yield counts
    figures.append(f"HBase's own tests: {', '.join(f'{n} {it}' for it, n in counts.items())}")


@pytest.mark.parametrize("name", PLAN["classes"])
def test_class(run, totals, name):
    listed = [test for cause in PLAN["listed"].values() for test in cause.get(name, [])]
    outcomes = json.loads(run("Runner", name, PLAN["parameters"].get(name, 0), *listed))
    assert outcomes, "the class has no tests"
    failures = []
    for test, outcome in outcomes.items():
        is_failure = outcome not in ("passed", "listed", "skipped")
        totals["failed" if is_failure else outcome] += 1
        print(name, test, "failed" if is_failure else outcome)
        failures += [f"{test}: {outcome}"] if is_failure else []
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def test_aggregation(run):
    run("Aggregates")
