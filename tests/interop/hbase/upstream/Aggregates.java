import static org.junit.Assert.*;

import java.util.stream.LongStream;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.client.coprocessor.*;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.util.Bytes;

/** Checks the aggregation endpoint through HBase's clients for it. */
public final class Aggregates {
  private static final TableName NAME = TableName.valueOf("aggregates");
  private static final byte[] F = Bytes.toBytes("f");
  private static final LongColumnInterpreter LONGS = new LongColumnInterpreter();
  private static final int ROWS = 1000;

  private static byte[] row(long n) {
    return Bytes.toBytes(String.format("%04d", n));
  }

  private static Scan column(String name) {
    return new Scan().addColumn(F, Bytes.toBytes(name));
  }

  public static void main(String[] args) throws Throwable {
    try (Connection connection = ConnectionFactory.createConnection();
        AsyncConnection async = ConnectionFactory.createAsyncConnection().get();
        var client = new AggregationClient(connection.getConfiguration())) {
      var schema = TableDescriptorBuilder.newBuilder(NAME).setColumnFamily(ColumnFamilyDescriptorBuilder.of(F));
      // The last region stays empty.
      connection.getAdmin().createTable(schema.build(), new byte[][] {row(300), row(5000)});
      Table table = connection.getTable(NAME);
      table.put(LongStream.rangeClosed(1, ROWS).mapToObj(n -> new Put(row(n))
          .addColumn(F, Bytes.toBytes("long"), Bytes.toBytes(n))
          .addColumn(F, Bytes.toBytes("real"), Bytes.toBytes(-n / 2.0))
          .addColumn(F, Bytes.toBytes("text"), new byte[4000])
          .addColumn(F, Bytes.toBytes("weight"), Bytes.toBytes(n > 900 ? 2L : 0L))).toList());
      // This row is read in several pieces.
      Put wide = new Put(row(ROWS + 1));
      LongStream.range(0, 20_000).forEach(n -> wide.addColumn(F, Bytes.toBytes(n), Bytes.toBytes(1L)));
      table.put(wide);

      assertEquals(ROWS + 1, client.rowCount(table, LONGS, new Scan()));
      assertEquals(ROWS, client.rowCount(table, LONGS, column("long")));
      assertEquals(ROWS + 1, client.rowCount(table, LONGS, new Scan().setFilter(new KeyOnlyFilter())));
      assertEquals(100, client.rowCount(table, LONGS, new Scan().setFilter(new PrefixFilter(Bytes.toBytes("03")))));
      assertEquals(1, (long) client.min(table, LONGS, column("long")));
      assertEquals(ROWS, (long) client.max(table, LONGS, column("long")));
      assertEquals(500_500, (long) client.sum(table, LONGS, column("long")));
      assertEquals(299 + 300, (long) client.sum(table, LONGS, column("long").withStartRow(row(299)).withStopRow(row(301))));
      assertEquals(500.5, client.avg(table, LONGS, column("long")), 0);
      assertEquals(20_000, client.avg(table, LONGS, new Scan().addFamily(F).withStartRow(row(ROWS + 1))), 0);
      assertEquals(Math.sqrt((ROWS * ROWS - 1) / 12.0), client.std(table, LONGS, column("long")), 1e-9);
      // HBase's median is the last value at which the running sum is within half of the total.
      assertEquals(706, (long) AsyncAggregationClient.median(async.getTable(NAME), LONGS, column("long")).get());
      Scan weighted = column("long").addColumn(F, Bytes.toBytes("weight"));
      assertEquals(950, (long) AsyncAggregationClient.median(async.getTable(NAME), LONGS, weighted).get());
      assertNull(client.sum(table, LONGS, column("text")));
      assertEquals(-500, client.min(table, new DoubleColumnInterpreter(), column("real")), 0);
      assertEquals(-250_250, client.sum(table, new DoubleColumnInterpreter(), column("real")), 0);
      assertEquals(500_500, (long) AsyncAggregationClient.sum(async.getTable(NAME), LONGS, column("long")).get());

      var decimals = AsyncAggregationClient.sum(async.getTable(NAME), new BigDecimalColumnInterpreter(), column("long"));
      String refusal = assertThrows(Exception.class, decimals::get).getMessage();
      assertTrue(refusal, refusal.contains("BigDecimalColumnInterpreter"));
    }
  }
}
