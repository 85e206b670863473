package suites;

import static org.junit.Assert.*;

import java.util.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

/** Gets and writes through the blocking `Table`. */
public final class Rows extends Suite {
  @Test
  public void versionsAndTimeRanges() throws Exception {
    Table table = create();
    for (long time = 1; time <= 3; time++) {
      table.put(new Put(R).addColumn(F, Q, time, b("v" + time)).addColumn(G, Q, time, b("w" + time)));
    }
    assertEquals("f:q=v3 g:q=w3", cells(table.get(new Get(R))));
    assertEquals("f:q=v3 f:q=v2 f:q=v1 g:q=w3", row(table, "r"));
    assertEquals("f:q=v2", cells(table.get(new Get(R).addFamily(F).setTimeRange(1, 3))));
    table.delete(new Delete(R).addColumn(F, Q));
    assertEquals("f:q=v2 f:q=v1 g:q=w3", row(table, "r"));
    assertArrayEquals(new boolean[] {true, false}, table.exists(List.of(new Get(R), new Get(Q))));
    table.delete(new Delete(R));
    assertTrue(table.get(new Get(R)).isEmpty());
  }

  @Test
  public void countersAndAppends() throws Exception {
    Table table = create();
    assertEquals(5, table.incrementColumnValue(R, G, Q, 5));
    Result sums = table.increment(new Increment(R).addColumn(G, Q, -7).addColumn(F, Q, 1));
    assertEquals(-2, Bytes.toLong(sums.getValue(G, Q)));
    assertEquals(1, Bytes.toLong(sums.getValue(F, Q)));
    assertTrue(table.increment(new Increment(R).addColumn(G, Q, 1).setReturnResults(false)).isEmpty());
    assertEquals(-1, table.incrementColumnValue(R, G, Q, 0));

    table.append(new Append(Q).addColumn(G, Q, b("ab")));
    assertEquals("g:q=abc", cells(table.append(new Append(Q).addColumn(G, Q, b("c")))));
    assertThrows(DoNotRetryIOException.class, () -> table.incrementColumnValue(Q, G, Q, 1));
  }

  @Test
  public void conditions() throws Exception {
    Table table = create();
    CheckAndMutate ifAbsent = CheckAndMutate.newBuilder(R).ifNotExists(F, Q).build(put("r", "q", "b"));
    for (boolean isFirst : List.of(true, false)) {
      CheckAndMutateResult claim = table.checkAndMutate(ifAbsent);
      assertEquals(isFirst, claim.isSuccess());
      assertNull(claim.getResult());
    }

    Increment once = new Increment(R).addColumn(G, Q, 1);
    var ifLess = CheckAndMutate.newBuilder(R).ifMatches(F, Q, CompareOperator.LESS, b("a")).build(once);
    assertEquals(1, Bytes.toLong(table.checkAndMutate(ifLess).getResult().getValue(G, Q)));

    assertNull(table.checkAndMutate(CheckAndMutate.newBuilder(R).ifNotExists(F, Q).build(once)).getResult());

    Filter isB = new SingleColumnValueFilter(F, Q, CompareOperator.EQUAL, b("b"));
    RowMutations both = RowMutations.of(List.of(put("r", "z", "1"), new Delete(R).addFamily(G)));
    var results = table.checkAndMutate(List.of(ifAbsent, CheckAndMutate.newBuilder(R).ifMatches(isB).build(both)));
    assertEquals(List.of(false, true), results.stream().map(CheckAndMutateResult::isSuccess).toList());
    assertEquals("f:q=b f:z=1", row(table, "r"));
  }

  @Test
  public void aFailedActionLeavesTheRestOfItsBatchInStep() throws Exception {
    Table table = create("m");
    Put bad = new Put(b("b")).addColumn(b("none"), Q, b("lost")).addColumn(F, Q, b("lost"));
    List<Row> actions = List.of(put("a", "q", "1"), bad, put("c", "q", "3"), put("x", "q", "4"));
    Object[] results = new Object[actions.size()];
    var failure = assertThrows(RetriesExhaustedWithDetailsException.class, () -> table.batch(actions, results));
    assertEquals(1, failure.getNumExceptions());
    assertEquals(NoSuchColumnFamilyException.class, results[1].getClass());
    List<Get> gets = actions.stream().map(action -> new Get(action.getRow())).toList();
    assertEquals(List.of("f:q=1", "", "f:q=3", "f:q=4"), Arrays.stream(table.get(gets)).map(Suite::cells).toList());
  }

  @Test
  public void aFailedBatchNamesTheClassOfEachFailure() throws Exception {
    Table table = create();
    List<Row> actions = List.of(RowMutations.of(List.of(new Put(R).addColumn(Q, Q, Q))));
    var failure = assertThrows(RetriesExhaustedWithDetailsException.class, () -> table.batch(actions, new Object[1]));
    assertTrue(failure.getMessage(), failure.getMessage().contains("NoSuchColumnFamilyException"));
  }

  @Test
  public void aBatchOfGetsMayBeLargerThanOneReply() throws Exception {
    Table table = create();
    byte[] value = new byte[1 << 20];
    new Random(1).nextBytes(value);
    table.put(new Put(R).addColumn(F, Q, value));
    for (Result result : table.get(numbered(48).stream().map(n -> new Get(R)).toList())) {
      assertArrayEquals(value, result.value());
    }
  }

  @Test
  public void bufferedMutator() throws Exception {
    Table table = create("01000", "02000");
    try (var mutator = connection.getBufferedMutator(new BufferedMutatorParams(name).writeBufferSize(64 << 10))) {
      for (String row : numbered(3000)) {
        mutator.mutate(put(row, "q", row));
      }
    }
    assertEquals(numbered(3000), keys(table, new Scan()));
  }

  @Test
  public void everyDurabilityAndACellsOwnTtl() throws Exception {
    Table table = create();
    for (Durability level : Durability.values()) {
      table.put(put("r", level.name(), "").setDurability(level));
    }
    table.put(new Put(R).addColumn(G, Q, 1, b("expired")).setTTL(1000));
    assertEquals(Durability.values().length, table.get(new Get(R)).size());
  }

  @Test
  public void failuresHaveTheirClasses() throws Exception {
    assertThrows(TableNotFoundException.class, () -> connection.getTable(name).get(new Get(R)));
    Table table = create();
    assertThrows(NoSuchColumnFamilyException.class, () -> table.get(new Get(R).addFamily(Q)));
    assertThrows(NoSuchColumnFamilyException.class, () -> table.getScanner(Q).next());
    admin.disableTable(name);
    assertThrows(TableNotEnabledException.class, () -> table.get(new Get(R)));
  }

  @Test
  public void withoutCellBlocks() throws Exception {
    create();
    var plain = HBaseConfiguration.create(conf);
    plain.set("hbase.client.rpc.codec", "");
    plain.set("hbase.client.default.rpc.codec", "");
    try (Connection other = ConnectionFactory.createConnection(plain)) {
      Table table = other.getTable(name);
      table.put(put("r", "q", "v"));
      assertEquals("f:q=v", row(table, "r"));
      assertEquals(List.of("r"), keys(table, new Scan()));
    }
  }
}
