import java.util.List;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/** The table `orders` of the cluster that is left: fill|change. */
public final class OldTable {
  private static final TableName NAME = TableName.valueOf("orders");
  private static final byte[] FAMILY = Bytes.toBytes("f");
  private static final byte[] STATE = Bytes.toBytes("state");

  public static void main(String[] args) throws Exception {
    try (Connection connection = ConnectionFactory.createConnection();
        BufferedMutator table = connection.getBufferedMutator(NAME)) {
      if (args[0].equals("change")) {
        table.mutate(List.of(new Delete(row(0)), version(1, 4), version(5000, 1)));
        return;
      }
      var family = ColumnFamilyDescriptorBuilder.newBuilder(FAMILY).setMaxVersions(3).build();
      var schema = TableDescriptorBuilder.newBuilder(NAME).setColumnFamily(family).build();
      connection.getAdmin().createTable(schema, new byte[][] {row(2000)});
      for (int n = 0; n < 5000; n++) {
        table.mutate(List.of(version(n, 1), version(n, 2), version(n, 3)));
      }
    }
  }

  private static byte[] row(int n) {
    return Bytes.toBytes(String.format("%04d", n));
  }

  private static Put version(int n, long time) {
    return new Put(row(n)).addColumn(FAMILY, STATE, time, Bytes.toBytes(n + " at " + time));
  }
}
