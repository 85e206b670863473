import java.io.IOException;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.security.UserGroupInformation;

/** Workloads on files and directories. */
final class Files implements Workloads {
  private static final int MIB = 1 << 20;
  private static final int PAGE = 4 << 10;
  private static final int PATTERN_MIB = 64;
  private static final int PER_DIRECTORY = 100;
  private static final int START_MILLISECONDS = 180_000;
  private static final Path LARGE = new Path("/java/large");
  private static final Path SHELF = new Path("/java/shelf");

  private final Configuration conf;
  private final int fileMib;
  private final int stock;
  private final byte[] pattern = new byte[PATTERN_MIB * MIB];
  private DistributedFileSystem files;
  private int runs;
  private Path here;

  Files(Configuration conf, int fileMib, int stock) throws IOException {
    this.conf = conf;
    this.files = (DistributedFileSystem) FileSystem.get(conf);
    this.fileMib = fileMib;
    this.stock = stock;
    new SplittableRandom().nextBytes(pattern);
  }

  /** Connects again, and offers only this level of protection. */
  void protect(String level) throws Exception {
    files.close();
    CurrentProtection.set(level);
    conf.set("hadoop.rpc.protection", level);
    conf.set("dfs.data.transfer.protection", level);
    // Connections are cached by context and by login, whatever their level, so both must change.
    conf.set("dfs.client.context", level);
    var login = UserGroupInformation.getUGIFromTicketCache(System.getenv("KRB5CCNAME"), null);
    files = (DistributedFileSystem) login.doAs((PrivilegedExceptionAction<FileSystem>) () -> FileSystem.get(conf));
  }

  @Override
  public void firstWrite() throws Exception {
    Meter patience = new Meter(START_MILLISECONDS);
    while (true) {
      try {
        write(new Path("/first" + runs++), PAGE, true);
        return;
      } catch (IOException starting) {
        if (!patience.hasTime()) {
          throw starting;
        }
        Thread.sleep(10);
      }
    }
  }

  @Override
  public void prepare(String workload) throws Exception {
    here = new Path("/java/" + ++runs);
    files.mkdirs(here);
    switch (workload) {
      case "write" -> files.delete(LARGE, false);
      case "read", "random-read" -> {
        if (!files.exists(LARGE)) {
          stream(true, new Meter(0));
        }
      }
      case "stat", "list" -> {
        if (!files.exists(SHELF)) {
          stock(SHELF);
        }
      }
      case "rename", "delete" -> stock(here);
      default -> {}
    }
  }

  @Override
  public void run(String workload, boolean isSynced, Meter meter) throws Exception {
    switch (workload) {
      case "write" -> stream(isSynced, meter);
      case "read" -> read(meter);
      case "random-read" -> readAtRandom(meter);
      case "flush" -> flush(isSynced, meter);
      case "small-files" -> meter.repeat(Long.MAX_VALUE, it -> write(new Path(here, "" + it), PAGE, isSynced));
      case "mkdir" -> meter.repeat(Long.MAX_VALUE, it -> files.mkdirs(new Path(here, "" + it)));
      case "create" -> meter.repeat(Long.MAX_VALUE, it -> write(new Path(here, "" + it), 0, false));
      case "stat" -> meter.repeat(Long.MAX_VALUE, it -> files.getFileStatus(stocked(SHELF, any(stock))));
      case "list" -> meter.repeat(Long.MAX_VALUE, it -> files.listStatus(stocked(SHELF, any(stock)).getParent()));
      case "rename" ->
          meter.repeat(stock, it -> Meter.check(files.rename(stocked(here, it), new Path(here, "moved" + it)), "not renamed"));
      case "delete" -> meter.repeat(stock, it -> Meter.check(files.delete(stocked(here, it), false), "not deleted"));
      default -> throw new IllegalArgumentException(workload);
    }
  }

  private static long any(long below) {
    return ThreadLocalRandom.current().nextLong(below);
  }

  private static Path stocked(Path under, long number) {
    return new Path(under, number / PER_DIRECTORY + "/" + number);
  }

  private void stock(Path under) throws Exception {
    Meter.each(stock, it -> write(stocked(under, it), 0, false));
  }

  private FSDataOutputStream create(Path path, boolean isSynced) throws IOException {
    var builder = files.createFile(path).recursive();
    return (isSynced ? builder.syncBlock() : builder).build();
  }

  private void write(Path path, int length, boolean isSynced) throws IOException {
    try (FSDataOutputStream out = create(path, isSynced)) {
      out.write(pattern, 0, length);
    }
  }

  private void stream(boolean isSynced, Meter meter) throws Exception {
    try (FSDataOutputStream out = create(LARGE, isSynced)) {
      for (int piece = 0; piece < fileMib; piece++) {
        meter.time(piece, it -> out.write(pattern, (int) (it % PATTERN_MIB * MIB), MIB));
      }
    }
  }

  private void read(Meter meter) throws Exception {
    byte[] piece = new byte[MIB];
    while (meter.hasTime()) {
      try (FSDataInputStream in = files.open(LARGE)) {
        for (int left = fileMib; left > 0; left--) {
          meter.time(left, it -> in.readFully(piece));
        }
      }
    }
  }

  private void readAtRandom(Meter meter) throws Exception {
    try (FSDataInputStream in = files.open(LARGE)) {
      meter.repeat(Long.MAX_VALUE, it -> {
        long offset = any((long) fileMib * MIB / PAGE) * PAGE;
        byte[] page = new byte[PAGE];
        in.readFully(offset, page);
        int from = (int) (offset % pattern.length);
        Meter.check(Arrays.equals(page, 0, PAGE, pattern, from, from + PAGE), "the file came back changed");
      });
    }
  }

  private void flush(boolean isSynced, Meter meter) throws Exception {
    try (FSDataOutputStream out = create(new Path(here, "log"), false)) {
      while (meter.hasTime()) {
        meter.time(0, it -> {
          out.write(pattern, 0, 1 << 10);
          if (isSynced) {
            out.hsync();
          } else {
            out.hflush();
          }
        });
      }
    }
  }
}
