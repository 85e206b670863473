package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.function.Predicate;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.QuotaUsage;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;

/** Random arguments. Most suit the tree that HDFS now has, and some do not. */
final class Choices {
  static final int BLOCK = 4096;

  private static final List<String> NAMES =
      List.of("a", "b", "c", "d e", "100%", "%41", "x+y", ".dot", "é", "日本", "k=v&w?#");
  private static final List<String> GROUPS = List.of("daemon", "bin", "staff", "supergroup");
  private static final int DEEPEST = 4;
  private static final int LONGEST_NAME = 255;

  final Random random;
  private final Path root;
  private final Side hdfs;
  private final List<FileStatus> tree = new ArrayList<>();

  Choices(long seed, Path root, Side hdfs) {
    this.random = new Random(seed);
    this.root = root;
    this.hdfs = hdfs;
  }

  /** Reads the tree again. */
  void look() throws IOException {
    tree.clear();
    tree.addAll(List.of(hdfs.admin().listStatus(root)));
    for (int next = 0; next < tree.size(); next++) {
      if (tree.get(next).isDirectory()) {
        tree.addAll(List.of(hdfs.admin().listStatus(tree.get(next).getPath())));
      }
    }
  }

  boolean percent(int share) {
    return random.nextInt(100) < share;
  }

  @SafeVarargs
  final <T> T oneOf(T... options) {
    return options[random.nextInt(options.length)];
  }

  <T> T oneOf(List<T> options) {
    return options.get(random.nextInt(options.size()));
  }

  Path file() {
    return percent(88) ? among(FileStatus::isFile) : anyPath();
  }

  Path directory() {
    return percent(88) ? among(FileStatus::isDirectory) : anyPath();
  }

  Path anyPath() {
    return percent(85) ? among(status -> true) : newPath();
  }

  Path openFile() {
    var open = hdfs.writers.values().stream().map(writer -> writer.inner().getFileId()).toList();
    return among(status -> open.contains(((HdfsFileStatus) status).getFileId()));
  }

  /** Favours a few names, so that an attribute is met again. */
  Path xattrPath() {
    return percent(70) ? among(status -> status.getPath().getName().matches("[ab]")) : anyPath();
  }

  /** Up to `count` other files in the directory of `file`. */
  List<Path> siblings(Path file, int count) {
    List<Path> siblings = new ArrayList<>();
    for (FileStatus status : tree) {
      Path path = pathOf(status);
      if (status.isFile() && path.getParent().equals(file.getParent()) && !path.equals(file)) {
        siblings.add(path);
      }
    }
    Collections.shuffle(siblings, random);
    return siblings.subList(0, Math.min(count, siblings.size()));
  }

  /** Usually a free name in a directory. It may be taken, under a file, or lack its parent. */
  Path newPath() {
    List<Path> parents = new ArrayList<>(List.of(root));
    boolean underAnything = percent(8);
    for (FileStatus status : tree) {
      boolean shallow = status.getPath().depth() < root.depth() + DEEPEST;
      if (shallow && (underAnything || status.isDirectory())) {
        parents.add(pathOf(status));
      }
    }
    Path path = new Path(oneOf(parents), name());
    return percent(12) ? new Path(path, name()) : path;
  }

  /**
   * A path to create. Where a limit stops HDFS halfway, it leaves the parents that it has made, or
   * has already deleted the file to overwrite. Basalt changes nothing, so that case is not drawn.
   */
  Path pathToCreate(int percentNew) throws IOException {
    while (true) {
      Path path = percent(percentNew) ? newPath() : file();
      int missing = 0;
      long room = Long.MAX_VALUE;
      for (Path at = path; !at.equals(root); at = at.getParent()) {
        FileStatus status = statusOf(at);
        if (status == null) {
          missing++;
        } else if (status.isDirectory()) {
          QuotaUsage usage = hdfs.admin().getQuotaUsage(at);
          if (usage.getQuota() >= 0) {
            room = Math.min(room, usage.getQuota() - usage.getFileAndDirectoryCount());
          }
        }
      }
      boolean tooLong = path.toString().contains("n".repeat(LONGEST_NAME + 1));
      boolean someFit = room > 0 && room < missing;
      boolean halfway = missing == 0 ? room < 0 : missing > 1 && (tooLong || someFit);
      if (!halfway) {
        return path;
      }
    }
  }

