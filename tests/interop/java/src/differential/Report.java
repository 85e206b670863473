package differential;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/** Prints the first difference of each sort as it is found, and the totals at the end. */
final class Report {
  private final SortedMap<String, SortedMap<String, Integer>> mix = new TreeMap<>();
  private final Map<String, Integer> differences = new HashMap<>();
  private final List<String> breakdowns = new ArrayList<>();
  private int operations;
  private int successes;
  private int pathsCompared;

  void count(Operation operation, Outcome outcome) {
    operations++;
    successes += outcome.succeeded() ? 1 : 0;
    var kinds = mix.computeIfAbsent(operation.name(), name -> new TreeMap<>());
    kinds.merge(outcome.kind(), 1, Integer::sum);
  }

  void countPaths(int paths) {
    pathsCompared += paths;
  }

  void difference(String sort, String account) {
    if (differences.merge(sort, 1, Integer::sum) == 1) {
      System.out.printf("DIFFERENCE %s%n%s%n", sort, account);
    }
  }

  /** The oracle failed by a fault of its own, and Basalt did not. */
  void breakdown(String account) {
    breakdowns.add(account);
  }

  boolean clean() {
    return differences.isEmpty();
  }

  void printTotals() {
    System.out.println("Outcomes on HDFS:");
    mix.forEach((name, kinds) -> System.out.printf("  %-23s %s%n", name, kinds));
    new TreeMap<>(differences).forEach((sort, count) -> System.out.printf("%5d x %s%n", count, sort));
    System.out.printf("HDFS broke a write %d times: %s%n", breakdowns.size(), breakdowns);
    System.out.printf(
        "%d operations (%d succeed, %d fail), %d paths compared in full, %d differences%n",
        operations,
        successes,
        operations - successes,
        pathsCompared,
        differences.values().stream().mapToInt(Integer::intValue).sum());
  }
}
