package differential;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.protocol.SnapshotStatus;
import org.apache.hadoop.hdfs.protocol.SnapshottableDirectoryStatus;

/** Draws the calls that take, list, compare and delete the snapshots of one directory. */
final class SnapshotOperations {
  private static final List<String> NAMES = List.of("s1", "s2", "s 3", "s4");

  private final Choices choose;
  private final Side hdfs;
  private final Path root;

  SnapshotOperations(Choices choose, Side hdfs, Path root) {
    this.hdfs = hdfs;
    this.choose = choose;
    this.root = root;
  }

  Operation next() {
    String name = choose.oneOf(NAMES);
    String other = choose.oneOf(NAMES);
    Path path = choose.percent(85) ? root : choose.anyPath();
    String from = choose.percent(10) ? "" : name;
    String to = choose.percent(30) ? "" : other;
    Operation.Call diff = (side, fs) -> Diffs.describe(fs, side == hdfs, root, from, to);
    return switch (choose.random.nextInt(20)) {
      case 0, 1, 2, 3, 4 ->
          call("createSnapshot", path, (side, fs) -> fs.createSnapshot(path, name).toUri().getPath(), name);
      case 5, 6 -> call("deleteSnapshot", path, (side, fs) -> delete(fs, path, name), name);
      case 7 -> call("renameSnapshot", path, (side, fs) -> rename(fs, path, name, other), name, other);
      case 8 -> call("getSnapshotListing", path, (side, fs) -> snapshots(fs, path)).asReading();
      case 9 -> call("getSnapshottableDirs", root, (side, fs) -> roots(fs)).asReading();
      case 10 -> call("disallow and allow", root, (side, fs) -> disallowAndAllow(fs)).as(Side.SUPERUSER);
      case 11 -> call("list .snapshot", root, (side, fs) -> names(fs)).asReading();
      default ->
          call("getSnapshotDiffReport", root, diff, from, to).as(Side.SUPERUSER).asReading();
    };
  }

  private Operation call(String name, Path path, Operation.Call call, String... more) {
    String user = choose.percent(70) ? choose.oneOf("alice", Side.SUPERUSER) : choose.user();
    // Of a file that is another user's, either side may report either fault first.
    return new Operation(name, path.equals(root) ? user : Side.SUPERUSER, List.of(path, List.of(more)), call);
  }

  static String delete(DistributedFileSystem fs, Path path, String name) throws IOException {
    fs.deleteSnapshot(path, name);
    return "done";
  }

  private static String rename(DistributedFileSystem fs, Path path, String from, String to)
      throws IOException {
    fs.renameSnapshot(path, from, to);
    return "done";
  }

  private boolean disallowAndAllow(DistributedFileSystem fs) throws IOException {
    fs.disallowSnapshot(root);
    boolean wasDisallowed = !fs.getFileStatus(root).isSnapshotEnabled();
    fs.allowSnapshot(root);
    return wasDisallowed && fs.getFileStatus(root).isSnapshotEnabled();
  }

  private List<String> names(DistributedFileSystem fs) throws IOException {
    FileStatus[] entries = fs.listStatus(new Path(root, ".snapshot"));
    // HDFS counts the children of the live directory here.
    return Describe.listing(entries).stream().map(it -> it.replaceAll(" children=\\d+", "")).toList();
  }

  private static List<String> snapshots(DistributedFileSystem fs, Path path) throws IOException {
    return Arrays.stream(fs.getSnapshotListing(path)).map(SnapshotOperations::describe).toList();
  }

  private static List<String> roots(DistributedFileSystem fs) throws IOException {
    SnapshottableDirectoryStatus[] roots = fs.getSnapshottableDirListing();
    return roots == null ? List.of() : Arrays.stream(roots).map(SnapshotOperations::describe).toList();
  }

  private static String describe(SnapshotStatus snapshot) {
    var status = snapshot.getDirStatus();
    return "%s %s %s deleted=%b"
        .formatted(snapshot.getFullPath(), status.getOwner(), status.getPermission(), snapshot.isDeleted());
  }

  private static String describe(SnapshottableDirectoryStatus root) {
    var status = root.getDirStatus();
    return "%s %s children=%d snapshots=%d/%d"
        .formatted(
            root.getFullPath(),
            status.getOwner(),
            status.getChildrenNum(),
            root.getSnapshotNumber(),
            root.getSnapshotQuota());
  }
}
