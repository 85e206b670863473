package differential;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;
import org.apache.hadoop.hdfs.protocol.SnapshotDiffReport.DiffReportEntry;
import org.apache.hadoop.hdfs.protocol.SnapshotDiffReport.DiffType;
import org.apache.hadoop.hdfs.protocol.SnapshotStatus;

/** A diff of two snapshots as text to compare. */
final class Diffs {
  /**
   * Of the paths that are alike in substance, HDFS calls some modified because an attribute was set
   * again, and Basalt those whose times differ. Only those are left out.
   */
  static List<String> describe(
      DistributedFileSystem fs, boolean isHdfs, Path root, String from, String to)
      throws IOException {
    List<DiffReportEntry> entries = fs.getSnapshotDiffReport(root, from, to).getDiffList();
    boolean isForward = idOf(fs, root, from) < idOf(fs, root, to);
    Path earlier = pathOf(root, isForward ? from : to);
    Map<Long, FileStatus> later = new TreeMap<>();
    index(fs, fs.getFileStatus(pathOf(root, isForward ? to : from)), later);

    List<String> lines = new ArrayList<>();
    for (DiffReportEntry entry : entries) {
      if (entry.getType() == DiffType.MODIFY) {
        String path = new String(entry.getSourcePath(), StandardCharsets.UTF_8);
        FileStatus before = fs.getFileStatus(path.isEmpty() ? earlier : new Path(earlier, path));
        FileStatus after = later.get(idOf(before));
        boolean timesDiffer =
            before.getModificationTime() != after.getModificationTime()
                || before.getAccessTime() != after.getAccessTime();
        if ((isHdfs || timesDiffer) && substance(fs, before).equals(substance(fs, after))) {
          continue;
        }
      }
      lines.add(entry.toString());
    }
    // HDFS orders names by signed bytes.
    return lines.stream().sorted().toList();
  }

  private static Path pathOf(Path root, String snapshot) {
    return snapshot.isEmpty() ? root : new Path(root, ".snapshot/" + snapshot);
  }

  private static long idOf(DistributedFileSystem fs, Path root, String snapshot) throws IOException {
    for (SnapshotStatus status : fs.getSnapshotListing(root)) {
      if (status.getFullPath().getName().equals(snapshot)) {
        return status.getSnapshotID();
      }
    }
    return Long.MAX_VALUE;
  }

  private static long idOf(FileStatus status) {
    return ((HdfsFileStatus) status).getFileId();
  }

  private static void index(DistributedFileSystem fs, FileStatus top, Map<Long, FileStatus> byId)
      throws IOException {
    byId.put(idOf(top), top);
    if (top.isDirectory()) {
      for (FileStatus entry : fs.listStatus(top.getPath())) {
        index(fs, entry, byId);
      }
    }
  }

  private static List<Object> substance(DistributedFileSystem fs, FileStatus status)
      throws IOException {
    Path path = status.getPath();
    Map<String, Long> entries = new TreeMap<>();
    if (status.isDirectory()) {
      for (FileStatus entry : fs.listStatus(path)) {
        entries.put(entry.getPath().getName(), idOf(entry));
      }
    }
    return List.of(
        status.getLen(),
        status.getReplication(),
        Describe.acl(fs.getAclStatus(path)),
        Describe.xattrs(fs.getXAttrs(path)),
        entries);
  }
}
