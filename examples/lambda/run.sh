#!/usr/bin/env bash
# Runs the example, and checks its results. Needs `basalt` and `top-pages` on the path.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
export LC_ALL=C

nodes=(127.0.7.1 127.0.7.2 127.0.7.3)
kafka_host=127.0.7.4
kafka=$kafka_host:9092
events=240000
batch_until=18
export BASALT_CLUSTER=${nodes[0]},${nodes[1]},${nodes[2]}

source "$here/processes.sh"

start_node() {
    background "node-$1" basalt start --dir "node-$1" --host "$1" --join "$BASALT_CLUSTER"
}
produce() {
    logged producer "${with_kafka[@]}" org.apache.kafka.tools.ConsoleProducer \
        --bootstrap-server $kafka --topic views
}
# What top-pages should print if the batch layer has counted the hours before $1.
expected() {
    awk -F, -v until="$1" -v OFS='\t' '
        { total[$3]++; batch[$3] += $2 < until }
        END { for (page in total) print page, total[page], batch[page], total[page] - batch[page] }
    ' events | sort -k2,2nr -k1,1
}
# Compares the standard input with a file.
check() {
    diff - "$2" >differences || fail "$1: see $PWD/differences"
    echo "    $1"
}

step "Fetching Kafka, Spark and HBase's client, and compiling the jobs"
kafka_jars=$(jars kafka)
job_jars=$(jars jobs)
javac -proc:none -d classes -cp "$job_jars/*" "$here"/jobs/*.java
jvm=(java -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.io.tmpdir="$PWD")
with_kafka=("${jvm[@]}" -cp "$kafka_jars/*")
# spark-submit opens these too.
for package in java.{lang,lang.invoke,io,net,nio,util,util.concurrent} sun.{nio.ch,util.calendar}; do
    jvm+=("--add-opens=java.base/$package=ALL-UNNAMED")
done
with_jobs=("${jvm[@]}" -cp "conf:classes:$job_jars/*")
speed_layer=(env SPARK_LOCAL_IP=127.0.0.1 "${with_jobs[@]}" '-Dspark.master=local[2]'
    -Dspark.driver.host=127.0.0.1 -Dspark.ui.enabled=false -Dspark.sql.shuffle.partitions=2
    SpeedLayer "$kafka")

step "Starting three Basalt nodes, and Kafka"
for node in "${nodes[@]}"; do start_node "$node"; done
for node in "${nodes[@]}"; do await "node-$node" grep -q 'is serving' "node-$node.log"; done
basalt table create live_views hour --split-at /page/3 /page/6
basalt table create batch_views total --split-at /page/3 /page/6
basalt config hadoop --out conf >/dev/null
basalt config hbase --out conf >/dev/null

cat >kafka.properties <<END
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://$kafka,CONTROLLER://$kafka_host:9093
controller.listener.names=CONTROLLER
controller.quorum.voters=1@$kafka_host:9093
num.partitions=2
offsets.topic.replication.factor=1
log.dirs=$PWD/kafka
END
logged kafka "${with_kafka[@]}" kafka.tools.StorageTool \
    format --config kafka.properties --cluster-id BasaltLambdaExampleAAA
background kafka "${with_kafka[@]}" kafka.Kafka kafka.properties
await kafka bash -c ": </dev/tcp/$kafka_host/9092"

step "Streaming the first half of $events page views"
# id,hour,page. A few pages get most of the views.
awk -v n=$events 'BEGIN {
    srand(1)
    for (id = 0; id < n; id++) printf "%d,%d,/page/%d\n", id, id * 24 / n, 1000 ^ rand()
}' >events
head -n $((events / 2)) events | produce
background speed "${speed_layer[@]}" follow
await speed basalt fs stat /lambda/checkpoints/{archive,counts}/commits/0

step "Killing the node at ${nodes[0]}"
crash "node-${nodes[0]}"
await speed basalt fs stat /lambda/checkpoints/counts/offsets/3

step "Killing the streaming job"
crash speed
top-pages "$BASALT_CLUSTER" | awk '{ sum += $2 } END { print "    It had counted " sum }'

step "Streaming the second half, from the job's checkpoints and on two nodes"
tail -n +$((events / 2 + 1)) events | produce
logged speed "${speed_layer[@]}" catch-up
top-pages "$BASALT_CLUSTER" | check "The live counts equal the events'" <(expected 0)
basalt fs cat '/lambda/events/batch-*/part-*' | sort -n | check "The archive has each event once" events

step "Bringing the node back, and counting the first $batch_until hours with MapReduce"
start_node "${nodes[0]}"
logged batch "${with_jobs[@]}" BatchLayer -D hadoop.tmp.dir="$PWD/hadoop" \
    -D mapreduce.jobtracker.staging.root.dir="$PWD/hadoop/staging" $batch_until
top-pages "$BASALT_CLUSTER" >top
check "The merged counts equal the events'" <(expected $batch_until) <top
logged status basalt status --healthy --wait 120

step "The top pages"
{ echo page views batch live && head top; } | xargs printf '%12s %8s %8s %8s\n'
