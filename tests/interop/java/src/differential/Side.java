package differential;

import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DFSOutputStream;
import org.apache.hadoop.hdfs.DFSTestUtil;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** One of the two clusters: each user's client, and the files that are being written. */
final class Side {
  static final String SUPERUSER = System.getProperty("user.name");

  /** Name nodes take groups from their machine. Two of these have one on Linux; one has none. */
  static final List<String> USERS = List.of("daemon", "bin", "alice", SUPERUSER);

  private static final Duration PATIENCE = Duration.ofSeconds(30);

  record Writer(String user, FSDataOutputStream stream) {
    DFSOutputStream inner() {
      return (DFSOutputStream) stream.getWrappedStream();
    }

    /** Follows the file through renames. */
    Path path() {
      return new Path("/.reserved/.inodes/" + inner().getFileId());
    }
  }

  /** By a number that is the same on both sides. */
  final SortedMap<Integer, Writer> writers = new TreeMap<>();

  private final Map<String, DistributedFileSystem> clients = new HashMap<>();
  private final Map<FileSystem, FileSystem> compositeTwins = new HashMap<>();

  Side(URI uri, Configuration conf) throws Exception {
    // Whether a checksum is MD5 or composite is a setting of the client.
    Configuration composite = new Configuration(conf);
    composite.set("dfs.checksum.combine.mode", "COMPOSITE_CRC");
    for (String user : USERS) {
      clients.put(user, (DistributedFileSystem) FileSystem.newInstance(uri, conf, user));
      compositeTwins.put(as(user), FileSystem.newInstance(uri, composite, user));
    }
  }

  DistributedFileSystem as(String user) {
    return clients.get(user);
  }

  FileSystem compositeTwinOf(FileSystem client) {
    return compositeTwins.get(client);
  }

  DistributedFileSystem admin() {
    return as(SUPERUSER);
  }

  void awaitClosed(Path file) throws IOException, InterruptedException {
    Instant deadline = Instant.now().plus(PATIENCE);
    while (!admin().isFileClosed(file)) {
      if (Instant.now().isAfter(deadline)) {
        throw new IllegalStateException(file + " is still open after " + PATIENCE);
      }
      Thread.sleep(5);
    }
  }

  /** Drops a writer as a crash would, and has its file closed if it is still there. */
  void abandon(int id) throws IOException, InterruptedException {
    Writer writer = writers.remove(id);
    try {
      DFSTestUtil.abortStream(writer.inner());
    } catch (IOException alreadyBroken) {
      // The failure that broke it has been compared.
    }
    if (admin().exists(writer.path()) && !admin().recoverLease(writer.path())) {
      awaitClosed(writer.path());
    }
  }

  /** What a writer meets after losing its file depends on how soon the replicas go. */
  void abandonDispossessed() throws IOException, InterruptedException {
    for (int id : List.copyOf(writers.keySet())) {
      Path file = writers.get(id).path();
      if (!admin().exists(file) || admin().isFileClosed(file)) {
        abandon(id);
      }
    }
  }

  void abandonAll() throws IOException, InterruptedException {
    while (!writers.isEmpty()) {
      abandon(writers.firstKey());
    }
  }
}
