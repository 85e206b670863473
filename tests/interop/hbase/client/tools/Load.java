package tools;

import static org.junit.Assert.*;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hbase.thirdparty.com.google.gson.Gson;

/**
 * SETTINGS. Keeps every kind of client busy on the table `load`, and checks each answer. A line
 * `["split", ROW]`, `["move", ROW]`, `["server", ROW]`, `["progress", EXCUSED...]` or `["finish"]`
 * is answered once that is done. The first failure ends the program.
 */
public final class Load {
  private static final TableName NAME = TableName.valueOf("load");
  private static final byte[] FIXED = Bytes.toBytes("fixed");
  private static final byte[] COUNTERS = Bytes.toBytes("counters");
  private static final byte[] BUFFERED = Bytes.toBytes("buffered");
  private static final int ROWS = 1000;
  private static final int COLUMNS = 3;
  /** Every worker's rows are spread over the table in this many places. */
  private static final int PLACES = 10;

  private interface Step {
    /** `n` counts the worker's steps from 0. */
    void take(long n) throws Exception;
  }

  private final Map<String, AtomicLong> steps = new ConcurrentSkipListMap<>();
  private final List<Thread> workers = new ArrayList<>();
  private final Connection connection;
  private final AsyncConnection async;
  private final Admin admin;
  private volatile boolean isFinishing;

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, failure) -> {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    Load load = new Load(args[0]);
    load.start();
    Gson json = new Gson();
    var requests = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = requests.readLine()) != null; ) {
      System.out.println(json.toJson(load.answer(json.fromJson(line, String[].class))));
    }
  }

  private Load(String settings) throws Exception {
    connection = ConnectionFactory.createConnection(Connections.configure(settings));
    async = ConnectionFactory.createAsyncConnection(connection.getConfiguration()).get();
    admin = connection.getAdmin();
  }

  private static TableDescriptor schema(TableName name) {
    var families = List.of(FIXED, COUNTERS, BUFFERED).stream().map(ColumnFamilyDescriptorBuilder::of);
    return TableDescriptorBuilder.newBuilder(name).setColumnFamilies(families.toList()).build();
  }

  private static byte[] row(long n) {
    return Bytes.toBytes(String.format("%04d", n));
  }

  private static byte[] place(long step) {
    return row(step % PLACES * (ROWS / PLACES));
  }

  private static Put pair(long row, long step) {
    return new Put(row(row)).addColumn(BUFFERED, BUFFERED, Bytes.toBytes(step));
  }

  private static void assertWhole(Iterable<Result> scanned) {
    int count = 0;
    for (Result result : scanned) {
      assertArrayEquals(row(count++), result.getRow());
      assertEquals(COLUMNS, result.size());
    }
    assertEquals(ROWS, count);
  }

  private Table table() throws Exception {
    return connection.getTable(NAME);
  }

  private void start() throws Exception {
    admin.createTable(schema(NAME), new byte[][] {row(300), row(600)});
    List<Put> puts = new ArrayList<>();
    for (int n = 0; n < ROWS * COLUMNS; n++) {
      puts.add(new Put(row(n / COLUMNS)).addColumn(FIXED, row(n % COLUMNS), new byte[100]));
    }
    table().put(puts);

    // A counter has one writer, so a lost or doubled increment shows in the very next sum.
    for (int thread = 0; thread < 4; thread++) {
      byte[] counter = row(thread);
      work("increments" + thread, n -> assertEquals(n / PLACES + 1, table().incrementColumnValue(place(n), COUNTERS, counter, 1)));
    }
    work("async increments", n -> {
      List<Increment> all = new ArrayList<>();
      for (int at = 0; at < PLACES; at++) {
        all.add(new Increment(place(at)).addColumn(COUNTERS, Bytes.toBytes("async"), 1));
      }
      async.getTable(NAME).<Result>batchAll(all).get().forEach(sum -> assertEquals(n + 1, Bytes.toLong(sum.value())));
    });
    work("appends", n -> {
      Append append = new Append(place(n)).addColumn(COUNTERS, Bytes.toBytes("text"), new byte[1]);
      assertEquals(n / PLACES + 1, table().append(append).value().length);
    });
    BufferedMutator mutator = connection.getBufferedMutator(NAME);
    work("buffered puts", n -> {
      for (int at = 0; at < PLACES; at++) {
        mutator.mutate(new Put(place(at)).addColumn(BUFFERED, Bytes.toBytes(n), new byte[0]));
      }
      mutator.flush();
    });
    // These two rows stay in one region, and change together or not at all.
    work("atomic pairs", n -> new MultiRow(pair(201, n), pair(202, n)).applyTo(table()));
    work("scans of pairs", n -> {
      Set<Long> seen = new HashSet<>();
      long written = steps.get("atomic pairs").get();
      for (Result result : table().getScanner(new Scan().withStartRow(row(201)).withStopRow(row(203)).addFamily(BUFFERED))) {
        seen.add(Bytes.toLong(result.value()));
      }
      assertTrue(written + " were written, but there are " + seen, written == 0 || seen.size() == 1 && seen.iterator().next() >= written - 1);
    });
    // Replies that end inside rows.
    Scan scan = new Scan().addFamily(FIXED).setMaxResultSize(5000);
    work("scans", n -> assertWhole(table().getScanner(new Scan(scan))));
    work("async scans", n -> assertWhole(async.getTable(NAME).scanAll(new Scan(scan)).get()));
    work("tables", n -> {
      TableName name = TableName.valueOf("made" + n);
      admin.createTable(schema(name));
      connection.getTable(name).put(new Put(row(n)).addColumn(FIXED, FIXED, FIXED));
      admin.disableTable(name);
      admin.deleteTable(name);
    });
  }

  private void work(String name, Step step) {
    AtomicLong taken = new AtomicLong();
    steps.put(name, taken);
    Thread worker = new Thread(() -> {
      try {
        for (; !isFinishing; taken.incrementAndGet()) {
          step.take(taken.get());
        }
      } catch (Exception failure) {
        throw new AssertionError(name, failure);
      }
    });
    workers.add(worker);
    worker.start();
  }

  private Object answer(String[] request) throws Exception {
    switch (request[0]) {
      case "split" -> admin.split(NAME, Bytes.toBytes(request[1]));
      case "move" -> admin.move(locate(request[1]).getRegion().getEncodedNameAsBytes());
      case "progress" -> awaitProgress(List.of(request));
      case "finish" -> finish();
      case "server" -> {
        return locate(request[1]).getHostname();
      }
      default -> throw new IllegalArgumentException(request[0]);
    }
    return steps;
  }

  private HRegionLocation locate(String row) throws Exception {
    return connection.getRegionLocator(NAME).getRegionLocation(Bytes.toBytes(row), true);
  }

  /** Until each worker has begun and ended a visit to every region. */
  private void awaitProgress(List<String> excused) throws InterruptedException {
    Map<AtomicLong, Long> goals = new HashMap<>();
    steps.forEach((name, taken) -> goals.put(taken, taken.get() + (name.matches("incr.*|appends") ? PLACES + 1 : 2)));
    excused.forEach(name -> goals.remove(steps.get(name)));
    while (goals.entrySet().stream().anyMatch(goal -> goal.getKey().get() < goal.getValue())) {
      Thread.sleep(20);
    }
  }

  private void finish() throws Exception {
    isFinishing = true;
    for (Thread worker : workers) {
      worker.join();
    }
    for (int at = 0; at < PLACES; at++) {
      Result stored = table().get(new Get(place(at)));
      assertEquals(steps.get("buffered puts").get(), stored.getFamilyMap(BUFFERED).size());
      assertEquals(steps.get("async increments").get(), Bytes.toLong(stored.getValue(COUNTERS, Bytes.toBytes("async"))));
      for (int thread = 0; thread < 4; thread++) {
        long visits = (steps.get("increments" + thread).get() + PLACES - 1 - at) / PLACES;
        assertEquals(visits, Bytes.toLong(stored.getValue(COUNTERS, row(thread))));
      }
    }
    assertArrayEquals(new TableName[] {NAME}, admin.listTableNames());
  }
}
