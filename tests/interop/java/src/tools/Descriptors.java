package tools;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashSet;
import java.util.Set;
import org.apache.hadoop.ha.proto.HAServiceProtocolProtos;
import org.apache.hadoop.hdfs.protocol.proto.ClientDatanodeProtocolProtos;
import org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos;
import org.apache.hadoop.hdfs.protocol.proto.DataTransferProtos;
import org.apache.hadoop.ipc.protobuf.IpcConnectionContextProtos;
import org.apache.hadoop.ipc.protobuf.ProtobufRpcEngine2Protos;
import org.apache.hadoop.ipc.protobuf.RpcHeaderProtos;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileDescriptorSet;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;
import org.apache.hadoop.tools.proto.GetUserMappingsProtocolProtos;

/** FILE. Writes the descriptors of the messages in Hadoop's jars. */
public final class Descriptors {
  public static void main(String[] args) throws Exception {
    Set<FileDescriptor> files = new LinkedHashSet<>();
    add(files, ClientNamenodeProtocolProtos.getDescriptor());
    add(files, ClientDatanodeProtocolProtos.getDescriptor());
    add(files, DataTransferProtos.getDescriptor());
    add(files, GetUserMappingsProtocolProtos.getDescriptor());
    add(files, HAServiceProtocolProtos.getDescriptor());
    add(files, IpcConnectionContextProtos.getDescriptor());
    add(files, ProtobufRpcEngine2Protos.getDescriptor());
    add(files, RpcHeaderProtos.getDescriptor());
    FileDescriptorSet.Builder set = FileDescriptorSet.newBuilder();
    files.forEach(file -> set.addFile(file.toProto()));
    Files.write(Path.of(args[0]), set.build().toByteArray());
  }

  private static void add(Set<FileDescriptor> files, FileDescriptor file) {
    file.getDependencies().forEach(dependency -> add(files, dependency));
    files.add(file);
  }
}
