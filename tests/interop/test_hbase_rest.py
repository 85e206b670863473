"""The REST gateway, through curl."""

import gzip
import json
import subprocess
from base64 import b64decode, b64encode
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from gateways import protobuf
from gateways.protobuf import field

pytestmark = pytest.mark.basalt_only

JSON = "application/json"
XML = "text/xml"
PROTOBUF = "application/x-protobuf"
BINARY = "application/octet-stream"

GZIP = "Content-Encoding: gzip"


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    def cells(self):
        """Each as `ROW/COLUMN=VALUE`."""
        return [
            "{}/{}={}".format(*(b64decode(it).decode() for it in (row["key"], c["column"], c["$"])))
            for row in self.json()["Row"]
            for c in row["Cell"]
        ]


def curl(method, url, body=None, *headers, kind=JSON, accept=None):
    command = ["curl", "-sSg", "--noproxy", "*", "-X", method, "-w", "%{stderr}%{http_code}"]
    command[-1] += " %{header_json}"
    for header in (f"Accept: {accept or kind}", f"Content-Type: {kind}", *headers):
        command += ["-H", header]
    if body is not None:
        command += ["--data-binary", "@-"]
    sent = json.dumps(body).encode() if isinstance(body, dict) else body
    run = subprocess.run([*command, url], input=sent, capture_output=True, check=True)
    status, received = run.stderr.split(b" ", 1)
    return Reply(int(status), json.loads(received), run.stdout)


def encoded(text):
    return b64encode(text.encode()).decode()


def row(key, *cells, **extra):
    """Each cell is `COLUMN=VALUE`."""
    split = (map(encoded, cell.split("=")) for cell in cells)
    return {"key": encoded(key), "Cell": [{"column": c, "$": v} | extra for c, v in split]}


def put(url, *rows):
    return curl("PUT", url, {"Row": list(rows)})


@pytest.fixture
def root(cluster):
    return f"http://{cluster.host}:8080"


@pytest.fixture
def table(root, table_name):
    families = [{"name": "f", "VERSIONS": "3"}, {"name": "g"}]
    assert curl("PUT", f"{root}/{table_name}/schema", {"ColumnSchema": families}).status == 201
    return f"{root}/{table_name}"


def test_sees_the_rows_that_the_shell_sees(cluster, table, table_name):
    cluster.cli("put", table_name, "a/b, c", "f:name=Zoë")
    assert put(f"{table}/any", row("rest", "g:name=Åsa")).status == 200
    assert cluster.rows(table_name) == {"a/b, c": {"f:name": "Zoë"}, "rest": {"g:name": "Åsa"}}
    assert curl("GET", f"{table}/*").cells() == ["a/b, c/f:name=Zoë", "rest/g:name=Åsa"]
    assert curl("GET", f"{table}/a%2Fb%2C%20c").cells() == ["a/b, c/f:name=Zoë"]


def test_schemas(root, table, table_name):
    assert {"name": table_name} in curl("GET", root).json()["table"]
    assert (
        curl("POST", f"{table}/schema", {"ColumnSchema": [{"name": "h", "TTL": 60}]}).status == 200
    )
    schema = curl("GET", f"{table}/schema").json()
    families = {it["name"]: (it["VERSIONS"], it["TTL"]) for it in schema["ColumnSchema"]}
    assert families == {"f": ("3", "2147483647"), "g": ("1", "2147483647"), "h": ("1", "60")}
    del schema["ColumnSchema"][0]
    assert curl("PUT", f"{table}/schema", schema).status == 201
    assert curl("GET", f"{table}/schema").json() == schema
    assert len(curl("GET", f"{table}/regions").json()["Region"]) == 1
    assert curl("DELETE", f"{table}/schema").status == 200
    assert curl("GET", f"{table}/exists").status == 404


def test_a_post_keeps_the_settings_that_it_does_not_name(table):
    for time in (1, 2, 3):
        put(f"{table}/r", row("r", f"f:q={time}", timestamp=time))
    change = {"ColumnSchema": [{"name": "f", "IN_MEMORY": True}]}
    assert curl("POST", f"{table}/schema", change).status == 200
    family = curl("GET", f"{table}/schema").json()["ColumnSchema"][0]
    assert (family["VERSIONS"], family["IN_MEMORY"]) == ("3", "true")
    assert curl("GET", f"{table}/r?v=9").cells() == ["r/f:q=3", "r/f:q=2", "r/f:q=1"]


def test_settings_stay_text_in_xml(table):
    def described(settings):
        curl("POST", f"{table}/schema", {"ColumnSchema": [{"name": "f"} | settings]})
        return curl("GET", f"{table}/schema", kind=XML)

    value = '"/><a b="&\n'
    assert ElementTree.fromstring(described({"note": value}).body)[0].get("note") == value
    assert described({value: "v"}).status == 406


