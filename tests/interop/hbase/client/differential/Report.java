package differential;

import java.util.*;

/** Prints the first differences of each sort as they are found, and the totals at the end. */
final class Report {
  private static final int SHOWN = 8;

  private final Map<String, Integer> mix = new TreeMap<>();
  private final Map<String, Integer> differences = new TreeMap<>();
  private int failures;
  private int cells;
  private int miscounts;

  void count(Operation operation, String answer) {
    mix.merge(operation.name(), 1, Integer::sum);
    failures += answer.endsWith("Exception") ? 1 : 0;
    cells += answer.chars().filter(letter -> letter == '@').count();
  }

  /** HBase differed from Basalt, and then from itself: see {@link Referee}. */
  void countMiscount() {
    miscounts++;
  }

  void difference(String sort, String account) {
    if (differences.merge(sort, 1, Integer::sum) <= SHOWN) {
      System.out.printf("DIFFERENCE %s%n%s%n", sort, account);
    }
  }

  boolean isClean() {
    return differences.isEmpty();
  }

  private static int sum(Map<String, Integer> counts) {
    return counts.values().stream().mapToInt(Integer::intValue).sum();
  }

  void printTotals() {
    differences.forEach((sort, count) -> System.out.printf("%5d x %s%n", count, sort));
    System.out.printf(
        "%s%n%d operations (%d refused by both), %d cells in their answers, %d miscounts by HBase, %d differences%n",
        mix, sum(mix), failures, cells, miscounts, sum(differences));
  }
}
