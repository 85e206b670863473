package differential;

import java.io.IOException;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.client.*;

/**
 * HBase's second opinion. Under NEW_VERSION_BEHAVIOR it miscounts versions in a row that has
 * overwritten cells or several sorts of delete marker.
 */
record Referee(Table hbase, Table spare) {
  /** Whether a read of one timestamp shows a version that a read of all versions lacks. */
  boolean contradictsItself(byte[] row) throws IOException {
    int versions = 0;
    for (long time = 1; time <= Choices.LAST_TIME; time++) {
      versions += hbase.get(new Get(row).setTimestamp(time)).size();
    }
    return versions > hbase.get(new Get(row).readAllVersions().setTimeRange(1, Choices.LAST_TIME + 1)).size();
  }

  /** What `write` makes of a copy of the row that holds just the cells of `before`. */
  Result rowAfter(Operation write, byte[] row, Result before) throws IOException {
    spare.delete(new Delete(row));
    if (!before.isEmpty()) {
      Put copy = new Put(row);
      for (Cell cell : before.rawCells()) {
        copy.add(cell);
      }
      spare.put(copy);
    }
    write.answer(spare);
    return spare.get(new Get(row).readAllVersions());
  }
}
