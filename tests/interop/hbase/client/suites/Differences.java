package suites;

import static org.junit.Assert.*;

import java.math.BigDecimal;
import java.util.*;
import java.util.concurrent.FutureTask;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.protobuf.generated.VisibilityLabelsProtos.*;
import org.apache.hadoop.hbase.security.visibility.CellVisibility;
import org.apache.hadoop.hbase.shaded.com.google.protobuf.ServiceException;
import org.junit.Test;

/** What is true of Basalt, and not of HBase as it comes. */
public final class Differences extends Suite {
  @Test
  public void aPutShowsAfterADeleteOfTheSameMillisecond() throws Exception {
    Table table = create();
    for (String value : numbered(200)) {
      table.batch(List.of(new Delete(R), put("r", "q", value)), new Object[2]);
      assertEquals("f:q=" + value, row(table, "r"));
    }
  }

  @Test
  public void anExistingFamilyKeepsItsRuleUnlessItIsToldOtherwise() throws Exception {
    admin.createTable(TableDescriptorBuilder.newBuilder(name).setColumnFamily(family(F).setNewVersionBehavior(true).build()).build());
    admin.modifyTable(schema(name).build());
    assertTrue(admin.getDescriptor(name).getColumnFamily(F).isNewVersionBehavior());
    assertFalse(admin.getDescriptor(name).getColumnFamily(G).isNewVersionBehavior());
  }

  @Test
  public void aVersionThatWasPushedOutStaysOut() throws Exception {
    Table table = create();
    table.put(new Put(R).addColumn(G, Q, 1, b("old")));
    table.put(new Put(R).addColumn(G, Q, 2, b("new")));
    table.delete(new Delete(R).addColumn(G, Q, 2));
    assertEquals("", row(table, "r"));
  }

  /** A repeated claim would be told that it had lost. */
  @Test
  public void aBatchThatAMoveCutsIsNotRepeated() throws Exception {
    Table table = create();
    byte[] region = admin.getRegions(name).get(0).getEncodedNameAsBytes();
    for (String column : numbered(3)) {
      List<CheckAndMutate> claims = new ArrayList<>();
      for (String row : numbered(5000)) {
        claims.add(CheckAndMutate.newBuilder(b(row)).ifNotExists(F, b(column)).build(put(row, column, "mine")));
      }
      var results = new FutureTask<>(() -> connection.getTable(name).checkAndMutate(claims));
      new Thread(results).start();
      // A condition sees the batch's start before that is acknowledged.
      var hasBegun = CheckAndMutate.newBuilder(b("00000")).ifEquals(F, b(column), b("mine")).build(put("00000", "seen", ""));
      while (!table.checkAndMutate(hasBegun).isSuccess() && !results.isDone()) {}
      admin.move(region);
      assertTrue(results.get().stream().allMatch(CheckAndMutateResult::isSuccess));
    }
  }

  @Test
  public void aTableThatAsksForTheNormalizerIsNamed() throws Exception {
    admin.createTable(schema(name).setNormalizationEnabled(true).build());
    assertRefused(name.toString(), admin::normalize);
    admin.modifyTable(schema(name).build());
    assertTrue(admin.normalize());
  }

  @Test
  public void aTableThatLiftsTheLimitOnCellsServesLargerOnes() throws Exception {
    admin.createTable(schema(name).setValue("hbase.server.keyvalue.maxsize", "0").build());
    Table table = connection.getTable(name);
    Append half = new Append(R).addColumn(F, Q, new byte[8 << 20]).setReturnResults(false);
    table.append(half);
    table.append(half);
    assertRefused("over the limit", () -> table.append(new Append(R).addColumn(F, Q, Q)));
    admin.flush(name);
    assertEquals(16 << 20, table.getScanner(F).next().value().length);
    admin.modifyTable(schema(name).build());
    assertRefused("limit of 10485760", () -> table.append(new Append(R).addColumn(F, Q, Q)));
  }

