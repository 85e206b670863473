"""YCSB, MapReduce and Spark on tables."""

import os
import re
import subprocess

import pytest
from harness import hbase
from harness.tools import class_path

pytestmark = pytest.mark.basalt_only

RECORDS = 5000
OPERATIONS = 5000
# YCSB's core workloads: the share of each operation, and which rows they favour.
WORKLOADS = {
    "A": ({"read": 0.5, "update": 0.5}, "zipfian"),
    "B": ({"read": 0.95, "update": 0.05}, "zipfian"),
    "C": ({"read": 1}, "zipfian"),
    "D": ({"read": 0.95, "insert": 0.05}, "latest"),
    "E": ({"scan": 0.95, "insert": 0.05}, "zipfian"),
    "F": ({"read": 0.5, "readmodifywrite": 0.5}, "zipfian"),
}


def ycsb(cluster, phase, **properties):
    """How often each kind of call gave each status."""
    properties |= {
        "workload": "site.ycsb.workloads.CoreWorkload",
        "settings": hbase.argument(hbase.by_registry(cluster)),
        "recordcount": RECORDS,
        "operationcount": OPERATIONS,
        "maxscanlength": 100,
        "dataintegrity": "true",
    }
    options = [word for name, value in properties.items() for word in ("-p", f"{name}={value}")]
    command = hbase.java("site.ycsb.Client", phase, "-db", "tools.YcsbBinding", "-threads", 8)
    printed = subprocess.check_output([*command, *options], text=True)
    counts = re.findall(r"^\[(\S+)\], Return=(\w+), (\d+)", printed, re.MULTILINE)
    return {(call, status): int(count) for call, status, count in counts}


@pytest.fixture(scope="module")
def usertable(cluster):
    cluster.cli("table", "create", "usertable", "f", "--split-at", "user3", "user6")
    assert ycsb(cluster, "-load") == {("INSERT", "OK"): RECORDS}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_ycsb(cluster, usertable, workload, figures):
    shares, favoured = WORKLOADS[workload]
    mix = {
        f"{call}proportion": share for call, share in ({"read": 0, "update": 0} | shares).items()
    }
    counts = ycsb(cluster, "-t", requestdistribution=favoured, **mix)
    assert {status for _, status in counts} == {"OK"}
    calls = {call: count for (call, _), count in counts.items()}
    assert calls.pop("VERIFY", 0) == calls.get("READ", 0)
    assert (calls["READ"] if workload == "F" else sum(calls.values())) == OPERATIONS
    figures.append(f"YCSB {workload}: {calls}")


def test_mapreduce_copies_a_table(cluster, tmp_path):
    """HBase's own job, which reads with TableInputFormat and writes with TableOutputFormat."""
    lines = (f"{n:05},{n * n},row {n}\n" for n in range(20_000))
    (tmp_path / "rows.csv").write_text("id,square,name\n" + "".join(lines))
    cluster.cli("table", "create", "original", "f", "--split-at", "05000", "12345")
    cluster.cli("table", "create", "copy", "f", "--split-at", "10000")
    cluster.cli("import", "original", tmp_path / "rows.csv", "--key", "id")
    cluster.cli("config", "hbase", "--out", tmp_path)

    jars = os.pathsep.join([class_path("runtime", tmp_path), hbase.jars("mapreduce")])
    job = ["java", *hbase.OPTIONS, "-cp", jars, "org.apache.hadoop.hbase.mapreduce.CopyTable"]
    job += [f"-Dhadoop.tmp.dir={tmp_path}"]
    job += [f"-Dmapreduce.jobtracker.staging.root.dir={tmp_path}/staging"]
    subprocess.run([*job, "--new.name=copy", "original"], cwd=tmp_path, check=True)

    copy, original = (cluster.cli("scan", it, "--versions", "1") for it in ("copy", "original"))
    assert copy.count(b"\n") == 40_000
    assert copy == original


def test_sparks_connector_pushes_its_conditions_down(cluster, tmp_path):
    cluster.cli("table", "create", "spark", "f", "g", "--split-at", "row 070")
    cluster.cli("config", "hbase", "--out", tmp_path)
    options = [
        f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.lang.invoke", "java.util")
    ]
    job = hbase.java("PushDown", profile="spark", conf=tmp_path, options=options)
    local = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
    assert b"15 queries agree" in subprocess.check_output(job, cwd=tmp_path, env=local)
