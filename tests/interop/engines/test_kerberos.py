"""YARN and Spark with a real KDC, at the default protection."""

import json
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from harness.clusters import eventually
from harness.engines import Engine
from harness.hbase import OPTIONS
from harness.kerberos import REALM
from harness.tools import HERE
from harness.users import Users
from test_spark import LOCAL
from test_yarn import YARN, has_a_node

pytestmark = pytest.mark.basalt_only


def configure_yarn(engine, kdc):
    """Leaves room for the application master and two tasks, none of which gets a second attempt."""
    keytab = kdc.keytab("yarn", "yarn/localhost")
    yarn = {
        "yarn.nodemanager.aux-services": "mapreduce_shuffle",
        "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        # These lead to the KDC, and to a ticket cache that does not exist.
        "yarn.nodemanager.env-whitelist": ",".join(["JAVA_HOME", "PATH", *kdc.env]),
        "yarn.nodemanager.local-dirs": engine.directory / "local",
        "yarn.nodemanager.log-dirs": engine.directory / "logs",
        "yarn.nodemanager.resource.memory-mb": 4096,
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
        "yarn.resourcemanager.scheduler.class": f"{YARN}.resourcemanager.scheduler.fifo.FifoScheduler",
    }
    for daemon in ("resourcemanager", "nodemanager"):
        yarn[f"yarn.{daemon}.hostname"] = "localhost"
        yarn[f"yarn.{daemon}.principal"] = f"yarn/_HOST@{REALM}"
        yarn[f"yarn.{daemon}.keytab"] = keytab
    mapreduce = {
        "mapreduce.am.max-attempts": 1,
        "mapreduce.application.classpath": engine.class_path.replace(":", ","),
        "mapreduce.framework.name": "yarn",
        "mapreduce.input.fileinputformat.split.minsize": 1 << 30,
        "mapreduce.map.java.opts": " ".join(OPTIONS),
        "mapreduce.map.maxattempts": 1,
        "mapreduce.map.speculative": "false",
        "yarn.app.mapreduce.am.command-opts": " ".join(OPTIONS),
        "yarn.app.mapreduce.am.staging-dir": "/user",
    }
    engine.configure("yarn", yarn)
    engine.configure("mapred", mapreduce)


@contextmanager
def node_manager(engine, env):
    with engine.running(f"{YARN}.nodemanager.NodeManager", env=env) as process:
        try:
            eventually("YARN has a node", has_a_node)
            yield
        finally:
            # If it were killed, its containers would outlive a test that fails.
            process.terminate()
            process.wait(60)


