<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>plugin</groupId>
  <artifactId>plugin-build</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <!-- Build from this folder. The kit is in no repository, and comes from its module. -->
  <modules>
    <module>plugbridge-kit</module>
    <module>app</module>
  </modules>
</project>
