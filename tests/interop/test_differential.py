"""One seeded sequence of operations through the Java client, on Basalt and on real HDFS."""

import subprocess

import pytest
from harness.tools import java


def test_differential(start_cluster, pytestconfig, figures):
    option = pytestconfig.option
    with start_cluster(1, hdfs=True) as oracle, start_cluster(1) as cluster:
        sequence = (option.seed, option.first_round, option.rounds, option.keep_going)
        command = java("differential.Main", oracle.uri, cluster.uri, *sequence, scope="test")
        run = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if run.returncode:
        pytest.fail(f"{run.stdout}\nThe client's last words:\n{run.stderr[-3000:]}", pytrace=False)
    figures.append(f"differential, seed {option.seed}: {run.stdout.strip()}")
