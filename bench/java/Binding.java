import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.*;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.*;

/** YCSB's calls on HBase's client, for whole rows. YCSB ignores a bad status, so a failure is thrown. */
final class Binding extends DB {
  static final byte[] FAMILY = Bytes.toBytes("f");

  interface Call {
    void on(Table table) throws IOException;
  }

  private final Connection connection;
  private final TableName name;
  private final Durability durability;

  Binding(Connection connection, TableName name, Durability durability) {
    this.connection = connection;
    this.name = name;
    this.durability = durability;
  }

  Status call(Call call) {
    try (Table table = connection.getTable(name)) {
      call.on(table);
      return Status.OK;
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  private static <M extends Map<String, ByteIterator>> M fields(Result row, M into) {
    Meter.check(row != null && !row.isEmpty(), "a row is missing");
    for (var cell : row.rawCells()) {
      String field = Bytes.toString(cell.getQualifierArray(), cell.getQualifierOffset(), cell.getQualifierLength());
      into.put(field, new ByteArrayByteIterator(cell.getValueArray(), cell.getValueOffset(), cell.getValueLength()));
    }
    return into;
  }

  @Override
  public Status read(String ignored, String key, Set<String> all, Map<String, ByteIterator> found) {
    return call(table -> fields(table.get(new Get(Bytes.toBytes(key))), found));
  }

  @Override
  public Status scan(String ignored, String start, int count, Set<String> all, Vector<HashMap<String, ByteIterator>> found) {
    return call(table -> {
      Scan scan = new Scan().withStartRow(Bytes.toBytes(start)).setLimit(count).setReadType(Scan.ReadType.PREAD);
      try (ResultScanner rows = table.getScanner(scan)) {
        rows.forEach(row -> found.add(fields(row, new HashMap<>())));
      }
      Meter.check(!found.isEmpty(), "a row is missing");
    });
  }

  @Override
  public Status update(String ignored, String key, Map<String, ByteIterator> values) {
    Put put = new Put(Bytes.toBytes(key)).setDurability(durability);
    values.forEach((field, value) -> put.addColumn(FAMILY, Bytes.toBytes(field), value.toArray()));
    return call(table -> table.put(put));
  }

  @Override
  public Status insert(String ignored, String key, Map<String, ByteIterator> values) {
    return update(ignored, key, values);
  }

  @Override
  public Status delete(String ignored, String key) {
    return Status.NOT_IMPLEMENTED;
  }
}
