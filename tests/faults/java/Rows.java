import java.io.IOException;
import java.util.Arrays;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/** Calls through HBase's client. */
class Rows {
  static final Set<String> CALLS = Set.of("get", "scan", "put", "delete", "swap", "increment");
  private static final byte[] A = {'a'}, B = {'b'}, TEXT = {'v'}, COUNTER = {'n'};

  private final TableName name;
  private final Connection retrying = connect(30);
  /** Only an increment has a nonce. Any other change that the client repeated might apply twice. */
  private final Connection once = connect(0);

  Rows(String table) throws IOException {
    name = TableName.valueOf(table);
  }

  private static Connection connect(int retries) throws IOException {
    Configuration settings = HBaseConfiguration.create();
    settings.setInt("hbase.client.retries.number", retries);
    settings.setInt("hbase.client.pause", 20);
    settings.setInt("hbase.ipc.client.socket.timeout.connect", 1000);
    settings.setInt("hbase.rpc.timeout", 2000);
    settings.setInt("hbase.client.meta.scanner.timeout.period", 2000);
    settings.setInt("hbase.client.scanner.timeout.period", 5000);
    settings.setInt("hbase.client.meta.operation.timeout", 5000);
    settings.setInt("hbase.client.operation.timeout", 10_000);
    settings.setInt("hbase.client.scanner.caching", 50);
    return ConnectionFactory.createConnection(settings);
  }

  String call(String call, String[] words) throws IOException {
    byte[] row = Bytes.toBytes(words[0]);
    boolean mayRepeat = Set.of("get", "scan", "increment").contains(call);
    try (Table table = (mayRepeat ? retrying : once).getTable(name)) {
      switch (call) {
        case "get":
          return describe(table.get(new Get(row)));
        case "scan":
          try (ResultScanner rows = table.getScanner(new Scan().setStartStopRowForPrefixScan(row))) {
            StringBuilder found = new StringBuilder();
            rows.forEach(result -> found.append(describe(result)));
            return found.toString();
          }
        case "put":
          table.put(put(row, words[1]));
          return "";
        case "delete":
          table.delete(new Delete(row));
          return "";
        case "swap":
          CheckAndMutate.Builder swap = CheckAndMutate.newBuilder(row);
          swap = words.length > 2 ? swap.ifEquals(A, TEXT, padded(words[2])) : swap.ifNotExists(A, TEXT);
          return "" + table.checkAndMutate(swap.build(put(row, words[1]))).isSuccess();
        default:
          return "" + table.incrementColumnValue(row, A, COUNTER, 1);
      }
    }
  }

  private static byte[] padded(String number) {
    return Bytes.toBytes("0".repeat(300 - number.length()) + number);
  }

  private static Put put(byte[] row, String number) {
    return new Put(row).addColumn(A, TEXT, padded(number)).addColumn(B, TEXT, padded(number));
  }

  private static String describe(Result row) {
    if (row.isEmpty()) return "";
    byte[] count = row.getValue(A, COUNTER), first = row.getValue(A, TEXT);
    String number = "torn";
    if (Arrays.equals(first, row.getValue(B, TEXT))) {
      number = first == null ? "" + Bytes.toLong(count) : Bytes.toString(first);
    }
    return Bytes.toString(row.getRow()) + " " + number + " ";
  }
}
