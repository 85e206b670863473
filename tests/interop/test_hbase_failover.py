"""Every kind of Java client, checking each answer, while regions and servers change."""

import json
import time

import pytest
from harness import hbase
from harness.tools import dialogue
from hbasedriver.client.client import Client
from hbasedriver.protobuf_py.Client_pb2 import MutateRequest

pytestmark = pytest.mark.basalt_only


@pytest.mark.parametrize("find", [hbase.by_registry, hbase.by_zookeeper])
def test_counters_are_exact_and_scans_whole(start_cluster, find, figures):
    with start_cluster(3) as cluster, dialogue(hbase.java("tools.Load", find(cluster))) as load:
        for change in (["split", "0150"], ["move", "0200"], ["split", "0800"], ["move", "0800"]):
            load.ask(["progress"])
            load.ask(change)

        # The master goes first, in the middle of making and dropping tables.
        status = json.loads(cluster.cli("status", "--json"))
        master = status["masters"]["leader"].rpartition(":")[0]
        pauses = []
        cluster.cli("admin", "balancer", "off")
        for victim in [master, *(host for host in cluster.hosts if host != master)]:
            cluster.cli("table", "move", "load", "0200", victim)
            load.ask(["progress"])
            assert load.ask(["server", "0200"]) == victim
            started = time.monotonic()
            cluster.kill(victim)
            # That client asks only the dead server for an open scanner's rows, until it is back.
            load.ask(["progress", "async scans"])
            pauses.append(f"{time.monotonic() - started:.1f}")
            cluster.start()
        load.ask(["progress"])
        steps = load.ask(["finish"])
    figures.append(f"HBase {find.__name__}: all go on {pauses} s after a kill; steps {steps}")


def test_an_increment_that_is_sent_again_counts_once(start_cluster):
    with start_cluster(3) as cluster:
        first, victim = cluster.hosts[:2]

        def increment(nonce):
            table = Client({"hbase.zookeeper.quorum": first}).get_table(None, b"t")
            region = table.locate_target_region(b"r")
            change = {"qualifier": b"n", "value": (1).to_bytes(8)}
            columns = [{"family": b"f", "qualifier_value": [change]}]
            request = MutateRequest(
                region={"type": "REGION_NAME", "value": region.region_encoded},
                mutation={"row": b"r", "mutate_type": "INCREMENT", "column_value": columns},
                nonce_group=7,
            )
            request.mutation.nonce = nonce
            reply = table.get_rs_connection(region).send_request(request, "Mutate")
            return int.from_bytes(reply.result.cell[0].value)

        def kill():
            cluster.kill(victim)
            cluster.cli("get", "t", "r")

        cluster.cli("admin", "balancer", "off")
        cluster.cli("table", "create", "t", "f")
        upheavals = [
            lambda: cluster.cli("table", "compact", "t"),
            lambda: cluster.cli("table", "split", "t", "m"),
            lambda: cluster.cli("table", "merge", "t", "m"),
            lambda: cluster.cli("table", "move", "t", "r", victim),
            kill,
        ]
        for count, upheaval in enumerate(upheavals, 1):
            assert increment(count) == count
            upheaval()
            assert [increment(nonce) for nonce in (count, 1)] == [count, 1]
        assert cluster.cli("incr", "t", "r", "f:n", "0") == b"5\n"
