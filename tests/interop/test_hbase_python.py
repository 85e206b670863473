"""HBase RPC through hbase-driver, and ZooKeeper through kazoo."""

import pytest
from harness.clusters import eventually
from hbasedriver.client.client import Client
from hbasedriver.common.table_name import TableName
from hbasedriver.filter import PrefixFilter
from hbasedriver.operations import Append, CheckAndPut, Delete, Get, Increment, Put, Scan
from hbasedriver.operations.column_family_builder import ColumnFamilyDescriptorBuilder
from kazoo.client import KazooClient
from kazoo.exceptions import NotReadOnlyCallError, UnimplementedError

# On real HBase the driver does not wait for a new table's regions.
pytestmark = pytest.mark.basalt_only


@pytest.fixture(scope="module")
def client(cluster):
    return Client({"hbase.zookeeper.quorum": cluster.host})


@pytest.fixture
def table(client, table_name):
    """Of one region: the driver's scans do not cross regions, on HBase either."""
    name = TableName.value_of(b"default", table_name.encode())
    client.get_admin().create_table(name, [ColumnFamilyDescriptorBuilder(b"f").build()])
    with client.get_table(None, table_name.encode()) as table:
        yield table


def put(row, value):
    return Put(row).add_column(b"f", b"q", value)


def keys(table, scan):
    return [row.rowkey for row in table.scan(scan)]


def test_sees_the_rows_that_the_shell_sees(cluster, table, table_name):
    cluster.cli("put", table_name, "shell", "f:q=Zoë")
    table.put(put(b"driver", "Åsa".encode()))
    assert cluster.rows(table_name) == {"driver": {"f:q": "Åsa"}, "shell": {"f:q": "Zoë"}}
    seen = [(row.rowkey, row.get(b"f", b"q").decode()) for row in table.scan(Scan())]
    assert seen == [(b"driver", "Åsa"), (b"shell", "Zoë")]


def test_rows(table):
    # The driver misstates the length of any request of 128 bytes or more.
    for size in (1, 1000, 50_000):
        table.put(put(b"r", b"x" * size))
        assert table.get(Get(b"r")).get(b"f", b"q") == b"x" * size
    table.delete(Delete(b"r"))
    assert not table.exists(Get(b"r"))

    assert [table.increment(Increment(b"n").add_column(b"f", b"n", 5)) for _ in "12"] == [5, 10]
    claim = CheckAndPut(b"c").set_check(b"f", b"q", None).set_put(put(b"c", b"a"))
    assert [table.check_and_put(claim) for _ in "12"] == [True, False]
    assert table.append(Append(b"c").add_column(b"f", b"q", b"b")).get(b"f", b"q") == b"ab"


def test_scans(table):
    rows = [b"%c%02d" % (letter, number) for letter in b"az" for number in range(60)]
    for row in rows:
        table.put(put(row, row))
    assert keys(table, Scan()) == rows
    # The driver includes the stop row unless told otherwise.
    assert keys(table, Scan(b"a50", b"z10")) == rows[50:71]
    assert keys(table, Scan(b"a50").with_end_row(b"z10", inclusive=False)) == rows[50:70]
    assert keys(table, Scan().set_filter(PrefixFilter(b"z1"))) == rows[70:80]


def test_administration(client, table, table_name):
    admin, name = client.get_admin(), TableName.value_of(b"default", table_name.encode())
    admin.create_namespace("driver")
    eventually("it is listed", lambda: "driver" in admin.list_namespaces())
    admin.delete_namespace("driver")
    assert admin.table_exists(name)
    admin.disable_table(name)
    assert admin.is_table_disabled(name)
    admin.delete_table(name)
    assert not admin.table_exists(name)


def test_zookeeper_tells_where_hbase_is_and_stores_nothing(cluster):
    zookeeper = KazooClient(cluster.host)
    zookeeper.start()
    try:
        assert zookeeper.get_children("/hbase") == [
            "hbaseid",
            "master",
            "meta-region-server",
            "table",
        ]
        data, statistics = zookeeper.get("/hbase/master")
        assert cluster.host.encode() in data
        assert statistics.dataLength == len(data)
        for write in (zookeeper.create, zookeeper.delete, lambda path: zookeeper.set(path, b"")):
            with pytest.raises(NotReadOnlyCallError):
                write("/hbase/mine")
        assert zookeeper.exists("/hbase/mine") is None
    finally:
        zookeeper.stop()


def test_zookeeper_tells_the_states_of_tables(cluster, table_name):
    cluster.cli("table", "create", table_name, "f")
    path = f"/hbase/table/{table_name}"
    zookeeper = KazooClient(cluster.host)
    zookeeper.start()
    try:
        assert {table_name, "hbase:meta"} <= set(zookeeper.get_children("/hbase/table"))
        assert zookeeper.get(path)[0].endswith(b"PBUF\x08\0")
        cluster.cli("table", "disable", table_name)
        assert zookeeper.get(path)[0].endswith(b"PBUF\x08\1")
        for absent in ("absent", "absent:table", "not a name"):
            assert zookeeper.exists(f"/hbase/table/{absent}") is None
        with pytest.raises(UnimplementedError):
            zookeeper.get(path, watch=print)
    finally:
        zookeeper.stop()
