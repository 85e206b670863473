import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.client.Mutation;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.mapreduce.TableMapReduceUtil;
import org.apache.hadoop.hbase.mapreduce.TableReducer;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/** Counts each page's archived events from before an hour: [-D SETTING]... HOUR. */
public final class BatchLayer {
  private static final String UNTIL = "lambda.until";

  public static void main(String[] args) throws Exception {
    Configuration conf = HBaseConfiguration.create();
    conf.set(UNTIL, new GenericOptionsParser(conf, args).getRemainingArgs()[0]);
    Job job = Job.getInstance(conf, "batch-layer");
    FileInputFormat.setInputPaths(job, "/lambda/events/batch-*");
    job.setMapperClass(Views.class);
    job.setMapOutputKeyClass(Text.class);
    job.setMapOutputValueClass(LongWritable.class);
    job.setCombinerClass(LongSumReducer.class);
    boolean sendsJars = false;
    TableMapReduceUtil.initTableReducerJob("batch_views", Totals.class, job, null, null, sendsJars);
    System.exit(job.waitForCompletion(true) ? 0 : 1);
  }

  public static final class Views extends Mapper<LongWritable, Text, Text, LongWritable> {
    private long until;

    @Override
    protected void setup(Context context) {
      until = context.getConfiguration().getLong(UNTIL, 0);
    }

    @Override
    protected void map(LongWritable offset, Text line, Context context)
        throws IOException, InterruptedException {
      String[] event = line.toString().split(",", 3);
      if (Long.parseLong(event[1]) < until) {
        context.write(new Text(event[2]), new LongWritable(1));
      }
    }
  }

  /** Each row says which hours it covers, so that readers are right while the job is half done. */
  public static final class Totals extends TableReducer<Text, LongWritable, Text> {
    @Override
    protected void reduce(Text page, Iterable<LongWritable> counts, Context context)
        throws IOException, InterruptedException {
      long views = 0;
      for (LongWritable count : counts) {
        views += count.get();
      }
      long until = context.getConfiguration().getLong(UNTIL, 0);
      byte[] family = Bytes.toBytes("total");
      Mutation row =
          new Put(page.copyBytes())
              .addColumn(family, Bytes.toBytes("views"), Bytes.toBytes(views))
              .addColumn(family, Bytes.toBytes("until"), Bytes.toBytes(until));
      context.write(page, row);
    }
  }
}
