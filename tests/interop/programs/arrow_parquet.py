"""Writes a partitioned data set and a log under the given URI, and reads them back."""

import json
import sys

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import FileSelector, FileSystem

fs, home = FileSystem.from_uri(sys.argv[1])
table = pa.table({"id": range(100_000), "key": [n % 4 for n in range(100_000)]})
where = {"filesystem": fs, "format": "parquet"}
ds.write_dataset(table, f"{home}/new", partitioning=["key"], partitioning_flavor="hive", **where)
fs.move(f"{home}/new", f"{home}/table")
back = ds.dataset(f"{home}/table", partitioning="hive", **where)

with fs.open_output_stream(f"{home}/log") as log:
    log.write(b"one")
with fs.open_append_stream(f"{home}/log") as log:
    log.write(b"two")

found = {
    "rows": back.count_rows(),
    "sum": sum(back.to_table(filter=ds.field("key") == 1)["id"].to_pylist()),
    "log": fs.open_input_stream(f"{home}/log").read().decode(),
    "files": sum(info.is_file for info in fs.get_file_info(FileSelector(home, recursive=True))),
}
print(json.dumps(found))
