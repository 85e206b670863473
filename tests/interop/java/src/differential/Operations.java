package differential;

import static org.apache.hadoop.fs.CreateFlag.APPEND;
import static org.apache.hadoop.fs.CreateFlag.CREATE;
import static org.apache.hadoop.fs.CreateFlag.NEW_BLOCK;
import static org.apache.hadoop.fs.CreateFlag.OVERWRITE;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.EnumSet;
import java.util.List;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Options.Rename;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.XAttrSetFlag;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream.SyncFlag;
import org.apache.hadoop.hdfs.protocol.HdfsConstants;

/** Draws operations, each sort by its weight. */
final class Operations {
  private static final int BUFFER = 4096;
  private static final int CHUNK = 512;
  private static final int MOST_WRITERS = 3;

  private interface Change {
    void on(DistributedFileSystem fs) throws Exception;
  }

  private interface Query {
    Object on(DistributedFileSystem fs) throws Exception;
  }

  private interface Opening {
    FSDataOutputStream on(DistributedFileSystem fs) throws Exception;
  }

  /** How a writer's bytes leave it. None stay in the background, where they would race. */
  private enum Ending { HFLUSH, HSYNC, HSYNC_LENGTH, CLOSE }

  private final Choices choose;
  private final Side hdfs;
  private final List<Callable<Operation>> deck = new ArrayList<>();
  private int nextWriter;

  Operations(Choices choose, Side hdfs) {
    this.choose = choose;
    this.hdfs = hdfs;
    add(6, this::mkdirs);
    add(13, this::create);
    add(6, this::append);
    add(6, this::write);
    add(5, () -> read().asReading());
    add(4, this::truncate);
    add(4, this::concat);
    add(4, this::rename);
    add(4, this::rename2);
    add(5, this::delete);
    add(2, this::recoverLease);
    add(2, this::setTimes);
    add(2, this::setReplication);
    add(6, this::chmod);
    add(3, this::chown);
    add(7, this::changeAcl);
    add(5, this::changeXattr);
    add(3, this::setQuota);
    add(3, () -> access().asReading());
    add(17, () -> inspect().asReading());
  }

  private void add(int weight, Callable<Operation> operation) {
    deck.addAll(Collections.nCopies(weight, operation));
  }

  Operation next() throws Exception {
    return choose.oneOf(deck).call();
  }

  private Operation operation(String name, Path path, Operation.Call call, Object... more) {
    List<Object> arguments = new ArrayList<>(List.of(path));
    arguments.addAll(Arrays.asList(more));
    return new Operation(name, choose.userFor(path), arguments, call);
  }

  private Operation query(String name, Path path, Query query, Object... more) {
    return operation(name, path, (side, fs) -> query.on(fs), more);
  }

  private Operation change(String name, Path path, Change change, Object... more) {
    Query done =
        fs -> {
          change.on(fs);
          return "done";
        };
    return query(name, path, done, more);
  }

  private Operation mkdirs() throws IOException {
    Path path = choose.pathToCreate(95);
    FsPermission mode = choose.mode();
    return choose.percent(70)
        ? query("mkdirs", path, fs -> fs.mkdirs(path, mode), mode)
        : query("mkdir", path, fs -> fs.mkdir(path, mode), mode);
  }

  private Operation create() throws IOException {
    Path path = choose.pathToCreate(80);
    FsPermission mode = choose.mode();
    EnumSet<CreateFlag> flags =
        choose.percent(85)
            ? choose.oneOf(EnumSet.of(CREATE), EnumSet.of(CREATE, OVERWRITE))
            : choose.oneOf(EnumSet.of(OVERWRITE), EnumSet.of(CREATE, APPEND));
    short copies = (short) (1 + choose.random.nextInt(3));
    long block = choose.percent(85) ? Choices.BLOCK : 2 * Choices.BLOCK;
    boolean recursive = choose.percent(70);
    Opening opening =
        fs ->
            recursive
                ? fs.create(path, mode, flags, BUFFER, copies, block, null)
                : fs.createNonRecursive(path, mode, flags, BUFFER, copies, block, null);
    String settings = "%s %s replication=%d block=%d".formatted(mode, flags, copies, block);
    return open(recursive ? "create" : "createNonRecursive", path, opening, settings);
  }

