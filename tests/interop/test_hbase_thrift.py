"""The Thrift gateway, through every call of happybase, and its second interface by field numbers."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import happybase
import pytest
from Hbase_thrift import AlreadyExists, IllegalArgument, TAppend
from Hbase_thrift import IOError as ThriftIOError
from Hbase_thrift import Mutation as ThriftMutation

pytestmark = pytest.mark.basalt_only


@pytest.fixture
def connection(cluster):
    with closing(happybase.Connection(cluster.host, timeout=60_000)) as connection:
        yield connection


@pytest.fixture
def table(connection, table_name):
    connection.create_table(table_name, {"f": {"max_versions": 3}, "g": {"max_versions": 1}})
    return connection.table(table_name)


def keys(scan):
    return [key.decode() for key, _ in scan]


@pytest.mark.parametrize("transport", ["buffered", "framed"])
@pytest.mark.parametrize("protocol", ["binary", "compact"])
def test_every_dialect_on_one_port(cluster, table, table_name, transport, protocol):
    with closing(happybase.Connection(cluster.host, transport=transport, protocol=protocol)) as it:
        table, large = it.table(table_name), bytes(range(256)) * 4096
        table.put(b"\xff\0", {b"f:\x80": large, b"g:": b""}, timestamp=2**40)
        cells = {b"f:\x80": (large, 2**40), b"g:": (b"", 2**40)}
        assert list(table.scan(include_timestamp=True)) == [(b"\xff\0", cells)]
        assert table.counter_dec(b"n", b"g:n", 2**50) == -(2**50)
        assert it.is_table_enabled(table_name)
        with pytest.raises(ThriftIOError, match="TableNotFoundException"):
            it.table("absent").row(b"r")


def test_sees_the_rows_that_the_shell_sees(cluster, table, table_name):
    cluster.cli("put", table_name, "shell", "f:name=Zoë")
    table.put("thrift", {"g:name": "Åsa"})
    rows = {"shell": {"f:name": "Zoë"}, "thrift": {"g:name": "Åsa"}}
    assert cluster.rows(table_name) == rows
    decoded = {k.decode(): {c.decode(): v.decode() for c, v in r.items()} for k, r in table.scan()}
    assert decoded == rows


def test_a_tables_life(cluster, table_name):
    with closing(happybase.Connection(cluster.host, table_prefix=table_name)) as connection:
        tuned = {"compression": "GZ", "bloom_filter_type": "ROW", "time_to_live": 3600}
        connection.create_table("t", {"f": tuned | {"in_memory": True}, "g:": None})
        with pytest.raises(AlreadyExists):
            connection.create_table("t", {"f": {}})
        assert connection.tables() == [b"t"]

        table = connection.table("t")
        families = table.families()
        assert (families[b"f"]["time_to_live"], families[b"f"]["in_memory"]) == (3600, True)
        assert (families[b"g"]["name"], families[b"g"]["max_versions"]) == (b"g:", 3)
        table.put(b"r", {b"f:q": b"v"})
        cluster.cli("table", "split", f"{table_name}_t", "m")
        bounds = [(region["start_key"], region["end_key"]) for region in table.regions()]
        assert bounds == [(b"", b"m"), (b"m", b"")]
        connection.compact_table("t")
        connection.compact_table("t", major=True)

        with pytest.raises(ThriftIOError, match="TableNotDisabledException"):
            connection.delete_table("t")
        connection.disable_table("t")
        assert not connection.is_table_enabled("t")
        connection.enable_table("t")
        assert table.row(b"r") == {b"f:q": b"v"}
        connection.delete_table("t", disable=True)
        assert connection.tables() == []


def test_gets_by_column_version_and_time(table):
    for time in (1, 2, 3):
        table.put(b"a", {b"f:q": b"v%d" % time, b"g:q": b"w%d" % time}, timestamp=time)
    table.put(b"b", {b"f:z": b"z"}, timestamp=1, wal=False)
    assert table.row(b"a") == {b"f:q": b"v3", b"g:q": b"w3"}
    assert table.row(b"a", columns=[b"g"], include_timestamp=True) == {b"g:q": (b"w3", 3)}
    assert table.row(b"a", timestamp=3) == {b"f:q": b"v2"}
    assert table.row(b"absent") == {}
    assert keys(table.rows([b"b", b"absent", b"a"])) == ["b", "a"]
    assert table.rows([b"a", b"b"], columns=[b"f:q"], timestamp=2) == [(b"a", {b"f:q": b"v1"})]
    assert table.cells(b"a", b"f:q") == [b"v3", b"v2", b"v1"]
    assert table.cells(b"a", b"f:q", 1, timestamp=3, include_timestamp=True) == [(b"v2", 2)]


def test_deletes(table):
    for time in (1, 2, 3):
        table.put(b"r", {b"f:p": b"p", b"f:q": b"%d" % time, b"g:q": b"w"}, timestamp=time)
    table.delete(b"r", [b"f:q"], timestamp=2)
    assert table.cells(b"r", b"f:q") == [b"3"]
    table.delete(b"r", [b"g", b"f:p"])
    assert table.row(b"r") == {b"f:q": b"3"}
    table.delete(b"r")
    assert table.row(b"r") == {}


def test_batches(table):
    with table.batch(batch_size=100) as batch:
        for number in range(1000):
            batch.put(b"%04d" % number, {b"f:q": b"old"})
    with table.batch(transaction=True) as batch:
        batch.delete(b"0001")
        batch.put(b"0001", {b"f:p": b"new"})
        batch.put(b"0002", {b"f:p": b"new"})
        batch.delete(b"0002")
    assert table.rows([b"0001", b"0002"]) == [(b"0001", {b"f:p": b"new"})]
    assert len(keys(table.scan())) == 999


def test_scans(cluster, table, table_name):
    rows = [f"{number:03}" for number in range(300)]
    cluster.cli("table", "split", table_name, "150")
    with table.batch(timestamp=5) as batch:
        for row in rows:
            batch.put(row, {"f:b": row, "f:a": "a", "g:c": "c"})
    assert keys(table.scan(batch_size=7)) == rows
    assert keys(table.scan(row_start="100", row_stop="200")) == rows[100:200]
    assert keys(table.scan(row_start="200", row_stop="100", reverse=True)) == rows[200:100:-1]
    assert keys(table.scan(row_prefix=b"1", limit=60)) == rows[100:160]
    assert keys(table.scan(timestamp=5)) == []
    assert keys(table.scan(filter="ValueFilter(=, 'binary:299')")) == ["299"]
    assert list(table.scan(columns=["g"], limit=1)) == [(b"000", {b"g:c": b"c"})]
    pieces = table.scan(row_stop="001", scan_batching=2, sorted_columns=True)
    assert [list(cells) for _, cells in pieces] == [[b"f:a", b"f:b"], [b"g:c"]]
    with pytest.raises(ThriftIOError, match="NoSuchFilter"):
        keys(table.scan(filter="NoSuchFilter()"))


@pytest.mark.parametrize("compat", ["0.90", "0.92", "0.94", "0.96"])
def test_older_calls(cluster, table, table_name, compat):
    with closing(happybase.Connection(cluster.host, compat=compat)) as connection:
        table = connection.table(table_name)
        for row in ("a", "b", "c"):
            table.put(row, {"f:q": row}, timestamp=1)
        assert keys(table.scan(row_start="b")) == ["b", "c"]
        assert keys(table.scan(row_stop="b", timestamp=2)) == ["a"]


def test_counters_from_a_pool(cluster, table, table_name):
    pool = happybase.ConnectionPool(4, host=cluster.host)

    def count(_):
        with pool.connection() as connection:
            return connection.table(table_name).counter_inc(b"r", b"g:n")

    table.counter_set(b"r", b"g:n", 10)
    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(count, range(200))) == list(range(11, 211))
    assert table.counter_get(b"r", b"g:n") == 210
    assert cluster.cli("incr", table_name, "r", "g:n", "0") == b"210\n"


def test_calls_that_happybase_does_not_wrap(connection, table):
    client, put = connection.client, ThriftMutation(column=b"f:q", value=b"a")
    assert client.checkAndPut(table.name, b"r", b"f:q", None, put, {})
    assert not client.checkAndPut(table.name, b"r", b"f:q", b"other", put, {})
    assert [it.value for it in client.append(TAppend(table.name, b"r", [b"f:q"], [b"b"]))] == [
        b"ab"
    ]
    with pytest.raises(IllegalArgument):
        client.scannerGet(12345)
    with pytest.raises(IllegalArgument, match="isDelete"):
        client.checkAndPut(table.name, b"r", b"f:q", b"ab", ThriftMutation(True, b"f:q"), {})
    replacing = [ThriftMutation(column=b"f:p", value=b"new"), ThriftMutation(True, b"f")]
    client.mutateRow(table.name, b"r", replacing, {})
    assert table.row(b"r") == {b"f:p": b"new"}


def typed(value):
    """Gives the type's number and the bytes. A struct is a dict, and a list holds structs."""
    match value:
        case bytes():
            return 11, struct.pack(">I", len(value)) + value
        case int():
            return 8, struct.pack(">i", value)
        case list():
            return 15, struct.pack(">BI", 12, len(value)) + b"".join(typed(it)[1] for it in value)
    fields = ((number, *typed(it)) for number, it in value.items())
    return 12, b"".join(struct.pack(">BH", t, n) + rest for n, t, rest in fields) + b"\0"


