package suites;

import static org.junit.Assert.*;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.*;
import java.util.concurrent.Callable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hbase.thirdparty.com.google.gson.Gson;
import org.junit.function.ThrowingRunnable;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.notification.Failure;
import tools.Connections;

/** SETTINGS. Answers each line `[CLASS, TEST]` with that test's failures. */
public abstract class Suite {
  static final byte[] F = b("f");
  static final byte[] G = b("g");
  static final byte[] Q = b("q");
  static final byte[] R = b("r");

  static Configuration conf;
  static Connection connection;
  static Admin admin;

  /** Of the table that is this test's own. */
  final TableName name = TableName.valueOf("t" + Long.toHexString(new Random().nextLong()));

  public static void main(String[] args) throws Exception {
    conf = Connections.configure(args[0]);
    connection = ConnectionFactory.createConnection(conf);
    admin = connection.getAdmin();
    Gson json = new Gson();
    var requests = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = requests.readLine()) != null; ) {
      String[] test = json.fromJson(line, String[].class);
      var run = new JUnitCore().run(Request.method(Class.forName("suites." + test[0]), test[1]));
      System.out.println(json.toJson(run.getFailures().stream().map(Failure::getTrace).toList()));
    }
  }

  static byte[] b(String text) {
    return Bytes.toBytesBinary(text);
  }

  static ColumnFamilyDescriptorBuilder family(byte[] name) {
    return ColumnFamilyDescriptorBuilder.newBuilder(name);
  }

  /** Family `f` keeps three versions, and `g` one. */
  static TableDescriptorBuilder schema(TableName name) {
    return TableDescriptorBuilder.newBuilder(name)
        .setColumnFamily(family(F).setMaxVersions(3).build())
        .setColumnFamily(family(G).build());
  }

  Table create(String... splits) throws IOException {
    if (splits.length == 0) {
      admin.createTable(schema(name).build());
    } else {
      admin.createTable(schema(name).build(), Arrays.stream(splits).map(Suite::b).toArray(byte[][]::new));
    }
    return connection.getTable(name);
  }

  static Put put(String row, String qualifier, String value) {
    return new Put(b(row)).addColumn(F, b(qualifier), b(value));
  }

  static void fill(Table table, Collection<String> rows) throws IOException {
    table.put(rows.stream().map(row -> put(row, "q", row)).toList());
  }

  static List<String> numbered(int count) {
    List<String> rows = new ArrayList<>();
    for (int n = 0; n < count; n++) {
      rows.add(String.format("%05d", n));
    }
    return rows;
  }

  /** As `f:q=value`, with spaces between. */
  static String cells(Result result) {
    StringJoiner text = new StringJoiner(" ");
    for (Cell cell : result.isEmpty() ? new Cell[0] : result.rawCells()) {
      text.add(
          String.format(
              "%s:%s=%s",
              Bytes.toStringBinary(CellUtil.cloneFamily(cell)),
              Bytes.toStringBinary(CellUtil.cloneQualifier(cell)),
              Bytes.toStringBinary(CellUtil.cloneValue(cell))));
    }
    return text.toString();
  }

  static String row(Table table, String row) throws IOException {
    return cells(table.get(new Get(b(row)).readAllVersions()));
  }

  static List<String> keys(Iterable<Result> results) {
    List<String> keys = new ArrayList<>();
    results.forEach(result -> keys.add(Bytes.toStringBinary(result.getRow())));
    return keys;
  }

  static List<String> keys(Table table, Scan scan) throws IOException {
    try (ResultScanner scanner = table.getScanner(scan)) {
      return keys(scanner);
    }
  }

  static void eventually(String what, Callable<Boolean> holds) throws Exception {
    long deadline = System.nanoTime() + 60_000_000_000L;
    while (!holds.call()) {
      assertTrue("gave up waiting until " + what, System.nanoTime() < deadline);
      Thread.sleep(20);
    }
  }

  /** A refusal that the client did not try again, and that names `feature`. */
  static void assertRefused(String feature, ThrowingRunnable call) {
    String message = assertThrows(DoNotRetryIOException.class, call).getMessage();
    assertTrue(message, message.contains(feature));
  }
}