  private Operation append() {
    Path path = choose.file();
    var flags = choose.percent(80) ? EnumSet.of(APPEND) : EnumSet.of(APPEND, NEW_BLOCK);
    var onHdfs = isMisaligned(path) ? EnumSet.of(APPEND, NEW_BLOCK) : flags;
    Opening opening =
        fs -> fs.append(path, fs.getUri().equals(hdfs.admin().getUri()) ? onHdfs : flags, BUFFER, null);
    return open("append", path, opening, flags);
  }

  /** Basalt starts a new block where the client could overrun the last, and HDFS is made to match. */
  private boolean isMisaligned(Path path) {
    try {
      FileStatus file = hdfs.admin().getFileStatus(path);
      BlockLocation[] blocks = hdfs.admin().getFileBlockLocations(file, 0, file.getLen());
      long offset = blocks.length == 0 ? 0 : blocks[blocks.length - 1].getOffset();
      boolean endsFirstChunk = offset % CHUNK == 0 && file.getLen() % CHUNK != 0;
      return offset > 0 && offset % file.getBlockSize() != 0 && !endsFirstChunk;
    } catch (IOException noFile) {
      return false;
    }
  }

  private Operation open(String name, Path path, Opening opening, Object settings) {
    int id = nextWriter++;
    String user = choose.userFor(path);
    byte[] data = choose.data();
    boolean stayOpen = hdfs.writers.size() < MOST_WRITERS && choose.percent(25);
    Ending ending = stayOpen ? choose.oneOf(Ending.values()) : Ending.CLOSE;
    List<Object> arguments = List.of(path, settings, data.length, ending, "writer " + id);
    Operation.Call call =
        (side, fs) -> {
          List<Path> parents = side == hdfs ? missingUnderSticky(path) : List.of();
          side.writers.put(id, new Side.Writer(user, opening.on(fs)));
          makeSticky(parents);
          return write(side, id, data, ending);
        };
    return new Operation(name, user, arguments, call);
  }

  /** The parents that a create would make, if the nearest one that exists is sticky. */
  private List<Path> missingUnderSticky(Path path) {
    List<Path> missing = new ArrayList<>();
    for (Path at = path.getParent(); at != null; at = at.getParent()) {
      try {
        boolean sticky = hdfs.admin().getFileStatus(at).getPermission().getStickyBit();
        return sticky ? missing : List.of();
      } catch (IOException absent) {
        missing.add(at);
      }
    }
    return List.of();
  }

  /** Basalt hands the bit on to those that others may write, and HDFS is made to match. */
  private void makeSticky(List<Path> parents) throws IOException {
    for (Path parent : parents) {
      short mode = hdfs.admin().getFileStatus(parent).getPermission().toShort();
      if ((mode & 022) != 0) {
        hdfs.admin().setPermission(parent, new FsPermission((short) (mode | 01000)));
      }
    }
  }

  private Operation write() {
    if (hdfs.writers.isEmpty()) {
      return append();
    }
    int id = choose.oneOf(List.copyOf(hdfs.writers.keySet()));
    byte[] data = choose.data();
    Ending ending = choose.oneOf(Ending.values());
    return new Operation(
        "write and " + ending.name().toLowerCase(),
        hdfs.writers.get(id).user(),
        List.of("writer " + id, data.length),
        (side, fs) -> write(side, id, data, ending));
  }

  private static String write(Side side, int id, byte[] data, Ending ending) throws Exception {
    Side.Writer writer = side.writers.get(id);
    HdfsDataOutputStream out = (HdfsDataOutputStream) writer.stream();
    long position;
    try {
      out.write(data);
      position = out.getPos();
      switch (ending) {
        case HFLUSH -> out.hflush();
        case HSYNC -> out.hsync();
        case HSYNC_LENGTH -> out.hsync(EnumSet.of(SyncFlag.UPDATE_LENGTH));
        case CLOSE -> {
          out.close();
          side.writers.remove(id);
        }
      }
    } catch (Exception e) {
      // The client can overrun a block that does not start at a multiple of the block size. How
      // much it had sent by then is a race, so nothing more can be compared about the file. It
      // is deleted first, since HDFS does not always manage to recover it.
      if (e.getClass() == IOException.class) {
        side.admin().delete(writer.path(), false);
      }
      side.abandon(id);
      throw e;
    }
    // This holds Basalt to the right bytes even where HDFS breaks down.
    try (var in = side.admin().open(writer.path())) {
      in.seek(position - data.length);
      if (!Arrays.equals(in.readAllBytes(), data)) {
        throw new IllegalStateException("the file does not end with what was written");
      }
    }
    return "position=%d length=%d %s"
        .formatted(
            position,
            side.admin().getFileStatus(writer.path()).getLen(),
            Describe.contents(side.admin(), writer.path()));
  }

