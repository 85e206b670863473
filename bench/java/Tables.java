import java.io.IOException;
import java.util.*;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.Utils;
import site.ycsb.measurements.Measurements;
import site.ycsb.workloads.CoreWorkload;

/** Workloads on tables. YCSB's own generator makes the calls of A to F. */
final class Tables implements Workloads {
  private static final TableName FULL = TableName.valueOf("bench");
  private static final TableName SPARE = TableName.valueOf("bench_spare");
  private static final byte[][] EDGES = Bytes.toByteArrays(new String[] {"user237", "user374", "user511", "user648", "user785"});
  private static final int BATCH_ROWS = 100;
  private static final int SCAN_ROWS = 100;
  private static final Map<String, String> MIXES = Map.of(
      "ycsb-a", "read=0.5 update=0.5",
      "ycsb-b", "read=0.95 update=0.05",
      "ycsb-c", "read=1",
      "ycsb-d", "read=0.95 insert=0.05",
      "ycsb-e", "scan=0.95 insert=0.05",
      "ycsb-f", "read=0.5 readmodifywrite=0.5");

  private final Configuration conf;
  private final long rows;
  private Connection connection;
  private Admin admin;
  private CoreWorkload ycsb;

  Tables(Configuration conf, long rows) {
    this.conf = conf;
    this.rows = rows;
    Measurements.setProperties(new Properties());
  }

  @Override
  public void firstWrite() throws Exception {
    while (admin == null) {
      try {
        connection = ConnectionFactory.createConnection(conf);
        connection.getAdmin().listTableNames();
        admin = connection.getAdmin();
      } catch (IOException starting) {
        Thread.sleep(10);
      }
    }
    create(SPARE);
    connection.getTable(SPARE).put(row(0));
  }

  @Override
  public void prepare(String workload) throws Exception {
    if (!workload.equals("load") && !workload.equals("counter") && create(FULL)) {
      fill();
    }
    if (MIXES.containsKey(workload)) {
      ycsb = generator(workload);
    }
  }

  /** Whether it is new. */
  private boolean create(TableName name) throws IOException {
    if (admin.tableExists(name)) {
      return false;
    }
    var family = ColumnFamilyDescriptorBuilder.newBuilder(Binding.FAMILY).setCompressionType(Compression.Algorithm.NONE);
    admin.createTable(TableDescriptorBuilder.newBuilder(name).setColumnFamily(family.build()).build(), EDGES);
    return true;
  }

  private static Put row(long number) {
    Put put = new Put(Bytes.toBytes("user" + Utils.hash(number)));
    for (int field = 0; field < 10; field++) {
      byte[] value = new byte[100];
      ThreadLocalRandom.current().nextBytes(value);
      put.addColumn(Binding.FAMILY, Bytes.toBytes("field" + field), value);
    }
    return put;
  }

  private void fill() throws Exception {
    spread();
    Binding table = new Binding(connection, FULL, null);
    Meter.each(rows / BATCH_ROWS, batch -> {
      List<Put> puts = new ArrayList<>();
      for (long number = batch * BATCH_ROWS; puts.size() < BATCH_ROWS; number++) {
        puts.add(row(number).setDurability(Durability.SYNC_WAL));
      }
      table.call(it -> it.put(puts));
    });
    admin.flush(FULL);
  }

  /** Gives each server a like share of each table's regions. */
  void spread() throws IOException {
    List<ServerName> servers = admin.getRegionServers().stream().sorted().toList();
    for (TableName name : admin.listTableNames()) {
      List<HRegionLocation> regions = connection.getRegionLocator(name).getAllRegionLocations();
      for (int place = 0; place < regions.size(); place++) {
        ServerName server = servers.get(place % servers.size());
        if (!server.getAddress().equals(regions.get(place).getServerName().getAddress())) {
          admin.move(regions.get(place).getRegion().getEncodedNameAsBytes(), server);
        }
      }
    }
  }

  void startCompaction() throws IOException {
    admin.majorCompact(FULL);
  }

  void writeToEveryRegion() throws Exception {
    Binding table = new Binding(connection, SPARE, null);
    Meter.each(100, number -> table.call(it -> it.put(row(number))));
  }

  private CoreWorkload generator(String workload) throws Exception {
    Properties settings = new Properties();
    settings.putAll(Map.of("readproportion", "0", "updateproportion", "0", "operationcount", "0"));
    settings.putAll(Map.of("recordcount", "" + rows, "maxscanlength", "" + SCAN_ROWS));
    settings.put("requestdistribution", workload.equals("ycsb-d") ? "latest" : "zipfian");
    for (String share : MIXES.get(workload).split(" ")) {
      settings.put(share.split("=")[0] + "proportion", share.split("=")[1]);
    }
    CoreWorkload generator = new CoreWorkload();
    generator.init(settings);
    return generator;
  }

  @Override
  public void run(String workload, boolean isSynced, Meter meter) throws Exception {
    Durability durability = isSynced ? Durability.FSYNC_WAL : Durability.SYNC_WAL;
    Binding full = new Binding(connection, FULL, durability), spare = new Binding(connection, SPARE, durability);
    switch (workload) {
      case "load" -> {
        long first = (long) ThreadLocalRandom.current().nextInt() << 32;
        meter.repeat(Long.MAX_VALUE, it -> spare.call(table -> table.put(row(first + it).setDurability(durability))));
      }
      case "counter" -> {
        byte[] row = Bytes.toBytes("hot"), column = Bytes.toBytes("count");
        meter.repeat(Long.MAX_VALUE, it -> spare.call(table -> table.incrementColumnValue(row, Binding.FAMILY, column, 1, durability)));
      }
      case "scan" -> scan(meter);
      default -> meter.repeat(Long.MAX_VALUE, it -> ycsb.doTransaction(full, null));
    }
  }

  private void scan(Meter meter) throws Exception {
    while (meter.hasTime()) {
      try (Table table = connection.getTable(FULL); ResultScanner all = table.getScanner(new Scan())) {
        for (long left = rows / SCAN_ROWS; left > 0; left--) {
          meter.time(left, it -> Meter.check(all.next(SCAN_ROWS).length == SCAN_ROWS, "the scan ended early"));
        }
      }
    }
  }
}
