package suites;

import static org.junit.Assert.*;

import java.io.IOException;
import java.util.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.shaded.com.google.protobuf.ServiceException;
import org.junit.Test;
import tools.MultiRow;

/** The endpoint for atomic changes to several rows. */
public final class SeveralRows extends Suite {
  private Table withEndpoint() throws IOException {
    var schema = schema(name).setCoprocessor("org.apache.hadoop.hbase.coprocessor.MultiRowMutationEndpoint");
    admin.createTable(schema.build(), new byte[][] {b("m")});
    return connection.getTable(name);
  }

  @Test
  public void aConditionComparesItsOwnValueWithTheStoredOne() throws Exception {
    Table table = withEndpoint();
    table.put(put("c", "q", "5"));
    for (CompareOperator operator : List.of(CompareOperator.LESS, CompareOperator.EQUAL, CompareOperator.GREATER)) {
      var changes = new MultiRow(put("a", operator.name(), ""), put("b", operator.name(), ""));
      assertEquals(operator == CompareOperator.GREATER, changes.when(b("c"), F, Q, operator, b("7")).applyTo(table));
    }
    assertEquals(List.of("f:GREATER=", "f:GREATER="), List.of(row(table, "a"), row(table, "b")));
    assertTrue(new MultiRow(new Delete(b("a"))).when(b("d"), F, Q, CompareOperator.NOT_EQUAL, null).applyTo(table));
    assertEquals(List.of("b", "c"), keys(table, new Scan()));
  }

  @Test
  public void oneChangeThatFailsLeavesEveryRowAsItWas() throws Exception {
    Table table = withEndpoint();
    for (Mutation bad : List.of(put("z", "q", "in another region"), new Put(b("b")).addColumn(b("none"), Q, Q))) {
      Throwable cause = assertThrows(ServiceException.class, () -> new MultiRow(put("a", "q", "v"), bad).applyTo(table)).getCause();
      assertTrue(cause.toString(), cause instanceof DoNotRetryIOException);
    }
    assertEquals(List.of(), keys(table, new Scan()));
  }
}
