import java.util.Collections;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.Recorder;

/** Counts and times operations. */
final class Meter {
  interface Operation {
    void run(long number) throws Exception;
  }

  static int lanes;
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  private final long started = System.nanoTime();
  private final long nanoseconds;
  private final Recorder times = new Recorder(3);

  Meter(long milliseconds) {
    nanoseconds = TimeUnit.MILLISECONDS.toNanos(milliseconds);
  }

  /** All of them, untimed. */
  static void each(long count, Operation operation) throws Exception {
    new Meter(Long.MAX_VALUE).repeat(count, operation);
  }

  boolean hasTime() {
    return System.nanoTime() - started < nanoseconds;
  }

  void time(long number, Operation operation) throws Exception {
    long before = System.nanoTime();
    operation.run(number);
    times.recordValue(System.nanoTime() - before);
  }

  /** Times `operation` in every lane, giving it the numbers below `count`, while there is time. */
  void repeat(long count, Operation operation) throws Exception {
    AtomicLong next = new AtomicLong();
    Callable<Void> lane = () -> {
      for (long number; hasTime() && (number = next.getAndIncrement()) < count; ) {
        time(number, operation);
      }
      return null;
    };
    for (Future<Void> ended : THREADS.invokeAll(Collections.nCopies(lanes, lane))) {
      ended.get();
    }
  }

  /** The operations, and then in nanoseconds the whole time, p50 and p99. */
  String figures() {
    long took = System.nanoTime() - started;
    Histogram all = times.getIntervalHistogram();
    return all.getTotalCount() + " " + took + " " + all.getValueAtPercentile(50) + " " + all.getValueAtPercentile(99);
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalStateException(otherwise);
    }
  }
}
