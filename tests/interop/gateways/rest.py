"""Rounds of REST requests, in every media type and key encoding."""

import gzip
import json
import re
from base64 import b64encode, urlsafe_b64encode
from http.client import HTTPConnection
from typing import ClassVar
from urllib.parse import quote, quote_plus, urlencode, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from . import protobuf
from .protobuf import field
from .rounds import COUNTERS, CURRENT_ROWS, LAST_CHOSEN, ROWS, VALUES, VERSIONS, Round

TEXT, XML, JSON = "text/plain", "text/xml", "application/json"
PROTOBUF, BINARY = "application/x-protobuf", "application/octet-stream"
FORMATS = [XML, JSON, PROTOBUF, "application/protobuf"]
ANYTHING = [None, "*/*", "text/html, *; q=.2"]
ACCEPTED = [
    *FORMATS * 3,
    "text/*",
    f"{JSON}; charset=UTF-8",
    f"{XML};q=0.5, {JSON}",
    f"{JSON}, text/plain, */*",
    f"image/png, {XML};q=0.1",
    "application/xml",
    TEXT,
]
ENCODINGS = {
    "b64": urlsafe_b64encode,
    "base64url": urlsafe_b64encode,
    "b64basic": b64encode,
    "base64basic": b64encode,
}
# Without an encoding, HBase can spell only keys that are UTF-8. Its server refuses a zero byte.
TEXT_ROWS = [row for row in ROWS if b"\xff" not in row and b"\0" not in row]
# The settings in whose defaults the two agree, and one of the user's.
SETTINGS = {"name", "VERSIONS", "MIN_VERSIONS", "TTL", "BLOOMFILTER", "IN_MEMORY", "owner"}


def text64(value):
    return b64encode(value).decode()


def comparing(kind, op, comparator, value, **more):
    return {"type": kind, "op": op, "comparator": {"type": comparator, "value": value}} | more


A_OR_B = [{"startRow": "YQ==", "stopRow": "YSxi"}, {"startRow": "Yg==", "stopRow": "Yw=="}]
JSON_FILTERS = [
    {"type": "PrefixFilter", "value": "YQ=="},
    {"type": "PageFilter", "value": 2},
    {"type": "ColumnPaginationFilter", "limit": "2", "offset": 1},
    {"type": "MultiRowRangeFilter", "ranges": A_OR_B},
    {"type": "FuzzyRowFilter", "fuzzyKeys": [{"key": "YT9i", "mask": "AAEA"}]},
    {"type": "InclusiveStopFilter", "value": "Yg=="},
    {"type": "FilterList", "op": "MUST_PASS_ALL", "filters": [{"type": "KeyOnlyFilter"}]},
    comparing("RowFilter", "EQUAL", "RegexStringComparator", "^a.b"),
    comparing("ValueFilter", "NOT_EQUAL", "SubstringComparator", "v"),
    comparing(
        "SingleColumnValueFilter",
        "GREATER",
        "BinaryComparator",
        "MQ==",
        family="Zg==",
        qualifier="cQ==",
        ifMissing="true",
    ),
    {"type": "NoSuchFilter"},
]


def without_times(body):
    return re.sub(rb"\b\d{13}\b", b"now", body)


def cells_shown(kind, body, has_frames=False):
    """JSON and XML are compared byte for byte."""
    if "protobuf" not in kind:
        return without_times(body).replace(b"<CellSet/>", b"<CellSet></CellSet>")
    messages = protobuf.frames(body) if has_frames else [body]
    return [
        (key, [(column, min(time, LAST_CHOSEN), value) for column, time, value in cells])
        for message in messages
        for key, cells in protobuf.cell_set(message)
    ]