def read_typed(stream, kind):
    def number(size):
        return int.from_bytes(stream.read(size), signed=True)

    if kind == 11:
        return stream.read(number(4))
    if kind == 15:
        kind = number(1)
        return [read_typed(stream, kind) for _ in range(number(4))]
    if kind == 12:
        return {number(2): read_typed(stream, it) for it in iter(lambda: number(1), 0)}
    return number({2: 1, 3: 1, 8: 4, 10: 8}[kind])


@pytest.fixture
def call(cluster):
    """Calls a method with the binary protocol's older head, and gives the reply's fields."""
    with socket.create_connection((cluster.host, 9090), 60) as peer, peer.makefile("rb") as stream:

        def call(method, *args):
            name = typed(method.encode())[1]
            peer.sendall(name + b"\1\0\0\0\0" + typed(dict(enumerate(args, 1)))[1])
            assert stream.read(8 + len(name))[4:-4] == name
            return read_typed(stream, 12)

        yield call


def test_the_second_interface_shares_the_port_and_the_rows(connection, table_name, call):
    name = table_name.encode()
    assert call("createTable", {1: {2: name}, 2: [{1: b"f"}]}) == {}
    assert call("getThriftServerType") == {0: 2}
    put = {1: b"r", 2: [{1: b"f", 2: b"p", 3: b"two"}]}
    assert call("checkAndPut", name, b"r", b"f", b"p", b"", put) == {0: True}
    table = connection.table(table_name)
    table.put(b"r", {b"f:q": b"one"})
    assert table.row(b"r") == {b"f:p": b"two", b"f:q": b"one"}
    assert [cell[3] for cell in call("get", name, {1: b"r"})[0][2]] == [b"two", b"one"]
    assert [cell[1] for cell in call("get", name, b"r", b"f:q")[0]] == [b"one"]
    assert call("getThriftServerType") == {0: 1}

    scanner = call("openScanner", name, {8: 1})[0]
    assert b"scanner ID is invalid" in call("scannerGet", scanner)[2][1]
    assert [result[4] for result in call("getScannerRows", scanner, 5)[0]] == [True, False]
    assert b"visibility labels" in call("put", name, put | {7: {1: b"secret"}})[1][1]
    assert b"region replicas" in call("get", name, {1: b"r", 10: 1})[1][1]
    assert b"getSlowLogResponses" in call("getSlowLogResponses")[1]
    assert call("deleteSingle", name, {1: b"r"}) == {}
    assert call("exists", name, {1: b"r"}) == {0: False}


