"""Rounds of calls to the first Thrift interface, and what those to the second share with them."""

from typing import ClassVar

from thriftpy2.protocol.binary import TBinaryProtocolFactory
from thriftpy2.protocol.compact import TCompactProtocolFactory
from thriftpy2.rpc import make_client
from thriftpy2.thrift import TApplicationException, TException, TPayload
from thriftpy2.transport.buffered import TBufferedTransportFactory
from thriftpy2.transport.framed import TFramedTransportFactory

from . import real
from .rounds import COUNTERS, CURRENT_ROWS, DATED_ROWS, LAST_CHOSEN, ROWS, VALUES, VERSIONS, Round

# Fields whose values belong to one cluster, and a flag that HBase may set on a whole row too.
LOCAL = {"id", "regionId", "serverName", "port", "version", "partial"}


def plain(value):
    match value:
        case TPayload():
            return {k: plain(v) for k, v in vars(value).items() if k not in LOCAL and v is not None}
        case dict():
            return {k: plain(v) for k, v in value.items()}
        case list():
            return [plain(item) for item in value]
        case int() if LAST_CHOSEN < value < 10 * LAST_CHOSEN:
            return "now"
    return value


def refusal(exception):
    return f"raises {type(exception).__name__}"


class ThriftRound(Round):
    def __init__(self, address, seed, number, takes_any_dialect):
        super().__init__(address, seed, number)
        self.idl = real.interface(self.INTERFACE)
        dialect = number % 4 if takes_any_dialect else 0
        protocol = [TBinaryProtocolFactory, TCompactProtocolFactory][dialect % 2]
        self.client = make_client(
            getattr(self.idl, self.SERVICE),
            *address,
            proto_factory=protocol(decode_response=False),
            trans_factory=[TBufferedTransportFactory, TFramedTransportFactory][dialect // 2](),
            timeout=60_000,
        )

    @staticmethod
    def agree(theirs, ours):
        """Where HBase's gateway fails on a bad argument, Basalt raises a declared exception."""
        is_crash = theirs == refusal(TApplicationException())
        return theirs == ours or is_crash and str(ours).startswith("raises")

    def call(self, method, *args, shown=lambda result: result, said=None):
        """`shown` picks what is compared of a result, and `said` stands for the arguments."""
        try:
            result = getattr(self.client, method)(*args)
            reply = shown(plain(result))
        except (TApplicationException, *self.declared()) as exception:
            result, reply = None, refusal(exception)
        self.transcript.append((f"{method}{said or plain(list(args))}", reply))
        return result

    def declared(self):
        kinds = [it for it in vars(self.idl).values() if isinstance(it, type)]
        return [kind for kind in kinds if issubclass(kind, TException)]

    def read_scanner(self, opening, args, reading, closing):
        scanner = self.call(opening, *args, shown=lambda _: "opened")
        counts = [self.choice([1, 2, 3, 50]) for _ in range(self.choice([1, 2, 3]))]
        is_misused = self.chance(0.1)
        for count in counts:
            self.call(reading, -1 if scanner is None else scanner, count, said=[count])
        for _ in range(1 + is_misused):
            self.call(closing, -1 if scanner is None else scanner, said="()")
        if is_misused:
            self.call(reading, -1, 1)

    def own(self, names):
        return sorted(name for name in names if self.table in str(name))


class Thrift(ThriftRound):
    INTERFACE, SERVICE = "thrift/Hbase.thrift", "Hbase"
    ACTIONS: ClassVar = {
        "mutate_row": 14,
        "mutate_rows": 6,
        "delete": 4,
        "increment": 4,
        "append": 2,
        "check_and_put": 5,
        "get_versions": 10,
        "get_rows": 14,
        "scan": 5,
        "scan_simply": 3,
    }

    def create(self):
        families = [self.idl.ColumnDescriptor(name, VERSIONS) for name in (b"f:", b"g")]
        self.call("createTable", self.table, families)

    def timed(self, method, args, timestamp):
        """Calls a method, or its form with a timestamp."""
        times = [] if timestamp is None else [timestamp]
        self.call(method + "Ts" * len(times), self.table_name(), *args, *times, {})

    def mutations(self, is_delete):
        columns = self.columns() + [self.choice([b"f", b"g"])] * (is_delete and self.chance(0.2))
        return [
            self.idl.Mutation(is_delete, column, self.choice([*VALUES, None]), self.chance(0.9))
            for column in columns
        ]

    def mutate_row(self):
        row = self.choice(ROWS)
        if self.chance(0.15):
            self.timed("mutateRow", [row, self.mutations(True)], self.delete_time(row))
        else:
            self.timed("mutateRow", [row, self.mutations(False)], self.put_time(row))

    def mutate_rows(self):
        rows = self.some(self.choice([DATED_ROWS, CURRENT_ROWS]))
        batches = [self.idl.BatchMutation(row, self.mutations(self.chance(0.2))) for row in rows]
        self.timed("mutateRows", [batches], self.put_time(rows[0]))

    def delete(self):
        row = self.choice(ROWS)
        column = self.choice([[], [self.family()], [self.column()], [self.column()]])
        self.timed("deleteAll" if column else "deleteAllRow", [row, *column], self.delete_time(row))

    def increment(self):
        row, amount = self.choice(CURRENT_ROWS), self.random.randint(-5, 100)
        column = self.family() + b":" + self.choice([*COUNTERS, b"q"])
        asked = [self.table_name(), row, column, amount]
        self.put_time(row)
        match self.choice(["atomicIncrement", "increment", "incrementRows"]):
            case "atomicIncrement":
                self.call("atomicIncrement", *asked)
            case "increment":
                self.call("increment", self.idl.TIncrement(*asked))
            case "incrementRows":
                self.call("incrementRows", [self.idl.TIncrement(*asked)])

    def append(self):
        row, columns = self.choice(CURRENT_ROWS), self.columns()
        self.put_time(row)
        values = [self.choice(VALUES[1:]) for _ in columns]
        self.call("append", self.idl.TAppend(self.table_name(), row, columns, values))

    def check_and_put(self):
        row, expected = self.choice(CURRENT_ROWS), self.choice([None, None, *VALUES])
        self.put_time(row)
        put = self.mutations(False)[0]
        self.call("checkAndPut", self.table_name(), row, self.column(), expected, put, {})

    def get_versions(self):
        args = [self.table_name(), self.choice(ROWS), self.choice([self.column(), self.family()])]
        count = self.choice([0, 1, 2, 3, 100])
        forms = {"get": [], "getVer": [count], "getVerTs": [self.past(), count]}
        method = self.choice(list(forms))
        self.call(method, *args, *forms[method], {})

    def get_rows(self):
        is_many, columns = self.chance(0.5), self.maybe([self.selected()], 0.6) or []
        rows = self.some([*ROWS, b"none"], 4) if is_many else self.choice([*ROWS, b"none", b""])
        method = "getRow" + "s" * is_many + "WithColumns" * len(columns)
        self.timed(method, [rows, *columns], self.maybe(self.past()))

    def scan(self):
        is_reversed, batch = self.chance(0.3), self.maybe(self.choice([1, 2, 3]))
        start, stop = self.ends(ROWS, is_reversed)
        scan = self.idl.TScan(
            startRow=start,
            stopRow=stop,
            timestamp=self.maybe(self.past()),
            columns=self.selected(),
            caching=self.maybe(2),
            filterString=self.filter(batch or is_reversed),
            batchSize=batch,
            sortColumns=self.maybe(True),
            reversed=is_reversed,
        )
        args = [self.table, scan, {}]
        self.read_scanner("scannerOpenWithScan", args, "scannerGetList", "scannerClose")

    def scan_simply(self):
        start, stop = (end or b"" for end in self.ends(ROWS, False))
        columns, timestamp = self.selected(), self.past()
        forms = {
            "scannerOpen": [start, columns],
            "scannerOpenTs": [start, columns, timestamp],
            "scannerOpenWithStop": [start, stop, columns],
            "scannerOpenWithStopTs": [start, stop, columns, timestamp],
            "scannerOpenWithPrefix": [start[:1], columns],
        }
        method = self.choice(list(forms))
        args = [self.table, *forms[method], {}]
        self.read_scanner(method, args, "scannerGetList", "scannerClose")

    def administer(self):
        def bounds(regions):
            return [(region["startKey"], region["endKey"]) for region in regions]

        table, family = f"{self.table}_other", self.idl.ColumnDescriptor
        tuned = family(b"t", 2, "GZ", True, "ROWCOL", blockCacheEnabled=True, timeToLive=60)
        for families in ([family(b"")], [], [tuned, family(b"u:")], [tuned]):
            self.call("createTable", table, families)
        for name in (table, "absent"):
            self.call("getColumnDescriptors", name)
            self.call("getTableRegions", name, shown=bounds)
            for method in ("enableTable", "deleteTable", "disableTable", "disableTable"):
                self.call(method, name)
                self.call("isTableEnabled", name)
        self.call("getRow", table, b"r", {})
        self.call("getTableNames", shown=self.own)
        self.call("getTableNamesWithIsTableEnabled", shown=lambda it: it[table.encode()])
        self.call("deleteTable", table)
        self.call("getRegionInfo", f"{self.table},a,99999999999999", shown=lambda it: bounds([it]))
        self.call("getThriftServerType")
