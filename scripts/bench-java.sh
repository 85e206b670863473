#!/usr/bin/env bash
# Prints a class path with HDFS, HBase and the compiled sources of bench/java, which it caches.
set -euo pipefail
cd "$(dirname "$0")/../bench/java"

../../scripts/install-packages.sh java >&2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/basalt
jars=$cache/bench/jars-$(sha256sum pom.xml | cut -c1-12)
classes=$cache/bench/classes-$(cat pom.xml ./*.java | sha256sum | cut -c1-12)

if [[ ! -f $jars/built ]]; then
    mvn --batch-mode -q org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$jars" -Dmaven.repo.local="$cache/interop/maven" >&2
    touch "$jars/built"
fi
if [[ ! -f $classes/built ]]; then
    javac -proc:none -nowarn -d "$classes" -cp "$jars/*" ./*.java >&2
    # HDFS does not start without its web pages, which are not in its jar. Empty ones do.
    mkdir -p "$classes"/webapps/{hdfs,datanode,static}
    touch "$classes/built"
fi
echo "$classes:$jars/*"
