import java.io.FileNotFoundException;
import java.io.InputStream;
import java.util.zip.CRC32;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;

/** One lane's calls through Hadoop's client. */
class Files {
  private static final Configuration SETTINGS = new HdfsConfiguration();
  private static final int RECOVERY_POLLS = 10;

  static {
    SETTINGS.setInt("ipc.client.connect.timeout", 1000);
    SETTINGS.setInt("ipc.client.rpc-timeout.ms", 3000);
    SETTINGS.setInt("dfs.client.failover.sleep.base.millis", 50);
    SETTINGS.setInt("dfs.client.failover.sleep.max.millis", 500);
    SETTINGS.setInt("dfs.client.socket-timeout", 2000);
    SETTINGS.setInt("dfs.client.retry.window.base", 200);
    SETTINGS.setInt("dfs.client.retry.interval-ms.get-last-block-length", 200);
    SETTINGS.setInt("dfs.client.write.exclude.nodes.cache.expiry.interval.millis", 5000);
  }

  private FSDataOutputStream writer;

  String call(String call, String[] words) throws Exception {
    try {
      return answer((DistributedFileSystem) FileSystem.get(SETTINGS), call, words);
    } catch (FileNotFoundException | FileAlreadyExistsException cause) {
      throw new Driver.Clash();
    }
  }

  private String answer(DistributedFileSystem files, String call, String[] words) throws Exception {
    Path path = words.length > 0 ? new Path(words[0]) : null;
    switch (call) {
      case "create":
        writer = files.create(path, false, 4096, (short) 3, Long.parseLong(words[1]));
        return "";
      case "append":
        writer = files.append(path);
        return "";
      case "write":
        long from = Long.parseLong(words[0]);
        byte[] bytes = new byte[Integer.parseInt(words[1])];
        for (int place = 0; place < bytes.length; place++) bytes[place] = (byte) ((from + place) % 251);
        writer.write(bytes);
        return "";
      case "sync":
        writer.hsync();
        return "";
      case "close":
        writer.close();
        return "";
      case "recover":
        boolean isClosed = files.recoverLease(path);
        for (int poll = 0; !isClosed; poll++, isClosed = files.isFileClosed(path)) {
          if (poll == RECOVERY_POLLS) throw new Exception(path + " is still open");
          Thread.sleep(200);
        }
        return "";
      case "read":
        try (InputStream input = files.open(path)) {
          byte[] all = input.readAllBytes();
          CRC32 sum = new CRC32();
          sum.update(all);
          return all.length + " " + sum.getValue();
        }
      case "rename":
        if (!files.rename(path, new Path(words[1]))) throw new Driver.Clash();
        return "";
      case "remove":
        if (!files.delete(path, false)) throw new Driver.Clash();
        return "";
      default:
        StringBuilder found = new StringBuilder();
        for (FileStatus file : files.listStatus(path)) found.append(file.getPath().getName() + " " + file.getLen() + " ");
        return found.toString();
    }
  }
}
