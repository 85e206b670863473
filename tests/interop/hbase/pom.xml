<!-- Only names the jars, one profile for each class path. The harness compiles the sources. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>basalt</groupId>
  <artifactId>interop-hbase</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <hbase.version>2.6.4-hadoop3</hbase.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-reload4j</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>

  <profiles>
    <!-- What a user of HBase has. -->
    <profile>
      <id>client</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.hbase</groupId>
          <artifactId>hbase-shaded-client</artifactId>
          <version>${hbase.version}</version>
        </dependency>
        <dependency>
          <groupId>site.ycsb</groupId>
          <artifactId>core</artifactId>
          <version>0.17.0</version>
        </dependency>
        <dependency>
          <groupId>junit</groupId>
          <artifactId>junit</artifactId>
          <version>4.13.2</version>
        </dependency>
      </dependencies>
    </profile>

    <!-- Goes on top of Hadoop's client. -->
    <profile>
      <id>mapreduce</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.hbase</groupId>
          <artifactId>hbase-shaded-mapreduce</artifactId>
          <version>${hbase.version}</version>
        </dependency>
      </dependencies>
    </profile>

    <!-- HBase itself. -->
    <profile>
      <id>server</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.hbase</groupId>
          <artifactId>hbase-server</artifactId>
          <version>${hbase.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
