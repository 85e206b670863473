package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.zip.CRC32;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.ContentSummary;
import org.apache.hadoop.fs.FileChecksum;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.QuotaUsage;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.AclStatus;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;

/** Results as text to compare. Left out are ids, hosts, and the value of a wall-clock time. */
final class Describe {
  /** Times that the test sets lie before this one, in 2001, and so are told from the clock's. */
  static final long LATEST_SET_TIME = 1_000_000_000_000L;

  static String status(FileStatus status) {
    return "%s %s %s:%s %s%s length=%d replication=%d block=%d children=%d mtime=%s atime=%s"
        .formatted(
            status.getPath().toUri().getPath(),
            status.isDirectory() ? "directory" : "file",
            status.getOwner(),
            status.getGroup(),
            status.getPermission(),
            status.hasAcl() ? "+" : "",
            status.getLen(),
            status.getReplication(),
            status.getBlockSize(),
            ((HdfsFileStatus) status).getChildrenNum(),
            time(status.getModificationTime()),
            time(status.getAccessTime()));
  }

  static List<String> listing(FileStatus[] entries) {
    return inOrder(Arrays.stream(entries).map(Describe::status).toList());
  }

  static List<String> located(RemoteIterator<LocatedFileStatus> entries) throws IOException {
    List<String> listing = new ArrayList<>();
    while (entries.hasNext()) {
      LocatedFileStatus entry = entries.next();
      listing.add(status(entry) + (entry.isFile() ? " " + blocks(entry.getBlockLocations()) : ""));
    }
    return inOrder(listing);
  }

  /** HDFS orders names by signed bytes, so order is compared only where all of them are ASCII. */
  private static List<String> inOrder(List<String> listing) {
    boolean ascii = listing.stream().allMatch(entry -> entry.matches(".*/[\\p{ASCII}&&[^/]]*"));
    return ascii ? listing : listing.stream().sorted().toList();
  }

  private static String time(long millis) {
    return millis > LATEST_SET_TIME ? "clock" : Long.toString(millis);
  }

  static String bytes(byte[] bytes) {
    CRC32 crc = new CRC32();
    crc.update(bytes);
    return "%d bytes, CRC %08x".formatted(bytes.length, crc.getValue());
  }

  static String contents(DistributedFileSystem fs, Path file) throws IOException {
    try (var in = (HdfsDataInputStream) fs.open(file)) {
      return "visible=" + in.getVisibleLength() + " " + bytes(in.readAllBytes());
    }
  }

  static List<String> blocks(BlockLocation[] blocks) {
    List<String> ranges = new ArrayList<>();
    for (BlockLocation block : blocks) {
      ranges.add(block.getOffset() + "+" + block.getLength());
    }
    return ranges;
  }

  static String checksum(FileChecksum checksum) {
    return checksum == null
        ? "none"
        : checksum.getAlgorithmName() + " " + HexFormat.of().formatHex(checksum.getBytes());
  }

  static String usage(QuotaUsage usage) {
    return "names=%d/%d space=%d/%d"
        .formatted(
            usage.getFileAndDirectoryCount(),
            usage.getQuota(),
            usage.getSpaceConsumed(),
            usage.getSpaceQuota());
  }

  static String summary(ContentSummary summary) {
    return "files=%d directories=%d length=%d %s"
        .formatted(
            summary.getFileCount(), summary.getDirectoryCount(), summary.getLength(),
            usage(summary));
  }

  static String acl(AclStatus acl) {
    return acl + " permission: " + acl.getPermission();
  }

  static SortedMap<String, String> xattrs(Map<String, byte[]> xattrs) {
    SortedMap<String, String> text = new TreeMap<>();
    xattrs.forEach(
        (name, value) -> text.put(name, value == null ? null : HexFormat.of().formatHex(value)));
    return text;
  }

  /** All that can be learnt about one path, by aspect. */
  static Map<String, Outcome> everything(Side side, Path path) {
    DistributedFileSystem fs = side.admin();
    Map<String, Outcome> aspects = new LinkedHashMap<>();
    Outcome status = Outcome.of(() -> status(fs.getFileStatus(path)));
    aspects.put("status", status);
    if (status.threw()) {
      return aspects;
    }
    aspects.put("acl", Outcome.of(() -> acl(fs.getAclStatus(path))));
    aspects.put("xattrs", Outcome.of(() -> xattrs(fs.getXAttrs(path))));
    aspects.put("summary", Outcome.of(() -> summary(fs.getContentSummary(path))));
    if (Outcome.of(() -> fs.getFileStatus(path).isFile()).succeeded()) {
      var composite = side.compositeTwinOf(fs);
      aspects.put("closed", Outcome.of(() -> fs.isFileClosed(path)));
      aspects.put("contents", Outcome.of(() -> contents(fs, path)));
      aspects.put("blocks", Outcome.of(() -> blocks(fs.getFileBlockLocations(path, 0, 1 << 30))));
      aspects.put("md5", Outcome.of(() -> checksum(fs.getFileChecksum(path))));
      aspects.put("crc", Outcome.of(() -> checksum(composite.getFileChecksum(path))));
    } else {
      aspects.put("usage", Outcome.of(() -> usage(fs.getQuotaUsage(path))));
    }
    return aspects;
  }
}
