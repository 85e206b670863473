import java.util.Map;
import org.apache.samza.config.MapConfig;
import org.apache.samza.metrics.MetricsRegistryMap;
import org.apache.samza.system.OutgoingMessageEnvelope;
import org.apache.samza.system.SystemProducer;
import org.apache.samza.system.SystemStream;
import org.apache.samza.system.hdfs.HdfsSystemFactory;

/** Calls Samza's producer as its container does: DIRECTORY COUNT. */
public final class Producer {
  public static void main(String[] args) {
    Map<String, String> settings =
        Map.of(
            "job.name", "messages",
            "systems.files.producer.hdfs.base.output.dir", args[0],
            "systems.files.producer.hdfs.write.batch.size.bytes", "20000",
            "systems.files.producer.hdfs.writer.class",
                "org.apache.samza.system.hdfs.writer.TextSequenceFileHdfsWriter");
    SystemProducer producer =
        new HdfsSystemFactory()
            .getProducer("files", new MapConfig(settings), new MetricsRegistryMap());
    producer.register("task");
    producer.start();
    for (int n = 0; n < Integer.parseInt(args[1]); n++) {
      SystemStream stream = new SystemStream("files", "messages");
      producer.send("task", new OutgoingMessageEnvelope(stream, "message " + n));
      if (n % 100 == 99) {
        producer.flush("task");
      }
    }
    producer.stop();
  }
}
