import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.VersionInfo;

/**
 * TABLE NAME=VALUE... Prints a line for each check: its name, what was expected and what was found,
 * with tabs between. It compiles against every release, so it calls by reflection what some lack.
 */
public final class Matrix {
  private static final String PACKAGE = "org.apache.hadoop.hbase.";
  private static final boolean IS_BEFORE_2 = VersionInfo.getVersion().startsWith("1.");
  private static final byte[] F = b("f");
  private static final byte[] Q = b("q");

  private static TableName name;
  private static Connection connection;
  private static Admin admin;
  private static Table table;

  public static void main(String[] args) throws Exception {
    name = TableName.valueOf(args[0]);
    Configuration conf = HBaseConfiguration.create();
    conf.setInt("hbase.client.retries.number", 6);
    Arrays.stream(args).skip(1).map(it -> it.split("=", 2)).forEach(it -> conf.set(it[0], it[1]));
    connection = ConnectionFactory.createConnection(conf);
    admin = connection.getAdmin();
    call(admin, Admin.class, "createTable", schema(), new byte[][] {b("m")});
    table = connection.getTable(name);
    rows();
    conditions();
    scans();
    administration();
    System.exit(0);
  }

  private static void rows() throws Exception {
    table.put(put("a", "q", "1"));
    check("a get", "q=1", () -> row("a"));
    check("a get of an absent row", "", () -> row("b"));
    check("exists", "[true, false]", () -> List.of(table.exists(new Get(b("a"))), table.exists(new Get(b("b")))));
    table.put(new Put(b("t")).addColumn(F, Q, 5, b("old")));
    check("a time range", "q=old", () -> cells(table.get(new Get(b("t")).setTimeRange(5, 6))));
    check("gets in two regions", "[q=1, , q=old]", () -> {
      Result[] results = table.get(List.of(new Get(b("a")), new Get(b("b")), new Get(b("t"))));
      return Arrays.stream(results).map(Matrix::cells).toList();
    });
    table.incrementColumnValue(b("n"), F, Q, 40);
    check("an increment", "42", () -> Bytes.toLong(table.increment(new Increment(b("n")).addColumn(F, Q, 2)).value()));
    check("an append", "q=12", () -> cells(table.append(new Append(b("a")).add(new KeyValue(b("a"), F, Q, b("2"))))));
    check("a row's mutations", "x=new", () -> {
      table.mutateRow(replacing("a", "q", "x"));
      return row("a");
    });
    check("an unknown family", "NoSuchColumnFamilyException", () -> table.get(new Get(b("a")).addFamily(Q)));
    check("a batch with a failure", "[Result, NoSuchColumnFamilyException, Result]", () -> {
      List<Row> actions = List.of(put("c", "q", "1"), new Put(b("d")).addColumn(Q, Q, Q), put("z", "q", "1"));
      Object[] results = new Object[actions.size()];
      try {
        table.batch(actions, results);
      } catch (RetriesExhaustedException expected) {
        // From 3.0 on, the client wraps each failure.
        return Arrays.stream(results).map(it -> it instanceof RetriesExhaustedException wrapper ? wrapper.getCause() : it)
            .map(it -> it.getClass().getSimpleName()).toList();
      }
      return "no failure";
    });
    check("a delete", "", () -> {
      table.delete(new Delete(b("c")));
      return row("c");
    });
  }

  private static void conditions() throws Exception {
    table.put(put("if", "q", "1"));
    check("a put whose condition fails", "false q=1", () -> ifEquals("0", put("if", "q", "2")));
    check("a put whose condition holds", "true q=2", () -> ifEquals("1", put("if", "q", "2")));
    check("mutations whose condition fails", "false q=2", () -> ifEquals("1", replacing("if", "q", "x")));
    check("mutations whose condition holds", "true x=new", () -> ifEquals("2", replacing("if", "q", "x")));
  }

  private static void scans() throws Exception {
    try (BufferedMutator mutator = connection.getBufferedMutator(name)) {
      for (int n = 0; n < 500; n++) {
        mutator.mutate(put("s" + n, "p", "1").addColumn(F, Q, b("2")).addColumn(F, b("r"), b("3")));
      }
    }
    check("a scan of many replies", "500", () -> keys(new Scan().setRowPrefixFilter(b("s")).setCaching(7)).size());
    check("a scan in batches", "[s499, s499]", () -> keys(new Scan().setRowPrefixFilter(b("s499")).setBatch(2)));
    Filter x = new ColumnPrefixFilter(b("x"));
    Filter either = new FilterList(FilterList.Operator.MUST_PASS_ONE, x, new PrefixFilter(b("z")));
    check("a scan across regions", "[a, if, z]", () -> keys(new Scan().setFilter(either)));
    check("a reversed scan", "[if, a]", () -> keys(new Scan().setFilter(x).setReversed(true)));
  }

