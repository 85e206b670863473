import java.util.*;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.spark.HBaseContext;
import org.apache.spark.sql.*;
import org.apache.spark.sql.execution.RowDataSourceScanExec;

/**
 * Writes the table `spark` through the connector, and queries it. Each query must give the rows that
 * Spark finds in its own copy, and the servers must have sent no others.
 */
public final class PushDown {
  private static final String FORMAT = "org.apache.hadoop.hbase.spark";
  private static final String COLUMNS = "id STRING :key, s SHORT f:s, i INT f:i, l LONG f:l, r FLOAT g:r, d DOUBLE g:d, t STRING g:t";
  private static final List<String> CONDITIONS = List.of(
      "i = 3", "i < -7", "s >= -2S", "l > 5000000000", "l <= -1", "r > -1.5F", "d < 0.25D", "t > 'text 5'", "t LIKE 'text 1%'",
      "t IS NULL", "t IS NOT NULL", "id >= 'row 150' AND d > 9D", "i = -90 OR i > 90",
      "(i < -90 OR t IS NULL) AND (l > 0 OR s < -95S)", "i > 1000");

  public static void main(String[] args) {
    SparkSession spark = SparkSession.builder().master("local[2]").config("spark.ui.enabled", false)
        .config("spark.driver.host", "127.0.0.1").config("spark.sql.shuffle.partitions", 2).getOrCreate();
    new HBaseContext(spark.sparkContext(), HBaseConfiguration.create(), null);
    Dataset<Row> own = spark.range(-100, 100).toDF("n").selectExpr(
        "format_string('row %03d', n + 100) id", "smallint(n) s", "int(n) i", "n * 1000000000 l", "float(n / 4) r", "double(n / 8) d",
        "if(n % 7 = 0, null, concat('text ', abs(n))) t");
    Map<String, String> options = Map.of("hbase.table", "spark", "hbase.columns.mapping", COLUMNS);
    own.write().format(FORMAT).options(options).save();
    Dataset<Row> stored = spark.read().format(FORMAT).options(options).load().select("id", "s", "i", "l", "r", "d", "t");
    for (String condition : CONDITIONS) {
      Dataset<Row> query = stored.where(condition);
      Set<Row> found = Set.copyOf(query.collectAsList());
      var scan = (RowDataSourceScanExec) query.queryExecution().executedPlan().collectLeaves().head();
      long sent = scan.longMetric("numOutputRows").value();
      if (!found.equals(Set.copyOf(own.where(condition).collectAsList())) || sent != found.size()) {
        throw new AssertionError(condition + ": of " + sent + " rows that were sent, Spark kept " + found);
      }
    }
    System.out.println(CONDITIONS.size() + " queries agree");
    spark.stop();
    Runtime.getRuntime().halt(0);
  }
}
