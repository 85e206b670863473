import java.util.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;

/** What HBase's tests ask of their own cluster, done through `Admin` on one that is already running. */
public final class RunningCluster {
  private static final long PATIENCE_MS = 60_000;
  private static final long POLL_MS = 20;

  /** Leaves the cluster as a new one would be. */
  public static void empty() throws Exception {
    try (Connection connection = ConnectionFactory.createConnection()) {
      Admin admin = connection.getAdmin();
      admin.deleteSnapshots(java.util.regex.Pattern.compile(".*"));
      for (TableName table : admin.listTableNamesByState(true)) {
        admin.disableTable(table);
      }
      for (TableName table : admin.listTableNames()) {
        admin.deleteTable(table);
      }
      for (String namespace : admin.listNamespaces()) {
        if (!NamespaceDescriptor.RESERVED_NAMESPACES.contains(namespace)) {
          admin.deleteNamespace(namespace);
        }
      }
      admin.balancerSwitch(true, true);
      admin.splitSwitch(true, true);
      admin.mergeSwitch(true, true);
      admin.snapshotCleanupSwitch(true, true);
      for (ServerName server : admin.listDecommissionedRegionServers()) {
        admin.recommissionRegionServer(server, List.of());
      }
    }
  }

  public static void awaitRegions(HBaseTestingUtility utility) throws Exception {
    var counts = EnumSet.of(ClusterMetrics.Option.TABLE_TO_REGIONS_COUNT);
    utility.waitFor(PATIENCE_MS, POLL_MS, () -> utility.getAdmin().getClusterMetrics(counts)
        .getTableRegionStatesCount().values().stream().allMatch(it -> it.getRegionsInTransition() == 0));
  }

  public static void flush(HBaseTestingUtility utility, Object[] arguments) throws Exception {
    for (TableName table : tables(utility, arguments)) {
      utility.getAdmin().flush(table);
    }
  }

  /** The last argument says whether the compaction is major. */
  public static void compact(HBaseTestingUtility utility, Object[] arguments) throws Exception {
    Admin admin = utility.getAdmin();
    for (TableName table : tables(utility, arguments)) {
      if ((Boolean) arguments[arguments.length - 1]) {
        admin.majorCompact(table);
      } else {
        admin.compact(table);
      }
      utility.waitFor(PATIENCE_MS, POLL_MS, () -> admin.getCompactionState(table) == CompactionState.NONE);
    }
  }

  /** The table that is the first argument, or else all that are enabled. */
  private static List<TableName> tables(HBaseTestingUtility utility, Object[] arguments) throws Exception {
    return arguments.length > 0 && arguments[0] instanceof TableName table
        ? List.of(table)
        : utility.getAdmin().listTableNamesByState(true);
  }
}
