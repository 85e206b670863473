import java.io.IOException;
import java.net.URI;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.Callable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.VersionInfo;

/**
 * RELEASE DIRECTORY, with site files for the name service `basalt` on the class path. Prints a line
 * for each check: its name, what was expected and what was found, with tabs between. It is compiled
 * against the oldest release.
 */
public final class Matrix {
  private static final int BLOCK = 1 << 20;
  private static final int FIRST_PART = BLOCK + 700;
  private static final byte[] DATA = new byte[2 * BLOCK + 1000];
  /** What HDFS gives for those bytes in such blocks. */
  private static final String CHECKSUM = "MD5-of-2048MD5-of-512CRC32C:fa939f43a031393b9dc3609d31d4c7e7";

  private final Configuration conf = new Configuration();
  private final String scheme;
  private final Path home;
  private final Path file;
  private final FileSystem fs;

  private Matrix(String scheme, String directory) throws IOException {
    this.scheme = scheme;
    home = new Path(scheme + "://basalt" + directory, scheme);
    file = new Path(home, "é 1+1=2");
    fs = home.getFileSystem(conf);
  }

  public static void main(String[] args) throws Exception {
    new Random(1).nextBytes(DATA);
    Matrix rpc = new Matrix("hdfs", args[1]);
    rpc.check("the release", args[0], VersionInfo::getVersion);
    for (Matrix matrix : List.of(rpc, new Matrix("webhdfs", args[1]))) {
      matrix.bytes();
      matrix.attributes();
      matrix.names();
      matrix.failover();
    }
    rpc.openFiles();
    System.exit(0);
  }

  private void bytes() throws Exception {
    try (FSDataOutputStream out = fs.create(file, false, 4096, (short) 3, BLOCK)) {
      out.write(DATA, 0, FIRST_PART);
    }
    check("a create", FIRST_PART, () -> fs.getFileStatus(file).getLen());
    try (FSDataOutputStream out = fs.append(file)) {
      out.write(DATA, FIRST_PART, DATA.length - FIRST_PART);
    }
    check("a read after an append", true, () -> Arrays.equals(DATA, read(fs, file)));
    try (FSDataInputStream in = fs.open(file)) {
      check("a positioned read of two blocks", true, () -> {
        byte[] part = new byte[2000];
        in.readFully(BLOCK - 1000, part);
        return Arrays.equals(part, Arrays.copyOfRange(DATA, BLOCK - 1000, BLOCK + 1000));
      });
      in.seek(DATA.length - 1);
      check("a seek", List.of(DATA[DATA.length - 1] & 0xff, -1), () -> List.of(in.read(), in.read()));
    }
    check("a checksum", CHECKSUM, () -> fs.getFileChecksum(file));
    check("the replicas of each block", "[3, 3, 3]", () -> {
      List<Integer> counts = new ArrayList<>();
      for (BlockLocation block : fs.getFileBlockLocations(file, 0, DATA.length)) {
        counts.add(block.getHosts().length);
      }
      return counts;
    });
    check("a truncate", BLOCK, () -> fs.truncate(file, BLOCK) ? read(fs, file).length : "unfinished");
  }

  private void attributes() throws Exception {
    fs.setPermission(file, new FsPermission((short) 0640));
    fs.setOwner(file, "ann", "staff");
    fs.setTimes(file, 5000, -1);
    fs.setReplication(file, (short) 2);
    check("a status", "[rw-r-----, ann, staff, 5000, 2]", () -> {
      FileStatus it = fs.getFileStatus(file);
      return List.of(it.getPermission(), it.getOwner(), it.getGroup(), it.getModificationTime(), it.getReplication());
    });
    fs.modifyAclEntries(file, AclEntry.parseAclSpec("user:bob:r--", true));
    check("an ACL", "[user:bob:r--, group::r--]", () -> fs.getAclStatus(file).getEntries());
    fs.setXAttr(file, "user.a", new byte[] {0, -1});
    check("an extended attribute", "[0, -1]", () -> Arrays.toString(fs.getXAttr(file, "user.a")));
    check("a summary", 2 * BLOCK, () -> fs.getContentSummary(home).getSpaceConsumed());
    PrivilegedExceptionAction<FileSystem> connect = () -> FileSystem.get(home.toUri(), conf);
    FileSystem asEve = UserGroupInformation.createRemoteUser("eve").doAs(connect);
    check("a denial", "AccessControlException", () -> read(asEve, file));
  }

  private void names() throws Exception {
    Path directory = new Path(home, "d");
    Path empty = new Path(directory, "empty");
    fs.create(empty).close();
    check("a rename into a directory", true, () -> fs.rename(file, directory));
    check("a rename of nothing", false, () -> fs.rename(file, directory));
    List<String> names = List.of("empty", file.getName());
    check("a listing", names, () -> Arrays.stream(fs.listStatus(directory)).map(it -> it.getPath().getName()).sorted().toList());
    check("a listing with locations", 1, () -> {
      int blocks = 0;
      for (RemoteIterator<LocatedFileStatus> files = fs.listFiles(home, true); files.hasNext(); ) {
        blocks += files.next().getBlockLocations().length;
      }
      return blocks;
    });
    check("an absent file", "FileNotFoundException", () -> read(fs, file));
    check("a name that is taken", "FileAlreadyExistsException", () -> {
      fs.create(empty, false).close();
      return "created";
    });
    check("a delete", "[true, false]", () -> List.of(fs.delete(directory, true), fs.exists(empty)));
  }

  /** Nothing listens where the first name node is said to be. */
  private void failover() throws Exception {
    Configuration broken = new Configuration(conf);
    for (String kind : List.of("rpc", "http")) {
      String key = "dfs.namenode." + kind + "-address.basalt.nn1";
      broken.set(key, URI.create("//" + conf.get(key)).getHost() + ":1");
    }
    check("a failover", "[7]", () -> {
      FileSystem other = FileSystem.newInstance(home.toUri(), broken);
      try (FSDataOutputStream out = other.create(file)) {
        out.write(7);
      }
      return Arrays.toString(read(other, file));
    });
  }

  private void openFiles() throws Exception {
    Path log = new Path(home, "log");
    DistributedFileSystem other = (DistributedFileSystem) FileSystem.newInstance(home.toUri(), conf);
    FSDataOutputStream out = fs.create(log);
    out.write(DATA, 0, 700);
    out.hflush();
    check("an hflush", 700, () -> read(other, log).length);
    out.write(DATA, 700, 100);
    out.hsync();
    check("an hsync", true, () -> Arrays.equals(Arrays.copyOf(DATA, 800), read(other, log)));
    check("a lease recovery", 800, () -> {
      other.recoverLease(log);
      while (!other.isFileClosed(log)) {
        Thread.sleep(50);
      }
      return other.getFileStatus(log).getLen();
    });
    check("a rename that overwrites", 800, () -> {
      FileContext.getFileContext(conf).rename(log, file, Options.Rename.OVERWRITE);
      return read(fs, file).length;
    });
    check("the data nodes", 3, () -> other.getDataNodeStats().length);
  }

  private static byte[] read(FileSystem fs, Path path) throws IOException {
    try (FSDataInputStream in = fs.open(path)) {
      return in.readAllBytes();
    }
  }

  private void check(String name, Object expected, Callable<Object> action) {
    Object found;
    try {
      found = action.call();
    } catch (Exception failure) {
      found = failure.getClass().getSimpleName();
      if (!found.equals(expected)) {
        failure.printStackTrace();
      }
    }
    System.out.println(scheme + ": " + name + "\t" + expected + "\t" + found);
  }
}
