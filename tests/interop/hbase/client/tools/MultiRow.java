package tools;

import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.protobuf.ProtobufUtil;
import org.apache.hadoop.hbase.protobuf.generated.ClientProtos.MutationProto.MutationType;
import org.apache.hadoop.hbase.protobuf.generated.MultiRowMutationProtos.*;

/** Puts and deletes for the endpoint that applies them all at once. */
public final class MultiRow {
  private final MutateRowsRequest.Builder request = MutateRowsRequest.newBuilder();
  private final byte[] firstRow;

  public MultiRow(Mutation... changes) throws Exception {
    firstRow = changes[0].getRow();
    for (Mutation change : changes) {
      request.addMutationRequest(ProtobufUtil.toMutation(change instanceof Put ? MutationType.PUT : MutationType.DELETE, change));
    }
  }

  public MultiRow when(byte[] row, byte[] family, byte[] qualifier, CompareOperator operator, byte[] value) throws Exception {
    request.addCondition(ProtobufUtil.toCondition(row, family, qualifier, operator, value, null));
    return this;
  }

  /** Returns whether the conditions held. */
  public boolean applyTo(Table table) throws Exception {
    return MultiRowMutationService.newBlockingStub(table.coprocessorService(firstRow)).mutateRows(null, request.build()).getProcessed();
  }
}
