"""Parquet between Apache Arrow's C++ library and `basalt import` and `export`."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from subprocess import CalledProcessError
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.basalt_only

# Each column's first value, and how that is stored. Its second value is null.
COLUMNS = {
    "text": (pa.array(["007", None]), "007"),
    "choice": (pa.array(["a", None]).dictionary_encode(), "a"),
    "large": (pa.array(["é", None], pa.large_string()), "é"),
    "bytes": (pa.array([b"\xff\0", None]), {"hex": "ff00"}),
    "unsigned": (pa.array([2**64 - 1, None], pa.uint64()), "18446744073709551615"),
    "float": (pa.array([0.1, None], pa.float32()), "0.1"),
    "decimal": (pa.array([Decimal("-1.50"), None]), "-1.50"),
    "flag": (pa.array([True, None]), "true"),
    "day": (pa.array([date(2024, 2, 29), None]), "2024-02-29"),
    "local": (pa.array([datetime(2024, 1, 2, 3, 4, 5, 6), None]), "2024-01-02T03:04:05.000006"),
    "instant": (
        pa.array([datetime(2024, 1, 2, tzinfo=UTC), None], pa.timestamp("ms", "Europe/Oslo")),
        "2024-01-02T00:00:00Z",
    ),
    "far": (pa.array([2**63 - 1, None], pa.timestamp("ms")), "+292278994-08-17T07:12:55.807"),
    "time": (pa.array([time(3, 4, 5), None], pa.time32("s")), "03:04:05"),
    "seconds": (pa.array([90, None], pa.duration("s")), "PT90S"),
    "spans": (pa.array([[timedelta(seconds=90)], None]), '["PT90S"]'),
    "uuid": (pa.array([UUID(int=1).bytes, None], pa.uuid()), str(UUID(int=1))),
    "list": (pa.array([[1, None], None]), "[1,null]"),
    "floats": (pa.array([[1.0, float("nan"), float("-inf")], None]), '[1.0,"NaN","-inf"]'),
    "struct": (pa.array([{"a": "x", "b": None}, None]), '{"a":"x","b":null}'),
    "map": (pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())), '{"k":1}'),
    "numbered": (pa.array([[(1, "v")], None], pa.map_(pa.int8(), pa.string())), '{"1":"v"}'),
}


def imported(cluster, name, file):
    cluster.cli("table", "create", name, "f")
    cluster.cli("import", name, file, "--key", "id")
    return cluster.rows(name)


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_every_type_and_codec_is_imported(cluster, table_name, tmp_path, codec):
    arrays = {name: array for name, (array, _) in COLUMNS.items()}
    table = pa.table({"ID": [1, 2], "always": ["", ""], "never": pa.nulls(2), **arrays})
    pq.write_table(table, tmp_path / "in", compression=codec, row_group_size=1)
    first = {f"f:{name}": stored for name, (_, stored) in COLUMNS.items()}
    rows = {"1": first | {"f:always": ""}, "2": {"f:always": ""}}
    assert imported(cluster, table_name, tmp_path / "in") == rows


def test_sparks_old_timestamps_reach_the_year_9999(cluster, table_name, tmp_path):
    end = datetime(9999, 12, 31, 23, 59, 59)
    table = pa.table({"id": [1], "both": [{"n": 1, "at": [end]}], "at": [end]})
    pq.write_table(table, tmp_path / "in", use_deprecated_int96_timestamps=True)
    text = end.isoformat()
    cells = {"f:at": text, "f:both": f'{{"n":1,"at":["{text}"]}}'}
    assert imported(cluster, table_name, tmp_path / "in") == {"1": cells}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_time_that_has_no_spelling_is_refused(cluster, table_name, tmp_path, capfd, is_nested):
    times = pa.array([-1]).view(pa.time64("ns"))
    column = pa.ListArray.from_arrays([0, 1], times) if is_nested else times
    pq.write_table(pa.table({"id": [1], "when": column}), tmp_path / "in")
    with pytest.raises(CalledProcessError):
        imported(cluster, table_name, tmp_path / "in")
    assert "when: -1 ns is not a time of day" in capfd.readouterr().err


def test_an_export_is_read(cluster, table_name, tmp_path):
    cluster.cli("table", "create", table_name, "f")
    cluster.cli("put", table_name, "a", "f:x==1", "f:y=")
    cluster.cli("put", table_name, "b", "f:x=é")
    cluster.cli("export", table_name, tmp_path / "out.parquet")
    rows = [{"row": "a", "x": "=1", "y": ""}, {"row": "b", "x": "é", "y": None}]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == rows
