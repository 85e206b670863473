package tools;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashSet;
import java.util.Set;
import org.apache.hadoop.hbase.shaded.protobuf.generated.*;
import org.apache.hbase.thirdparty.com.google.protobuf.DescriptorProtos.FileDescriptorSet;
import org.apache.hbase.thirdparty.com.google.protobuf.Descriptors.FileDescriptor;

/** FILE. Writes the descriptors of the messages in HBase's jars. */
public final class Descriptors {
  public static void main(String[] args) throws Exception {
    Set<FileDescriptor> files = new LinkedHashSet<>();
    add(files, AdminProtos.getDescriptor());
    add(files, ClientProtos.getDescriptor());
    add(files, MasterProtos.getDescriptor());
    add(files, RegistryProtos.getDescriptor());
    add(files, RPCProtos.getDescriptor());
    add(files, ZooKeeperProtos.getDescriptor());
    FileDescriptorSet.Builder set = FileDescriptorSet.newBuilder();
    for (FileDescriptor file : files) {
      // Shading has renamed the imports of protobuf's own files, but not those files.
      var imports = file.getDependencies().stream().map(FileDescriptor::getName).toList();
      set.addFile(file.toProto().toBuilder().clearDependency().addAllDependency(imports));
    }
    Files.write(Path.of(args[0]), set.build().toByteArray());
  }

  private static void add(Set<FileDescriptor> files, FileDescriptor file) {
    file.getDependencies().forEach(dependency -> add(files, dependency));
    files.add(file);
  }
}
