"""MapReduce and Spark, with nothing set but the address."""

import json
import os
import random
import subprocess
import sys
from collections import Counter

import pytest
from harness.tools import HERE, java

pytestmark = pytest.mark.basalt_only


def test_mapreduce_counts_words(cluster, home, tmp_path):
    words = random.Random(1).choices([f"word{n}" for n in range(500)], k=400_000)
    for part in range(2):
        lines = (" ".join(words[at : at + 10]) for at in range(part * 10, len(words), 20))
        (tmp_path / "part").write_text("\n".join(lines))
        cluster.cli("fs", "put", tmp_path / "part", f"{home}/in/{part}")
    settings = [
        f"fs.defaultFS={cluster.uri}",
        f"hadoop.tmp.dir={tmp_path}",
        f"mapreduce.jobtracker.staging.root.dir={tmp_path}/staging",
        "mapreduce.job.reduces=2",
        "mapreduce.input.fileinputformat.split.maxsize=500000",
    ]
    options = [f"-D{setting}" for setting in settings]
    job = java("org.apache.hadoop.examples.WordCount", *options, f"{home}/in", f"{home}/out")
    subprocess.run(job, cwd=tmp_path, check=True)

    cluster.cli("fs", "stat", f"{home}/out/_SUCCESS")
    parts = [cluster.cli("fs", "cat", f"{home}/out/part-r-0000{n}").decode() for n in range(2)]
    counts = [line.split() for part in parts for line in part.splitlines()]
    assert sorted((word, int(count)) for word, count in counts) == sorted(Counter(words).items())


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
