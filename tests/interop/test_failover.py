"""What the Java client notices when one node of three is killed in mid-write."""

import json
import time

import pytest
from harness.tools import java_client

pytestmark = pytest.mark.basalt_only

ROUNDS = 60
KILL_AT = 20


def line(number):
    return f"{number:04} {'x' * 5000}\n"


def write_through_a_kill(cluster, java, victim):
    """The longest that one sync of a stream and one small file took together. No call may fail."""
    stream, longest = f"/{victim}/stream", 0.0
    java("create", stream)
    for number in range(ROUNDS):
        small = f"/{victim}/{number}"
        started = time.monotonic()
        java("write", stream, line(number))
        if number == KILL_AT:
            cluster.kill(victim)
        java("hsync", stream)
        java("create", small)
        java("write", small, line(number))
        java("close", small)
        if number >= KILL_AT:
            longest = max(longest, time.monotonic() - started)
    java("close", stream)

    lines = [line(number) for number in range(ROUNDS)]
    assert java("read", stream) == "".join(lines)
    assert [java("read", f"/{victim}/{number}") for number in range(ROUNDS)] == lines
    return longest


def test_no_call_fails_when_any_node_is_killed(start_cluster, tmp_path, figures):
    with start_cluster(3) as cluster:
        cluster.cli("config", "hadoop", "--out", tmp_path)
        spared = list(cluster.hosts)
        while spared:
            status = json.loads(cluster.cli("status", "--json"))
            leader = status["name_nodes"]["leader"].rpartition(":")[0]
            # The leader goes first, or else it might never be the one.
            victim = leader if leader in spared else spared[0]
            spared.remove(victim)
            with java_client(conf=tmp_path) as java:
                longest = write_through_a_kill(cluster, java, victim)
            node = f"node {cluster.hosts.index(victim) + 1}"
            role = "leader" if victim == leader else "follower"
            figures.append(f"Java, {node} ({role}) killed: longest pause {longest:.2f} s")
            cluster.start()
