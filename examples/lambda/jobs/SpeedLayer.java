import java.io.IOException;
import java.util.Iterator;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.StreamingQuery;
import org.apache.spark.sql.streaming.Trigger;

/**
 * Counts Kafka's events by page and hour, and archives them: KAFKA follow|catch-up.
 *
 * <p>After a crash Spark repeats its last batch, so both outputs overwrite rather than add.
 */
public final class SpeedLayer {
  public static void main(String[] args) throws Exception {
    Trigger trigger = args[1].equals("follow") ? Trigger.ProcessingTime(0) : Trigger.AvailableNow();
    SparkSession spark = SparkSession.builder().appName("speed-layer").getOrCreate();
    Dataset<Row> lines =
        spark
            .readStream()
            .format("kafka")
            .option("kafka.bootstrap.servers", args[0])
            .option("subscribe", "views")
            .option("startingOffsets", "earliest")
            .option("maxOffsetsPerTrigger", 20_000)
            .load()
            .selectExpr("CAST(value AS STRING) AS line");

    StreamingQuery archiving =
        lines
            .writeStream()
            .option("checkpointLocation", "/lambda/checkpoints/archive")
            .trigger(trigger)
            .foreachBatch(SpeedLayer::archive)
            .start();
    StreamingQuery counting =
        lines
            .selectExpr("from_csv(line, 'id LONG, hour LONG, page STRING') AS event")
            .groupBy("event.page", "event.hour")
            .count()
            .writeStream()
            .option("checkpointLocation", "/lambda/checkpoints/counts")
            .outputMode("update")
            .trigger(trigger)
            .foreachBatch(SpeedLayer::publish)
            .start();

    spark.streams().awaitAnyTermination();
    archiving.awaitTermination();
    counting.awaitTermination();
    spark.stop();
  }

  private static void archive(Dataset<Row> lines, Long batch) {
    lines.write().mode("overwrite").text("/lambda/events/batch-" + batch);
  }

  private static void publish(Dataset<Row> counts, Long batch) {
    counts.foreachPartition(SpeedLayer::store);
  }

  private static void store(Iterator<Row> counts) throws IOException {
    try (Connection connection = ConnectionFactory.createConnection();
        BufferedMutator table = connection.getBufferedMutator(TableName.valueOf("live_views"))) {
      while (counts.hasNext()) {
        Row count = counts.next();
        byte[] page = Bytes.toBytes(count.getString(0));
        byte[] hour = Bytes.toBytes(Long.toString(count.getLong(1)));
        table.mutate(
            new Put(page).addColumn(Bytes.toBytes("hour"), hour, Bytes.toBytes(count.getLong(2))));
      }
    }
  }
}
