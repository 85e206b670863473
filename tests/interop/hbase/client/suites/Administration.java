package suites;

import static org.junit.Assert.*;

import java.util.*;
import java.util.concurrent.Callable;
import java.util.regex.Pattern;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.snapshot.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

/** The blocking `Admin`. */
public final class Administration extends Suite {
  private List<String> starts() throws Exception {
    return admin.getRegions(name).stream().map(it -> Bytes.toStringBinary(it.getStartKey())).toList();
  }

  @Test
  public void proceduresAndLocks() throws Exception {
    assertTrue(admin.getProcedures().startsWith("["));
    assertTrue(admin.getLocks().startsWith("["));
    assertFalse(admin.abortProcedure(Long.MAX_VALUE, true));
    assertEquals(List.of(), admin.listDecommissionedRegionServers());
    assertThrows(DoNotRetryIOException.class, () -> admin.disableTable(TableName.META_TABLE_NAME));
  }

  @Test
  public void aDescriptorComesBackAsItWasGiven() throws Exception {
    var given = schema(name).setColumnFamily(family(Q).setNewVersionBehavior(false).build()).build();
    admin.createTable(given);
    assertArrayEquals(given.getColumnFamilies(), admin.getDescriptor(name).getColumnFamilies());
  }

  @Test
  public void regionsCountTheRowsThatAreReadAndWritten() throws Exception {
    Table table = create();
    fill(table, numbered(7));
    assertEquals(7, keys(table, new Scan()).size());
    row(table, "00001");
    ServerName server = connection.getRegionLocator(name).getRegionLocation(R).getServerName();
    RegionMetrics metrics = admin.getRegionMetrics(server, name).get(0);
    assertEquals(List.of(8L, 7L), List.of(metrics.getReadRequestCount(), metrics.getWriteRequestCount()));
  }

  @Test
  public void aTablesLife() throws Exception {
    assertFalse(admin.tableExists(name));
    assertThrows(TableNotFoundException.class, () -> admin.getDescriptor(name));
    Table table = create("m");
    assertThrows(TableExistsException.class, this::create);
    assertTrue(admin.isTableEnabled(name) && admin.isTableAvailable(name));
    assertArrayEquals(new TableName[] {name}, admin.listTableNames(Pattern.compile(name + ".*")));
    assertThrows(TableNotDisabledException.class, () -> admin.enableTable(name));
    assertThrows(TableNotDisabledException.class, () -> admin.deleteTable(name));
    table.put(put("r", "q", "v"));

    admin.disableTable(name);
    assertTrue(admin.isTableDisabled(name));
    assertThrows(TableNotEnabledException.class, () -> admin.disableTable(name));
    admin.enableTable(name);
    assertEquals("f:q=v", row(table, "r"));

    for (boolean keepsSplits : new boolean[] {true, false}) {
      admin.disableTable(name);
      admin.truncateTable(name, keepsSplits);
      assertEquals("", row(table, "r"));
      assertEquals(keepsSplits ? List.of("", "m") : List.of(""), starts());
    }
    admin.disableTable(name);
    admin.deleteTable(name);
    assertThrows(TableNotFoundException.class, () -> admin.deleteTable(name));
  }

  @Test
  public void schemas() throws Exception {
    var tuned = family(Q).setTimeToLive(3600).setCompressionType(Compression.Algorithm.GZ).setValue("mine", "1");
    admin.createTable(schema(name).setColumnFamily(tuned.build()).setValue("owner", "me").build());
    TableDescriptor made = admin.getDescriptor(name);
    ColumnFamilyDescriptor q = made.getColumnFamily(Q);
    assertEquals("me", made.getValue("owner"));
    assertEquals(3600, q.getTimeToLive());
    assertEquals(Compression.Algorithm.GZ, q.getCompressionType());
    assertArrayEquals(b("1"), q.getValue(b("mine")));

    Table table = connection.getTable(name);
    table.put(put("r", "q", "stays").addColumn(G, Q, b("goes")));
    admin.addColumnFamily(name, family(R).build());
    assertThrows(InvalidFamilyOperationException.class, () -> admin.addColumnFamily(name, family(R).build()));
    admin.modifyColumnFamily(name, family(R).setMaxVersions(7).build());
    admin.deleteColumnFamily(name, G);
    assertThrows(InvalidFamilyOperationException.class, () -> admin.deleteColumnFamily(name, G));
    var changed = TableDescriptorBuilder.newBuilder(admin.getDescriptor(name)).removeColumnFamily(Q);
    admin.modifyTable(changed.setDurability(Durability.ASYNC_WAL).build());

    TableDescriptor last = table.getDescriptor();
    assertEquals(List.of("f", "r"), last.getColumnFamilyNames().stream().map(Bytes::toString).toList());
    assertEquals(7, last.getColumnFamily(R).getMaxVersions());
    assertEquals(Durability.ASYNC_WAL, last.getDurability());
    assertEquals("f:q=stays", row(table, "r"));
  }

