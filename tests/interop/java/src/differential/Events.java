package differential;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.XAttr;
import org.apache.hadoop.hdfs.DFSInotifyEventInputStream;
import org.apache.hadoop.hdfs.XAttrHelper;
import org.apache.hadoop.hdfs.inotify.Event;
import org.apache.hadoop.hdfs.inotify.Event.MetadataUpdateEvent;
import org.apache.hadoop.hdfs.inotify.EventBatch;
import org.apache.hadoop.hdfs.inotify.MissingEventsException;

/** The events of inotify as text to compare, without the differences that the docs list. */
final class Events {
  /** All that has happened since the last call, which is what `operation` did. */
  static List<String> drain(Side side, DFSInotifyEventInputStream stream, Operation operation)
      throws IOException, MissingEventsException {
    List<String> events = new ArrayList<>();
    for (EventBatch batch = stream.poll(); batch != null; batch = stream.poll()) {
      for (Event event : batch.getEvents()) {
        if (event instanceof MetadataUpdateEvent update) {
          if (!operation.name().matches("create.*|mkdirs?")) {
            events.add(update.getPath() + " " + update.getMetadataType() + " " + values(side, update));
          }
        } else if (event instanceof Event.AppendEvent append) {
          events.add("append " + append.getPath());
        } else if (event instanceof Event.RenameEvent rename) {
          if (!rename.getSrcPath().equals(rename.getDstPath())) {
            events.add(rename.toString());
          }
        } else if (!(event instanceof Event.CloseEvent && operation.name().equals("truncate"))) {
          events.add(event.toString());
        }
      }
    }
    // Of a time from the clock, which has 13 digits, only the presence is compared.
    return events.stream().map(text -> text.replaceAll("\\b1\\d{12}\\b", "clock")).toList();
  }

  /** What an event leaves out is taken from the file. */
  private static Object values(Side side, MetadataUpdateEvent update) throws IOException {
    FileStatus now = side.admin().getFileStatus(new Path(update.getPath()));
    return switch (update.getMetadataType()) {
      case TIMES ->
          List.of(
              update.getMtime() < 0 ? now.getModificationTime() : update.getMtime(),
              update.getAtime() < 0 ? now.getAccessTime() : update.getAtime());
      case OWNER ->
          List.of(
              update.getOwnerName() == null ? now.getOwner() : update.getOwnerName(),
              update.getGroupName() == null ? now.getGroup() : update.getGroupName());
      case REPLICATION -> update.getReplication();
      case PERMS -> update.getPerms();
      case ACLS -> now.hasAcl() ? update.getAcls() : "none";
      case XATTRS -> {
        Map<String, byte[]> values = new TreeMap<>();
        for (XAttr xattr : update.getxAttrs()) {
          boolean hasValue = xattr.getValue() != null && !update.isxAttrsRemoved();
          values.put(XAttrHelper.getPrefixedName(xattr), hasValue ? xattr.getValue() : new byte[0]);
        }
        yield Describe.xattrs(values) + " removed=" + update.isxAttrsRemoved();
      }
    };
  }
}
