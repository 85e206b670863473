import random
from collections import Counter

import pytest
import requests
from harness.clusters import eventually

YARN = "org.apache.hadoop.yarn.server"


def has_a_node():
    try:
        metrics = requests.get("http://localhost:8088/ws/v1/cluster/metrics", timeout=60)
    except requests.ConnectionError:
        return False
    return metrics.ok and metrics.json()["clusterMetrics"]["activeNodes"]


@pytest.mark.jars("hadoop")
def test_mapreduce_counts_words_on_yarn(engine, cluster, home, tmp_path):
    """YARN also keeps its state, the job's files and the containers' logs in Basalt."""
    words = random.Random(1).choices([f"word{n}" for n in range(500)], k=400_000)
    lines = (" ".join(words[at : at + 10]) for at in range(0, len(words), 10))
    (tmp_path / "words").write_text("\n".join(lines))
    cluster.cli("fs", "put", tmp_path / "words", f"{home}/in")
    state_store = f"{YARN}.resourcemanager.recovery.FileSystemRMStateStore"
    yarn = {
        "yarn.log-aggregation-enable": "true",
        "yarn.nodemanager.aux-services": "mapreduce_shuffle",
        "yarn.nodemanager.disk-health-checker.enable": "false",
        "yarn.nodemanager.local-dirs": tmp_path / "local",
        "yarn.nodemanager.log-dirs": tmp_path / "logs",
        "yarn.nodemanager.remote-app-log-dir": f"{home}/logs",
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
        "yarn.resourcemanager.fs.state-store.uri": f"{home}/state",
        "yarn.resourcemanager.recovery.enabled": "true",
        "yarn.resourcemanager.scheduler.class": f"{YARN}.resourcemanager.scheduler.fifo.FifoScheduler",
        "yarn.resourcemanager.store.class": state_store,
    }
    mapreduce = {
        "mapreduce.application.classpath": engine.class_path.replace(":", ","),
        "mapreduce.framework.name": "yarn",
        "mapreduce.input.fileinputformat.split.maxsize": 2_000_000,
        "mapreduce.job.reduces": 2,
        "yarn.app.mapreduce.am.staging-dir": f"{home}/staging",
    }
    engine.configure("yarn", yarn)
    engine.configure("mapred", mapreduce)

    with (
        engine.running(f"{YARN}.resourcemanager.ResourceManager"),
        engine.running(f"{YARN}.nodemanager.NodeManager"),
    ):
        eventually("YARN has a node", has_a_node)
        engine.run("org.apache.hadoop.examples.WordCount", f"{home}/in", f"{home}/out")
        (job,) = requests.get("http://localhost:8088/ws/v1/cluster/apps").json()["apps"]["app"]
        assert job["finalStatus"] == "SUCCEEDED"

        def has_logs():
            paths = cluster.cli("fs", "ls", "-R", f"{home}/logs").decode().splitlines()
            return any(it.startswith("-") and not it.endswith(".tmp") for it in paths)

        eventually("the logs are gathered", has_logs)
        logs = engine.run("org.apache.hadoop.yarn.client.cli.LogsCLI", "-applicationId", job["id"])

    expected = sorted(f"{word}\t{count}" for word, count in Counter(words).items())
    assert cluster.lines(f"{home}/out/part-r-*") == expected
    assert "Created MRAppMaster" in logs
    assert job["id"].encode() in cluster.cli("fs", "ls", "-R", f"{home}/state")
