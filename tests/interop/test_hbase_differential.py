"""One seeded sequence of operations through the Java client, on Basalt and on real HBase."""

import subprocess

import pytest
from harness import hbase


def test_differential(start_cluster, real_hbase, pytestconfig, figures):
    option = pytestconfig.option
    with start_cluster(1) as cluster:
        sequence = (option.seed, option.first_round, option.rounds, option.keep_going)
        command = hbase.java("differential.Main", real_hbase, hbase.by_registry(cluster), *sequence)
        run = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if run.returncode:
        pytest.fail(f"{run.stdout}\nThe client's last words:\n{run.stderr[-3000:]}", pytrace=False)
    figures.append(f"HBase differential, seed {option.seed}: {run.stdout.strip()}")
