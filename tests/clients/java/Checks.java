import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The checks for Kafka's own Java client. They work on partition 0 of each topic. */
public final class Checks {
    static final String BROKER = System.getenv("BROKER");
    static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    static final long START_MS = System.currentTimeMillis() - 3_600_000;
    static final long TIMEOUT_SECONDS = 45;
    static final List<Row> ROWS = rows(100);
    static final Admin admin = Admin.create(Map.of("bootstrap.servers", BROKER));

    record Row(long offset, long timestamp, String key, String value, List<Header> headers) {
        static Row numbered(int i) {
            String key = i % 10 == 3 ? null : "key-" + i;
            String value = i % 10 == 7 ? null : ("value-" + i + " ").repeat(100);
            Header number = new RecordHeader("n", String.valueOf(i).getBytes(UTF_8));
            return new Row(i, START_MS + 10L * i, key, value, List.of(number, new RecordHeader("null", null)));
        }

        static Row of(ConsumerRecord<String, String> r) {
            return new Row(r.offset(), r.timestamp(), r.key(), r.value(), List.of(r.headers().toArray()));
        }

        Row at(long newTimestamp) {
            return new Row(offset, newTimestamp, key, value, headers);
        }

        ProducerRecord<String, String> to(String topic) {
            return new ProducerRecord<>(topic, 0, timestamp, key, value, headers);
        }
    }

    public static void main(String[] arguments) {
        check("describes the cluster", Checks::describesTheCluster);
        for (String codec : CODECS) {
            check("writes and reads " + codec, () -> storesAs(codec, create(codec), codec));
        }
        for (String stored : CODECS) {
            check("reads every other codec recompressed to " + stored, () -> recompressesTo(stored));
        }
        for (String acks : List.of("0", "1", "all")) {
            check("writes with acks=" + acks, () ->
                roundTrip(create("acks-" + acks), ROWS, Map.of("acks", acks, "enable.idempotence", false)));
        }
        check("finds offsets and reads from the middle", Checks::findsOffsets);
        for (String codec : List.of("none", "lz4")) {
            check("finds unordered timestamps in " + codec, () -> findsUnorderedTimestamps(codec));
            check("gets LogAppendTime in " + codec, () -> getsLogAppendTime(codec));
        }
        check("is refused an offset past the end", Checks::isRefusedAnOffsetPastTheEnd);
        check("is refused a record that is too large", Checks::isRefusedALargeRecord);
        check("is refused invalid topics", Checks::isRefusedInvalidTopics);
        check("creates a topic by writing to it", Checks::createsATopicByWriting);
        check("deletes topics by name and by id", Checks::deletesTopics);
        check("reads a backlog of many segments", Checks::readsABacklog);
        check("carries on across kill -9", Checks::carriesOnAcrossACrash);
        System.exit(0); // A check that timed out may have left threads behind.
    }

    static void describesTheCluster() throws Exception {
        DescribeClusterResult cluster = admin.describeCluster();
        List<Node> nodes = List.copyOf(cluster.nodes().get());
        expect("nodes", nodes.stream().map(n -> n.host() + ":" + n.port()).toList(), List.of(BROKER));
        expect("controller", cluster.controller().get().id(), nodes.get(0).id());
        expect("cluster id is blank", cluster.clusterId().get().isBlank(), false);

        TopicPartitionInfo partition = describe(create("described")).partitions().get(0);
        expect("leader", partition.leader().id(), nodes.get(0).id());
        expect("replicas", partition.replicas(), List.of(partition.leader()));
        expect("in-sync replicas", partition.isr(), List.of(partition.leader()));
    }

    static void recompressesTo(String stored) throws Exception {
        var config = Map.of("compression.type", stored.replace("none", "uncompressed"));
        for (String sent : CODECS) {
            if (!sent.equals(stored)) {
                storesAs(sent, create(sent + "-to-" + stored, config), stored);
            }
        }
    }