def test_namespaces_and_the_cluster(root):
    space = f"{root}/namespaces/rest"
    assert curl("POST", space, {"properties": {"owner": "web"}}).status == 201
    assert "rest" in curl("GET", f"{root}/namespaces").json()["Namespace"]
    assert curl("GET", space).json() == {"properties": {"owner": "web"}}
    assert curl("PUT", f"{root}/rest:t/schema", {"ColumnSchema": [{"name": "f"}]}).status == 201
    assert curl("GET", f"{space}/tables").json() == {"table": [{"name": "t"}]}
    assert curl("DELETE", space).status == 403
    assert [curl("DELETE", it).status for it in (f"{root}/rest:t/schema", space)] == [200, 200]
    assert len(curl("GET", f"{root}/status/cluster").json()["LiveNodes"]) == 3
    assert curl("GET", f"{root}/version/cluster").json()["Version"].startswith("2.6")


def test_versions_times_and_deletes(table):
    for time in (1, 2, 3):
        put(f"{table}/r", row("r", f"f:q={time}", "g:q=w", timestamp=time))
    assert curl("GET", f"{table}/r/f?v=2").cells() == ["r/f:q=3", "r/f:q=2"]
    assert curl("GET", f"{table}/r/f:q/1,3?v=9").cells() == ["r/f:q=2", "r/f:q=1"]
    assert curl("DELETE", f"{table}/r/,").status == 400
    assert curl("DELETE", f"{table}/r/f:q/2").status == 200
    assert curl("GET", f"{table}/r?v=9").cells() == ["r/f:q=3", "r/g:q=w"]
    assert curl("DELETE", f"{table}/r").status == 200
    assert curl("GET", f"{table}/r").status == 404


def test_a_value_as_it_is(table):
    value = bytes(range(256))
    assert curl("PUT", f"{table}/r/f:q", value, "X-Timestamp: 7", kind=BINARY).status == 200
    reply = curl("GET", f"{table}/r/f:q", kind=BINARY)
    assert (reply.body, reply.headers["x-timestamp"]) == (value, ["7"])


@pytest.mark.parametrize(
    ("suffix", "headers"),
    [("", ["Encoding: b64"]), ("?e=base64url", []), ("==?e=hex", ["Encoding: b64basic"])],
    ids=["header", "parameter", "both"],
)
def test_keys_in_base64(table, suffix, headers):
    put(f"{table}/any", row("key1", "f:q=meant"), row("a2V5MQ", "f:q=other"))
    assert curl("GET", f"{table}/a2V5MQ{suffix}", None, *headers).cells() == ["key1/f:q=meant"]
    assert curl("DELETE", f"{table}/a2V5MQ{suffix}", None, *headers).status == 200
    assert curl("DELETE", f"{table}/a2V5MQ", None, "Encoding: hex").status == 400
    assert curl("GET", f"{table}/*").cells() == ["a2V5MQ/f:q=other"]


def test_a_caller_that_accepts_anything_gets_hbases_type(root, table):
    put(f"{table}/r", row("r", "f:q=value"))
    assert curl("GET", f"{table}/r/f:q", accept="*/*").body == b"value"
    types = {f"{table}/multiget?row=r": XML, f"{table}/schema": "text/plain", root: "text/plain"}
    for url, kind in (types | {f"{table}/r": JSON, f"{table}/*": JSON}).items():
        assert curl("GET", url, accept="*/*").headers["content-type"] == [kind]


def test_json_is_read_as_leniently_as_by_hbase(table):
    cell = {"column": list(b"f:q"), "timestamp": "7", "$": "dmFs\ndWU="}
    text = json.dumps({"Row": [{"key": "cg==", "Cell": [cell]}]}).replace("\\n", "\n")
    body = gzip.compress(text.encode("utf-8-sig"))
    assert curl("PUT", f"{table}/any", body, GZIP).status == 200
    asked = {"batch": "1", "startTime": 7.0, "endTime": "8", "cacheBlocks": "false", "filter": None}
    [scanner] = curl("PUT", f"{table}/scanner", asked).headers["location"]
    assert curl("GET", scanner).cells() == ["r/f:q=value"]


def test_rows_in_xml_and_protobuf(table):
    in_xml = (
        b'<CellSet><Row key="YQ=="><Cell column="Zjpx" timestamp="1">dg==</Cell></Row></CellSet>'
    )
    cell = field(2, "g:q") + field(3, 2) + field(4, "w")
    in_protobuf = field(1, field(1, "b") + field(2, cell))
    for key, kind, body in (("a", XML, in_xml), ("b", PROTOBUF, in_protobuf)):
        assert curl("PUT", f"{table}/any", body, kind=kind).status == 200
        assert curl("GET", f"{table}/{key}", kind=kind).body.split(b"?>")[-1] == body
    assert curl("GET", f"{table}/*").cells() == ["a/f:q=v", "b/g:q=w"]


