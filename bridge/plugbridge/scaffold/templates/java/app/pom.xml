<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <!-- The range takes whichever version is in the kit's folder, so an update needs no edit here. -->
  <parent>
    <groupId>plugbridge</groupId>
    <artifactId>plugbridge-kit-parent</artifactId>
    <version>[0.1.0,1000)</version>
    <relativePath>../plugbridge-kit/parent</relativePath>
  </parent>

  <groupId>plugin</groupId>
  <artifactId>plugin</artifactId>
  <version>0.1.0</version>

  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>6.1.3</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
        <version>3.6.2</version>
        <configuration>
          <outputFile>${project.basedir}/../target/plugin.jar</outputFile>
          <createDependencyReducedPom>false</createDependencyReducedPom>
          <transformers>
            <transformer implementation="org.apache.maven.plugins.shade.resource.ManifestResourceTransformer">
              <mainClass>plugin.Main</mainClass>
            </transformer>
            <!-- gRPC and OpenTelemetry find their parts through service files, which must be merged. -->
            <transformer implementation="org.apache.maven.plugins.shade.resource.ServicesResourceTransformer"/>
          </transformers>
        </configuration>
        <executions>
          <execution>
            <goals>
              <goal>shade</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