    static void storesAs(String sent, String topic, String stored) throws Exception {
        // Batches this large span several of a codec's blocks.
        roundTrip(topic, ROWS, Map.of("compression.type", sent, "batch.size", 200_000, "linger.ms", 1000));
        reportStored(topic, stored, ROWS.size());
    }

    static void findsOffsets() throws Exception {
        String topic = create("offsets");
        produce(topic, ROWS, Map.of());
        expect("earliest", offset(topic, OffsetSpec.earliest()), 0L);
        expect("latest", offset(topic, OffsetSpec.latest()), 100L);
        expect("before the first", offsetAt(topic, START_MS - 1), 0L);
        expect("between two", offsetAt(topic, START_MS + 391), 40L);
        expect("exact", offsetAt(topic, START_MS + 500), 50L);
        expect("after the last", offsetAt(topic, START_MS + 991), -1L);
        expectRows(consume(topic, 42, 58), ROWS.subList(42, 100));
    }

    static void findsUnorderedTimestamps(String codec) throws Exception {
        String topic = create("unordered-" + codec);
        expect("largest of none", offset(topic, OffsetSpec.maxTimestamp()), -1L);
        long[] times = {20, 60, 40, 10, 90, 30, 5, 70, 50};
        var rows = IntStream.range(0, 9).mapToObj(i -> Row.numbered(i).at(START_MS + times[i])).toList();
        for (int i = 0; i < 9; i += 3) {
            produce(topic, rows.subList(i, i + 3), Map.of("compression.type", codec, "linger.ms", 1000));
        }
        var largest = lookUp(topic, OffsetSpec.maxTimestamp());
        expect("offset of the largest", largest.offset(), 4L);
        expect("largest", largest.timestamp(), START_MS + 90);
        expect("first at or after 30", offsetAt(topic, START_MS + 30), 1L);
        expect("first at or after 70", offsetAt(topic, START_MS + 70), 4L);
        expectRows(consume(topic, 0, 9), rows);
    }

    static void getsLogAppendTime(String codec) throws Exception {
        String topic = create("append-time-" + codec, Map.of("message.timestamp.type", "LogAppendTime"));
        long before = System.currentTimeMillis();
        List<RecordMetadata> acks = produce(topic, ROWS, Map.of("compression.type", codec));
        long after = System.currentTimeMillis();
        for (var record : consume(topic, 0, ROWS.size())) {
            int i = (int) record.offset();
            expect("type", record.timestampType(), TimestampType.LOG_APPEND_TIME);
            expect("record", Row.of(record), ROWS.get(i).at(acks.get(i).timestamp()));
            expect("stamped on arrival", before <= record.timestamp() && record.timestamp() <= after, true);
        }
        expect("first since the start", offsetAt(topic, before), 0L);
        reportStored(topic, codec, ROWS.size());
    }

    static void isRefusedAnOffsetPastTheEnd() throws Exception {
        String topic = create("out-of-range");
        expectRefusal(OffsetOutOfRangeException.class, () -> consume(topic, 1, 1));
    }

    static void isRefusedALargeRecord() throws Exception {
        String topic = create("limited", Map.of("max.message.bytes", "2000"));
        var large = new Row(0, START_MS, null, "x".repeat(3000), List.of());
        expectRefusal(RecordTooLargeException.class, () -> produce(topic, List.of(large), Map.of()));
        roundTrip(topic, rows(1), Map.of());
    }

    static void isRefusedInvalidTopics() throws Exception {
        for (String name : List.of("a space", "a/slash", "x".repeat(250))) {
            expectRefusal(InvalidTopicException.class, () -> create(name));
        }
        for (var config : List.of(
                Map.of("no.such.setting", "1"),
                Map.of("retention.ms", "soon"),
                Map.of("segment.bytes", "1"),
                Map.of("compression.type", "zip"))) {
            expectRefusal(InvalidConfigurationException.class, () -> create("invalid", config));
        }
        expectRefusal(InvalidPartitionsException.class, () -> submit(new NewTopic("java-invalid", 0, (short) 1)));
        var replicated = new NewTopic("java-invalid", 1, (short) 2);
        expectRefusal(InvalidReplicationFactorException.class, () -> submit(replicated));
        expectRefusal(UnknownTopicOrPartitionException.class, () -> describe("java-invalid"));
        create("twice");
        expectRefusal(TopicExistsException.class, () -> create("twice"));
    }

