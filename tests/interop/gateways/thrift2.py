"""Rounds of calls to the second Thrift interface."""

from typing import ClassVar

from .protobuf import field
from .rounds import COUNTERS, CURRENT_ROWS, FAMILIES, ROWS, VALUES, VERSIONS
from .thrift import ThriftRound

FILTER_MESSAGE = field(1, b"org.apache.hadoop.hbase.filter.PrefixFilter") + field(2, field(1, b"a"))


def settings(table):
    """The two store their defaults under different attributes, so the typed fields are compared."""

    def own(described):
        owner = described.get("attributes", {}).get(b"owner")
        return described | {"attributes": owner}

    return own(table) | {"columns": [own(family) for family in table["columns"]]}


class Thrift2(ThriftRound):
    INTERFACE, SERVICE = "thrift2/hbase.thrift", "THBaseService"
    ACTIONS: ClassVar = {
        "put": 16,
        "delete": 5,
        "mutate_row": 3,
        "check": 7,
        "increment": 3,
        "append": 3,
        "get": 24,
        "scan": 9,
    }

    def name(self, bare, namespace=None):
        return self.idl.TTableName(namespace and namespace.encode(), bare.encode())

    def create(self):
        families = [self.idl.TColumnFamilyDescriptor(it, maxVersions=VERSIONS) for it in FAMILIES]
        self.call("createTable", self.idl.TTableDescriptor(self.name(self.table), families), None)

    def durability(self):
        return self.maybe(self.random.randrange(5))

    def a_put(self, row, family=None):
        timestamp, is_in_cells = self.put_time(row), self.chance(0.5)
        parts = [column.split(b":", 1) for column in self.columns()]
        columns = dict.fromkeys((family or own, qualifier) for own, qualifier in parts)
        cells = [
            self.idl.TColumnValue(*column, self.choice(VALUES), timestamp if is_in_cells else None)
            for column in columns
        ]
        timestamp = None if is_in_cells else timestamp
        return self.idl.TPut(row, cells, timestamp, durability=self.durability())

    def a_delete(self, row, family=None):
        timestamp = self.delete_time(row)
        if family is None and self.chance(0.15):
            return self.idl.TDelete(row, timestamp=timestamp)
        # A delete of one version of a family needs its timestamp.
        kind = self.random.randrange(4 if timestamp else 3)
        own, qualifier = self.choice(self.columns()).split(b":", 1)
        column = self.idl.TColumn(family or own, self.maybe(qualifier, 0.9), timestamp)
        return self.idl.TDelete(row, [column], deleteType=kind, durability=self.durability())

    def of_row(self, row):
        put, delete = self.a_put(row, b"f"), self.a_delete(row, b"g")
        parts = [self.idl.TMutation(put=put), self.idl.TMutation(deleteSingle=delete)]
        return self.idl.TRowMutations(row, self.some(parts))

    def one_or_many(self, one, many, make, rows):
        if self.chance(0.6):
            self.call(one, self.table_name(), make(self.choice(rows)))
        else:
            self.call(many, self.table, [make(row) for row in self.some(rows, 4, 0)])

    def put(self):
        self.one_or_many("put", "putMultiple", self.a_put, ROWS)

    def delete(self):
        self.one_or_many("deleteSingle", "deleteMultiple", self.a_delete, ROWS)

    def mutate_row(self):
        self.call("mutateRow", self.table_name(), self.of_row(self.choice(ROWS)))

    def check(self):
        row, value = self.choice(ROWS), self.choice(VALUES)
        checked = [self.table, b"other" if self.chance(0.03) else row]
        checked += self.choice(self.columns()).split(b":", 1)
        match self.choice(["put", "delete", "mutate"]):
            case "put":
                self.call("checkAndPut", *checked, self.maybe(value, 0.6), self.a_put(row))
            case "delete":
                self.call("checkAndDelete", *checked, self.maybe(value, 0.6), self.a_delete(row))
            case "mutate":
                operator = self.random.randrange(6)
                self.call("checkAndMutate", *checked, operator, value, self.of_row(row))

    def increment(self):
        row, family = self.choice(CURRENT_ROWS), self.family()
        self.put_time(row)
        columns = [
            self.idl.TColumnIncrement(family, counter, self.choice([1, -3, 2**50]))
            for counter in self.some(COUNTERS)
        ]
        asked = self.idl.TIncrement(row, columns, returnResults=self.choice([None, True, False]))
        self.call("increment", self.table_name(), asked)

    def append(self):
        row = self.choice(CURRENT_ROWS)
        self.put_time(row)
        columns = [
            self.idl.TColumnValue(*column.split(b":", 1), self.choice(VALUES[1:]))
            for column in self.columns()
        ]
        asked = self.idl.TAppend(row, columns, returnResults=self.choice([None, True, False]))
        self.call("append", self.table_name(), asked)

    def selection(self, only_of_cells=False):
        return {
            "columns": [self.idl.TColumn(*it.split(b":", 1)) for it in self.selected()] or None,
            "timeRange": self.maybe(self.idl.TTimeRange(*self.period())),
            "maxVersions": self.choice([None, 1, 2, 100]),
            "filterString": self.filter(only_of_cells),
            "filterBytes": self.maybe(FILTER_MESSAGE, 0.05),
            "cacheBlocks": self.maybe(False),
            "targetReplicaId": self.maybe(-1),
        }

    def a_get(self, row):
        return self.idl.TGet(
            row,
            timestamp=self.maybe(self.past(), 0.1),
            storeLimit=self.maybe(self.choice([-1, 1, 2]), 0.15),
            storeOffset=self.maybe(self.choice([0, 1]), 0.15),
            **self.selection(),
        )

    def get(self):
        one, many = self.choice([("get", "getMultiple")] * 3 + [("exists", "existsAll")])
        self.one_or_many(one, many, self.a_get, [*ROWS, b"none"])

    def scan(self):
        is_reversed, batch = self.chance(0.3), self.maybe(self.choice([1, 2, 3]))
        start, stop = self.ends(ROWS, is_reversed)
        scan = self.idl.TScan(
            start,
            stop,
            batchSize=batch,
            reversed=is_reversed,
            limit=self.maybe(self.choice([-1, 1, 3])),
            colFamTimeRangeMap=self.maybe({b"g": self.idl.TTimeRange(*self.period())}, 0.1),
            **self.selection(batch or is_reversed),
        )
        if self.chance(0.5):
            self.call("getScannerResults", self.table_name(), scan, self.choice([1, 3, 50]))
        else:
            self.read_scanner("openScanner", [self.table, scan], "getScannerRows", "closeScanner")

    def administer(self):
        space = f"{self.table}_space"
        for method in ("modifyNamespace", "createNamespace", "createNamespace", "modifyNamespace"):
            self.call(method, self.idl.TNamespaceDescriptor(space, {"by": method}))
            self.call("getNamespaceDescriptor", space)
        self.call("listNamespaces", shown=lambda names: [b"hbase" in names, self.own(names)])
        self.call("listNamespaceDescriptors", shown=self.own)
        self.administer_table(space)
        for method in ("deleteNamespace", "deleteNamespace", "getTableNamesByNamespace"):
            self.call(method, space)
        self.call("getThriftServerType")

    def administer_table(self, space):
        def family(name, **fields):
            return self.idl.TColumnFamilyDescriptor(name, blockSize=4096, **fields)

        def describe_each(method, *args):
            self.call(method, *args, shown=lambda tables: [settings(it) for it in tables])

        name, absent, owned = self.name("t", space), self.name("absent"), {b"owner": b"me"}
        tuned = family(b"f", attributes=owned, configuration={"a": "b"}, compressionType=1)
        tuned.bloomnFilterType, tuned.dataBlockEncoding, tuned.timeToLive = 2, 4, 60
        plain = family(b"g", compressionType=2, maxVersions=3, inMemory=True)
        table = self.idl.TTableDescriptor(name, [tuned], owned, durability=4)
        for change in [
            ("createTable", table, [b"m", b"t"]),
            ("createTable", table, None),
            ("addColumnFamily", name, plain),
            ("addColumnFamily", name, plain),
            ("modifyColumnFamily", name, family(b"g", compressionType=2, minVersions=1)),
            ("deleteColumnFamily", name, b"none"),
            ("deleteColumnFamily", name, b"f"),
            ("modifyTable", self.idl.TTableDescriptor(name, [plain])),
            ("truncateTable", name, True),
            ("deleteNamespace", space),
            ("disableTable", name),
        ]:
            self.call(*change)
            self.call("getTableDescriptor", name, shown=settings)
        for method in ("tableExists", "isTableEnabled", "isTableDisabled", "isTableAvailable"):
            self.call(method, absent)
            self.call(method, name)
        self.call("truncateTable", name, True)
        for splits in ([b"m", b"t"], [b"m", b"x"]):
            self.call("isTableAvailableWithSplit", name, splits)
        for whole in (f"{space}:t", "absent"):
            self.call("getAllRegionLocations", whole)
            self.call("getRegionLocation", whole, b"p", True)
        for pattern in (f"{space}:.", f"default:{self.table}", self.table[:-1]):
            self.call("getTableNamesByPattern", pattern, False)
        self.call("getTableNamesByNamespace", space)
        describe_each("getTableDescriptors", [name, absent])
        describe_each("getTableDescriptorsByPattern", f"{space}:t", False)
        describe_each("getTableDescriptorsByNamespace", space)
        for method in ("deleteTable", "enableTable", "disableTable", "deleteTable", "tableExists"):
            self.call(method, name)