  private Operation read() {
    Path path = choose.file();
    if (choose.percent(40)) {
      return query("read", path, fs -> Describe.contents(fs, path));
    }
    long offset = choose.offsetIn(path);
    int length = choose.random.nextInt(Choices.BLOCK);
    boolean seek = choose.percent(50);
    Query read =
        fs -> {
          try (var in = fs.open(path)) {
            if (seek) {
              in.seek(offset);
              return Describe.bytes(in.readNBytes(length));
            }
            byte[] bytes = new byte[length];
            in.readFully(offset, bytes);
            return Describe.bytes(bytes);
          }
        };
    return query(seek ? "seek and read" : "pread", path, read, offset, length);
  }

  private Operation truncate() {
    Path path = choose.file();
    long length = choose.offsetIn(path);
    return operation(
        "truncate", path, (side, fs) -> whenClosed(side, path, fs.truncate(path, length)), length);
  }

  private Operation recoverLease() {
    Path path = choose.percent(60) ? choose.openFile() : choose.file();
    // Whether the first answer is already true is a matter of speed.
    Operation.Call recover =
        (side, fs) -> {
          whenClosed(side, path, fs.recoverLease(path));
          return "closed";
        };
    return operation("recoverLease", path, recover);
  }

  private static String whenClosed(Side side, Path path, boolean atOnce) throws Exception {
    if (!atOnce) {
      side.awaitClosed(path);
    }
    return atOnce ? "closed at once" : "closed after a recovery";
  }

  private Operation concat() {
    Path target = choose.file();
    List<Path> chosen = new ArrayList<>(choose.siblings(target, choose.oneOf(1, 1, 2)));
    if (chosen.isEmpty() || choose.percent(10)) {
      chosen.add(choose.oneOf(target, choose.anyPath()));
    }
    Path[] sources = chosen.toArray(Path[]::new);
    Operation concat = change("concat", target, fs -> fs.concat(target, sources), (Object[]) sources);
    // It needs so many rights that few would succeed otherwise.
    return choose.percent(50) ? concat.as(Side.SUPERUSER) : concat;
  }

  private Operation rename() {
    Path from = choose.anyPath();
    Path to = choose.percent(60) ? choose.newPath() : choose.anyPath();
    return query("rename", from, fs -> fs.rename(from, to), to);
  }

  private Operation rename2() {
    Path from = choose.anyPath();
    Path to = choose.percent(60) ? choose.newPath() : choose.anyPath();
    Rename option = choose.oneOf(Rename.NONE, Rename.OVERWRITE, Rename.OVERWRITE, Rename.TO_TRASH);
    return change("rename2", from, fs -> fs.rename(from, to, option), to, option);
  }

  private Operation delete() {
    Path path = choose.anyPath();
    boolean recursive = choose.percent(60);
    return query("delete", path, fs -> fs.delete(path, recursive), recursive);
  }

  private Operation setTimes() {
    Path path = choose.anyPath();
    long modified = choose.oneOf(-1L, choose.random.nextLong(Describe.LATEST_SET_TIME));
    long accessed = choose.oneOf(-1L, choose.random.nextLong(Describe.LATEST_SET_TIME));
    return change("setTimes", path, fs -> fs.setTimes(path, modified, accessed), modified, accessed);
  }

  private Operation setReplication() {
    Path path = choose.file();
    short copies = choose.oneOf(1, 1, 2, 2, 3, 3, 10, 10, 0, 513).shortValue();
    return query("setReplication", path, fs -> fs.setReplication(path, copies), copies);
  }

  private Operation chmod() {
    Path path = choose.percent(50) ? choose.directory() : choose.anyPath();
    FsPermission mode = choose.mode();
    return change("chmod", path, fs -> fs.setPermission(path, mode), mode);
  }

