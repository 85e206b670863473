import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.hbase.bolt.HBaseBolt;
import org.apache.storm.hbase.bolt.mapper.SimpleHBaseMapper;
import org.apache.storm.hdfs.bolt.HdfsBolt;
import org.apache.storm.hdfs.bolt.format.DefaultFileNameFormat;
import org.apache.storm.hdfs.bolt.format.DelimitedRecordFormat;
import org.apache.storm.hdfs.bolt.rotation.FileSizeRotationPolicy;
import org.apache.storm.hdfs.bolt.sync.CountSyncPolicy;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** Sends events to both bolts, and halts once all are acknowledged: DIRECTORY TABLE COUNT. */
public final class Topology {
  private static final Semaphore ACKNOWLEDGED = new Semaphore(0);

  public static void main(String[] args) throws Exception {
    int count = Integer.parseInt(args[2]);
    HdfsBolt files =
        new HdfsBolt()
            .withFsUrl("hdfs://basalt")
            .withFileNameFormat(new DefaultFileNameFormat().withPath(args[0]))
            .withRecordFormat(new DelimitedRecordFormat())
            .withRotationPolicy(new FileSizeRotationPolicy(10, FileSizeRotationPolicy.Units.KB))
            .withSyncPolicy(new CountSyncPolicy(100))
            .withTickTupleIntervalSeconds(1);
    SimpleHBaseMapper columns =
        new SimpleHBaseMapper()
            .withRowKeyField("id")
            .withColumnFamily("f")
            .withColumnFields(new Fields("text"));
    HBaseBolt rows = new HBaseBolt(args[1], columns).withConfigKey("hbase").withBatchSize(100);

    TopologyBuilder topology = new TopologyBuilder();
    topology.setSpout("events", new Events(count));
    topology.setBolt("files", files).shuffleGrouping("events");
    topology.setBolt("rows", rows).shuffleGrouping("events");
    Config conf = new Config();
    conf.put("hbase", Map.of());
    new LocalCluster().submitTopology("events", conf, topology.createTopology());
    Runtime.getRuntime().halt(ACKNOWLEDGED.tryAcquire(count, 3, TimeUnit.MINUTES) ? 0 : 1);
  }

  private static final class Events extends BaseRichSpout {
    private final int count;
    private int next;
    private SpoutOutputCollector output;

    Events(int count) {
      this.count = count;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      output = out;
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("id", "text"));
    }

    @Override
    public void nextTuple() {
      if (next < count) {
        output.emit(new Values(Integer.toString(next), "event " + next), next++);
      }
    }

    @Override
    public void ack(Object id) {
      ACKNOWLEDGED.release();
    }
  }
}
