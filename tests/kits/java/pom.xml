<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>fixture</groupId>
  <artifactId>fixture-build</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <modules>
    <module>../../../java_plugin_kit</module>
    <module>fixture</module>
  </modules>
</project>
