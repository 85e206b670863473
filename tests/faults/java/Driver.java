import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Makes the calls of `tests/faults/src/clients`: one a line, after the number of its lane. */
public class Driver {
  /** A refusal because a path exists, or does not. */
  static class Clash extends Exception {}

  public static void main(String[] arguments) throws Exception {
    Rows rows = new Rows(arguments[0]);
    Map<String, Files> lanes = new HashMap<>();
    ExecutorService threads = Executors.newCachedThreadPool();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ");
      Files files = lanes.computeIfAbsent(words[0], lane -> new Files());
      String[] rest = Arrays.copyOfRange(words, 2, words.length);
      threads.execute(() -> System.out.println(words[0] + " " + answer(rows, files, words[1], rest)));
    }
    System.exit(0);
  }

  private static String answer(Rows rows, Files files, String call, String[] words) {
    try {
      return "done " + (Rows.CALLS.contains(call) ? rows.call(call, words) : files.call(call, words));
    } catch (Clash clash) {
      return "clash";
    } catch (Throwable cause) {
      return "unknown " + cause.toString().lines().findFirst().orElse("");
    }
  }
}
