package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeSet;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;

/** A stretch of the sequence that starts from an empty directory, so that it can be run alone. */
final class Round {
  static final int STEPS = 500;

  private static final int STEPS_BETWEEN_TREES = 100;
  private static final int HISTORY_SHOWN = 8;

  private record Step(int number, Operation operation, Outcome outcome) {}

  private final long seed;
  private final int number;
  private final Side hdfs;
  private final Side basalt;
  private final Report report;
  private final Path root;
  private final List<Step> history = new ArrayList<>();

  Round(long seed, int number, Side hdfs, Side basalt, Report report) {
    this.seed = seed;
    this.number = number;
    this.hdfs = hdfs;
    this.basalt = basalt;
    this.report = report;
    this.root = new Path("/round" + number);
  }

  /** With `keepGoing`, what differs is removed from both sides, and the round goes on. */
  void run(boolean keepGoing) throws Exception {
    Choices choices = new Choices(seed * 1_000_003 + number, root, hdfs);
    Operations operations = new Operations(choices, hdfs);
    remove(root);
    for (int step = 1; step <= STEPS && (keepGoing || report.clean()); step++) {
      Operation operation = operations.next();
      Outcome expected = operation.runOn(hdfs);
      Outcome actual = operation.runOn(basalt);
      report.count(operation, expected);
      history.add(new Step(step, operation, expected));
      boolean agreed = expected.matches(actual) || isWithheld(hdfs, operation, expected, actual);
      if (expected.isBreakdown() && !actual.threw()) {
        report.breakdown("round %d, step %d: %s".formatted(number, step, expected.kind()));
      } else if (!agreed) {
        String sort = operation.name() + ": " + expected.kind() + " / " + actual.kind();
        sort += expected.threw() || actual.threw() ? "" : " " + differingFields(expected, actual);
        report.difference(sort, account(operation, expected, actual, operation.paths()));
      }
      if (!operation.onlyReads()) {
        hdfs.abandonDispossessed();
        basalt.abandonDispossessed();
      }
      boolean treesDue = !agreed || step % STEPS_BETWEEN_TREES == 0;
      if (treesDue) {
        reconcile(agreed);
      }
      if (treesDue || !operation.onlyReads()) {
        choices.look();
      }
    }
    abandonWriters();
    reconcile(true);
  }

  /** HDFS tells a user who may not reach a path that it is no file. Basalt only refuses them. */
  static boolean isWithheld(Side hdfs, Operation operation, Outcome expected, Outcome actual) {
    if (!operation.onlyReads() || !expected.threw() || !actual.isDenial()) {
      return false;
    }
    Path path = operation.paths().get(0);
    return Outcome.of(() -> hdfs.as(operation.user()).getFileStatus(path)).isDenial();
  }

  /** Compares the trees and removes what differs, silently if the cause has been reported. */
  private void reconcile(boolean reporting) throws Exception {
    if (!hdfs.writers.keySet().equals(basalt.writers.keySet())) {
      abandonWriters();
    }
    SortedSet<Path> paths = new TreeSet<>();
    collect(hdfs, root, paths);
    collect(basalt, root, paths);
    report.countPaths(paths.size());
    // Children first, since what differs in them shows in the totals of their ancestors.
    List<Path> deepestFirst = new ArrayList<>(paths);
    deepestFirst.sort((a, b) -> b.depth() - a.depth());
    for (Path path : deepestFirst) {
      Map<String, Outcome> expected = Describe.everything(hdfs, path);
      Map<String, Outcome> actual = Describe.everything(basalt, path);
      for (String aspect : expected.keySet()) {
        if (!expected.get(aspect).matches(actual.get(aspect))) {
          if (reporting) {
            Outcome wanted = expected.get(aspect);
            Outcome found = actual.get(aspect);
            report.difference(
                "tree: " + aspect + " " + differingFields(wanted, found),
                account(aspect + " of " + path, wanted, found, List.of(path)));
          }
          remove(path);
          break;
        }
      }
    }
  }

  private static List<String> differingFields(Outcome expected, Outcome actual) {
    List<String> found = List.of(actual.value().split(" "));
    List<String> fields = new ArrayList<>();
    for (String word : expected.value().split(" ")) {
      if (word.matches("[a-z]+=.*") && !found.contains(word)) {
        fields.add(word.substring(0, word.indexOf('=')));
      }
    }
    return fields;
  }

  static void collect(Side side, Path directory, SortedSet<Path> paths) throws IOException {
    paths.add(directory);
    for (FileStatus entry : side.admin().listStatus(directory)) {
      if (entry.isDirectory()) {
        collect(side, Choices.pathOf(entry), paths);
      } else {
        paths.add(Choices.pathOf(entry));
      }
    }
  }

  private void remove(Path path) throws Exception {
    for (Side side : List.of(hdfs, basalt)) {
      // The path may lie under a file on one side.
      Outcome.of(() -> side.admin().delete(path, true));
      if (path.equals(root)) {
        side.admin().mkdirs(root);
        side.admin().setPermission(root, new FsPermission((short) 0777));
      }
      side.abandonDispossessed();
    }
  }

  private void abandonWriters() throws Exception {
    hdfs.abandonAll();
    basalt.abandonAll();
  }

  private String account(Object subject, Outcome expected, Outcome actual, List<Path> paths) {
    StringBuilder text = new StringBuilder();
    text.append("  seed %d, round %d, step %d: %s%n".formatted(seed, number, history.size(), subject));
    text.append("  HDFS:   %s%n  Basalt: %s%n".formatted(expected, actual));
    SortedSet<Path> involved = new TreeSet<>();
    for (Path path : paths) {
      for (Path at = path; at.depth() > root.depth(); at = at.getParent()) {
        involved.add(at);
      }
    }
    for (Path path : involved) {
      text.append("  now at %s:%n".formatted(path));
      Map<String, Outcome> onBasalt = Describe.everything(basalt, path);
      Describe.everything(hdfs, path)
          .forEach(
              (aspect, onHdfs) -> {
                text.append("    %-8s %s%n".formatted(aspect, onHdfs));
                Outcome other = onBasalt.get(aspect);
                if (other != null && !onHdfs.matches(other)) {
                  text.append("     Basalt: %s%n".formatted(other));
                }
              });
    }
    List<Step> changes = history.stream().filter(step -> concerns(step, paths)).toList();
    for (Step step : changes.subList(Math.max(0, changes.size() - HISTORY_SHOWN), changes.size())) {
      text.append("  step %d: %s -> %s%n".formatted(step.number, step.operation, step.outcome.kind()));
    }
    return text.toString();
  }

  /** Whether a step tried to change one of the paths, or a child. Writers have no fixed path. */
  private static boolean concerns(Step step, List<Path> paths) {
    List<Path> touched = step.operation.paths();
    if (paths.isEmpty()) {
      return step.operation.toString().matches(".*(HFLUSH|HSYNC|write and).*");
    }
    return !step.operation.onlyReads()
        && touched.stream().anyMatch(at -> paths.contains(at) || paths.contains(at.getParent()));
  }
}