def schema_shown(kind, body):
    """The table's settings, and then each family's."""
    if kind == JSON:
        table = json.loads(body)
        parts = [table, *table["ColumnSchema"]]
    elif kind == XML:
        parts = [element.attrib for element in ElementTree.fromstring(body).iter()]
    elif kind == TEXT:
        parts = [dict(re.findall(r"(\w+) ?=> '(.*?)'", it)) for it in body.decode().split("{")]
    else:
        table = protobuf.fields(body)
        parts = [
            {"name": it[1], "TTL": it is not table and it[3], "VERSIONS": it.get(4)}
            | {pair[1][0].decode(): pair[2] for pair in map(protobuf.fields, it[2])}
            for it in [table, *map(protobuf.fields, table[3])]
        ]
    return [{name: value for name, value in it.items() if name in SETTINGS} for it in parts]


def shape(kind, body):
    """The names in a document whose values belong to one cluster."""
    if kind == JSON:
        return sorted(set(re.findall(rb'"(\w+)":', body)))
    if kind == XML:
        return sorted({(it.tag, *sorted(it.attrib)) for it in ElementTree.fromstring(body).iter()})
    return bool(body) if kind == TEXT else sorted(protobuf.fields(body))


class Rest(Round):
    ACTIONS: ClassVar = {
        "put": 14,
        "put_bare": 4,
        "delete": 4,
        "check": 4,
        "build_on": 3,
        "get": 20,
        "get_range": 4,
        "get_many": 7,
        "scan": 8,
        "scanner": 5,
        "blunder": 4,
    }

    def __init__(self, address, seed, number, takes_any_dialect):
        super().__init__(address, seed, number)
        self.connection = HTTPConnection(*address, timeout=60)

    @staticmethod
    def agree(theirs, ours):
        """Where HBase blames itself for a bad request, Basalt blames the request."""
        return theirs == ours or theirs[0] in (500, 503) and ours[0] in (400, 403, 404)

    def send(self, method, path, query=(), headers=(), body=None, shown=cells_shown, said=None):
        """`shown` picks what is compared of a body, and `said` stands for the path."""
        query = urlencode([it for it in query if it[1] is not None], doseq=True)
        headers = {name: value for name, value in dict(headers).items() if value is not None}
        request = f"{method} {said or path}?{query} {headers} {body!r:.900}"
        if body and self.chance(0.05):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.connection.request(method, f"{path}?{query}" if query else path, body, headers)
        response = self.connection.getresponse()
        reply, content = [response.status], response.read()
        if (
            response.status == 200
            and method == "GET"
            or "rr=true" in query
            and response.status < 300
        ):
            kind = response.getheader("Content-Type", "").split(";")[0]
            content = shown(kind, content) if content else None
            reply += [kind, content] if content else []
            reply += [response.getheader(f"X-{name}") for name in ("Row", "Column")]
            reply += [without_times(response.getheader("X-Timestamp", "").encode())]
        self.transcript.append((request, reply))
        return response

    def create(self):
        families = [{"name": "f", "VERSIONS": VERSIONS}, {"name": "g", "VERSIONS": str(VERSIONS)}]
        self.send_json("PUT", f"/{self.table}/schema", {"ColumnSchema": families})

    def send_json(self, method, path, document, query=()):
        self.send(method, path, query, {"Content-Type": JSON}, json.dumps(document).encode())

    def spelling(self, *keys):
        """A way to spell these keys in a path, with the parameters and headers that announce it."""
        is_text = all(key in TEXT_ROWS or key not in ROWS for key in keys)
        if is_text and self.chance(0.6):
            escaped = self.choice([quote, quote_plus])
            return lambda key: escaped(key, safe=":"), [], {}
        name, padding = self.choice(list(ENCODINGS)), self.choice([b"", b"="])

        def spell(key):
            return quote(ENCODINGS[name](key).rstrip(padding), safe="=")

        if self.chance(0.5):
            return spell, [("e", name)], {}
        return spell, [("e", self.maybe("b64basic"))], {"Encoding": name}

    def on_cells(self, method, rows, columns=(), times="", query=(), headers=(), body=None):
        spell, parameters, announcing = self.spelling(*rows)
        parts = [",".join(map(spell, rows)), ",".join(map(spell, columns)), times]
        path = "/".join(["", self.table_name(), *parts]).rstrip("/")
        self.send(method, path, [*query, *parameters], announcing | dict(headers), body)

    def cell_set(self, rows):
        """Spells rows of a key and cells, each a column, a timestamp and a value, in some format."""
        kind = self.choice(FORMATS)
        if kind == JSON:
            return self.choice([JSON, f"{JSON};charset=utf-8"]), self.json_rows(rows)
        if kind == XML:
            return kind, self.xml_rows(rows)

        def row(key, cells):
            cells = (b"".join(map(field, (2, 3, 4), cell)) for cell in cells)
            return field(1, field(1, key) + b"".join(field(2, cell) for cell in cells))

        return kind, b"".join(row(*it) for it in rows)

    def json_rows(self, rows):
        def spell(value):
            signed = [byte - 256 * (byte > 127) for byte in value]
            return signed if self.chance(0.05) else text64(value)

        def cell(column, time, value):
            members = [("column", spell(column)), ("$", spell(value))]
            members += [("timestamp", self.choice([int, str, float])(time))] if time else []
            return dict(self.random.sample(members, len(members)))

        rows = [{"key": spell(key), "Cell": [cell(*it) for it in cells]} for key, cells in rows]
        return json.dumps({"Row": rows}, indent=self.maybe(2)).encode()

    def xml_rows(self, rows):
        gap, text = self.choice(["", "\n  "]), ""
        for key, cells in rows:
            text += f"{gap}<Row key='{text64(key)}'>"
            for column, time, value in cells:
                content = self.choice(["{}", "{}", "\n{}\n", "<![CDATA[{}]]>"]).format(
                    text64(value)
                )
                timestamp = f' timestamp="{time}"' if time else ""
                text += f'{gap}<Cell column="{text64(column)}"{timestamp}>{content}</Cell>'
            text += "</Row>"
        start = self.choice(["", '<?xml version="1.0" encoding="UTF-8"?>\n', "<!-- rows -->"])
        return f"{start}<CellSet>{text}{gap}</CellSet>".encode()

    def write(self, rows, query=(), accepted=None):
        kind, body = self.cell_set(rows)
        path = f"/{self.table_name()}/{self.choice(['any', '$multiput', 'any/f:q'])}"
        headers = {"Content-Type": kind, "Accept": accepted}
        self.send(self.choice(["PUT", "POST"]), path, query, headers, body)

    def cells(self, row, values=VALUES):
        time = self.put_time(row)
        return [(column, time, self.choice(values)) for column in self.columns()]

    def put(self):
        if self.chance(0.85):
            return self.write([(row, self.cells(row)) for row in self.some(ROWS)])
        row = self.choice(ROWS)
        columns, times, values = zip(*self.cells(row), strict=True)
        cells = [{"$": text64(it), "timestamp": times[0] or 2**63 - 1} for it in values]
        body = json.dumps({"Row": [{"Cell": cells}]}).encode()
        return self.on_cells("PUT", [row], columns, headers={"Content-Type": JSON}, body=body)

    def put_bare(self):
        row = self.choice(ROWS)
        headers = {"Content-Type": BINARY, "X-Timestamp": self.put_time(row)}
        headers |= {"X-Column": self.maybe("g:p", 0.1)}
        method, value = self.choice(["PUT", "POST"]), self.choice(VALUES)
        self.on_cells(method, [row], [self.column()], headers=headers, body=value)

    def delete(self):
        row = self.choice(ROWS)
        time = self.delete_time(row)
        self.on_cells(
            "DELETE",
            [row],
            self.selected(),
            self.choice(["{}", "0,{}"]).format(time) if time else "",
        )

    def check(self):
        row, kind = self.choice(CURRENT_ROWS), self.choice(["put", "delete", "PUT"])
        # HBase checks only a column that has a name, and that is among those put.
        cells = [cell for cell in self.cells(row) if not cell[0].endswith(b":")]
        if cells:
            checked = (cells[0][0], None, self.choice(VALUES[:3]))
            others = [] if kind == "delete" and self.chance(0.5) else cells
            self.write([(row, [*others, checked])], [("check", kind)])

    def build_on(self):
        row = self.choice(CURRENT_ROWS)
        cells = [(it, self.maybe(7), value) for it, _, value in self.cells(row, VALUES[1:])]
        if self.chance(0.5):
            query = [("check", "append"), ("rr", self.choice([None, "true", "false"]))]
            self.write([(row, cells)], query, self.choice(FORMATS))
        else:
            amount = self.choice([b"1", b"-20", b"+3", b"one"])
            counter = (b"g:" + self.choice(COUNTERS), self.maybe(7), amount)
            self.write([(row, [counter])], [("check", "increment")])

    def times(self):
        forms = ["", "", "", "{1}", "{0},{1}", "{1},0"]
        return self.choice(forms).format(*self.period())

    def versions(self):
        return ("v", self.choice([None, None, 1, 2, 100]))

    def get(self):
        columns = self.selected()
        accepted = self.choice([*ACCEPTED, BINARY, *ANYTHING * (len(columns) == 1)])
        query = [self.versions(), ("nocache", self.maybe(1, 0.1)), ("_", self.maybe(17, 0.1))]
        row, method = self.choice([*ROWS, b"none"]), "HEAD" if self.chance(0.03) else "GET"
        self.on_cells(method, [row], columns, self.times(), query, {"Accept": accepted})

    def get_range(self):
        headers = {"Accept": self.choice(FORMATS)}
        if self.chance(0.5):
            rows = sorted(self.some(ROWS, 2, 2))
            self.on_cells("GET", rows, self.selected(), self.times(), [self.versions()], headers)
        else:
            path = f"/{self.table}/{self.choice('acx')}*/{quote(self.choice(self.columns()))}"
            self.send("GET", path, [self.versions()], headers)

    def filtering(self, only_of_cells=False):
        text = self.filter(only_of_cells)
        if text and self.chance(0.3):
            return ("filter_b64", urlsafe_b64encode(text.encode()).rstrip(b"="))
        return ("filter", text)

    def get_many(self):
        rows = self.some([*ROWS, b"none"], 4)
        spell, query, headers = self.spelling(*rows)
        own = [f"/{spell(self.choice(self.columns()))}" if self.chance(0.2) else "" for _ in rows]
        query += [("row", spell(row) + column) for row, column in zip(rows, own, strict=True)]
        query += [self.versions(), self.filtering()]
        path = f"/{self.table}/multiget{self.choice(['', '', '/f', '/g:p,f:q', '/g:x%20y'])}"
        self.send("GET", path, query, headers | {"Accept": self.choice(ACCEPTED + ANYTHING)})

    def scan(self):
        is_reversed, batch = self.chance(0.25), self.maybe(self.choice([1, 2, 3]))
        prefix = "" if is_reversed else self.choice(["", "", "a", "a+", "a%20", "a%2F", "c"])
        start, stop = self.ends(TEXT_ROWS, is_reversed) if not prefix else (None, None)
        period = self.maybe(self.period()) or (None, None)
        query = [
            *zip(
                ("startrow", "endrow", "starttime", "endtime"), (start, stop, *period), strict=True
            ),
            ("column", self.some(self.columns() + [b"f", b"g"], 2, 0)),
            ("maxversions", self.maybe(self.choice([1, 3]))),
            ("limit", self.maybe(self.choice([0, 1, 2, 11]))),
            ("batchsize", batch),
            ("reversed", "true" if is_reversed else self.maybe("false")),
            self.filtering(batch or is_reversed),
        ]
        headers = {"Accept": self.choice([*FORMATS, *FORMATS, TEXT])}

        def shown(kind, body):
            return cells_shown(kind, body, has_frames=True)

        self.send("GET", f"/{self.table}/{prefix}*", query, headers, shown=shown)

    def a_scanner(self):
        start, stop = self.ends(ROWS, False)
        numbers = {"batch": self.maybe(self.choice([1, 3, 20]), 0.7)}
        numbers |= dict(
            zip(("startTime", "endTime"), self.maybe(self.period()) or (), strict=False)
        )
        numbers |= {"maxVersions": self.maybe(self.choice([1, 2])), "caching": self.maybe(5)}
        numbers = {name: number for name, number in numbers.items() if number is not None}
        columns = self.some(self.columns() + [b"f", b"g"], 2, 0)
        text, kind = self.maybe(json.dumps(self.choice(JSON_FILTERS)), 0.5), self.choice(FORMATS)
        ends = {name: text64(it) for name, it in (("startRow", start), ("endRow", stop)) if it}
        if kind == JSON:
            numbers = {name: self.choice([int, str])(it) for name, it in numbers.items()}
            document = ends | numbers | {"column": list(map(text64, columns)), "filter": text}
            return kind, json.dumps(document).encode()
        if kind == XML:
            attributes = "".join(f' {name}="{it}"' for name, it in (ends | numbers).items())
            inner = "".join(f"<column>{text64(it)}</column>" for it in columns)
            inner += f"<filter>{escape(text)}</filter>" if text else ""
            return kind, f"<Scanner{attributes}>{inner}</Scanner>".encode()
        ids = {"batch": 4, "startTime": 5, "endTime": 6, "maxVersions": 7, "caching": 9}
        parts = [(1, start), (2, stop), (8, text), *((3, column) for column in columns)]
        parts += [(ids[name], number) for name, number in numbers.items()]
        return kind, b"".join(field(*part) for part in parts)

    def scanner(self):
        kind, body = self.a_scanner()
        path, method = f"/{self.table}/scanner", self.choice(["PUT", "POST"])
        opened = self.send(method, path, headers={"Content-Type": kind}, body=body)
        path = urlsplit(opened.getheader("Location", f"{path}/none")).path
        for method in (
            ["GET"] * self.choice([1, 2, 4]) + ["DELETE"] + self.some(["GET", "DELETE"], 1, 0)
        ):
            query = [
                ("n", self.maybe(self.choice([0, 1, 2]))),
                ("c", self.maybe(self.choice([0, 5]))),
            ]
            headers = {"Accept": self.choice([*FORMATS, *FORMATS, BINARY, *ANYTHING])}
            self.send(method, path, query * (method == "GET"), headers, said="the scanner")

    def blunder(self):
        """A request that is wrong in one way."""
        cell = '{"Row":[{"key":"Yg==","Cell":[%s]}]}'
        method, path, kind, body = self.choice(
            [
                ("PUT", "b", JSON, '{"Row": ['),
                ("PUT", "b", JSON, '{"Row": []}'),
                ("PUT", "b", JSON, '{"Rows": []}'),
                ("PUT", "b", JSON, cell % ""),
                ("PUT", "b", JSON, cell % '{"$":"dg=="}'),
                ("PUT", "b", JSON, cell % '{"column":"Zg==","$":"dg=="}'),
                ("PUT", "b", JSON, cell % '{"column":"Zjpx","$":"!"}'),
                ("PUT", "b", JSON, cell % '{"column":"Zjpx","$":7}'),
                ("PUT", "b", JSON, cell % '{"column":"Zjpx","value":"dg=="}'),
                ("PUT", "b", JSON, cell % '{"column":"Zjpx","timestamp":-1,"$":"dg=="}'),
                ("PUT", "b", JSON, cell % '{"column":"aDpx","$":"dg=="}'),
                ("PUT", "b?check=never", JSON, cell % '{"column":"Zjpx","$":"dg=="}'),
                ("PUT", "b?check=put", JSON, cell % '{"column":"Zjpx","$":"dg=="}'),
                ("PUT", "b", XML, "<CellSet><Row>"),
                ("PUT", "b", PROTOBUF, "\x0a\x7f"),
                ("PUT", "b", "application/xml", "<CellSet/>"),
                ("PUT", "b/f:q", TEXT, "v"),
                ("PUT", "b/f", BINARY, "v"),
                ("PUT", "b", BINARY, "v"),
                ("PUT", "b*", JSON, "{}"),
                ("PUT", "scanner", JSON, '{"batches":1}'),
                ("PUT", "scanner", JSON, '{"startTime":5,"endTime":1}'),
                ("PUT", "scanner", BINARY, "v"),
                ("PUT", "exists", JSON, "{}"),
                ("DELETE", "b*", None, ""),
                ("DELETE", "b?e=hex", None, ""),
                ("DELETE", "b?e=b64", None, ""),
                ("GET", "b?v=0", None, ""),
                ("GET", "b?v=many", None, ""),
                ("GET", "b/f/soon", None, ""),
                ("GET", "b/f/5,1", None, ""),
                ("GET", "multiget", None, ""),
                ("GET", "scanner", None, ""),
                ("GET", "schema/f", None, ""),
                ("GET", "*?filter=Bad(", None, ""),
            ]
        )
        headers = {"Content-Type": kind, "Accept": JSON}
        self.send(method, f"/{self.table}/{path}", (), headers, body.encode() or None)

    def administer(self):
        space = f"{self.table}_space"
        path, table = f"/namespaces/{space}", f"/{space}:t"

        def read(path, shown=lambda _, body: body):
            for kind in (TEXT, XML, JSON, PROTOBUF, "*/*", "image/png"):
                self.send("GET", path, headers={"Accept": kind}, shown=shown)

        entry = "<entry><key>owner</key><value>a &amp; b</value></entry>"
        for method, kind, body in [
            ("PUT", JSON, b"{}"),
            ("POST", JSON, b"{}"),
            ("POST", JSON, b"{}"),
            ("PUT", JSON, b'{"properties":{"owner":7}}'),
            (
                "PUT",
                XML,
                f"<NamespaceProperties><properties>{entry}</properties></NamespaceProperties>".encode(),
            ),
            ("PUT", PROTOBUF, field(1, field(1, "owner") + field(2, "é"))),
        ]:
            self.send(method, path, headers={"Content-Type": kind}, body=body)
            read(path)
        family = field(1, "p") + field(2, field(1, "owner") + field(2, "me")) + field(3, 60)
        for method, kind, body in [
            (
                "POST",
                XML,
                b'<TableSchema name="x" owner="&lt;"><ColumnSchema name="f" TTL="9"/></TableSchema>',
            ),
            ("POST", PROTOBUF, field(3, family + field(4, 2))),
            ("PUT", JSON, b'{"ColumnSchema":[{"name":"g","IN_MEMORY":true,"VERSIONS":4}]}'),
        ]:
            self.send(method, f"{table}/schema", headers={"Content-Type": kind}, body=body)
            read(f"{table}/schema", schema_shown)
        read(f"{path}/tables")
        for listing in ("/", "/namespaces"):
            read(listing, lambda kind, body: (shape(kind, body), space.encode() in body))
        for described in (
            f"{table}/regions",
            "/version/cluster",
            "/absent/regions",
            "/absent/schema",
        ):
            read(described, shape)
        for described in ("/version", "/status/cluster"):
            read(described, lambda *_: None)
        for dropped in (path, f"{table}/schema", f"{table}/schema", path, path):
            self.send("DELETE", dropped)
            self.send("GET", f"{table}/exists")
