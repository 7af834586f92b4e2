<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>plugbridge</groupId>
  <artifactId>plugbridge-kit-parent</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>
  <description>
    The parent of a plugin's module. It names the kit's version, so that the module always depends on
    the kit beside it. With any other version, Maven would look for the kit in a repository.
  </description>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <!-- This must be the version in ../pom.xml. -->
    <dependency>
      <groupId>plugbridge</groupId>
      <artifactId>plugbridge-kit</artifactId>
      <version>0.1.0</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <!-- Maven 3.8's default versions ignore maven.compiler.release and JUnit Jupiter. -->
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.16.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.6.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.5.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.5.1</version>
      </plugin>
    </plugins>
  </build>
</project>
