package tools;

import java.io.IOException;
import java.util.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.*;

/** YCSB on HBase's client, for the family `f`. The property `settings` says where the cluster is. */
public final class YcsbBinding extends DB {
  private static final byte[] FAMILY = Bytes.toBytes("f");
  private static Connection connection;

  private interface Call {
    Status on(Table table) throws IOException;
  }

  @Override
  public void init() throws DBException {
    synchronized (YcsbBinding.class) {
      try {
        if (connection == null) {
          connection = ConnectionFactory.createConnection(Connections.configure(getProperties().getProperty("settings")));
        }
      } catch (IOException failure) {
        throw new DBException(failure);
      }
    }
  }

  private static Status call(String name, Call call) {
    try (Table table = connection.getTable(TableName.valueOf(name))) {
      return call.on(table);
    } catch (IOException failure) {
      failure.printStackTrace();
      return Status.ERROR;
    }
  }

  private static Get get(String key, Set<String> fields) {
    Get get = new Get(Bytes.toBytes(key)).addFamily(FAMILY);
    if (fields != null) {
      fields.forEach(field -> get.addColumn(FAMILY, Bytes.toBytes(field)));
    }
    return get;
  }

  private static HashMap<String, ByteIterator> fields(Result row) {
    HashMap<String, ByteIterator> fields = new HashMap<>();
    row.getFamilyMap(FAMILY).forEach((name, value) -> fields.put(Bytes.toString(name), new ByteArrayByteIterator(value)));
    return fields;
  }

  @Override
  public Status read(String name, String key, Set<String> fields, Map<String, ByteIterator> found) {
    return call(name, table -> {
      Result row = table.get(get(key, fields));
      if (row.isEmpty()) {
        return Status.NOT_FOUND;
      }
      found.putAll(fields(row));
      return Status.OK;
    });
  }

  /** YCSB checks no scan, but it begins each at a row that exists. */
  @Override
  public Status scan(String name, String start, int count, Set<String> fields, Vector<HashMap<String, ByteIterator>> found) {
    return call(name, table -> {
      Scan scan = new Scan().withStartRow(Bytes.toBytes(start)).setLimit(count);
      try (ResultScanner scanner = table.getScanner(scan.setFamilyMap(get(start, fields).getFamilyMap()))) {
        Result[] rows = scanner.next(count);
        Arrays.stream(rows).forEach(row -> found.add(fields(row)));
        return rows.length > 0 && start.equals(Bytes.toString(rows[0].getRow())) ? Status.OK : Status.NOT_FOUND;
      }
    });
  }

  @Override
  public Status update(String name, String key, Map<String, ByteIterator> values) {
    return call(name, table -> {
      Put put = new Put(Bytes.toBytes(key));
      values.forEach((field, value) -> put.addColumn(FAMILY, Bytes.toBytes(field), value.toArray()));
      table.put(put);
      return Status.OK;
    });
  }

  @Override
  public Status insert(String name, String key, Map<String, ByteIterator> values) {
    return update(name, key, values);
  }

  @Override
  public Status delete(String name, String key) {
    return call(name, table -> {
      table.delete(new Delete(Bytes.toBytes(key)));
      return Status.OK;
    });
  }
}
