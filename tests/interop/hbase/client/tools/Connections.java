package tools;

import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hbase.thirdparty.com.google.gson.Gson;

public final class Connections {
  /** HBase's defaults, and the settings in a JSON object. */
  public static Configuration configure(String settings) {
    Configuration conf = HBaseConfiguration.create();
    Map<?, ?> given = new Gson().fromJson(settings, Map.class);
    given.forEach((name, value) -> conf.set((String) name, (String) value));
    return conf;
  }
}
