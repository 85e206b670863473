package differential;

import java.util.*;
import java.util.stream.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/** A call that can be made on either side. It may change the rows in `writes`. */
record Operation(String name, String text, List<byte[]> writes, Call call) {
  interface Call {
    Object on(Table table) throws Exception;
  }

  String answer(Table table) {
    try {
      return describe(call.on(table));
    } catch (Exception failure) {
      return describe(failure);
    }
  }

  static String describe(Object value) {
    return value instanceof Result row ? describe(row)
        : value instanceof Cell cell ? describe(cell)
        : value instanceof byte[] bytes ? Bytes.toStringBinary(bytes)
        : value instanceof CheckAndMutateResult checked ? describe(checked)
        : value instanceof Mutation mutation ? describe(mutation)
        : value instanceof RowMutations all ? describe(all.getMutations())
        : value instanceof Object[] all ? describe(Arrays.asList(all))
        : value instanceof Iterable<?> all ? describe(all)
        : value instanceof Throwable failure ? failure.getClass().getSimpleName()
        : String.valueOf(value);
  }

  private static String describe(Iterable<?> all) {
    StringJoiner text = new StringJoiner(" ", "[", "]");
    all.forEach(one -> text.add(describe(one)));
    return text.toString();
  }

  private static String describe(Result row) {
    return row.isEmpty() ? "-" : describe(row.getRow()) + describe(row.rawCells());
  }

  private static String describe(CheckAndMutateResult checked) {
    return checked.isSuccess() + " " + describe(Objects.requireNonNullElse(checked.getResult(), Result.EMPTY_RESULT));
  }

  private static String describe(Mutation mutation) {
    String kind = mutation.getClass().getSimpleName();
    String whole = mutation.isEmpty() ? "@" + time(mutation.getTimestamp()) : "";
    return kind + " " + describe(mutation.getRow()) + whole + describe(mutation.getFamilyCellMap().values());
  }

  private static String describe(Cell cell) {
    return String.format(
        "%s:%s@%s%s",
        describe(CellUtil.cloneFamily(cell)),
        describe(CellUtil.cloneQualifier(cell)),
        time(cell.getTimestamp()),
        CellUtil.isDelete(cell) ? "/" + cell.getType() : "=" + describe(CellUtil.cloneValue(cell)));
  }

  /** The two servers' clocks are read at different moments. */
  private static String time(long timestamp) {
    return timestamp > Integer.MAX_VALUE ? "now" : Long.toString(timestamp);
  }
}