def test_a_scan_in_protobuf_splits_a_row_that_no_frame_holds(table):
    value = "v" * 30_000
    put(f"{table}/r", row("r", *(f"f:{n}={value}" for n in range(3)), timestamp=1))
    frames = protobuf.frames(curl("GET", f"{table}/*", kind=PROTOBUF).body)
    pieces = [[(b"r", [(b"f:%d" % n, 1, value.encode())])] for n in range(3)]
    assert list(map(protobuf.cell_set, frames)) == pieces
    put(f"{table}/s", row("s", f"f:q={value * 3}"))
    assert b"open a scanner" in curl("GET", f"{table}/s*", kind=PROTOBUF).body


def test_multiget(table):
    put(f"{table}/any", *(row(key, "f:q=1", "g:q=2") for key in "abc"))
    found = curl("GET", f"{table}/multiget?row=c/g&row=absent&row=a").cells()
    assert found == ["c/g:q=2", "a/f:q=1", "a/g:q=2"]


def test_conditions_increments_and_appends(table):
    put(f"{table}/r", row("r", "f:q=a"))
    swap = row("r", "f:q=b", "f:q=a")
    assert [put(f"{table}/r?check=put", swap).status for _ in range(2)] == [200, 304]
    assert put(f"{table}/r?check=append&rr=true", row("r", "f:q=c")).cells() == ["r/f:q=bc"]
    sums = put(f"{table}/r?check=increment&rr=true", row("r", "g:n=65")).cells()
    assert sums == ["r/g:n=" + "\0" * 7 + "A"]
    deletes = [put(f"{table}/r?check=delete", row("r", f"f:q={it}")) for it in ("b", "bc")]
    assert [reply.status for reply in deletes] == [304, 200]
    assert curl("GET", f"{table}/r/f").status == 404


def test_scans(cluster, table, table_name):
    cluster.cli("table", "split", table_name, "050")
    cells = [f"{n:03}/f:q={n}" for n in range(100)]
    put(f"{table}/any", *(row(f"{n:03}", f"f:q={n}") for n in range(100)))
    assert curl("GET", f"{table}/04*").cells() == cells[40:50]
    assert curl("GET", f"{table}/*?startrow=052&reversed=true&limit=5").cells() == cells[52:47:-1]

    comparator = {"type": "BinaryPrefixComparator", "value": encoded("5")}
    unlike = json.dumps({"type": "ValueFilter", "op": "NOT_EQUAL", "comparator": comparator})
    asked = {"startRow": encoded("010"), "endRow": encoded("090"), "batch": 30, "filter": unlike}
    [scanner] = curl("PUT", f"{table}/scanner", asked).headers["location"]
    pages = [curl("GET", scanner).cells() for _ in range(3)]
    assert pages == [cells[10:40], cells[40:50] + cells[60:80], cells[80:90]]
    statuses = [curl(method, scanner).status for method in ("GET", "DELETE", "GET")]
    assert statuses == [204, 200, 404]


def test_bad_requests_name_their_cause_and_change_nothing(cluster, table, table_name):
    good = row("r", "f:q=v")
    refusals = [
        (curl("PUT", f"{table}/r", b'{"Row": ['), 400, "EOF"),
        (put(f"{table}/r", good | {"key": "not base 64"}), 400, "Base64"),
        (put(f"{table}/r", good, row("s", "f=v")), 400, "FAMILY:QUALIFIER"),
        (put(f"{table}/r", row("r", "f:q=v", "none:q=v")), 404, "none"),
        (put(f"{table}/r?chek=put", good), 400, "chek"),
        (curl("GET", f"{table}/*", kind="text/html"), 406, "text/html"),
        (curl("PUT", f"{table}/r", {"Row": [good]}, kind="text/html"), 415, JSON),
        (curl("PUT", f"{table}/r", {"Row": [good]}, "Content-Encoding: br"), 415, "br"),
        (curl("PUT", f"{table}/r", gzip.compress(bytes(65 << 20), 1), GZIP), 413, "64 MiB"),
        (curl("PUT", f"{table}/r", b"[" * 200), 400, "recursion"),
        (curl("PUT", f"{table}/r", b"<!DOCTYPE a><CellSet/>", kind=XML), 400, "DOCTYPE"),
        (curl("PUT", f"{table}/r", b"<CellSet>&a;</CellSet>", kind=XML), 400, "entity"),
        (curl("PUT", f"{table}/r", b"<CellSet>" * 200, kind=XML), 400, "nest"),
        (curl("PUT", f"{table}/r", b"<CellSet><Row>", kind=XML), 400, "too soon"),
        (curl("PUT", f"{table}/r", b"\x0a\x7f", kind=PROTOBUF), 400, "longer"),
        (curl("PUT", f"{table}/r", b"\x0a\0" * 3_000_001, kind=PROTOBUF), 413, "values"),
        (curl("GET", f"{table}/r?v=0"), 400, "one version"),
        (curl("GET", f"{table}/r?doAs=bob"), 403, "may not impersonate"),
        (
            curl("PUT", f"{table}/r", {"Row": [good]}, "Origin: http://a.example"),
            403,
            "other sites",
        ),
    ]
    for reply, status, cause in refusals:
        assert (reply.status, cause in reply.body.decode()) == (status, True), reply
    assert cluster.rows(table_name) == {}
