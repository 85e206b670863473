import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hdfs.HdfsConfiguration;

/**
 * As the SDK's example `steady_load`, through Hadoop's and HBase's clients as `basalt config` sets
 * them up. A line of input makes its stream go on in a new file.
 */
public class SteadyLoad {
  private static final byte[] FAMILY = {'f'}, COLUMN = {'n'};
  private static volatile boolean hasEnded;
  private static volatile int inputLines;

  public static void main(String[] arguments) throws Exception {
    FileSystem files = FileSystem.get(new HdfsConfiguration());
    Connection tables = ConnectionFactory.createConnection(HBaseConfiguration.create());
    TableName name = TableName.valueOf(arguments[0]);
    List<Thread> lanes =
        List.of(
            start(() -> count(tables.getTable(name))),
            start(() -> putRows(tables.getTable(name))),
            start(() -> wholeFiles(files)),
            start(() -> streams(files)));
    while (System.in.read() >= 0) inputLines++;
    hasEnded = true;
    for (Thread lane : lanes) lane.join();
    System.exit(0);
  }

  private static Thread start(Callable<Void> lane) {
    Thread thread = new Thread(() -> {
      try {
        lane.call();
      } catch (Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
      }
    });
    thread.start();
    return thread;
  }

  private static boolean goesOn(String lane) {
    System.out.println(lane);
    return !hasEnded;
  }

  private static void check(boolean holds, String what) {
    if (!holds) throw new AssertionError(what);
  }

  private static byte[] contents(int turn, int length) {
    byte[] bytes = new byte[length];
    Arrays.fill(bytes, (byte) turn);
    return bytes;
  }

  private static Void count(Table table) throws Exception {
    for (long turn = 1; goesOn("counter"); turn++) {
      check(table.incrementColumnValue(Bytes.toBytes("counter"), FAMILY, COLUMN, 1) == turn, "count " + turn);
    }
    return null;
  }

  private static Void putRows(Table table) throws Exception {
    int written = 0;
    for (; goesOn("rows"); written++) {
      table.put(new Put(Bytes.toBytes(written % 10 + "-" + written)).addColumn(FAMILY, COLUMN, contents(written, 100)));
      int earlier = written / 2;
      Result row = table.get(new Get(Bytes.toBytes(earlier % 10 + "-" + earlier)));
      check(Arrays.equals(row.value(), contents(earlier, 100)), "row " + earlier);
    }
    try (ResultScanner rows = table.getScanner(new Scan().withStopRow(Bytes.toBytes("counter")))) {
      for (Result row : rows) written--;
    }
    check(written == 0, "a scan lacks " + written + " rows");
    return null;
  }

  private static Void wholeFiles(FileSystem files) throws Exception {
    int written = 0;
    for (; goesOn("files"); written++) {
      try (FSDataOutputStream file = files.create(new Path("/java/" + written))) {
        file.write(contents(written, 1000));
      }
      checkFile(files, "/java/" + written / 2, contents(written / 2, 1000));
    }
    for (int turn = 0; turn < written; turn++) checkFile(files, "/java/" + turn, contents(turn, 1000));
    return null;
  }

  private static Void streams(FileSystem files) throws Exception {
    while (!hasEnded) stream(files, inputLines);
    return null;
  }

  private static void stream(FileSystem files, int number) throws Exception {
    ByteArrayOutputStream expected = new ByteArrayOutputStream();
    try (FSDataOutputStream file = files.create(new Path("/java-stream-" + number))) {
      for (int turn = 0; goesOn("stream") && inputLines == number; turn++) {
        expected.write(contents(turn, 100));
        file.write(contents(turn, 100));
        file.hsync();
      }
    }
    checkFile(files, "/java-stream-" + number, expected.toByteArray());
  }

  private static void checkFile(FileSystem files, String path, byte[] expected) throws Exception {
    try (InputStream file = files.open(new Path(path))) {
      check(Arrays.equals(file.readAllBytes(), expected), path);
    }
  }
}