    static void createsATopicByWriting() throws Exception {
        // One request at a time, or a later batch could overtake one refused while the topic was new.
        roundTrip("java-automatic", ROWS, Map.of("max.in.flight.requests.per.connection", 1));
        expect("partitions", describe("java-automatic").partitions().size(), 3);
    }

    static void deletesTopics() throws Exception {
        String topic = create("deleted");
        Uuid first = describe(topic).topicId();
        roundTrip(topic, ROWS, Map.of());
        admin.deleteTopics(List.of(topic)).all().get();
        awaitListed(topic, false);
        expectRefusal(UnknownTopicOrPartitionException.class, () -> admin.deleteTopics(List.of(topic)).all().get());

        Uuid second = describe(create("deleted")).topicId();
        expect("id is reused or zero", second.equals(first) || second.equals(Uuid.ZERO_UUID), false);
        var byId = TopicCollection.ofTopicIds(List.of(second));
        expect("name", admin.describeTopics(byId).allTopicIds().get().get(second).name(), topic);
        admin.deleteTopics(byId).all().get();
        awaitListed(topic, false);
        expectRefusal(UnknownTopicIdException.class, () -> admin.deleteTopics(byId).all().get());
    }

    static void readsABacklog() throws Exception {
        String topic = create("backlog", Map.of("segment.bytes", "1048576"));
        List<Row> rows = rows(32_000);
        roundTrip(topic, rows, Map.of());
        for (int i = 1234; i < rows.size(); i += 4321) {
            expect("by time", offsetAt(topic, rows.get(i).timestamp()), (long) i);
            expect("by offset", Row.of(consume(topic, i, 1).get(0)), rows.get(i));
        }
        reportStored(topic, "none", rows.size());
    }

    static void carriesOnAcrossACrash() throws Exception {
        String topic = create("crash", Map.of("segment.bytes", "1048576"));
        Path restarted = Path.of(System.getenv("RESTARTED"));
        List<Row> rows = rows(12_000);
        var reading = inBackground(() -> consume(topic, 0, rows.size()));
        var acks = new ArrayList<Future<RecordMetadata>>();
        try (var producer = producer(Map.of())) {
            for (Row row : rows) {
                acks.add(producer.send(row.to(topic)));
                if (row.offset() == 3000) {
                    acks.get(2000).get();
                    System.out.println("crash");
                }
                // A steady trickle keeps requests in flight at the kill, and leaves some for after it.
                if (row.offset() > 3000 && !Files.exists(restarted)) {
                    Thread.sleep(row.offset() < 8000 ? row.offset() % 2 : 20);
                }
            }
        }
        expect("restarted", Files.exists(restarted), true);
        for (Row row : rows) {
            expect("acknowledged offset", acks.get((int) row.offset()).get().offset(), row.offset());
        }
        expectRows(reading.get(), rows);
        expectRows(consume(topic, 0, rows.size()), rows);
        expect("end", offset(topic, OffsetSpec.latest()), (long) rows.size());
        reportStored(topic, "none", rows.size());
    }

    // Verbs.

    static List<Row> rows(int count) {
        return IntStream.range(0, count).mapToObj(Row::numbered).toList();
    }

    static String create(String suffix) throws Exception {
        return create(suffix, Map.of());
    }

    static String create(String suffix, Map<String, String> config) throws Exception {
        String topic = "java-" + suffix;
        submit(new NewTopic(topic, 1, (short) 1).configs(config));
        awaitListed(topic, true);
        expect("end of a new topic", offset(topic, OffsetSpec.latest()), 0L);
        return topic;
    }

    static void submit(NewTopic topic) throws Exception {
        admin.createTopics(List.of(topic)).all().get();
    }

