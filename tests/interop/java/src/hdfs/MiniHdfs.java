package hdfs;

import java.io.File;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Real HDFS on 127.0.0.1: DIRECTORY DATA_NODES. Prints its two ports, and ends with its input. */
public final class MiniHdfs {
  public static void main(String[] args) throws Exception {
    // Otherwise WebHDFS fails to start, since its JAXB defines classes in a way that Java 17 forbids.
    System.setProperty("com.sun.xml.bind.v2.bytecode.ClassTailor.noOptimize", "true");
    Configuration conf = new HdfsConfiguration();
    conf.setBoolean("dfs.namenode.acls.enabled", true);
    // Basalt's smallest block.
    conf.setLong("dfs.namenode.fs-limits.min-block-size", 512);
    // As on Basalt, an access time can be set, and reading does not change it.
    conf.setLong("dfs.namenode.accesstime.precision", Long.MAX_VALUE / 2);
    conf.setLong("dfs.heartbeat.interval", 1);
    // For WebHDFS the data node is the writer, and by default it would wait 400 ms to close a file.
    conf.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 5);
    conf.setInt("dfs.client.block.write.locateFollowingBlock.retries", 12);
    conf.setBoolean("dfs.namenode.redundancy.considerLoad", false);
    conf.setLong("dfs.block.scanner.volume.bytes.per.second", 0);

    // The recovery of a block starts at a heartbeat. The name node takes only whole seconds.
    Configuration quickHeartbeats = new Configuration(false);
    quickHeartbeats.set("dfs.heartbeat.interval", "50ms");
    Configuration[] dataNodes = new Configuration[Integer.parseInt(args[1])];
    Arrays.fill(dataNodes, quickHeartbeats);

    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(conf, new File(args[0]))
            .numDataNodes(dataNodes.length)
            .storagesPerDatanode(1)
            .dataNodeConfOverlays(dataNodes)
            .build();
    cluster.waitActive();
    int httpPort = cluster.getNameNode().getHttpAddress().getPort();
    System.out.println(Arrays.asList(cluster.getNameNodePort(), httpPort));
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
