#!/usr/bin/env bash
# Usage: java-classes.sh CRATE
# Prints a class path with HDFS, HBase and the compiled sources of CRATE/java, which it caches.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh java >&2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt
pom=bench/java/pom.xml
jars=$cache/bench/jars-$(sha256sum $pom | cut -c1-12)
classes=$cache/bench/classes-$(cat $pom "$1"/java/*.java | sha256sum | cut -c1-12)

if [[ ! -f $jars/built ]]; then
    mvn --batch-mode -q -f $pom org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$jars" -Dmaven.repo.local="$cache/interop/maven" >&2
    touch "$jars/built"
fi
if [[ ! -f $classes/built ]]; then
    javac -proc:none -nowarn -d "$classes" -cp "$jars/*" "$1"/java/*.java >&2
    touch "$classes/built"
fi
# HDFS does not start without its web pages, which are not in its jar. Empty ones do.
mkdir -p "$classes"/webapps/{hdfs,datanode,journal,static}
echo "$classes:$jars/*"