@pytest.mark.parametrize(
    "sent",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        struct.pack(">I", 2**31 - 1),
        b"\x80\1\0\1\0\0\0\3get\0\0\0\1" + b"\x0b\0\1\x7f\xff\xff\xff",
        b"\x80\1\0\1\0\0\0\3get\0\0\0\1" + b"\x0c\0\1" * 100,
    ],
    ids=["http", "long frame", "long string", "deep struct"],
)
def test_a_malformed_call_closes_only_its_connection(cluster, table, sent):
    with socket.create_connection((cluster.host, 9090), timeout=10) as other:
        other.sendall(sent)
        while other.recv(4096):
            pass
    assert table.row(b"r") == {}


def test_a_refused_call_gives_its_room_back_at_once(cluster, table):
    size = 63 << 20
    start = b"\x80\1\0\1\0\0\0\3get\0\0\0\1\x0b\0\1" + struct.pack(">I", size) + bytes(size)
    with ExitStack() as stack:
        address = (cluster.host, 9090)
        peers = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(4)]
        for peer in peers:
            peer.sendall(start)
        for peer in peers:
            peer.sendall(b"\x7f\0\2")
            assert b"unknown type 127" in peer.recv(4096)
        # While they stay connected, all but 4 MiB of the port's budget would still be theirs.
        table.put(b"r", {b"f:q": bytes(8 << 20)})
    assert len(table.row(b"r")[b"f:q"]) == 8 << 20


def test_a_get_of_too_much_is_refused(table):
    table.put(b"r", {b"f:q": bytes(8 << 20)})
    with pytest.raises(ThriftIOError, match="limit"):
        table.rows([b"r"] * 1000)
