"""An operator's runbook when nodes are leaving or gone."""

import json
import subprocess

import pytest
from harness.admin import bean, figures, get, hdfs
from harness.clusters import eventually
from harness.tools import java_client

pytestmark = pytest.mark.basalt_only

WORKERS = dict.fromkeys(range(1, 4), "datanode")


def test_missing_and_corrupt_blocks_are_found_by_every_tool(start_cluster, tmp_path):
    with (
        start_cluster(3, "namenode.dead_after=3s", roles=WORKERS) as cluster,
        java_client(f"fs.defaultFS={cluster.uri}", scope="test") as java,
    ):

        def put(name, size, replicas):
            (tmp_path / name).write_bytes(b"x" * size)
            options = [f"-Ddfs.replication={replicas}", "-Ddfs.blocksize=512"]
            java("shell", *options, "-put", tmp_path / name, f"/d/{name}")

        java("shell", "-mkdir", "/d")
        put("short", 100, 3)
        put("spread", 30 * 512, 1)
        victim = max(cluster.hosts[1:], key=lambda host: len(cluster.replicas(host, 512)))
        lost = len(cluster.replicas(victim, 512))
        assert lost > 0
        put("rotten", 300, 3)
        for [replica] in (cluster.replicas(host, 300) for host in cluster.hosts):
            replica.damage()
        with pytest.raises(subprocess.CalledProcessError):
            cluster.cli("fs", "fsck", "--verify", "/d/rotten")
        cluster.kill(victim)

        def state():
            return bean(cluster.host, "NameNode", "FSNamesystem")

        counts = {"MissingBlocks": lost + 1, "CorruptBlocks": 1, "NumDeadDataNodes": 1}
        eventually("the faults are counted", lambda: counts.items() <= state().items())
        report = hdfs(java, "fsck", "/d", status=1)
        expected = {"Missing blocks": str(lost), "Corrupt blocks": "1", "CORRUPT FILES": "2"}
        assert (expected | {"Under-replicated blocks": "1"}).items() <= figures(report).items()
        assert f"/d/spread: MISSING {lost} blocks of total size {lost * 512} B." in report
        assert "/d/short:  Under replicated" in report and "/d/rotten: CORRUPT blockpool" in report

        unreadable = ["/d/rotten"] + ["/d/spread"] * lost
        listed = hdfs(java, "fsck", "/d", "-list-corruptfileblocks", status=-1).splitlines()
        assert [line.split()[-1] for line in listed if line.startswith("blk_")] == unreadable
        assert sorted(java("corruptFiles", "/d")) == unreadable
        assert java("corruptFiles", "/d/short") == []
        assert f"Missing blocks: {lost + 1}\n" in hdfs(java, "dfsadmin", "-report")
        dead = bean(cluster.host, "NameNode", "NameNodeInfo")["DeadNodes"]
        assert list(json.loads(dead)) == [f"{victim}:9866"]


def test_a_decommission_shows_what_holds_it_up(start_cluster):
    with (
        start_cluster(4, roles=WORKERS) as cluster,
        java_client(f"fs.defaultFS={cluster.uri}", scope="test") as java,
    ):
        java("create", "/idle")
        java("create", "/log")
        java("write", "/log", "text")
        java("hflush", "/log")
        host = next(it for it in java("pipeline", "/log") if it != cluster.host)
        assert get(host, "isActive").status_code == 405
        cluster.cli("admin", "drain", "--wait-for-writers", "--no-wait", host)
        report = hdfs(java, "dfsadmin", "-report", "-decommissioning")
        assert f"Name: {host}:9866" in report and "Decommission in progress" in report
        blocking = hdfs(java, "dfsadmin", "-listOpenFiles", "-blockingDecommission")
        assert "/log\n" in blocking and "/idle" not in blocking
        assert "(DECOMMISSIONING)" in hdfs(
            java, "fsck", "/log", "-openforwrite", "-files", "-blocks", "-replicaDetails"
        )


def test_a_name_node_without_a_majority_is_not_active_and_gives_no_figures(start_cluster, tmp_path):
    with start_cluster(3) as cluster:
        cluster.cli("config", "hadoop", "--out", tmp_path)
        leader = json.loads(cluster.cli("status", "--json"))["name_nodes"]["leader"].split(":")[0]
        for host in set(cluster.hosts) - {leader}:
            cluster.kill(host)
        eventually("it is not active", lambda: get(leader, "isActive").status_code == 405)
        state = bean(leader, "NameNode", "FSNamesystem")
        assert state["tag.HAState"] == "standby" and "MissingBlocks" not in state
        with java_client(conf=tmp_path, scope="test") as java:
            member = f"nn{cluster.hosts.index(leader) + 1}"
            assert "Health check failed" in hdfs(java, "haadmin", "-checkHealth", member, status=-1)
