import java.net.InetAddress;
import java.net.ServerSocket;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.rest.RESTServer;
import org.apache.hadoop.hbase.thrift.ThriftServer;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/**
 * HBase's own gateways on 127.0.0.1: ZOOKEEPER. Prints the ports of REST, Thrift and Thrift 2, and
 * ends with its input.
 */
public final class RealGateways {
  private static final String LOOPBACK = "127.0.0.1";

  public static void main(String[] args) throws Exception {
    // Or the gateways' metrics would clash.
    DefaultMetricsSystem.setMiniClusterMode(true);
    Configuration conf = HBaseConfiguration.create();
    conf.set("hbase.zookeeper.quorum", args[0]);
    conf.setInt("hbase.client.pause", 20);
    conf.set("hbase.rest.host", LOOPBACK);
    conf.setInt("hbase.rest.port", 0);
    conf.setInt("hbase.rest.info.port", -1);
    conf.set("hbase.regionserver.thrift.ipaddress", LOOPBACK);
    conf.setInt("hbase.thrift.info.port", -1);

    RESTServer rest = new RESTServer(conf);
    rest.run();
    int first = start(new ThriftServer(conf));
    int second = start(new org.apache.hadoop.hbase.thrift2.ThriftServer(conf));
    System.out.printf("[%d, %d, %d]%n", rest.getPort(), first, second);
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }

  /** The server does not tell which port it has bound, so it is given one that is free. */
  private static int start(ThriftServer server) throws Exception {
    int port;
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getByName(LOOPBACK))) {
      port = free.getLocalPort();
    }
    new Thread(() -> serve(server, port)).start();
    while (server.getTserver() == null) {
      Thread.sleep(20);
    }
    return port;
  }

  private static void serve(ThriftServer server, int port) {
    try {
      server.run(new String[] {"--port", String.valueOf(port)});
    } catch (Throwable cause) {
      cause.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }
}
