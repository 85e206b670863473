package contract;

import com.google.gson.Gson;
import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;

/** CLUSTER_URI OPTIONS_URL. Runs each suite named on its input, and answers in a line of JSON. */
public final class Runner extends RunListener {
  private record Case(String name, String outcome, String detail) {}

  private final List<Case> cases = new ArrayList<>();
  private Description lastReported;

  public static void main(String[] args) throws Exception {
    HdfsContract.cluster = URI.create(args[0]);
    HdfsContract.options = URI.create(args[1]).toURL();
    // Hadoop would pass over a missing file, and skip every test that depends on an option.
    HdfsContract.options.openStream().close();
    var answers = System.out;
    System.setOut(System.err);
    for (Scanner requests = new Scanner(System.in); requests.hasNextLine(); ) {
      String suite = new Gson().fromJson(requests.nextLine(), String.class);
      Runner runner = new Runner();
      JUnitCore junit = new JUnitCore();
      junit.addListener(runner);
      junit.run(Class.forName("contract.Suites$" + suite));
      answers.println(new Gson().toJson(runner.cases));
    }
  }

  @Override
  public void testFailure(Failure failure) {
    report(failure.getDescription(), "failed", failure.getTrimmedTrace());
  }

  @Override
  public void testAssumptionFailure(Failure failure) {
    report(failure.getDescription(), "skipped", failure.getMessage());
  }

  @Override
  public void testIgnored(Description test) {
    report(test, "skipped", "marked @Ignore");
  }

  @Override
  public void testFinished(Description test) {
    if (!test.equals(lastReported)) {
      report(test, "passed", "");
    }
  }

  private void report(Description test, String outcome, String detail) {
    lastReported = test;
    cases.add(new Case(test.getMethodName(), outcome, detail));
  }
}
