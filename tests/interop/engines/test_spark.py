"""Spark, with nothing set but the address. `make example` has its streaming."""

import json
import os
import subprocess
import sys
from collections import Counter

from harness.tools import HERE


def test_spark_writes_and_reads_partitioned_parquet(cluster, home, tmp_path):
    cluster.cli("fs", "mkdir", "-p", f"{home}/events")
    local = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    job = [sys.executable, HERE / "programs/spark_parquet.py", f"{cluster.uri}{home}"]
    printed = subprocess.check_output(job, cwd=tmp_path, env=os.environ | local)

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
