"""Spark, on files and on tables of Iceberg and Delta Lake. `make example` has its streaming."""

import json
import os
import subprocess
import sys
from collections import Counter
from glob import glob

import pytest
from harness.engines import class_path
from harness.tools import HERE

LOCAL = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}


def test_spark_writes_and_reads_partitioned_parquet(cluster, home, tmp_path):
    cluster.cli("fs", "mkdir", "-p", f"{home}/events")
    job = [sys.executable, HERE / "programs/spark_parquet.py", f"{cluster.uri}{home}"]
    printed = subprocess.check_output(job, cwd=tmp_path, env=os.environ | LOCAL)

    rows = [n for n in range(200_000) if n % 5 != 4] + list(range(10))
    expected = Counter()
    for n in rows:
        expected[f"k {n % 5}%"] += n
    assert json.loads(printed.splitlines()[-1]) == {"sums": expected, "in_one": 40_002}
    assert b"SparkListenerApplicationEnd" in b"".join(
        cluster.cli("fs", "cat", line.split()[-1])
        for line in cluster.cli("fs", "ls", "-R", f"{home}/events").decode().splitlines()
        if line.startswith("-")
    )


@pytest.mark.parametrize(
    "kind", [pytest.param(it, marks=pytest.mark.jars(it)) for it in ["iceberg", "delta"]]
)
def test_spark_commits_to_a_table_from_several_threads(cluster, kind, home, tmp_path):
    cluster.cli("config", "hadoop", "--out", tmp_path)
    settings = {
        "spark.jars": ",".join(glob(f"{class_path(kind)}.jar")),
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    lines = [f"{name} {value}\n" for name, value in settings.items()]
    (tmp_path / "spark-defaults.conf").write_text("".join(lines))
    places = dict.fromkeys(["HADOOP_CONF_DIR", "SPARK_CONF_DIR"], str(tmp_path))
    job = [sys.executable, HERE / "programs/spark_tables.py", kind, f"hdfs://basalt{home}"]
    printed = subprocess.check_output(job, cwd=tmp_path, env=os.environ | LOCAL | places)

    assert json.loads(printed.splitlines()[-1]) == {
        "commits": 6,
        "now": [350, sum(range(350)), 350 + 150],
        "then": [400, sum(range(400)), 400],
    }
    assert b".parquet" in cluster.cli("fs", "ls", "-R", f"{home}/db/t")
    assert b"(0 open)" in cluster.cli("fs", "fsck", home)
