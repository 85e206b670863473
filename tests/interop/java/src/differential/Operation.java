package differential;

import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** One step, with all its random choices made, so that it is the same on both sides. */
record Operation(String name, String user, List<Object> arguments, Call call, boolean onlyReads) {
  Operation(String name, String user, List<Object> arguments, Call call) {
    this(name, user, arguments, call, false);
  }

  interface Call {
    Object on(Side side, DistributedFileSystem fs) throws Exception;
  }

  Operation asReading() {
    return new Operation(name, user, arguments, call, true);
  }

  Operation as(String other) {
    return new Operation(name, other, arguments, call, onlyReads);
  }

  Outcome runOn(Side side) {
    return Outcome.of(() -> call.on(side, side.as(user)));
  }

  List<Path> paths() {
    return arguments.stream().filter(Path.class::isInstance).map(Path.class::cast).toList();
  }

  @Override
  public String toString() {
    return name + arguments + " as " + user;
  }
}
