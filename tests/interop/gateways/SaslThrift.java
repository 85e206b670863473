import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Random;
import javax.security.sasl.Sasl;
import org.apache.hadoop.hbase.thrift2.generated.TColumnValue;
import org.apache.hadoop.hbase.thrift2.generated.TGet;
import org.apache.hadoop.hbase.thrift2.generated.THBaseService;
import org.apache.hadoop.hbase.thrift2.generated.TPut;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.transport.TSaslClientTransport;
import org.apache.thrift.transport.TSocket;

/** HOST QOP TABLE. Writes a large cell through Thrift's SASL transport, and reads it back. */
public final class SaslThrift {
  public static void main(String[] args) throws Exception {
    var terms = Map.of(Sasl.QOP, args[1]);
    var transport = new TSaslClientTransport("GSSAPI", null, "hbase", args[0], terms, null, new TSocket(args[0], 9090));
    transport.open();
    var client = new THBaseService.Client(new TBinaryProtocol(transport));
    byte[] value = new byte[1 << 20];
    new Random(1).nextBytes(value);
    client.put(b(args[2]), new TPut(b(args[1]), List.of(new TColumnValue(b("f"), b("q"), ByteBuffer.wrap(value)))));
    var cell = client.get(b(args[2]), new TGet(b(args[1]))).getColumnValues().get(0);
    System.out.println(cell.bufferForValue().equals(ByteBuffer.wrap(value)));
  }

  private static ByteBuffer b(String text) {
    return ByteBuffer.wrap(text.getBytes());
  }
}
