package suites;

import static org.junit.Assert.*;

import java.util.*;
import java.util.concurrent.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.junit.After;
import org.junit.Test;

/** The asynchronous client, which shares little code with the blocking one. */
public final class Async extends Suite {
  private final AsyncConnection async = ConnectionFactory.createAsyncConnection(conf).join();

  @After
  public void close() throws Exception {
    async.close();
  }

  private static Class<?> failure(CompletableFuture<?> call) {
    return assertThrows(ExecutionException.class, call::get).getCause().getClass();
  }

  @Test
  public void rows() throws Exception {
    var table = async.getTable(name);
    assertEquals(TableNotFoundException.class, failure(table.get(new Get(R))));
    create("00100", "00200");
    List<String> rows = numbered(300);
    table.putAll(rows.stream().map(row -> put(row, "q", row)).toList()).get();
    assertEquals(rows, keys(table.scanAll(new Scan().setCaching(7)).get()));
    assertEquals(rows, keys(table.getAll(rows.stream().map(row -> new Get(b(row))).toList()).get()));
    Scan down = new Scan().withStartRow(b("00101")).setReversed(true).setLimit(3);
    assertEquals(List.of("00101", "00100", "00099"), keys(table.getScanner(down)));

    var sums = rows.stream().map(row -> table.incrementColumnValue(R, G, Q, 1)).toList();
    assertEquals(300, sums.stream().map(CompletableFuture::join).distinct().count());
    var swap = CheckAndMutate.newBuilder(R).ifNotExists(F, Q).build(new Delete(R));
    assertTrue(table.checkAndMutate(swap).get().isSuccess());
    assertFalse(table.exists(new Get(R)).get());
  }

  @Test
  public void bufferedMutator() throws Exception {
    Table table = create("00500");
    List<CompletableFuture<Void>> written;
    try (AsyncBufferedMutator mutator = async.getBufferedMutator(name)) {
      written = mutator.mutate(numbered(1000).stream().map(row -> put(row, "q", row)).toList());
    }
    written.forEach(CompletableFuture::join);
    assertEquals(numbered(1000), keys(table, new Scan()));
  }

  @Test
  public void administration() throws Exception {
    AsyncAdmin admin = async.getAdmin();
    admin.createTable(schema(name).build()).get();
    assertEquals(TableExistsException.class, failure(admin.createTable(schema(name).build())));
    assertTrue(admin.isTableAvailable(name).get());
    assertTrue(admin.listTableNames().get().contains(name));
    fill(connection.getTable(name), numbered(100));
    admin.flush(name).get();
    admin.split(name, b("00050")).get();
    assertEquals(2, admin.getRegions(name).get().size());

    admin.snapshot(name + "_then", name).get();
    TableName clone = TableName.valueOf(name + "_clone");
    admin.cloneSnapshot(name + "_then", clone).get();
    assertEquals(numbered(100), keys(async.getTable(clone).scanAll(new Scan()).get()));
    admin.deleteSnapshot(name + "_then").get();
    admin.disableTable(name).get();
    admin.deleteTable(name).get();
    assertFalse(admin.tableExists(name).get());
  }
}
