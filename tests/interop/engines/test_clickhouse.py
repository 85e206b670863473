"""ClickHouse, which reaches HDFS through libhdfs3."""

import os
import subprocess
import sys

import pytest

QUERY = "import chdb, sys; print(*(chdb.query(it, 'CSV') for it in sys.argv[1:]), sep='', end='')"


@pytest.mark.parametrize("size", [1, 3])
def test_clickhouse_writes_and_reads_files(start_cluster, size, tmp_path):
    with start_cluster(size) as cluster:
        cluster.cli("config", "hadoop", "--out", tmp_path)
        few = "hdfs('hdfs://basalt/t/few.csv', CSV, 'n UInt64')"
        many = f"hdfs('{cluster.uri}/t/many.parquet', Parquet, 'n UInt64')"
        queries = [
            f"INSERT INTO FUNCTION {few} SELECT number FROM numbers(3)",
            f"INSERT INTO FUNCTION {many} SELECT number FROM numbers(1000000)",
            f"SELECT count(), sum(n) FROM {few.replace('few', '*')}",
            f"SELECT count(), sum(n) FROM {many}",
        ]
        environment = os.environ | {"LIBHDFS3_CONF": str(tmp_path / "hdfs-site.xml")}
        command = [sys.executable, "-c", QUERY, *queries]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert printed.split() == ["3,3", f"1000000,{sum(range(1_000_000))}"]
        assert cluster.cli("fs", "cat", "/t/few.csv") == b"0\n1\n2\n"
        assert b"(0 open)" in cluster.cli("fs", "fsck", "/t")
