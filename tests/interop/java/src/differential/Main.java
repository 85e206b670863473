package differential;

import java.net.URI;
import org.apache.hadoop.conf.Configuration;

/** HDFS_URI BASALT_URI SEED FIRST_ROUND ROUNDS KEEP_GOING. Exits with 1 if the two differ. */
public final class Main {
  public static void main(String[] args) throws Exception {
    Configuration forHdfs = new Configuration();
    // On one data node, HDFS cannot otherwise append to a file that asks for three replicas.
    forHdfs.set("dfs.client.block.write.replace-datanode-on-failure.policy", "NEVER");
    // HDFS often answers the first `complete` with false, and the usual pause is 400 ms.
    forHdfs.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 2);
    forHdfs.setInt("dfs.client.block.write.locateFollowingBlock.retries", 14);
    Side hdfs = new Side(URI.create(args[0]), forHdfs);
    Side basalt = new Side(URI.create(args[1]), new Configuration());
    long seed = Long.parseLong(args[2]);
    int first = Integer.parseInt(args[3]);
    int end = first + Integer.parseInt(args[4]);
    boolean keepGoing = Boolean.parseBoolean(args[5]);

    Report report = new Report();
    int snapshotsEnd = Math.min(end, SnapshotRound.ROUNDS);
    for (int round = first; round < snapshotsEnd && (keepGoing || report.clean()); round++) {
      new SnapshotRound(seed, round, hdfs, basalt, report).run(keepGoing);
    }
    for (int round = first; round < end && (keepGoing || report.clean()); round++) {
      new Round(seed, round, hdfs, basalt, report).run(keepGoing);
    }
    report.printTotals();
    System.exit(report.clean() ? 0 : 1);
  }
}