def write_input(directory):
    """Three files, each with a pause after more than HBase's client buffers. Gives their rows."""
    draw, rows = random.Random(1), {}
    directory.mkdir()
    for name in "abc":
        own = {f"{n % 10}{name}{n}": draw.randbytes(500).hex() for n in range(6000)}
        lines = [f"{row} {value}" for row, value in own.items()]
        lines.insert(len(lines) // 2, "pause")
        (directory / name).write_text("\n".join(lines))
        rows |= {row: {"f:q": value} for row, value in own.items()}
    return rows


def job():
    (only,) = requests.get("http://localhost:8088/ws/v1/cluster/apps", timeout=60).json()["apps"][
        "app"
    ]
    return only


def is_running():
    """Fails as soon as the job has."""
    state = job()
    assert state["finalStatus"] in ("UNDEFINED", "SUCCEEDED"), state["diagnostics"]
    return state["state"] != "FINISHED"


def audited(cluster, **wanted):
    return [line for line in cluster.audit() if wanted.items() <= line.items()]


def logins(lines):
    return {(line["auth"], line["detail"]) for line in lines if line["call"] == "Connect"}


@pytest.mark.jars("tables", "hadoop")
def test_mapreduce_loads_a_table_with_only_tokens_through_a_failover(start_cluster, kdc, tmp_path):
    (pauses := tmp_path / "pauses").mkdir()
    with start_cluster(3, "namenode.block_size=1MiB", kdc=kdc) as cluster:
        users, engine = Users(kdc, cluster, tmp_path), Engine(tmp_path, "tables", "hadoop")
        configure_yarn(engine, kdc)
        rows = write_input(tmp_path / "in")
        users.make_home("alice")
        cluster.cli("fs", "put", "-r", tmp_path / "in", "/in")
        # In secure mode, the application master does not make this itself.
        cluster.cli("fs", "mkdir", "-p", "-m", "1777", "/user/history/done_intermediate")
        cluster.cli("table", "create", "t", "f", "--split-at", *"2468")
        cluster.cli("table", "grant", "t", "alice", "write")

        with engine.running(f"{YARN}.resourcemanager.ResourceManager", env=users.env({})):
            alice = users.env("alice")
            engine.run("Load", "/in", "t", pauses, env=alice)
            # No container has started, so none can find the ticket or the key on this machine.
            subprocess.run(["kdestroy"], env=alice, check=True)
            kdc.keytab("alice").unlink()

            with node_manager(engine, users.env({})):
                submitted = audited(cluster, user="alice", auth="kerberos")
                eventually(
                    "two tasks are halfway",
                    lambda: is_running() and len(list(pauses.iterdir())) == 2,
                )
                assert 0 < len(cluster.rows("t")) <= len(rows) / 3
                leader = json.loads(cluster.cli("status", "--json"))["name_nodes"]["leader"]
                cluster.kill(leader.rsplit(":", 1)[0])
                before = cluster.audit()
                (pauses / "resume").touch()

                eventually(
                    "the third task is halfway",
                    lambda: len(list(pauses.glob("attempt*"))) == 3 or not is_running(),
                )
                eventually("the job ends", lambda: not is_running())
                eventually("YARN cancels the token", lambda: audited(cluster, call="CancelToken"))

        assert cluster.rows("t") == rows
        assert audited(cluster, user="alice", auth="kerberos") == submitted
        by_job = [it for it in audited(cluster, user="alice") if it not in submitted]
        by_token = {("delegation-token", f"{it} RPC with privacy") for it in ("Hadoop", "HBase")}
        assert logins(it for it in by_job if it in before) == by_token
        assert logins(it for it in by_job if it not in before) == by_token

        by_yarn = {"auth": "kerberos", "credential": f"yarn/localhost@{REALM}", "outcome": "Ok"}
        renewals = audited(cluster, call="RenewToken", **by_yarn)
        (cancellation,) = audited(cluster, call="CancelToken", **by_yarn)
        assert {it["subject"] for it in renewals} == {cancellation["subject"]}


@pytest.mark.parametrize("principal", ["alice", "livy/host"], ids=["herself", "by_proxy"])
def test_spark_writes_and_reads_parquet_with_a_ticket(start_cluster, kdc, principal, tmp_path):
    grant = ["security.proxy_users.livy.users=alice", "security.proxy_users.livy.hosts=127.0.0.0/8"]
    real_user, options = (None, []) if principal == "alice" else ("livy", ["--proxy-user", "alice"])
    with start_cluster(1, *grant, kdc=kdc) as cluster:
        users = Users(kdc, cluster, tmp_path)
        users.make_home("alice")
        users.shell("alice", "fs", "mkdir", "/user/alice/events").check_returncode()
        command = [Path(sys.executable).with_name("spark-submit"), *options]
        command += [HERE / "programs/spark_parquet.py", "hdfs://basalt/user/alice"]
        env = users.env(principal) | LOCAL | {"PYSPARK_DRIVER_PYTHON": sys.executable}
        printed = subprocess.check_output(command, cwd=tmp_path, env=env)

        sums = {f"k {k}%": sum(range(k, 200_000, 5)) * (k != 4) + 2 * k + 5 for k in range(5)}
        assert json.loads(printed.splitlines()[-1]) == {"sums": sums, "in_one": 40_002}
        on_parquet = [it for it in cluster.audit() if it.get("subject", "").endswith(".parquet")]
        assert {"Create", "LocateBlocks"} <= {it["call"] for it in on_parquet}
        callers = {(it["user"], it["credential"], it.get("real_user")) for it in on_parquet}
        assert callers == {("alice", f"{principal}@{REALM}", real_user)}
        assert logins(audited(cluster, user="alice")) == {("kerberos", "Hadoop RPC with privacy")}
