"""HBase RPC and ZooKeeper below the clients: bad frames, and addresses that are not the bound ones."""

import socket
import struct
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import pytest
from harness import clusters, hbase
from harness.tools import dialogue

pytestmark = pytest.mark.basalt_only


def frame(body):
    return struct.pack(">I", len(body)) + body


def greeting(service, compressor=b""):
    fields = b"\x12%c%s\x22%c%s" % (len(service), service, len(compressor), compressor)
    return b"HBas\0\x50" + frame(fields)


def call(method, arguments=b""):
    header = b"\x08\1\x1a%c%s\x20\1" % (len(method), method)
    return frame(b"%c%s%c%s" % (len(header), header, len(arguments), arguments))


def answer(peer, request):
    peer.sendall(request)
    [length] = struct.unpack(">I", peer.recv(4, socket.MSG_WAITALL))
    return peer.recv(length, socket.MSG_WAITALL)


ROWS = greeting(b"ClientService")
SNAPPY = greeting(b"ClientService", b"org.apache.hadoop.io.compress.SnappyCodec")
MALFORMED = {
    "another protocol": (b"GET / ", "speaks HBase RPC"),
    "another version": (b"HBas\7\x50", "version 0"),
    "another way to authenticate": (b"HBas\0\x53", "no way to authenticate"),
    "another service": (greeting(b"Mystery"), "Mystery"),
    "a garbled greeting": (b"HBas\0\x50" + frame(b"\xff\xff"), "malformed"),
    "a huge frame": (ROWS + b"\xff\xff\xff\xff", "over the limit"),
    "an empty frame": (ROWS + frame(b""), "malformed"),
    "a garbled header": (ROWS + frame(b"\2\xff\xff"), "malformed"),
    "a missing cell block": (ROWS + frame(b"\4\x2a\2\x08\x09"), "cell block"),
    "another compressor": (greeting(b"ClientService", b"GzipCodec"), "compressor GzipCodec"),
    "garbled compression": (SNAPPY + frame(b"\4\x2a\2\x08\2no"), "compressed cell block"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_frame_closes_only_its_connection(cluster, case):
    sent, cause = MALFORMED[case]
    address = (cluster.host, 16020)
    with (
        socket.create_connection(address, timeout=10) as good,
        socket.create_connection(address, timeout=10) as bad,
    ):
        good.sendall(greeting(b"MasterService"))
        assert cause.encode() in answer(bad, sent)
        assert bad.recv(1) == b""
        assert answer(good, call(b"IsMasterRunning")) == b"\2\x08\1" * 2


def test_a_bad_call_leaves_its_connection_open(cluster):
    with socket.create_connection((cluster.host, 16000), timeout=10) as peer:
        peer.sendall(ROWS)
        assert b"Mystery" in answer(peer, call(b"Mystery"))
        for method in (b"Get", b"Mutate", b"Scan"):
            for arguments in (b"", b"\xff\xff"):
                assert b"Exception" in answer(peer, call(method, arguments))


def test_a_draining_node_is_a_decommissioned_region_server(start_cluster):
    with start_cluster(3) as cluster:
        kept, _, drained = cluster.hosts
        cluster.cli("admin", "drain", drained, "--allow-fewer", "--no-wait")
        with socket.create_connection((kept, 16000), timeout=10) as peer:
            peer.sendall(greeting(b"MasterService"))
            listed = answer(peer, call(b"ListDecommissionedRegionServers"))
        assert (kept.encode() in listed, drained.encode() in listed) == (False, True)


@pytest.mark.parametrize("sent", [b"\x7f\xff\xff\xff", frame(b"short")])
def test_zookeeper_closes_on_a_malformed_frame(cluster, sent):
    for request, reply in ((sent, b""), (b"ruok", b"imok")):
        with socket.create_connection((cluster.host, 2181), timeout=10) as peer:
            peer.sendall(request)
            assert peer.recv(4, socket.MSG_WAITALL) == reply


@contextmanager
def relay(listener, target, carried):
    """Forwards each connection, and counts the bytes under the target's port."""

    def pump(source, sink):
        with source, suppress(OSError):
            while chunk := source.recv(1 << 16):
                carried[target[1]] += len(chunk)
                sink.sendall(chunk)

    def accept():
        with suppress(OSError):
            while True:
                ends = (listener.accept()[0], socket.create_connection(target))
                for way in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=way, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    yield
    listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("find", [hbase.by_registry, hbase.by_zookeeper])
def test_the_advertised_address_differs_from_the_bound_one(start_cluster, find):
    carried = Counter()
    with ExitStack() as stack:
        outside = f"{stack.enter_context(clusters.address_block())}.1"
        listeners, settings = {}, []
        for role, port in (("master", 16000), ("regionserver", 16020)):
            listeners[port] = stack.enter_context(socket.create_server((outside, port + 1)))
            settings.append(f"hbase.advertised_{role}={outside}:{port + 1}")
        cluster = stack.enter_context(start_cluster(1, *settings))
        for port, listener in listeners.items():
            stack.enter_context(relay(listener, (cluster.host, port), carried))
        java = stack.enter_context(dialogue(hbase.java("suites.Suite", find(cluster))))
        assert java.ask(["Rows", "bufferedMutator"]) == []
    assert carried[16000] > 0
    assert carried[16020] > 100_000
