import java.io.*;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import javax.security.sasl.Sasl;
import org.apache.hadoop.security.SaslPropertiesResolver;
import org.apache.hadoop.security.SaslRpcServer.QualityOfProtection;

/**
 * Holds HDFS's block transfers to the level that is being measured. Otherwise a data node that accepts
 * every level would use the first with the next in the pipeline, whatever the client chose.
 */
public final class CurrentProtection extends SaslPropertiesResolver {
  /** The daemons and the client run in one directory. */
  private static final Path FILE = Path.of("protection");

  static void set(String level) throws IOException {
    Files.writeString(FILE, QualityOfProtection.valueOf(level.toUpperCase(Locale.ROOT)).getSaslQop());
  }

  @Override
  public Map<String, String> getClientProperties(InetAddress server) {
    return getServerProperties(server);
  }

  @Override
  public Map<String, String> getServerProperties(InetAddress client) {
    Map<String, String> properties = new TreeMap<>(getDefaultProperties());
    try {
      if (Files.exists(FILE)) {
        properties.put(Sasl.QOP, Files.readString(FILE));
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    return properties;
  }
}
