"""An operator's runbook on a healthy cluster: Hadoop's tools, `/isActive` and `/jmx`."""

import getpass
import json
import os
import subprocess

import pytest
from harness.admin import bean, figures, get, hdfs
from harness.clusters import eventually
from harness.tools import JavaError, java_client

pytestmark = pytest.mark.basalt_only


@pytest.fixture(scope="module")
def conf(cluster, tmp_path_factory):
    conf = tmp_path_factory.mktemp("conf")
    cluster.cli("config", "hadoop", "--out", conf)
    return conf


@pytest.fixture(scope="module")
def java(conf):
    with java_client(conf=conf, scope="test") as java:
        yield java


def test_fsck_counts_a_tree_and_lists_its_blocks(java, cluster, home, tmp_path):
    (tmp_path / "data").write_bytes(bytes(300 * 512))
    java("shell", "-mkdir", "-p", f"{home}/d")
    java("shell", "-D", "dfs.blocksize=512", "-put", tmp_path / "data", f"{home}/d/data")
    java("create", f"{home}/open")

    report = hdfs(java, "fsck", home, "-files", "-blocks", "-locations")
    assert report.endswith(f"The filesystem under path '{home}' is HEALTHY\n")
    expected = {
        "Number of data-nodes": "3",
        "Total dirs": "2",
        "Total files": "1",
        "Total size": "153600",
        "Total blocks (validated)": "300",
        "Under-replicated blocks": "0",
        "Average block replication": "3.0",
    }
    assert expected.items() <= figures(report).items()
    assert "153600 bytes, replicated: replication=3, 300 block(s):  OK" in report
    assert [report.count(f"[{host}:9866,") for host in cluster.hosts] == [300] * 3
    assert "Files currently being written: 1" in report
    assert f"{home}/open 0 bytes" in hdfs(java, "fsck", home, "-openforwrite")
    java("close", f"{home}/open")

    assert "has 0 CORRUPT" in hdfs(java, "fsck", home, "-list-corruptfileblocks")
    assert java("corruptFiles", "/") == []
    assert "basalt fs rm" in hdfs(java, "fsck", home, "-delete", status=-1)
    assert get(cluster.host, "fsck", path="/absent").text.endswith("'/absent' does not exist")


def test_every_tool_finds_the_same_active_name_node(java, cluster):
    def agree():
        leader = json.loads(cluster.cli("status", "--json"))["name_nodes"]["leader"]
        states = ["active" if leader == f"{host}:7420" else "standby" for host in cluster.hosts]
        printed = hdfs(java, "haadmin", "-getAllServiceState").splitlines()
        return (
            [line.split()[1] for line in printed] == states
            and [bean(it, "NameNode", "NameNodeStatus")["State"] for it in cluster.hosts] == states
            and [get(it, "isActive").status_code for it in cluster.hosts]
            == [200 if state == "active" else 405 for state in states]
        )

    eventually("the leader alone is active", agree)
    hdfs(java, "haadmin", "-checkHealth", "nn2")
    refusal = hdfs(java, "haadmin", "-transitionToStandby", "nn1", status=-1)
    assert "basalt admin quorum list" in refusal


def test_groups_are_those_of_the_machine(java):
    user = getpass.getuser()
    own, unknown = hdfs(java, "groups", user, "nobody-at-all").splitlines()
    assert set(own.split()[2:]) == set(
        subprocess.check_output(["id", "-Gn", user], text=True).split()
    )
    assert unknown == "nobody-at-all :"


def test_every_member_lists_the_open_files(java, cluster, home):
    paths = [f"{home}/{number:03}" for number in range(210)]
    for path in [*paths, f"{home}-elsewhere"]:
        java("create", path)
    for host in cluster.hosts:
        java("close", paths.pop())
        command = ["-fs", f"hdfs://{host}:8020", "-listOpenFiles", "-path", home]
        rows = [line.split() for line in hdfs(java, "dfsadmin", *command).splitlines()[1:]]
        assert [row[2] for row in rows] == paths and rows[0][1].startswith("DFSClient")
    everything = hdfs(java, "dfsadmin", "-listOpenFiles")
    assert f"{home}-elsewhere" in everything and "/.basalt" not in everything
    assert home not in hdfs(java, "dfsadmin", "-listOpenFiles", "-blockingDecommission")
    for path in [*paths, f"{home}-elsewhere"]:
        java("close", path)


