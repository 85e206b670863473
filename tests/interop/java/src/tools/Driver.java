package tools;

import com.google.gson.Gson;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.hdfs.DFSOutputStream;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.protocol.DatanodeInfo;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.DatanodeReportType;
import org.apache.hadoop.hdfs.security.token.delegation.DelegationTokenIdentifier;
import org.apache.hadoop.hdfs.web.WebHdfsFileSystem;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;
import org.apache.hadoop.util.functional.FunctionRaisingIOE;

/** [KEY=VALUE]... One Java client, which does what each line of its input says. */
public final class Driver {
  private record Answer(Object value, String error) {}

  private record Ran(int status, String out, String err) {}

  private final Configuration conf = new Configuration();
  private final Map<String, FSDataOutputStream> writers = new HashMap<>();

  public static void main(String[] settings) throws Exception {
    Driver driver = new Driver();
    for (String setting : settings) {
      driver.conf.set(setting.split("=", 2)[0], setting.split("=", 2)[1]);
    }
    PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    for (Scanner lines = new Scanner(System.in, StandardCharsets.UTF_8); lines.hasNextLine(); ) {
      String[] words = new Gson().fromJson(lines.nextLine(), String[].class);
      Answer answer;
      try {
        answer = new Answer(driver.run(words[0], Arrays.copyOfRange(words, 1, words.length)), null);
      } catch (Exception e) {
        answer = new Answer(null, e.toString());
      }
      answers.println(new Gson().toJson(answer));
    }
  }

  private Object run(String verb, String[] args) throws Exception {
    if (verb.equals("shell")) {
      return tool(FsShell.class, args);
    }
    if (verb.equals("tool")) {
      return tool(Class.forName(args[0]), Arrays.copyOfRange(args, 1, args.length));
    }
    if (verb.equals("holdToken")) {
      // Any token makes the client open with SASL, as it does in a YARN container.
      Text kind = DelegationTokenIdentifier.HDFS_DELEGATION_KIND;
      var token = new Token<>(new byte[1], new byte[1], kind, new Text("elsewhere"));
      return UserGroupInformation.getCurrentUser().addToken(token);
    }
    if (verb.equals("renewToken") || verb.equals("cancelToken")) {
      var token = new Token<>();
      token.decodeFromUrlString(args[0]);
      if (verb.equals("renewToken")) {
        return token.renew(conf);
      }
      token.cancel(conf);
      return null;
    }
    Path path = new Path(args[0]);
    FileSystem fs = path.getFileSystem(conf);
    FSDataOutputStream out = writers.get(args[0]);
    switch (verb) {
      case "create" -> writers.put(args[0], fs.create(path, false));
      case "append" -> writers.put(args[0], fs.append(path));
      case "write" -> out.write(args[1].getBytes(StandardCharsets.UTF_8));
      case "hflush" -> out.hflush();
      case "hsync" -> out.hsync();
      case "close" -> out.close();
      case "pipeline" -> {
        var inner = (DFSOutputStream) out.getWrappedStream();
        return Arrays.stream(inner.getPipeline()).map(DatanodeInfo::getIpAddr).toList();
      }
      case "read" -> {
        try (var in = fs.open(path)) {
          return new String(in.readAllBytes(), StandardCharsets.UTF_8);
        }
      }
      case "getToken" -> {
        // The file is for HADOOP_TOKEN_FILE_LOCATION, as YARN hands it to a container.
        var token = fs.getDelegationToken(args[1]);
        var credentials = new Credentials();
        credentials.addToken(token.getService(), token);
        try (var file = new DataOutputStream(new FileOutputStream(args[2]))) {
          credentials.writeTokenStorageToStream(file);
        }
        return token.encodeToUrlString();
      }
      case "blockToken" -> {
        var client = ((DistributedFileSystem) fs).getClient();
        return client.getLocatedBlocks(args[0], 0).get(0).getBlockToken().encodeToUrlString();
      }
      case "holders" -> {
        return fs.getFileBlockLocations(path, 0, 1)[0].getHosts();
      }
      case "rename" -> {
        return fs.rename(path, new Path(args[1]));
      }
      case "delete" -> {
        return fs.delete(path, true);
      }
      case "recoverLease" -> {
        return ((DistributedFileSystem) fs).recoverLease(path);
      }
      case "nodes" -> {
        var nodes = Arrays.stream(((DistributedFileSystem) fs).getDataNodeStats());
        return nodes.map(DatanodeInfo::getIpAddr).sorted().toList();
      }
      case "listLocated" -> {
        return all(fs.listLocatedStatus(path), it -> it.isSymlink() ? it.getSymlink() : it.getPath());
      }
      case "listFiles" -> {
        return all(fs.listFiles(path, true), it -> it.getPath());
      }
      case "corruptFiles" -> {
        return all(fs.listCorruptFileBlocks(path), it -> it);
      }
      case "diff" -> {
        var report =
            fs instanceof WebHdfsFileSystem web
                ? web.getSnapshotDiffReport(path, args[1], args[2])
                : ((DistributedFileSystem) fs).getSnapshotDiffReport(path, args[1], args[2]);
        return report.getDiffList().stream().map(Object::toString).toList();
      }
      case "nextEvents" -> {
        var events = ((DistributedFileSystem) fs).getInotifyEventStream(Long.parseLong(args[1]));
        var batch = events.poll();
        return batch == null ? null : Arrays.toString(batch.getEvents());
      }
      case "txid" -> {
        return ((DistributedFileSystem) fs).getClient().getNamenode().getCurrentEditLogTxid();
      }
      case "satisfy" -> fs.satisfyStoragePolicy(path);
      case "policy" -> {
        return fs.getStoragePolicy(path).getName();
      }
      case "storages" -> {
        var client = ((DistributedFileSystem) fs).getClient();
        var nodes = Arrays.stream(client.getDatanodeStorageReport(DatanodeReportType.LIVE));
        return nodes.map(it -> it.getStorageReports()[0].getCapacity()).toList();
      }
      default -> throw new IllegalArgumentException(verb);
    }
    return null;
  }

  private static <T> List<String> all(RemoteIterator<T> entries, FunctionRaisingIOE<T, Path> path)
      throws Exception {
    List<String> paths = new ArrayList<>();
    while (entries.hasNext()) {
      paths.add(path.apply(entries.next()).toUri().getPath());
    }
    return paths;
  }

  private Ran tool(Class<?> kind, String[] args) throws Exception {
    var out = new ByteArrayOutputStream();
    var err = new ByteArrayOutputStream();
    System.setOut(new PrintStream(out, true, StandardCharsets.UTF_8));
    System.setErr(new PrintStream(err, true, StandardCharsets.UTF_8));
    // As in a new process, the command's -D options must reach a new client.
    Configuration own = new Configuration(conf);
    own.setBoolean("fs.hdfs.impl.disable.cache", true);
    Object tool;
    try {
      tool = kind.getConstructor(Configuration.class).newInstance(own);
    } catch (NoSuchMethodException e) {
      tool = kind.getConstructor().newInstance();
    }
    int status = ToolRunner.run(own, (Tool) tool, args);
    return new Ran(
        status, out.toString(StandardCharsets.UTF_8), err.toString(StandardCharsets.UTF_8));
  }
}