    /** Kafka answers a topic change before it takes effect. */
    static void awaitListed(String topic, boolean listed) throws Exception {
        while (admin.listTopics().names().get().contains(topic) != listed) {
            Thread.sleep(20);
        }
    }

    static TopicDescription describe(String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
    }

    static ListOffsetsResult.ListOffsetsResultInfo lookUp(String topic, OffsetSpec spec) throws Exception {
        var partition = new TopicPartition(topic, 0);
        return admin.listOffsets(Map.of(partition, spec)).partitionResult(partition).get();
    }

    static long offset(String topic, OffsetSpec spec) throws Exception {
        return lookUp(topic, spec).offset();
    }

    static long offsetAt(String topic, long timestamp) throws Exception {
        return offset(topic, OffsetSpec.forTimestamp(timestamp));
    }

    /** Idempotent with acks=all, unless the settings say otherwise. */
    static Producer<String, String> producer(Map<String, Object> settings) {
        var config = new HashMap<>(settings);
        config.put("bootstrap.servers", BROKER);
        return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }

    static List<RecordMetadata> produce(String topic, List<Row> rows, Map<String, Object> settings) throws Exception {
        try (var producer = producer(settings)) {
            var sent = rows.stream().map(row -> producer.send(row.to(topic))).toList();
            producer.flush();
            var acks = new ArrayList<RecordMetadata>();
            for (var future : sent) {
                acks.add(future.get());
            }
            return acks;
        }
    }

    /** Returns at least {@code count} records, and fails rather than skip or rewind. */
    static List<ConsumerRecord<String, String>> consume(String topic, long start, int count) {
        Map<String, Object> config =
            Map.of("bootstrap.servers", BROKER, "auto.offset.reset", "none", "fetch.max.wait.ms", 50);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, start);
            var records = new ArrayList<ConsumerRecord<String, String>>();
            while (records.size() < count) {
                consumer.poll(Duration.ofSeconds(1)).forEach(records::add);
            }
            return records;
        }
    }

    static void roundTrip(String topic, List<Row> rows, Map<String, Object> settings) throws Exception {
        List<RecordMetadata> acks = produce(topic, rows, settings);
        boolean acknowledged = !"0".equals(settings.get("acks"));
        for (int i = 0; i < rows.size(); i++) {
            expect("acknowledged offset", acks.get(i).offset(), acknowledged ? (long) i : -1L);
        }
        expectRows(consume(topic, 0, rows.size()), rows);
        expect("end", offset(topic, OffsetSpec.latest()), (long) rows.size());
    }

    // The harness, which reports in the form that `run` reads.

    interface Body {
        void run() throws Exception;
    }

    static void check(String name, Body body) {
        var outcome = inBackground(() -> {
            body.run();
            return "ok java " + name;
        });
        try {
            System.out.println(outcome.get(TIMEOUT_SECONDS, TimeUnit.SECONDS));
        } catch (Exception error) {
            outcome.cancel(true);
            System.out.println("FAIL java " + name + ": " + cause(error));
        }
    }

    static <T> Future<T> inBackground(Callable<T> work) {
        var task = new FutureTask<>(work);
        new Thread(task).start();
        return task;
    }

    static void reportStored(String topic, String codec, int count) {
        System.out.println("stored " + topic + " " + codec + " " + count);
    }

    static <T> void expect(String what, T got, T want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }

    static void expectRows(List<ConsumerRecord<String, String>> got, List<Row> want) {
        for (int i = 0; i < want.size(); i++) {
            expect("record", Row.of(got.get(i)), want.get(i));
        }
        expect("number of records", got.size(), want.size());
    }

    static void expectRefusal(Class<? extends Exception> want, Body body) {
        try {
            body.run();
        } catch (Exception error) {
            expect("refusal", cause(error).getClass(), want);
            return;
        }
        throw new AssertionError("succeeded, want " + want.getSimpleName());
    }

    static Throwable cause(Throwable error) {
        return error instanceof ExecutionException ? cause(error.getCause()) : error;
    }
}