def test_dfsadmin_reports_and_names_what_to_use_instead(java, cluster):
    for action in ["get", "wait", "leave", "forceExit"]:
        assert hdfs(java, "dfsadmin", "-safemode", action).count("Safe mode is OFF") == 3
    assert "Live datanodes (3)" in hdfs(java, "dfsadmin", "-report")
    assert hdfs(java, "dfsadmin", "-printTopology").count(":9866") == 3
    nodes = json.loads(cluster.cli("status", "--json"))["data_nodes"]
    assert java("storages", "/") == [node["capacity"] for node in nodes]
    for command, instead in [
        ("-safemode enter", "basalt backup"),
        ("-refreshNodes", "basalt admin drain"),
        ("-saveNamespace", "basalt admin fsimage"),
        ("-rollingUpgrade query", "basalt admin upgrade"),
        ("-refreshCallQueue", "basalt config reference"),
        (f"-shutdownDatanode {cluster.host}:9867", "basalt admin drain"),
    ]:
        assert instead in hdfs(java, "dfsadmin", *command.split(), status=-1)


@pytest.mark.parametrize("root", ["hdfs://basalt", "webhdfs://basalt"])
def test_there_is_one_storage_policy(java, root, home):
    java("shell", "-mkdir", home)
    listed = hdfs(java, "storagepolicies", "-fs", root, "-listPolicies")
    assert listed.count("BlockStoragePolicy{") == 1 and "{HOT:7, storageTypes=[DISK]" in listed
    path = ["-path", root + home]
    hdfs(java, "storagepolicies", "-setStoragePolicy", *path, "-policy", "HOT")
    hdfs(java, "storagepolicies", "-unsetStoragePolicy", *path)
    assert "unspecified" in hdfs(java, "storagepolicies", "-getStoragePolicy", *path)
    assert java("policy", root + home) == "HOT"
    cold = hdfs(java, "storagepolicies", "-setStoragePolicy", *path, "-policy", "COLD", status=2)
    assert "does not support" in cold
    with pytest.raises(JavaError, match="FileNotFound"):
        java("policy", f"{root}{home}/absent")


def test_other_users_see_no_more_than_they_may_list(cluster, conf, home):
    cluster.cli("fs", "mkdir", "-m", "700", home)
    cluster.cli("fs", "touch", f"{home}/secret")
    as_bob = os.environ | {"HADOOP_USER_NAME": "bob"}
    with java_client(conf=conf, scope="test", env=as_bob) as bob:
        for option in ["-files", "-list-corruptfileblocks"]:
            refusal = hdfs(bob, "fsck", home, option, status=-1)
            assert "ermission denied" in refusal and "secret" not in refusal
        for command in ["-listOpenFiles", "-safemode leave"]:
            assert "only a superuser" in hdfs(bob, "dfsadmin", *command.split(), status=-1)
        with pytest.raises(JavaError, match="only a superuser"):
            bob("corruptFiles", "/")


def test_jmx_has_the_clusters_figures_and_takes_patterns(cluster):
    host, nodes = cluster.host, json.loads(cluster.cli("status", "--json"))["data_nodes"]
    state = bean(host, "NameNode", "FSNamesystemState")
    assert (state["NumLiveDataNodes"], state["FSState"]) == (3, "Operational")
    assert state["CapacityTotal"] == sum(node["capacity"] for node in nodes)
    live = json.loads(bean(host, "NameNode", "NameNodeInfo")["LiveNodes"])
    assert {name: it["adminState"] for name, it in live.items()} == {
        f"{it}:9866": "In Service" for it in cluster.hosts
    }
    assert bean(host, "DataNode", "FSDatasetState")["Capacity"] == live[f"{host}:9866"]["capacity"]

    for pattern, count in [("*:*", 7), ("Hadoop:name=FSN*,*", 2), ("Hadoop:name=FSN*", 0)]:
        assert len(get(host, "jmx", qry=pattern).json()["beans"]) == count
    status = "Hadoop:service=NameNode,name=NameNodeStatus"
    assert '    "NNRole" : "NameNode"\n' in get(host, "jmx", get=f"{status}::NNRole").text
    assert get(host, "jmx", get=f"{status}::Absent").status_code == 404
    assert get(host, "jmx", qry="nonsense").status_code == 400
