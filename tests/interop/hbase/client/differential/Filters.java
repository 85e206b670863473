package differential;

import static differential.Choices.bytes;
import static org.apache.hadoop.hbase.CompareOperator.*;

import java.util.*;
import java.util.function.*;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.filter.FilterList.Operator;
import org.apache.hadoop.hbase.filter.MultiRowRangeFilter.RowRange;
import org.apache.hadoop.hbase.util.*;

/** Random filters, less those that HBase gets wrong in a read of this sort. */
record Filters(Choices pick, boolean isClassic, boolean isReversed) {
  Filter any() {
    // HBase's FuzzyRowFilter can throw in a list, and backwards it can seek in a circle for ever.
    if (pick.oneIn(20) && !isReversed) {
      return new FuzzyRowFilter(pick.some(2, this::fuzzyRow));
    }
    return switch (pick.below(6)) {
      case 0, 1 -> remembering();
      case 2 -> new FilterList(tree(1), remembering());
      case 3 -> new FilterList(tree(1), new KeyOnlyFilter(pick.oneIn(2)));
      default -> tree(2);
    };
  }

  Filter tree(int depth) {
    return depth > 0 && pick.oneIn(2)
        ? new FilterList(operator(), pick.some(3, () -> tree(depth - 1)))
        : pick.oneIn(3) ? ofRows() : ofCells();
  }

  /** Backwards, HBase follows the furthest column hint in an OR, not the nearest, and loses cells. */
  private Operator operator() {
    return isReversed ? Operator.MUST_PASS_ALL : pick.among(Operator.values());
  }

  private Filter ofRows() {
    return switch (pick.below(4)) {
      case 0 -> comparing(RowFilter::new, pick.edge());
      case 1 -> new PrefixFilter(prefix());
      case 2 -> new InclusiveStopFilter(pick.edge());
      default -> new MultiRowRangeFilter(pick.some(3, this::rowRange));
    };
  }

  private Filter ofCells() {
    return switch (pick.below(8)) {
      case 0 -> comparing(ValueFilter::new, pick.value());
      case 1 -> comparing((is, to) -> new ColumnValueFilter(pick.family(), pick.qualifier(), is, to), pick.value());
      // With a hint, HBase seeks past tombstones, and past versions that it should count.
      case 2 -> new TimestampsFilter(pick.some(4, pick::time), false);
      default -> ofNames();
    };
  }

  /** One that treats all versions of a column alike. */
  Filter ofNames() {
    return switch (pick.below(5)) {
      case 0 -> comparing(FamilyFilter::new, pick.family());
      case 1 -> comparing(QualifierFilter::new, pick.qualifier());
      case 2 -> new ColumnPrefixFilter(pick.qualifier());
      case 3 -> new MultipleColumnPrefixFilter(new byte[][] {bytes(pick.among("p", "pq")), bytes(pick.among("q", "r"))});
      default -> new ColumnRangeFilter(bound(), pick.oneIn(2), bound(), pick.oneIn(2));
    };
  }

  private Filter remembering() {
    return switch (pick.below(9)) {
      case 0 -> new PageFilter(pick.below(4));
      case 1 -> new FirstKeyOnlyFilter();
      case 2, 3 -> columnPage();
      case 4 -> new WhileMatchFilter(pick.oneIn(2) ? upToAnEdge() : ofValues());
      case 5 -> new SkipFilter(ofValues());
      case 6 -> new DependentColumnFilter(pick.timedFamily(), pick.qualifier(), pick.oneIn(2));
      default -> comparing(this::singleColumn, pick.value());
    };
  }

  /** Under the new rule, HBase takes each version of a column that a read names for another column. */
  private Filter columnPage() {
    return !isClassic ? new FirstKeyOnlyFilter()
        : pick.oneIn(2) ? new ColumnPaginationFilter(pick.below(4), pick.below(3))
        : new ColumnPaginationFilter(1 + pick.below(3), pick.qualifier());
  }

  /** Once it fails it goes on failing: in HBase a deleted row can end the scan, until a compaction. */
  private Filter upToAnEdge() {
    return new RowFilter(isReversed ? GREATER : LESS, new BinaryComparator(pick.edge()));
  }

  private Filter ofValues() {
    return new ValueFilter(NOT_EQUAL, new BinaryComparator(pick.value()));
  }

  private Filter singleColumn(CompareOperator is, ByteArrayComparable to) {
    SingleColumnValueFilter filter =
        pick.oneIn(3)
            ? new SingleColumnValueExcludeFilter(pick.timedFamily(), pick.qualifier(), is, to)
            : new SingleColumnValueFilter(pick.timedFamily(), pick.qualifier(), is, to);
    filter.setFilterIfMissing(pick.oneIn(2));
    filter.setLatestVersionOnly(pick.oneIn(2));
    return filter;
  }

  private Filter comparing(BiFunction<CompareOperator, ByteArrayComparable, Filter> filter, byte[] operand) {
    CompareOperator matches = pick.among(EQUAL, NOT_EQUAL);
    return switch (pick.below(10)) {
      case 0, 1 -> filter.apply(pick.operator(), new BinaryPrefixComparator(operand));
      case 2 -> filter.apply(matches, new SubstringComparator(pick.among("x", "A", "q")));
      case 3 -> filter.apply(matches, new RegexStringComparator(pick.among("^[a-cx]", "[yq,]$", "(?i)x.")));
      case 4 -> filter.apply(matches, new BitComparator(operand, pick.among(BitComparator.BitwiseOp.values())));
      default -> filter.apply(pick.operator(), new BinaryComparator(operand));
    };
  }

  /** Backwards, HBase seeks past the rows of a prefix that ends in 0xFF. */
  private byte[] prefix() {
    byte[] edge = pick.edge();
    return isReversed && edge[edge.length - 1] == -1 ? Arrays.copyOf(edge, 1) : edge;
  }

  private byte[] bound() {
    return pick.oneIn(4) ? null : pick.qualifier();
  }

  private RowRange rowRange() {
    byte[][] ends = {pick.edge(), pick.edge()};
    Arrays.sort(ends, Bytes.BYTES_COMPARATOR);
    return Arrays.equals(ends[0], ends[1])
        ? new RowRange(ends[0], true, ends[1], true)
        : new RowRange(ends[0], pick.oneIn(2), ends[1], pick.oneIn(2));
  }

  private Pair<byte[], byte[]> fuzzyRow() {
    return new Pair<>(pick.row(), pick.among(new byte[] {0, 1}, new byte[] {1, 0}, new byte[] {0, 0}));
  }

  /** Whether it may end the scan of one region and let the next region's rows pass. */
  static boolean restartsInEachRegion(Filter filter) {
    return filter instanceof FilterList list
        ? list.getFilters().stream().anyMatch(Filters::restartsInEachRegion)
        : filter instanceof PageFilter || filter instanceof WhileMatchFilter;
  }

  /** HBase's own descriptions leave much out. */
  static String describe(Filter filter) {
    if (filter instanceof FilterList list) {
      return list.getOperator() + list.getFilters().stream().map(Filters::describe).toList().toString();
    }
    try {
      String arguments = Bytes.toStringBinary(filter.toByteArray());
      return filter + " <" + arguments.replace("org.apache.hadoop.hbase.filter.", "") + ">";
    } catch (java.io.IOException failure) {
      throw new AssertionError(failure);
    }
  }
}