  private String name() {
    return percent(1) ? "n".repeat(LONGEST_NAME + oneOf(0, 1)) : oneOf(NAMES);
  }

  private Path among(Predicate<FileStatus> wanted) {
    List<FileStatus> found = tree.stream().filter(wanted).toList();
    return found.isEmpty() ? newPath() : pathOf(oneOf(found));
  }

  static Path pathOf(FileStatus status) {
    return Path.getPathWithoutSchemeAndAuthority(status.getPath());
  }

  /** Often the owner of the path, or of its nearest ancestor that exists. */
  String userFor(Path path) {
    if (percent(50)) {
      for (Path at = path; at != null; at = at.getParent()) {
        FileStatus status = statusOf(at);
        if (status != null) {
          return status.getOwner();
        }
      }
    }
    return user();
  }

  private FileStatus statusOf(Path path) {
    return tree.stream().filter(status -> pathOf(status).equals(path)).findAny().orElse(null);
  }

  String user() {
    return oneOf(Side.USERS);
  }

  String group() {
    return oneOf(GROUPS);
  }

  /** Within the file, at one of its edges, or just outside it. */
  long offsetIn(Path file) {
    FileStatus status = statusOf(file);
    long length = status == null ? 0 : status.getLen();
    long inside = random.nextLong(length + 1);
    return oneOf(inside, inside, inside, inside / BLOCK * BLOCK, 0L, length, length + 1);
  }

  /** Sizes cluster at the edges of chunks and blocks. */
  byte[] data() {
    int edge = oneOf(512, BLOCK, BLOCK, 2 * BLOCK) + oneOf(-1, 0, 0, 1);
    byte[] data = new byte[oneOf(0, edge, edge, random.nextInt(700), random.nextInt(3 * BLOCK))];
    random.nextBytes(data);
    return data;
  }

  FsPermission mode() {
    int usual = oneOf(0777, 0777, 01777, 01777, 0775, 0770, 0755, 0750, 0700, 0666, 0644);
    return new FsPermission((short) (percent(80) ? usual : random.nextInt(02000)));
  }

  FsAction access() {
    return oneOf(FsAction.values());
  }

  /**
   * Names an entry twice only where HDFS refuses that, as Basalt always does; elsewhere HDFS picks
   * one. `whole` adds the three entries that an ACL cannot be without.
   */
  List<AclEntry> acl(boolean withAccess, boolean whole) {
    List<AclEntry> entries = new ArrayList<>();
    if (whole) {
      entries.addAll(AclEntry.parseAclSpec("user::rwx,group::r-x,other::" + access().SYMBOL, true));
    }
    int defaults = oneOf(0, 0, 50, 100);
    for (int count = 1 + random.nextInt(3); count > 0; count--) {
      String named = percent(50) ? "user:" + user() : "group:" + group();
      String who = percent(70) ? named : oneOf("user:", "group:", "mask:", "mask:", "other:");
      String entry = (percent(defaults) ? "default:" : "") + who;
      String access = withAccess ? ":" + oneOf(FsAction.ALL, access()).SYMBOL : "";
      boolean repeated = entries.stream().anyMatch(e -> e.toString().startsWith(entry + ":"));
      if (!repeated || (whole && !who.equals("mask:"))) {
        entries.add(AclEntry.parseAclEntry(entry + access, withAccess));
      }
    }
    return entries;
  }

  /** Sometimes absent, and rarely too large. */
  byte[] xattrValue() {
    byte[] value = new byte[percent(3) ? 16384 : oneOf(0, 3, 8)];
    random.nextBytes(value);
    return percent(10) ? null : value;
  }

  String xattrName() {
    return percent(85)
        ? oneOf("user.a", "user.a", "user.é b")
        : oneOf("trusted.t", "trusted.t", "system.s", "security.s", "USER.a", "plain");
  }
}
