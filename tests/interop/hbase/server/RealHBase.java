import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.LocalHBaseCluster;
import org.apache.hadoop.hbase.zookeeper.MiniZooKeeperCluster;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Real HBase on 127.0.0.1: DIRECTORY. Prints ZooKeeper's port, and ends with its input. */
public final class RealHBase {
  private static final String LOOPBACK = "127.0.0.1";

  public static void main(String[] args) throws Exception {
    // Or the second region server would clash with the first.
    DefaultMetricsSystem.setMiniClusterMode(true);
    Configuration conf = HBaseConfiguration.create();
    conf.set("hbase.tmp.dir", args[0]);
    conf.set("hbase.rootdir", new File(args[0], "root").toURI().toString());
    conf.setBoolean("hbase.unsafe.stream.capability.enforce", false);
    conf.set("hbase.wal.provider", "filesystem");
    conf.set("hbase.zookeeper.quorum", LOOPBACK);
    conf.set("hbase.zookeeper.property.clientPortAddress", LOOPBACK);
    conf.set("hbase.master.hostname", LOOPBACK);
    conf.set("hbase.unsafe.regionserver.hostname", LOOPBACK);
    for (String role : new String[] {"master", "regionserver"}) {
      conf.set("hbase." + role + ".ipc.address", LOOPBACK);
      conf.setInt("hbase." + role + ".port", 0);
      conf.setInt("hbase." + role + ".info.port", -1);
    }
    // It takes 2 MiB for each family of each region, and the tests make hundreds.
    conf.setBoolean("hbase.hregion.memstore.mslab.enabled", false);
    // The scanner lease that the tests give Basalt.
    conf.setInt("hbase.client.scanner.timeout.period", 2000);
    conf.setInt("hbase.server.thread.wakefrequency", 500);

    int port = new MiniZooKeeperCluster(conf).startup(new File(args[0], "zookeeper"));
    conf.setInt("hbase.zookeeper.property.clientPort", port);
    new LocalHBaseCluster(conf, 1, 2).startup();
    System.out.println(port);
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