  private Operation chown() {
    Path path = choose.anyPath();
    String owner = choose.percent(50) ? choose.user() : null;
    String group = owner == null || choose.percent(50) ? choose.group() : null;
    return change("chown", path, fs -> fs.setOwner(path, owner, group), owner, group);
  }

  private Operation changeAcl() {
    Path path = choose.percent(50) ? choose.directory() : choose.anyPath();
    int sort = choose.random.nextInt(10);
    if (sort < 4) {
      List<AclEntry> acl = choose.acl(true, false);
      return change("modifyAclEntries", path, fs -> fs.modifyAclEntries(path, acl), acl);
    } else if (sort < 6) {
      List<AclEntry> acl = choose.acl(true, choose.percent(85));
      return change("setAcl", path, fs -> fs.setAcl(path, acl), acl);
    } else if (sort < 8) {
      List<AclEntry> acl = choose.acl(false, false);
      return change("removeAclEntries", path, fs -> fs.removeAclEntries(path, acl), acl);
    }
    return sort == 8
        ? change("removeDefaultAcl", path, fs -> fs.removeDefaultAcl(path))
        : change("removeAcl", path, fs -> fs.removeAcl(path));
  }

  private Operation changeXattr() {
    Path path = choose.xattrPath();
    String name = choose.xattrName();
    if (choose.percent(25)) {
      return change("removeXAttr", path, fs -> fs.removeXAttr(path, name), name);
    }
    byte[] value = choose.xattrValue();
    var flags =
        choose.percent(60)
            ? EnumSet.allOf(XAttrSetFlag.class)
            : EnumSet.of(choose.oneOf(XAttrSetFlag.values()));
    String shown = value == null ? null : Describe.bytes(value);
    return change("setXAttr", path, fs -> fs.setXAttr(path, name, value, flags), name, shown, flags);
  }

  private Operation setQuota() {
    Path path = choose.directory();
    long keep = HdfsConstants.QUOTA_DONT_SET;
    long clear = HdfsConstants.QUOTA_RESET;
    long names = choose.oneOf(keep, clear, 1L + choose.random.nextInt(8));
    long space = choose.oneOf(keep, clear, 1L + choose.random.nextInt(20 * Choices.BLOCK));
    return new Operation(
        "setQuota",
        choose.percent(80) ? Side.SUPERUSER : choose.userFor(path),
        List.of(path, names == keep ? "keep" : names, space == keep ? "keep" : space),
        (side, fs) -> {
          fs.setQuota(path, names, space);
          return "done";
        });
  }

  private Operation access() {
    Path path = choose.anyPath();
    FsAction access = choose.access();
    return change("access", path, fs -> fs.access(path, access), access);
  }

  private Operation inspect() {
    Path any = choose.anyPath();
    Path file = choose.file();
    Path directory = choose.directory();
    Path marked = choose.xattrPath();
    String name = choose.xattrName();
    long offset = choose.offsetIn(file);
    int length = choose.random.nextInt(3 * Choices.BLOCK);
    Operation.Call composite =
        (side, fs) -> Describe.checksum(side.compositeTwinOf(fs).getFileChecksum(file));
    return choose.oneOf(
        query("stat", any, fs -> Describe.status(fs.getFileStatus(any))),
        query("list", directory, fs -> Describe.listing(fs.listStatus(directory))),
        query("listLocated", any, fs -> Describe.located(fs.listLocatedStatus(any))),
        query("contentSummary", any, fs -> Describe.summary(fs.getContentSummary(any))),
        query("quotaUsage", directory, fs -> Describe.usage(fs.getQuotaUsage(directory))),
        query("getAclStatus", any, fs -> Describe.acl(fs.getAclStatus(any))),
        query("getXAttr", marked, fs -> Arrays.toString(fs.getXAttr(marked, name)), name),
        query("getXAttrs", marked, fs -> Describe.xattrs(fs.getXAttrs(marked))),
        query("listXAttrs", marked, fs -> new TreeSet<>(fs.listXAttrs(marked))),
        query("isFileClosed", file, fs -> fs.isFileClosed(file) ? "closed" : "open"),
        query("md5Checksum", file, fs -> Describe.checksum(fs.getFileChecksum(file))),
        operation("crcChecksum", file, composite),
        query(
            "blockLocations",
            file,
            fs -> Describe.blocks(fs.getFileBlockLocations(file, offset, length)),
            offset,
            length));
  }
}
