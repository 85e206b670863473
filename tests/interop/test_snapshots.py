"""Hadoop's tools on snapshots. The differential test compares the calls themselves with HDFS's."""

import re

import pytest
from harness.tools import JavaError, java_client

TOOLS = "org.apache.hadoop.hdfs.tools"

pytestmark = pytest.mark.basalt_only


@pytest.fixture(scope="module")
def java(cluster):
    with java_client(f"fs.defaultFS={cluster.uri}", scope="test") as java:
        yield java


def printed(ran):
    assert ran["status"] == 0, ran["err"]
    return ran["out"]


def write(java, path, text, opening="create"):
    for verb, *rest in [(opening,), ("write", text), ("close",)]:
        java(verb, path, *rest)


def test_the_shell_and_the_tools(java, cluster, home):
    write(java, f"{home}/file", "old bytes")
    assert "not a snapshottable" in java("shell", "-createSnapshot", home, "a")["err"]
    printed(java("tool", f"{TOOLS}.DFSAdmin", "-allowSnapshot", home))
    created = printed(java("shell", "-createSnapshot", home))
    name = re.fullmatch(rf"Created snapshot {home}/\.snapshot/(s[\d.-]+)\n", created)[1]
    printed(java("shell", "-renameSnapshot", home, name, "a"))
    java("delete", f"{home}/file")

    assert java("listLocated", f"{home}/.snapshot/a") == [f"{home}/.snapshot/a/file"]
    assert printed(java("shell", "-du", "-s", home)).split()[:2] == ["9", "27"]
    assert printed(java("shell", "-du", "-s", "-x", home)).split()[:2] == ["0", "0"]
    assert home in printed(java("tool", f"{TOOLS}.snapshot.LsSnapshottableDir"))
    assert f"{home}/.snapshot/a" in printed(java("tool", f"{TOOLS}.snapshot.LsSnapshot", home))
    report = printed(java("tool", f"{TOOLS}.snapshot.SnapshotDiff", home, "a", "."))
    assert report.strip().splitlines()[1:] == ["M\t.", "-\t./file"]

    assert java("shell", "-rm", "-r", "-skipTrash", home)["status"] == 1
    assert java("shell", "-rm", f"{home}/.snapshot/a/file")["status"] == 1
    printed(java("shell", "-cp", "-ptopax", f"{home}/.snapshot/a/file", home))
    printed(java("shell", "-deleteSnapshot", home, "a"))
    assert java("read", f"{home}/file") == "old bytes"
    printed(java("tool", f"{TOOLS}.DFSAdmin", "-disallowSnapshot", home))


def test_a_diff_of_many_pages_in_either_direction(java, cluster, home):
    names = [f"{number:04}" for number in range(2500)]
    cluster.cli("fs", "mkdir", "-p", f"{home}/was:1")
    cluster.cli("fs", "snapshot", "create", home, "at:1")
    cluster.cli("fs", "mkdir", *(f"{home}/{name}" for name in names))
    cluster.cli("fs", "mv", f"{home}/was:1", f"{home}/0000/")
    cluster.cli("fs", "snapshot", "create", home, "b")
    a, old, new = "at\uf03a1", "./was\uf03a1", "./0000/was\uf03a1"
    forward = ["M\t.", *(f"+\t./{name}" for name in names), f"R\t{old} -> {new}"]
    backward = ["M\t.", *(f"-\t./{name}" for name in names), f"R\t{new} -> {old}"]
    for path in [home, f"webhdfs://{cluster.host}:{cluster.http_port}{home}"]:
        for later in ["b", ""]:
            assert java("diff", path, a, later) == forward
            assert java("diff", path, later, a) == backward


def test_appends_go_on_after_a_snapshot_has_left_a_short_block(cluster, home):
    with java_client(f"fs.defaultFS={cluster.uri}", "dfs.blocksize=4096") as java:
        pieces = ["a" * 100, "b" * 100, "c" * 5000, "d" * 2992, "e" * 9000]
        write(java, f"{home}/log", pieces[0])
        cluster.cli("fs", "snapshot", "create", home, "s")
        for piece in pieces[1:]:
            write(java, f"{home}/log", piece, "append")
        assert java("read", f"{home}/log") == "".join(pieces)
        assert java("read", f"{home}/.snapshot/s/log") == pieces[0]


def test_events_are_told_from_any_id_and_missed_ones_are_reported(start_cluster):
    with start_cluster(1) as cluster, java_client(f"fs.defaultFS={cluster.uri}") as java:
        cluster.cli("fs", "mkdir", "/unrecorded")
        start = java("txid", "/")
        assert java("nextEvents", "/", start) is None
        cluster.cli("fs", "mv", "/unrecorded", "/a:b")
        assert "srcPath=/unrecorded, dstPath=/a\uf03ab" in java("nextEvents", "/", start)
        # The first id is 1, so this asks for events that the cluster does not have.
        with pytest.raises(JavaError, match="ID -4, but it instead started with transaction ID 1"):
            java("nextEvents", "/", -5)
