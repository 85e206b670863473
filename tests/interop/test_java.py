"""What the Java client meets on the way: dead nodes, lost replies, SASL, a name service."""

import time

import pytest
from harness.admin import bean, hdfs
from harness.clusters import eventually
from harness.tools import JavaError, java_client

pytestmark = pytest.mark.basalt_only


def write(java, verb, path, text):
    java(verb, path)
    java("write", path, text)
    java("close", path)


def test_a_default_client_appends_on_one_node(start_cluster):
    with start_cluster(1) as cluster, java_client(f"fs.defaultFS={cluster.uri}") as java:
        write(java, "create", "/log", "a" * 700)
        for text in ["b" * 5, "", "c" * 1000]:
            write(java, "append", "/log", text)
        assert cluster.cli("fs", "cat", "/log") == b"a" * 700 + b"b" * 5 + b"c" * 1000


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_default_client_keeps_flushing_with_a_node_down(start_cluster, tmp_path, size, place):
    with start_cluster(size) as cluster:
        cluster.cli("config", "hadoop", "--out", tmp_path)
        with java_client(conf=tmp_path) as java:
            java("create", "/log")
            written = ""
            for number in range(12):
                if number == 4:
                    cluster.kill(java("pipeline", "/log")[place])
                line = f"{number:03} {'x' * 300}\n"
                java("write", "/log", line)
                java("hsync" if number % 3 else "hflush", "/log")
                written += line
                assert java("read", "/log") == written
            # A spare node takes the dead one's place.
            assert len(java("pipeline", "/log")) == size - 1
            java("close", "/log")
            write(java, "append", "/log", "more")
        assert cluster.cli("fs", "cat", "/log").decode() == written + "more"


def test_no_write_is_acknowledged_on_one_node_of_three(start_cluster):
    with (
        start_cluster(3, roles={1: "datanode", 2: "datanode"}) as cluster,
        java_client(f"fs.defaultFS={cluster.uri}") as java,
    ):
        java("create", "/log")
        java("write", "/log", "kept")
        java("hsync", "/log")
        for host in cluster.hosts[1:]:
            cluster.kill(host)
        java("write", "/log", "doubtful")
        with pytest.raises(JavaError, match="must be written to 2"):
            java("hsync", "/log")


def test_complete_is_never_false(cluster, home):
    no_second_try = "dfs.client.block.write.locateFollowingBlock.retries=0"
    with java_client(f"fs.defaultFS={cluster.uri}", no_second_try) as java:
        for number in range(100):
            write(java, "create", f"{home}/{number}", number)
    assert cluster.cli("fs", "cat", f"{home}/99") == b"99"


def test_any_member_answers(cluster, home):
    with java_client() as java:
        for number, host in enumerate(cluster.hosts):
            write(java, "append" if number else "create", f"hdfs://{host}:8020{home}", number)
            assert java("nodes", f"hdfs://{host}:8020/") == sorted(cluster.hosts)
        assert java("read", f"{cluster.uri}{home}") == "012"


def test_a_resent_call_takes_effect_once(cluster, home, tmp_path):
    cluster.cli("config", "hadoop", "--out", tmp_path)
    with java_client("dfs.client.test.drop.namenode.response.number=2", conf=tmp_path) as java:
        write(java, "create", f"{home}/a", "one")
        write(java, "append", f"{home}/a", "two")
        assert java("rename", f"{home}/a", f"{home}/b") is True
        assert java("read", f"{home}/b") == "onetwo"
        assert java("delete", f"{home}/b") is True


def test_a_client_that_opens_with_sasl_falls_back(cluster, home):
    with java_client(f"fs.defaultFS={cluster.uri}") as java:
        java("holdToken")
        java("create", home)
        java("write", home, "open")
        java("hflush", home)
        assert java("read", home) == "open"


def test_a_dead_writers_file_is_recovered(cluster, home):
    with java_client(f"fs.defaultFS={cluster.uri}") as writer:
        write(writer, "create", home, "closed ")
        writer("append", home)
        writer("write", home, "flushed")
        writer("hflush", home)
    with java_client(f"fs.defaultFS={cluster.uri}") as java:
        with pytest.raises(JavaError, match="AlreadyBeingCreated|being written"):
            java("append", home)
        assert java("recoverLease", home) is True
        assert java("read", home) == "closed flushed"


def test_a_reader_passes_over_damaged_replicas_and_has_them_repaired(start_cluster):
    text = "0123456789" * 500
    with start_cluster(3) as cluster, java_client(f"fs.defaultFS={cluster.uri}") as java:
        write(java, "create", "/f", text)
        for host in java("holders", "/f")[:2]:
            [replica] = cluster.replicas(host, 5000)
            assert replica.path.suffix == ".pack"
            replica.damage()
        assert java("read", "/f") == text
        eventually(
            "the replicas are repaired",
            lambda: all(
                any(it.read() == text.encode() for it in cluster.replicas(host, 5000))
                for host in cluster.hosts
            ),
        )


def test_a_writer_is_moved_off_a_draining_node(start_cluster):
    with start_cluster(4) as cluster, java_client(f"fs.defaultFS={cluster.uri}") as java:
        java("create", "/log")
        java("write", "/log", "before ")
        java("hflush", "/log")
        drained = next(host for host in java("pipeline", "/log") if host != cluster.host)
        cluster.cli("admin", "drain", drained)
        cluster.kill(drained)
        java("write", "/log", "after")
        java("close", "/log")
        assert java("read", "/log") == "before after"


def test_one_node_has_the_name_service_of_a_larger_cluster(start_cluster, tmp_path):
    with start_cluster(1, "ports.http=9871") as cluster:
        cluster.cli("config", "hadoop", "--out", tmp_path)
        assert "<value>hdfs://basalt</value>" in (tmp_path / "core-site.xml").read_text()
        with java_client(conf=tmp_path, scope="test") as java:
            write(java, "create", "/f", "text")
            for root in ["hdfs://basalt", "webhdfs://basalt", cluster.uri]:
                assert java("read", f"{root}/f") == "text"
            assert hdfs(java, "fsck", "/f").endswith("is HEALTHY\n")
            assert hdfs(java, "haadmin", "-getServiceState", "nn1") == "active\n"


def test_a_name_node_with_no_gateway_is_given_another(start_cluster):
    with start_cluster(3, roles={0: "namenode,master,datanode"}) as cluster:
        sites = cluster.cli("config", "hadoop").decode()
        assert [f"{host}:9870" in sites for host in cluster.hosts] == [False, True, True]


def test_an_idle_writer_is_kept_for_as_long_as_its_lease(start_cluster):
    with (
        start_cluster(3) as cluster,
        java_client(f"fs.defaultFS={cluster.uri}", "dfs.client.socket-timeout=300000") as java,
    ):

        def transfers():
            beans = (bean(host, "DataNode", "DataNodeInfo") for host in cluster.hosts)
            return sum(it["XceiverCount"] for it in beans)

        for path in ["/kept", "/taken"]:
            java("create", path)
            java("write", path, "before ")
            java("hflush", path)
        pipeline, with_both = java("pipeline", "/kept"), transfers()
        cluster.cli("fs", "recover-lease", "/taken")
        # A peer that stalls is dropped after a minute, and this one's first heartbeat is due later.
        time.sleep(66)
        eventually("the writer that lost its lease is gone", lambda: transfers() <= with_both - 3)
        java("write", "/kept", "after")
        java("hsync", "/kept")
        assert java("pipeline", "/kept") == pipeline
        java("close", "/kept")
        assert java("read", "/kept") == "before after"
