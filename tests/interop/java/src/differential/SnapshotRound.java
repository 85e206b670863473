package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DFSInotifyEventInputStream;

/** A round in a snapshottable directory, which also compares the events of every step. */
final class SnapshotRound {
  /** So many of the first rounds are run in this way too. */
  static final int ROUNDS = 4;

  private static final int STEPS = 300;
  private static final int HISTORY_SHOWN = 12;

  /** These show where blocks end, or count what snapshots hold, and so differ as the docs say. */
  private static final Set<String> LEFT_OUT =
      Set.of(
          "concat", "setQuota", "contentSummary", "quotaUsage", "listLocated", "blockLocations",
          "md5Checksum", "summary", "usage", "blocks", "md5");

  private final long seed;
  private final int number;
  private final Side hdfs;
  private final Side basalt;
  private final Report report;
  private final Path root;
  private final Choices choose;
  private final List<String> history = new ArrayList<>();

  SnapshotRound(long seed, int number, Side hdfs, Side basalt, Report report) {
    this.seed = seed;
    this.number = number;
    this.hdfs = hdfs;
    this.basalt = basalt;
    this.report = report;
    this.root = new Path("/snapshots" + number);
    this.choose = new Choices(seed * 1_000_033 + number, root, hdfs);
  }

  void run(boolean keepGoing) throws Exception {
    for (Side side : List.of(hdfs, basalt)) {
      side.admin().mkdirs(root);
      side.admin().setPermission(root, new FsPermission((short) 0777));
      side.admin().setOwner(root, "alice", null);
      side.admin().allowSnapshot(root);
    }
    // HDFS reads the open segment of its edit log from the start at every poll.
    hdfs.admin().rollEdits();
    DFSInotifyEventInputStream ofHdfs = hdfs.admin().getInotifyEventStream();
    DFSInotifyEventInputStream ofBasalt = basalt.admin().getInotifyEventStream();
    Operations live = new Operations(choose, hdfs);
    SnapshotOperations calls = new SnapshotOperations(choose, hdfs, root);
    for (int step = 1; step <= STEPS && (keepGoing || report.clean()); step++) {
      List<Path> snapshots = snapshots();
      Operation operation =
          choose.percent(25)
              ? calls.next()
              : draw(choose.percent(20) && !snapshots.isEmpty() ? inside(snapshots) : live);
      Outcome before = attributesSetBy(operation);
      Outcome expected = finish(hdfs, operation);
      Outcome actual = finish(basalt, operation);
      report.count(operation, expected);
      if (!operation.onlyReads() && expected.succeeded()) {
        history.add("step %d: %s".formatted(step, operation));
      }
      // Basalt answers that a file in a snapshot is closed.
      boolean hasNoLease =
          operation.name().equals("recoverLease") && expected.value().contains("SnapshotAccess");
      if (!hasNoLease && !Round.isWithheld(hdfs, operation, expected, actual)) {
        compare(operation.name(), operation, expected, actual);
      }
      Outcome expectedEvents = Outcome.of(() -> Events.drain(hdfs, ofHdfs, operation));
      Outcome actualEvents = Outcome.of(() -> Events.drain(basalt, ofBasalt, operation));
      if (before == null || expected.threw() || !before.matches(attributesSetBy(operation))) {
        compare("events of " + operation.name(), operation, expectedEvents, actualEvents);
      }
      choose.look();
    }
    compareTrees(root);
    for (Path snapshot : snapshots()) {
      compareTrees(snapshot);
      hdfs.admin().deleteSnapshot(root, snapshot.getName());
      Outcome.of(() -> SnapshotOperations.delete(basalt.admin(), root, snapshot.getName()));
    }
    Operation end =
        new Operation("delete", Side.SUPERUSER, List.of(root), (side, fs) -> fs.delete(root, true));
    compare("delete", end, end.runOn(hdfs), end.runOn(basalt));
  }

  /** HDFS has no event for some calls that set an attribute to the value that it has. */
  private Outcome attributesSetBy(Operation operation) {
    if (!operation.name().matches("chmod|chown|setTimes|setReplication")) {
      return null;
    }
    return Outcome.of(() -> Describe.status(hdfs.admin().getFileStatus(operation.paths().get(0))));
  }

  private List<Path> snapshots() throws IOException {
    if (!hdfs.admin().getFileStatus(root).isSnapshotEnabled()) {
      return List.of();
    }
    var entries = Arrays.stream(hdfs.admin().listStatus(new Path(root, ".snapshot")));
    return entries.map(Choices::pathOf).toList();
  }

  /** The usual operations, aimed into one of the snapshots. */
  private Operations inside(List<Path> snapshots) throws IOException {
    Choices within = new Choices(choose.random.nextLong(), choose.oneOf(snapshots), hdfs);
    within.look();
    return new Operations(within, hdfs);
  }

  private static Operation draw(Operations operations) throws Exception {
    while (true) {
      Operation operation = operations.next();
      if (!LEFT_OUT.contains(operation.name())) {
        return operation;
      }
    }
  }

  /** Leaves no file open, since a snapshot in HDFS would go on growing with it. */
  private static Outcome finish(Side side, Operation operation) throws IOException {
    Outcome outcome = operation.runOn(side);
    while (!side.writers.isEmpty()) {
      side.writers.remove(side.writers.firstKey()).stream().close();
    }
    // Whether a truncation needs a recovery depends on where blocks end, and on who shares them.
    boolean truncated = operation.name().equals("truncate") && !outcome.threw();
    return truncated ? new Outcome(false, "closed", "") : outcome;
  }

  private void compareTrees(Path top) throws IOException {
    SortedSet<Path> paths = new TreeSet<>();
    Round.collect(hdfs, top, paths);
    Round.collect(basalt, top, paths);
    report.countPaths(paths.size());
    for (Path path : paths) {
      Map<String, Outcome> actual = Describe.everything(basalt, path);
      Describe.everything(hdfs, path)
          .forEach(
              (aspect, expected) -> {
                if (!LEFT_OUT.contains(aspect) && actual.containsKey(aspect)) {
                  compare("tree: " + aspect, path, expected, actual.get(aspect));
                }
              });
    }
  }

  private void compare(String sort, Object subject, Outcome expected, Outcome actual) {
    if (expected.matches(actual)) {
      return;
    }
    var latest = history.subList(Math.max(0, history.size() - HISTORY_SHOWN), history.size());
    report.difference(
        "with snapshots, %s: %s / %s".formatted(sort, expected.kind(), actual.kind()),
        "  seed %d, round %d: %s%n  HDFS:   %s%n  Basalt: %s%n  %s%n"
            .formatted(seed, number, subject, expected, actual, String.join("\n  ", latest)));
  }
}
