package contract;

import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Options.HandleOpt;
import org.apache.hadoop.fs.contract.*;

/** Hadoop's abstract suites, each bound to the cluster and otherwise unchanged. */
public final class Suites {
  public static class Append extends AbstractContractAppendTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class BulkDelete extends AbstractContractBulkDeleteTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Concat extends AbstractContractConcatTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class ContentSummary extends AbstractContractContentSummaryTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class CopyFromLocal extends AbstractContractCopyFromLocalTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Create extends AbstractContractCreateTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Delete extends AbstractContractDeleteTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class GetFileStatus extends AbstractContractGetFileStatusTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class LeaseRecovery extends AbstractContractLeaseRecoveryTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Mkdir extends AbstractContractMkdirTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class MultipartUploader extends AbstractContractMultipartUploaderTest {
    // These three describe HDFS's uploader, which is in the client.
    protected int partSizeInBytes() {
      return 1024;
    }

    protected boolean finalizeConsumesUploadIdImmediately() {
      return true;
    }

    protected boolean supportsConcurrentUploadsToSamePath() {
      return true;
    }

    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Open extends AbstractContractOpenTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class PathHandle extends AbstractContractPathHandleTest {
    public PathHandle(String name, HandleOpt[] options, boolean serialized) {
      super(name, options, serialized);
    }

    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Rename extends AbstractContractRenameTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class RootDirectory extends AbstractContractRootDirectoryTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Seek extends AbstractContractSeekTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class SetTimes extends AbstractContractSetTimesTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class Unbuffer extends AbstractContractUnbufferTest {
    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }

  public static class VectoredRead extends AbstractContractVectoredReadTest {
    public VectoredRead(String bufferType) {
      super(bufferType);
    }

    protected AbstractFSContract createContract(Configuration conf) {
      return new HdfsContract(conf);
    }
  }
}
