import java.io.File;
import java.io.IOException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.mapreduce.TableMapReduceUtil;
import org.apache.hadoop.hbase.mapreduce.TableOutputFormat;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Submits a job that puts lines of "ROW VALUE" in a table: INPUT TABLE PAUSES. At a line "pause", a
 * task makes a file in the local directory PAUSES, and waits until "resume" is there too.
 */
public final class Load extends Mapper<LongWritable, Text, NullWritable, Put> {
  private static final String PAUSES = "load.pauses";

  public static void main(String[] args) throws Exception {
    Job job = Job.getInstance(HBaseConfiguration.create());
    job.getConfiguration().set(TableOutputFormat.OUTPUT_TABLE, args[1]);
    job.getConfiguration().set(PAUSES, args[2]);
    FileInputFormat.addInputPath(job, new Path(args[0]));
    job.setMapperClass(Load.class);
    job.setOutputFormatClass(TableOutputFormat.class);
    // A secure shuffle needs Hadoop's native library, which Maven does not have.
    job.setNumReduceTasks(0);
    TableMapReduceUtil.initCredentials(job);
    job.submit();
  }

  @Override
  protected void setup(Context context) throws IOException {
    if (UserGroupInformation.getLoginUser().hasKerberosCredentials()) {
      throw new IOException("the task has a ticket");
    }
  }

  @Override
  protected void map(LongWritable offset, Text line, Context context)
      throws IOException, InterruptedException {
    String[] words = line.toString().split(" ");
    if (words[0].equals("pause")) {
      pause(context);
      return;
    }
    Put put = new Put(Bytes.toBytes(words[0]));
    put.addColumn(Bytes.toBytes("f"), Bytes.toBytes("q"), Bytes.toBytes(words[1]));
    context.write(NullWritable.get(), put);
  }

  private static void pause(Context context) throws IOException, InterruptedException {
    String pauses = context.getConfiguration().get(PAUSES);
    new File(pauses, context.getTaskAttemptID().toString()).createNewFile();
    while (!new File(pauses, "resume").exists()) {
      Thread.sleep(50);
    }
  }
}
