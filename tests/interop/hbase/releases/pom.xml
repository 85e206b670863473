<!-- Only names the jars of one release of HBase's client, which the harness chooses. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>basalt</groupId>
  <artifactId>interop-hbase-release</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId>
      <artifactId>${client.artifact}</artifactId>
      <version>${client.version}</version>
    </dependency>
  </dependencies>
</project>
