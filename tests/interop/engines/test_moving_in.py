"""The commands of docs/moving-in.md."""

import json
import random
import subprocess

import pytest
from harness import hbase, tools

SHELL = "org.apache.hadoop.fs.FsShell"
MAPREDUCE = "org.apache.hadoop.hbase.mapreduce"


@pytest.mark.jars("hadoop")
@pytest.mark.fetches(by=tools.classes)
def test_distcp_from_hdfs(engine, cluster, start_cluster, home, tmp_path):
    draw = random.Random(1)
    sizes = {"empty": 0, "a/small": 100, "a/b/é x": 1 << 20, "a/b/blocks": (5 << 20) + 7}
    files = {name: draw.randbytes(size) for name, size in sizes.items()}

    with start_cluster(1, hdfs=True) as hdfs:
        source, target = f"{hdfs.uri}/data", f"hdfs://basalt{home}"

        def upload():
            for name, content in files.items():
                (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "data" / name).write_bytes(content)
            engine.run(SHELL, "-Ddfs.blocksize=1m", "-put", "-f", tmp_path / "data", f"{hdfs.uri}/")

        def copy(*options):
            engine.run("org.apache.hadoop.tools.DistCp", "-update", *options, source, target)

        def seen(root):
            patterns = [f"{root}/empty", f"{root}/a/small", f"{root}/a/b/*"]
            printed = engine.run(SHELL, "-checksum", *patterns)
            printed += engine.run(SHELL, "-stat", "%n %b %o %a %u %g %Y", *patterns)
            printed += engine.run(SHELL, "-getfacl", f"{root}/a/b/*")
            printed += engine.run(SHELL, "-getfattr", "-d", f"{root}/a/small")
            return printed.replace(root, "").replace(home, "").replace("/data", "")

        upload()
        engine.run(SHELL, "-chown", "-R", "ada:staff", f"{source}/a")
        engine.run(SHELL, "-setfacl", "-R", "-m", "user:bob:r-x", f"{source}/a")
        engine.run(SHELL, "-setfattr", "-n", "user.origin", "-v", "old", f"{source}/a/small")
        copy("-pbugpcaxt")
        assert seen(target) == seen(source)
        assert {name: cluster.cli("fs", "cat", f"{home}/{name}") for name in files} == files

        # Only its checksum tells that this file has changed.
        unchanged = cluster.cli("fs", "stat", "--blocks", f"{home}/a/b/blocks")
        (tmp_path / "changed").write_bytes(changed := draw.randbytes(100))
        engine.run(SHELL, "-Ddfs.blocksize=1m", "-put", "-f", "changed", f"{source}/a/small")
        engine.run(SHELL, "-rm", f"{source}/empty")
        copy("-pbugpcaxt", "-delete")
        assert cluster.cli("fs", "cat", f"{home}/a/small") == changed
        assert cluster.cli("fs", "stat", "--blocks", f"{home}/a/b/blocks") == unchanged
        assert b"empty" not in cluster.cli("fs", "ls", home)


@pytest.mark.jars("hadoop")
@pytest.mark.fetches(by=tools.classes)
def test_distcp_diff_from_hdfs(engine, cluster, start_cluster, home):
    with (
        start_cluster(1, hdfs=True) as hdfs,
        tools.java_client(f"fs.defaultFS={hdfs.uri}", "dfs.replication=1", scope="test") as old,
    ):

        def shell(*args):
            ran = old("shell", *args)
            assert ran["status"] == 0, ran["err"]

        def write(name, text, opening="create"):
            for verb, *rest in [(opening,), ("write", text), ("close",)]:
                old(verb, f"/data/{name}", *rest)

        def copy(*options, source=f"{hdfs.uri}/data"):
            distcp = ["org.apache.hadoop.tools.DistCp", "-update", "-pbugpcaxt"]
            engine.run(*distcp, *options, source, f"hdfs://basalt{home}")

        def seen(root):
            entries = map(json.loads, cluster.cli("fs", "ls", "-R", "--json", root).splitlines())
            return {
                it["path"].removeprefix(f"{root}/"): cluster.cli("fs", "cat", it["path"]).decode()
                for it in entries
                if it["type"] == "file"
            }

        def identity(name):
            return json.loads(cluster.cli("fs", "stat", "--json", f"{home}/{name}"))["id"]

        first = {name: name for name in ["same", "gone", "log", "new", "dir/a", "dir/b", "x", "y"]}
        for name, text in first.items():
            write(name, text)
        admin = "org.apache.hadoop.hdfs.tools.DFSAdmin"
        assert old("tool", admin, "-allowSnapshot", "/data")["status"] == 0
        shell("-createSnapshot", "/data", "s1")
        copy(source=f"{hdfs.uri}/data/.snapshot/s1")
        cluster.cli("fs", "snapshot", "create", home, "s1")
        kept = [identity(name) for name in ["same", "dir/a", "x"]]

        for name in ["gone", "new", "dir/b"]:
            old("delete", f"/data/{name}")
        for source, target in [("dir", "moved"), ("x", "z"), ("y", "x"), ("z", "y")]:
            old("rename", f"/data/{source}", f"/data/{target}")
        write("log", " and more", "append")
        write("new", "newer")
        write("moved/deep/c", "c")
        shell("-createSnapshot", "/data", "s2")
        write("late", "too late")
        copy("-diff", "s1", "s2")
        second = {"same": "same", "log": "log and more", "new": "newer", "x": "y", "y": "x"}
        assert seen(home) == second | {"moved/a": "dir/a", "moved/deep/c": "c"}
        assert [identity(name) for name in ["same", "moved/a", "y"]] == kept
        assert seen(f"{home}/.snapshot/s1") == first

        # DistCp asks Basalt for a diff, and refuses a target that has changed since its snapshot.
        cluster.cli("fs", "snapshot", "create", home, "s2")
        shell("-createSnapshot", "/data", "s3")
        cluster.cli("fs", "touch", f"{home}/stray")
        with pytest.raises(subprocess.CalledProcessError):
            copy("-diff", "s2", "s3")
        assert "late" not in seen(home)


@pytest.mark.jars("clients")
@pytest.mark.fetches(by=lambda: hbase.classes("server"))
def test_a_table_from_hbase(engine, cluster, real_hbase, home):
    engine.configure("hbase", real_hbase)
    peer = f"{','.join(cluster.hosts)}:2181:/hbase"

    def cells():
        return cluster.cli("scan", "orders", "--versions", "9").decode().splitlines()

    def expected(versions):
        return [f"{n:04}\tf:state\t{at}\t{n} at {at}" for n in versions for at in versions[n]]

    engine.run("OldTable", "fill")
    cluster.cli("table", "create", "orders", "f", "--versions", "3", "--split-at", "3000")
    engine.run(f"{MAPREDUCE}.CopyTable", "--versions=3", f"--peer.adr={peer}", "orders")
    versions = dict.fromkeys(range(5000), (3, 2, 1))
    assert cells() == expected(versions)

    engine.run("OldTable", "change")
    engine.run(f"{MAPREDUCE}.HashTable", "--versions=3", "orders", home)
    new = f"-Dhbase.zookeeper.quorum={','.join(cluster.hosts)}"
    old = f"--sourcezkcluster={real_hbase['hbase.zookeeper.quorum']}:/hbase"
    engine.run(f"{MAPREDUCE}.SyncTable", new, old, home, "orders", "orders")
    del versions[0]
    assert cells() == expected(versions | {1: (4, 3, 2), 5000: (1,)})
