package differential;

import static differential.Operation.describe;

import java.io.IOException;
import java.util.*;
import org.apache.hadoop.hbase.client.*;

/** Random gets and scans. */
record Reads(Choices pick, boolean isClassic) {
  Operation any() throws IOException {
    return switch (pick.below(10)) {
      case 0, 1, 2 -> {
        Get get = get(pick.row());
        yield new Operation("get", text(get), List.of(), table -> table.get(get));
      }
      case 3 -> {
        Get get = get(pick.row());
        yield new Operation("exists", text(get), List.of(), table -> table.exists(get));
      }
      case 4 -> {
        Get like = get(pick.row());
        List<Get> gets = new ArrayList<>(List.of(like));
        pick.distinctRows(5).forEach(row -> gets.add(new Get(row)));
        yield new Operation("get many", text(like), List.of(), table -> table.get(gets));
      }
      default -> {
        Scan scan = scan();
        yield new Operation("scan", text(scan), List.of(), table -> table.getScanner(new Scan(scan)));
      }
    };
  }

  private Get get(byte[] row) throws IOException {
    return get(row, false);
  }

  private Get get(byte[] row, boolean isReversed) throws IOException {
    Get get = new Get(row).readVersions(pick.among(1, 1, 2, 5));
    // With this optimisation, HBase's SingleColumnValueExcludeFilter lets rows through that fail.
    get.setLoadColumnFamiliesOnDemand(false);
    for (int left = pick.oneIn(2) ? 0 : 1 + pick.below(3); left > 0; left--) {
      get = pick.oneIn(2) ? get.addFamily(pick.family()) : get.addColumn(pick.family(), pick.qualifier());
    }
    long from = pick.time();
    switch (pick.below(10)) {
      case 0, 1 -> get.setTimeRange(from, from + pick.below(6));
      case 2 -> get.setColumnFamilyTimeRange(pick.timedFamily(), from, from + pick.below(6));
      default -> {}
    }
    if (!pick.oneIn(3)) {
      get.setFilter(new Filters(pick, isClassic, isReversed).any());
      if (!isClassic) {
        // Under the new rule HBase counts versions before the filter; by default, after it.
        get.readAllVersions();
      }
    } else if (pick.oneIn(3)) {
      get.setRowOffsetPerColumnFamily(pick.below(3)).setMaxResultsPerColumnFamily(1 + pick.below(3));
    }
    return get;
  }

  private Scan scan() throws IOException {
    boolean isReversed = pick.oneIn(4);
    Scan scan = new Scan(get(pick.row(), isReversed)).setReversed(isReversed);
    scan.withStartRow(pick.oneIn(2) ? new byte[0] : pick.edge(), true);
    scan.withStopRow(pick.oneIn(2) ? new byte[0] : pick.edge(), false);
    if (scan.getStartRow().length > 0 && scan.getStopRow().length > 0) {
      scan.withStartRow(scan.getStartRow(), !pick.oneIn(3)).withStopRow(scan.getStopRow(), pick.oneIn(3));
    }
    if (Filters.restartsInEachRegion(scan.getFilter())) {
      // Whether HBase goes on to the next region depends on where a reply happens to end.
      return scan;
    }
    switch (pick.below(10)) {
      case 0 -> scan.setCaching(1 + pick.below(4));
      case 1 -> scan.setLimit(1 + pick.below(10));
      case 2 -> scan.setMaxResultSize(100 + pick.below(1000));
      case 3 -> {
        if (!scan.hasFilter() || !scan.getFilter().hasFilterRow()) {
          scan.setBatch(1 + pick.below(4));
        }
      }
      default -> {}
    }
    return scan;
  }

  private static String text(Get get) {
    return text(new Scan(get));
  }

  private static String text(Scan scan) {
    StringBuilder columns = new StringBuilder();
    scan.getFamilyMap().forEach((family, some) -> columns.append(describe(family) + ":" + describe(some) + " "));
    return String.format(
        "%s%s, %s%s%s, columns {%s}, %d versions, %s %s, offset %d, at most %d, limit %d, batch %d, caching %d, size %d%n  %s",
        scan.includeStartRow() ? "[" : "(",
        describe(scan.getStartRow()),
        describe(scan.getStopRow()),
        scan.includeStopRow() ? "]" : ")",
        scan.isReversed() ? " reversed" : "",
        columns,
        scan.getMaxVersions(),
        scan.getTimeRange().isAllTime() ? "all time" : scan.getTimeRange(),
        describe(scan.getColumnFamilyTimeRange().keySet()) + scan.getColumnFamilyTimeRange().values(),
        scan.getRowOffsetPerColumnFamily(),
        scan.getMaxResultsPerColumnFamily(),
        scan.getLimit(),
        scan.getBatch(),
        scan.getCaching(),
        scan.getMaxResultSize(),
        scan.hasFilter() ? Filters.describe(scan.getFilter()) : "no filter");
  }
}
