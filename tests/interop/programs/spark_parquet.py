"""Writes, overwrites and appends to a partitioned table under the given URI, and sums it."""

import json
import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as f

home = sys.argv[1]
settings = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.dir": f"{home}/events",
}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
table = f"{home}/table"
rows = spark.range(200_000).withColumn("key", f.format_string("k %d%%", f.col("id") % 5))

rows.write.partitionBy("key").parquet(table)
rows.where("id % 5 != 4").write.mode("overwrite").partitionBy("key").parquet(table)
rows.where("id < 10").write.mode("append").partitionBy("key").parquet(table)

back = spark.read.parquet(table)
sums = dict(back.groupBy("key").sum("id").collect())
in_one = back.where("key = 'k 1%'").count()
spark.stop()
print(json.dumps({"sums": sums, "in_one": in_one}))
