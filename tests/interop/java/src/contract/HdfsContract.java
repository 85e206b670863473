package contract;

import java.io.IOException;
import java.net.URI;
import java.net.URL;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.contract.AbstractFSContract;

/** HDFS's own contract options, applied to a running cluster. */
final class HdfsContract extends AbstractFSContract {
  static URI cluster;
  static URL options;

  HdfsContract(Configuration conf) {
    super(conf);
    conf.addResource(options);
    FileSystem.setDefaultUri(conf, cluster);
  }

  @Override
  public FileSystem getTestFileSystem() throws IOException {
    return FileSystem.get(cluster, getConf());
  }

  @Override
  public String getScheme() {
    return "hdfs";
  }

  @Override
  public Path getTestPath() {
    return new Path("/test");
  }
}
