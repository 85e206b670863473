package suites;

import static org.junit.Assert.*;

import java.util.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

public final class Scans extends Suite {
  /** The servers' own, which the tests shorten. */
  private static final long LEASE_MS = 2000;

  private static List<String> reversed(List<String> rows) {
    List<String> copy = new ArrayList<>(rows);
    Collections.reverse(copy);
    return copy;
  }

  @Test
  public void crossesRegionsBothWaysEvenEmptyOnes() throws Exception {
    Table table = create("00100", "00100a", "00100b", "00200", "z");
    List<String> rows = numbered(300);
    fill(table, rows);
    for (int caching : new int[] {1, 100, Integer.MAX_VALUE}) {
      assertEquals(rows, keys(table, new Scan().setCaching(caching)));
      assertEquals(reversed(rows), keys(table, new Scan().setCaching(caching).setReversed(true)));
    }
    assertEquals(rows.subList(0, 150), keys(table, new Scan().setLimit(150)));
    Scan between = new Scan().withStartRow(b("00100"), false).withStopRow(b("00200"), true);
    assertEquals(rows.subList(101, 201), keys(table, between));
  }

  @Test
  @SuppressWarnings("deprecation")
  public void startRowEqualToStopRow() throws Exception {
    Table table = create("b");
    fill(table, List.of("a", "b", "c"));
    byte[] row = b("b");
    assertEquals(List.of("b"), keys(table, new Scan(row, row)));
    assertEquals(List.of("b"), keys(table, new Scan().withStartRow(row).withStopRow(row, true)));
    assertEquals(List.of(), keys(table, new Scan().withStartRow(row).withStopRow(row)));
  }

  @Test
  public void boundariesWithCommasAndLowerBytes() throws Exception {
    String[] splits = {"\\x00", " ", ",", ",,", "a", "a\\x00", "a b", "a+", "a,", "a,1", "a,1,9", "a-", "\\xFF"};
    Table table = create(splits);
    // Their names sort around this table's rows in hbase:meta.
    for (String suffix : List.of("-x", ".x")) {
      admin.createTable(schema(TableName.valueOf(name + suffix)).build());
    }
    TreeSet<byte[]> sorted = new TreeSet<>(Bytes.BYTES_COMPARATOR);
    for (String split : splits) {
      List.of("", "\\x01", ",").forEach(suffix -> sorted.add(b(split + suffix)));
    }
    List<String> rows = sorted.stream().map(Bytes::toStringBinary).toList();
    RegionLocator locator = connection.getRegionLocator(name);
    for (String row : rows) {
      assertTrue(row, locator.getRegionLocation(b(row), true).getRegion().containsRow(b(row)));
    }
    fill(table, rows);
    assertEquals(rows, keys(table, new Scan()));
    assertEquals(reversed(rows), keys(table, new Scan().setReversed(true)));
    var starts = Arrays.stream(locator.getStartKeys()).skip(1).map(Bytes::toStringBinary);
    assertEquals(List.of(splits), starts.toList());
  }

  private Table wideRows(int columns, int valueBytes) throws Exception {
    Table table = create();
    for (String row : List.of("a", "b", "c")) {
      Put put = new Put(b(row));
      numbered(columns).forEach(column -> put.addColumn(F, b(column), new byte[valueBytes]));
      table.put(put);
    }
    return table;
  }

  @Test
  public void rowsLargerThanAReply() throws Exception {
    Table table = wideRows(300, 10_000);
    List<Integer> sizes = new ArrayList<>();
    table.getScanner(new Scan().setMaxResultSize(100_000)).forEach(row -> sizes.add(row.size()));
    assertEquals(List.of(300, 300, 300), sizes);
    sizes.clear();
    table.getScanner(new Scan().setBatch(200)).forEach(row -> sizes.add(row.size()));
    assertEquals(List.of(200, 100, 200, 100, 200, 100), sizes);
  }

  @Test
  public void aFilterOfWholeRowsGetsNoRowInParts() throws Exception {
    Table table = wideRows(5, 100);
    List<Integer> sizes = new ArrayList<>();
    Scan partial = new Scan().setAllowPartialResults(true).setMaxResultSize(1);
    table.getScanner(partial.setFilter(new RandomRowFilter(1))).forEach(row -> sizes.add(row.size()));
    assertEquals(Collections.nCopies(3, 5), sizes);
  }

  @Test
  public void everyRowIsPastAnEmptyInclusiveStop() throws Exception {
    Table table = create();
    fill(table, List.of("a", "b"));
    Scan scan = new Scan().setFilter(new InclusiveStopFilter(new byte[0]));
    assertEquals(List.of(), keys(table, scan));
    assertEquals(List.of("b", "a"), keys(table, scan.setReversed(true)));
  }

  @Test
  public void aSlowConsumerOutlivesItsLeaseInsideAWideRow() throws Exception {
    Table table = wideRows(100, 1000);
    Scan scan = new Scan().setAllowPartialResults(true).setMaxResultSize(10_000);
    scan.setScanMetricsEnabled(true);
    List<String> seen = new ArrayList<>();
    try (ResultScanner scanner = table.getScanner(scan)) {
      boolean hasOverstayed = false;
      for (Result piece : scanner) {
        for (Cell cell : piece.rawCells()) {
          seen.add(Bytes.toString(piece.getRow()) + Bytes.toString(CellUtil.cloneQualifier(cell)));
        }
        if (!hasOverstayed && seen.size() > 120) {
          assertTrue(piece.mayHaveMoreCellsInRow());
          Thread.sleep(LEASE_MS * 3 / 2);
          hasOverstayed = true;
        }
      }
      assertEquals("scanners opened", 2, scanner.getScanMetrics().countOfRegions.get());
    }
    List<String> all = new ArrayList<>();
    List.of("a", "b", "c").forEach(row -> numbered(100).forEach(column -> all.add(row + column)));
    assertEquals(all, seen);
  }

  @Test
  public void aFilterThatMatchesAlmostNothingUnderAShortTimeout() throws Exception {
    Table table = create();
    Random random = new Random(1);
    List<Put> puts = new ArrayList<>();
    for (String row : numbered(60_000)) {
      puts.add(put(row, "q", row.equals("59990") ? "needle" : Long.toString(random.nextLong()).repeat(5)));
    }
    table.put(puts);
    // Each cell is put to every one of these, so that the scan takes several timeouts.
    FilterList filter = new FilterList(FilterList.Operator.MUST_PASS_ONE);
    for (int n = 0; n < 60; n++) {
      filter.addFilter(new ValueFilter(CompareOperator.EQUAL, new SubstringComparator(n == 0 ? "needle" : "x" + n)));
    }
    var hurried = HBaseConfiguration.create(conf);
    List.of("hbase.rpc.timeout", "hbase.client.scanner.timeout.period").forEach(key -> hurried.setInt(key, 1000));
    hurried.setInt("hbase.client.retries.number", 0);
    try (Connection other = ConnectionFactory.createConnection(hurried)) {
      assertEquals(List.of("59990"), keys(other.getTable(name), new Scan().setFilter(filter)));
    }
  }

  @Test
  public void aPageFilterCountsInEachRegion() throws Exception {
    Table table = create("00010");
    fill(table, numbered(20));
    assertEquals(List.of("00000", "00001", "00010", "00011"), keys(table, new Scan().setFilter(new PageFilter(2))));
  }
}
