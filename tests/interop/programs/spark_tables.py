"""Changes a table of Iceberg or Delta Lake, in part from several threads, and reads it back."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import SparkSession

kind, home = sys.argv[1:]
FORMATS = {
    "iceberg": {
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": home,
        # Each writer then has its own view of the table, as it would in a process of its own.
        "spark.sql.catalog.lake.cache-enabled": "false",
    },
    "delta": {
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
    },
}
spark = SparkSession.builder.master("local[2]").config(map=FORMATS[kind]).getOrCreate()
table = {"iceberg": "lake.db.t", "delta": f"delta.`{home}/db/t`"}[kind]


def insert(part):
    rows = f"SELECT id, 1 AS n FROM range({part * 100}, {part * 100 + 100}, 1, 1)"
    spark.sql(f"INSERT INTO {table} {rows}")


def totals(version=""):
    return list(spark.sql(f"SELECT count(*), sum(id), sum(n) FROM {table} {version}").first())


spark.sql(f"CREATE TABLE {table} (id BIGINT, n INT) USING {kind}")
with ThreadPoolExecutor(4) as writers:
    list(writers.map(insert, range(4)))
spark.sql(f"UPDATE {table} SET n = 2 WHERE id < 150")
spark.sql(f"DELETE FROM {table} WHERE id >= 350")

if kind == "iceberg":
    history = spark.sql(f"SELECT snapshot_id FROM {table}.history ORDER BY made_current_at")
else:
    history = spark.sql(f"DESCRIBE HISTORY {table}").where("version > 0").orderBy("version")
versions = [row[0] for row in history.collect()]
found = {"commits": len(versions), "now": totals(), "then": totals(f"VERSION AS OF {versions[3]}")}
spark.stop()
print(json.dumps(found))