  @Test
  public void aTableThatForbidsCompactionKeepsItsTombstones() throws Exception {
    admin.createTable(schema(name).setCompactionEnabled(false).build());
    Table table = connection.getTable(name);
    table.delete(new Delete(R).addColumns(F, Q, 200));
    admin.flush(name);
    admin.majorCompact(name);
    eventually("it is compacted", () -> admin.getCompactionState(name) == CompactionState.NONE);
    table.put(new Put(R).addColumn(F, Q, 100, Q));
    assertEquals("", row(table, "r"));
  }

  @Test
  public void aFilterOfWholeRowsMayGoWithABatchThatHoldsEachRow() throws Exception {
    Table table = create();
    table.put(numbered(3).stream().map(column -> put("r", column, "v")).toList());
    assertEquals(3, table.getScanner(new Scan().setBatch(4).setFilter(new RandomRowFilter(1))).next().size());
    assertRefused("whole rows", () -> table.getScanner(new Scan().setBatch(2).setFilter(new RandomRowFilter(1))).next());
  }

  /** Java would take years. */
  @Test
  public void aPatternThatBacktracksTooMuchFailsItsRead() throws Exception {
    Table table = create();
    String text = "a".repeat(60);
    table.put(put(text, "q", text));
    var endless = new RegexStringComparator("(a+)+\\1b");
    for (CompareOperator operator : List.of(CompareOperator.EQUAL, CompareOperator.NOT_EQUAL)) {
      Filter filter = operator == CompareOperator.EQUAL ? new RowFilter(operator, endless) : new SkipFilter(new ValueFilter(operator, endless));
      assertRefused("backtracking", () -> table.get(new Get(b(text)).setFilter(filter)));
      assertRefused("backtracking", () -> table.getScanner(new Scan().setFilter(filter)).next());
      var write = CheckAndMutate.newBuilder(b(text)).ifMatches(filter).build(new Delete(b(text)));
      assertRefused("backtracking", () -> table.checkAndMutate(write));
    }
    assertEquals(List.of(text), keys(table, new Scan()));
  }

  public static final class OwnFilter extends FilterBase {}

  @Test
  public void whatBasaltLacksIsRefusedByName() throws Exception {
    Table table = create();
    assertRefused("OwnFilter", () -> table.get(new Get(R).setFilter(new OwnFilter())));
    assertRefused("OwnFilter", () -> table.getScanner(new Scan().setFilter(new OwnFilter())).next());
    Filter decimal = new ValueFilter(CompareOperator.LESS, new BigDecimalComparator(BigDecimal.ONE));
    assertRefused("BigDecimalComparator", () -> table.get(new Get(R).setFilter(decimal)));
    assertRefused("visibility", () -> table.put(put("r", "q", "v").setCellVisibility(new CellVisibility("a"))));
    assertRefused("AssignRegion", () -> admin.assign(admin.getRegions(name).get(0).getRegionName()));
    admin.addColumnFamily(name, family(R).setNewVersionBehavior(true).build());
    assertRefused("raw", () -> table.getScanner(new Scan().setRaw(true)).next());
    var keeping = family(Q).setNewVersionBehavior(true).setKeepDeletedCells(KeepDeletedCells.TRUE).build();
    assertRefused("KEEP_DELETED_CELLS", () -> admin.addColumnFamily(name, keeping));
    assertRefused("coprocessor", () -> admin.modifyTable(schema(name).setCoprocessor("my.Observer").build()));
    assertEquals(List.of(), keys(table, new Scan()));
  }

  @Test
  public void otherCoprocessorCallsAreRefused() throws Exception {
    var service = VisibilityLabelsService.newBlockingStub(create().coprocessorService(R));
    Throwable cause = assertThrows(ServiceException.class, () -> service.listLabels(null, ListLabelsRequest.getDefaultInstance())).getCause();
    assertRefused("coprocessors", () -> { throw cause; });
  }
}
