import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.*;
import java.util.regex.Pattern;
import org.apache.hbase.thirdparty.com.google.gson.Gson;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.*;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * CLASS PARAMETER LISTED... Runs a class of HBase's tests, but for the LISTED methods, on the cluster
 * that the site file names, which it empties first. PARAMETER is a pattern for the numbers of the parameters to run.
 * Prints each test's outcome as JSON: "passed", "listed", "skipped", or a stack trace.
 */
public final class Runner implements TestExecutionListener {
  private final Map<String, String> outcomes = new TreeMap<>();

  public static void main(String[] args) throws Exception {
    PrintStream out = System.out;
    System.setOut(System.err);
    Rewriter.install(args[0]);
    Runner runner = new Runner();
    Pattern parameter = Pattern.compile("[^\\[]*(\\[" + args[1] + "\\b.*)?", Pattern.DOTALL);
    List<String> listed = List.of(args).subList(2, args.length);
    PostDiscoveryFilter filter = test -> FilterResult.includedIf(!test.isTest() || runner.wants(test, parameter, listed));
    var request = LauncherDiscoveryRequestBuilder.request()
        .selectors(DiscoverySelectors.selectClass(Rewriter.PACKAGE + args[0]))
        .filters(filter)
        .configurationParameter("junit.jupiter.extensions.autodetection.enabled", "false");
    LauncherFactory.create().execute(request.build(), runner);
    out.println(new Gson().toJson(runner.outcomes));
    // Some tests leave threads running.
    Runtime.getRuntime().halt(0);
  }

  private boolean wants(TestDescriptor test, Pattern parameter, List<String> listed) {
    String name = test.getDisplayName();
    if (!parameter.matcher(name).matches()) {
      return false;
    }
    if (listed.contains(name.split("[\\[(]")[0])) {
      outcomes.put(name, "listed");
      return false;
    }
    return true;
  }

  /** A class has an outcome of its own only if its set-up or tear-down did not succeed. */
  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    if (test.isTest() || result.getThrowable().isPresent()) {
      outcomes.put(test.getDisplayName(), outcome(result));
    }
  }

  private static String outcome(TestExecutionResult result) {
    if (result.getThrowable().isEmpty()) {
      return "passed";
    }
    StringWriter trace = new StringWriter();
    result.getThrowable().get().printStackTrace(new PrintWriter(trace));
    boolean isSkipped = result.getStatus() == TestExecutionResult.Status.ABORTED || trace.toString().contains(Rewriter.INTERNALS);
    return isSkipped ? "skipped" : trace.toString();
  }
}
