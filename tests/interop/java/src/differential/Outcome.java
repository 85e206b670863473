package differential;

import java.util.concurrent.Callable;
import org.apache.hadoop.ipc.RemoteException;

/** What a call returned, or the class of what it threw. The message is shown and not compared. */
record Outcome(boolean threw, String value, String message) {
  static Outcome of(Callable<Object> call) {
    try {
      return new Outcome(false, String.valueOf(call.call()), "");
    } catch (Exception e) {
      String name = e.getClass().getName();
      if (e instanceof RemoteException remote) {
        name = "RemoteException(" + remote.getClassName() + ")";
      }
      return new Outcome(true, name, String.valueOf(e.getMessage()).lines().findFirst().orElse(""));
    }
  }

  boolean matches(Outcome other) {
    return threw == other.threw && value.equals(other.value);
  }

  /** Whether HDFS, with nothing wrong, has damaged a file or failed its writer. */
  boolean isBreakdown() {
    return value.endsWith(".ChecksumException") || message.startsWith("All datanodes");
  }

  boolean isDenial() {
    return threw && value.contains("AccessControlException");
  }

  /** Several calls answer false where they might have thrown. */
  boolean succeeded() {
    return !threw && !value.equals("false");
  }

  /** Tells sorts of outcome apart, for counting. */
  String kind() {
    return threw ? value.replaceAll("[a-z.]+\\.", "") : succeeded() ? "ok" : "false";
  }

  @Override
  public String toString() {
    return threw ? "threw " + value + ": " + message : value;
  }
}