  @Test
  public void namespaces() throws Exception {
    String space = name.getNameAsString();
    TableName inside = TableName.valueOf(space, "t");
    assertThrows(NamespaceNotFoundException.class, () -> admin.createTable(schema(inside).build()));
    NamespaceDescriptor described = NamespaceDescriptor.create(space).addConfiguration("a", "1").build();
    admin.createNamespace(described);
    assertThrows(NamespaceExistException.class, () -> admin.createNamespace(described));
    admin.modifyNamespace(NamespaceDescriptor.create(space).addConfiguration("b", "2").build());
    assertEquals(Map.of("b", "2"), admin.getNamespaceDescriptor(space).getConfiguration());
    assertTrue(List.of(admin.listNamespaces()).containsAll(List.of("default", "hbase", space)));

    admin.createTable(schema(inside).build());
    connection.getTable(inside).put(put("r", "q", "v"));
    assertEquals("f:q=v", row(connection.getTable(inside), "r"));
    assertArrayEquals(new TableName[] {inside}, admin.listTableNamesByNamespace(space));
    assertEquals(inside, admin.listTableDescriptorsByNamespace(b(space)).get(0).getTableName());
    assertThrows(DoNotRetryIOException.class, () -> admin.deleteNamespace(space));
    admin.disableTable(inside);
    admin.deleteTable(inside);
    admin.deleteNamespace(space);
    assertThrows(NamespaceNotFoundException.class, () -> admin.getNamespaceDescriptor(space));
  }

  @Test
  public void splitMoveAndMerge() throws Exception {
    Table table = create("00100", "00200");
    fill(table, numbered(300));
    List<RegionInfo> regions = admin.getRegions(name);
    admin.mergeRegionsAsync(new byte[][] {regions.get(0).getRegionName(), regions.get(1).getEncodedNameAsBytes()}, false).get();
    admin.splitRegionAsync(regions.get(2).getRegionName(), b("00250")).get();
    assertEquals(List.of("", "00200", "00250"), starts());

    RegionLocator locator = connection.getRegionLocator(name);
    HRegionLocation before = locator.getRegionLocation(R, true);
    ServerName other = admin.getRegionServers().stream()
        .filter(it -> !it.getAddress().equals(before.getServerName().getAddress())).findAny().get();
    boolean wasBalancing = admin.balancerSwitch(false, true);
    admin.move(before.getRegion().getEncodedNameAsBytes(), other);
    assertEquals(other, locator.getRegionLocation(R, true).getServerName());
    assertTrue(admin.getRegions(other).contains(before.getRegion()));
    assertFalse(admin.balancerSwitch(wasBalancing, true));
    assertEquals(numbered(300), keys(table, new Scan()));
  }

  @Test
  public void flushAndCompact() throws Exception {
    Table table = create();
    for (String row : List.of("a", "b")) {
      table.put(put(row, "q", row));
      admin.flush(name);
    }
    RegionLocator locator = connection.getRegionLocator(name);
    Callable<Integer> files = () -> {
      ServerName server = locator.getRegionLocation(R, true).getServerName();
      return admin.getRegionMetrics(server, name).get(0).getStoreFileCount();
    };
    assertEquals(2, (int) files.call());
    admin.majorCompact(name);
    eventually("one file is left", () -> files.call() == 1);
    eventually("it has ended", () -> admin.getCompactionState(name) == CompactionState.NONE);
    assertEquals(List.of("a", "b"), keys(table, new Scan()));
  }

  @Test
  public void snapshots() throws Exception {
    Table table = create("m");
    String snapshot = name + "_then";
    table.put(put("a", "q", "then"));
    admin.snapshot(snapshot, name);
    assertThrows(SnapshotExistsException.class, () -> admin.snapshot(snapshot, name));
    assertEquals(name, admin.listSnapshots(Pattern.compile(snapshot)).get(0).getTableName());
    table.put(put("z", "q", "later"));

    TableName clone = TableName.valueOf(name + "_clone");
    admin.cloneSnapshot(snapshot, clone);
    assertEquals(List.of("a"), keys(connection.getTable(clone), new Scan()));
    assertThrows(TableNotDisabledException.class, () -> admin.restoreSnapshot(snapshot));
    admin.disableTable(name);
    admin.restoreSnapshot(snapshot);
    admin.enableTable(name);
    assertEquals(List.of("a"), keys(table, new Scan()));
    admin.deleteSnapshot(snapshot);
    assertThrows(SnapshotDoesNotExistException.class, () -> admin.deleteSnapshot(snapshot));
  }

  @Test
  public void clusterStatus() throws Exception {
    create();
    RegionInfo region = admin.getRegions(name).get(0);
    eventually("a server reports the region", () -> admin.getClusterMetrics().getLiveServerMetrics().values().stream()
        .anyMatch(server -> server.getRegionMetrics().containsKey(region.getRegionName())));
    ClusterMetrics status = admin.getClusterMetrics();
    assertEquals(connection.getClusterId(), status.getClusterId());
    assertEquals(new HashSet<>(admin.getRegionServers()), status.getLiveServerMetrics().keySet());
    assertTrue(status.getHBaseVersion(), status.getHBaseVersion().startsWith("2.6."));
    assertNotNull(status.getMasterName());
  }
}
