import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.DefaultRollingPolicy;

/** Writes numbers to files, and fails once on the way: URI COUNT. */
public final class Numbers {
  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    conf.setString("execution.checkpointing.dir", args[0] + "/checkpoints");
    conf.setString("execution.checkpointing.interval", "200 ms");
    conf.setString("restart-strategy.type", "fixed-delay");
    conf.setString("restart-strategy.fixed-delay.attempts", "1");
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.createLocalEnvironment(1, conf);

    DataGeneratorSource<Long> numbers =
        new DataGeneratorSource<>(
            n -> n, Long.parseLong(args[1]), RateLimiterStrategy.perCheckpoint(200), Types.LONG);
    // Files stay open across checkpoints, and are finished once they have 5 kB.
    DefaultRollingPolicy<Long, String> rolling =
        DefaultRollingPolicy.builder()
            .withMaxPartSize(MemorySize.parse("5kb"))
            .withRolloverInterval(Duration.ofHours(1))
            .build();
    FileSink<Long> files =
        FileSink.forRowFormat(new Path(args[0] + "/out"), new SimpleStringEncoder<Long>())
            .withRollingPolicy(rolling)
            .build();
    flink
        .fromSource(numbers, WatermarkStrategy.noWatermarks(), "numbers")
        .map(new FailingOnce())
        .sinkTo(files);
    flink.execute();
  }

  private static final class FailingOnce extends RichMapFunction<Long, Long>
      implements CheckpointedFunction {
    private boolean isRestored;

    @Override
    public void initializeState(FunctionInitializationContext context) {
      isRestored = context.isRestored();
      if (isRestored) {
        System.out.println("restored from a checkpoint");
      }
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) {}

    @Override
    public Long map(Long number) {
      if (number == 900 && !isRestored) {
        throw new IllegalStateException("the planned failure");
      }
      return number;
    }
  }
}
