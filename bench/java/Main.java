import java.io.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;

/**
 * The workloads of `basalt bench`, through Hadoop's and HBase's clients: LANES FILE_MIB FILES ROWS.
 * The site files on the class path name the cluster. It answers each line of its input with one.
 */
public final class Main {
  public static void main(String[] args) throws Exception {
    Meter.lanes = Integer.parseInt(args[0]);
    Configuration conf = HBaseConfiguration.create();
    Files files = new Files(conf, Integer.parseInt(args[1]), Integer.parseInt(args[2]));
    Tables tables = new Tables(conf, Long.parseLong(args[3]));
    // YCSB prints too.
    PrintStream answers = System.out;
    System.setOut(System.err);
    answers.println("ready");

    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
    for (String order; (order = orders.readLine()) != null; ) {
      String[] words = order.split(" ");
      Workloads workloads = words[0].equals("files") ? files : tables;
      String answer = "done";
      try {
        switch (words[1]) {
          case "prepare" -> workloads.prepare(words[2]);
          case "run" -> {
            Meter meter = new Meter(Long.parseLong(words[4]));
            workloads.run(words[2], words[3].equals("sync"), meter);
            answer = meter.figures();
          }
          case "first-write" -> workloads.firstWrite();
          case "protect" -> files.protect(words[2]);
          case "compact" -> tables.startCompaction();
          case "touch" -> tables.writeToEveryRegion();
          case "spread" -> tables.spread();
          default -> throw new IllegalArgumentException(order);
        }
      } catch (Exception failure) {
        failure.printStackTrace();
        answer = "failed: " + failure.toString().replace('\n', ' ');
      }
      answers.println(answer);
    }
    System.exit(0);
  }
}