  private static void administration() throws Exception {
    check("the list of tables", "true", () -> List.of(admin.listTableNames()).contains(name));
    check("the regions", "[, m]", () -> Arrays.stream(connection.getRegionLocator(name).getStartKeys()).map(Bytes::toString).toList());
    check("an available table", "true", () -> admin.isTableAvailable(name));
    Callable<?> state = () -> List.of(admin.tableExists(name), admin.isTableEnabled(name), admin.isTableDisabled(name));
    check("an enabled table", "[true, true, false]", state);
    admin.disableTable(name);
    check("a disabled table", "[true, false, true]", state);
    check("a get of a disabled table", "TableNotEnabledException", () -> row("a"));
    admin.enableTable(name);
    check("a table that is enabled again", "[true, true, false]", state);
    check("its rows", "x=new", () -> row("a"));
    admin.disableTable(name);
    admin.deleteTable(name);
    check("a deleted table", "false", () -> admin.tableExists(name));
    check("a get of an absent table", "TableNotFoundException", () -> connection.getTable(TableName.valueOf("absent")).get(new Get(Q)));
  }

  /** What is found is the call's result, or the class of what it threw. */
  private static void check(String what, String expected, Callable<?> call) {
    String found;
    try {
      found = String.valueOf(call.call());
    } catch (Exception failure) {
      found = failure.getClass().getSimpleName();
      if (!found.equals(expected)) {
        failure.printStackTrace();
      }
    }
    System.out.println(String.join("\t", what, expected, found));
  }

  private static Object schema() throws Exception {
    if (IS_BEFORE_2) {
      Object schema = type("HTableDescriptor").getConstructor(TableName.class).newInstance(name);
      Object family = type("HColumnDescriptor").getConstructor(byte[].class).newInstance(F);
      return call(schema, schema.getClass(), "addFamily", family);
    }
    Class<?> type = type("client.TableDescriptorBuilder");
    Object builder = call(null, type, "newBuilder", name);
    call(builder, type, "setColumnFamily", call(null, type("client.ColumnFamilyDescriptorBuilder"), "of", F));
    return call(builder, type, "build");
  }

  /** Whether the change was applied, and then its row. */
  private static String ifEquals(String value, Row change) throws Exception {
    byte[] row = change.getRow();
    Object applied;
    if (!IS_BEFORE_2) {
      Class<?> type = type("client.Table$CheckAndMutateBuilder");
      Object builder = call(table, Table.class, "checkAndMutate", row, F);
      call(builder, type, "qualifier", Q);
      call(builder, type, "ifEquals", b(value));
      applied = call(builder, type, change instanceof Put ? "thenPut" : "thenMutate", change);
    } else {
      Object equal = type("filter.CompareFilter$CompareOp").getField("EQUAL").get(null);
      String method = change instanceof Put ? "checkAndPut" : "checkAndMutate";
      applied = call(table, Table.class, method, row, F, Q, equal, b(value), change);
    }
    return applied + " " + cells(table.get(new Get(row)));
  }

  private static Class<?> type(String name) throws ClassNotFoundException {
    return Class.forName(PACKAGE + name);
  }

  private static Object call(Object target, Class<?> type, String name, Object... arguments) throws Exception {
    for (Method method : type.getMethods()) {
      Class<?>[] wanted = method.getParameterTypes();
      if (method.getName().equals(name)
          && wanted.length == arguments.length
          && IntStream.range(0, wanted.length).allMatch(n -> wanted[n].isInstance(arguments[n]))) {
        try {
          return method.invoke(target, arguments);
        } catch (InvocationTargetException thrown) {
          throw thrown.getCause() instanceof Exception cause ? cause : thrown;
        }
      }
    }
    throw new NoSuchMethodException(name);
  }

  private static byte[] b(String text) {
    return Bytes.toBytes(text);
  }

  private static Put put(String row, String qualifier, String value) {
    return new Put(b(row)).addColumn(F, b(qualifier), b(value));
  }

  private static RowMutations replacing(String row, String deleted, String added) throws Exception {
    RowMutations both = new RowMutations(b(row));
    both.add(put(row, added, "new"));
    both.add(new Delete(b(row)).addColumns(F, b(deleted)));
    return both;
  }

  private static String row(String row) throws Exception {
    return cells(table.get(new Get(b(row))));
  }

  private static String cells(Result result) {
    StringJoiner text = new StringJoiner(" ");
    if (!result.isEmpty()) {
      result.getFamilyMap(F).forEach((column, value) -> text.add(Bytes.toString(column) + "=" + Bytes.toString(value)));
    }
    return text.toString();
  }

  private static List<String> keys(Scan scan) throws Exception {
    List<String> keys = new ArrayList<>();
    try (ResultScanner scanner = table.getScanner(scan)) {
      scanner.forEach(result -> keys.add(Bytes.toString(result.getRow())));
    }
    return keys;
  }
}
