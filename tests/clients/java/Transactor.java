import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A transactor, as python/transactors.py describes it. It also runs on the client of Kafka 2.8. */
public final class Transactor {
    static final String BROKER = System.getenv("BROKER");
    static final String ID = System.getenv("TRANSACTIONAL_ID");
    static final String SOURCE = System.getenv("SOURCE");
    static final Duration BRIEFLY = Duration.ofMillis(100);
    static final Producer<String, String> producer = new KafkaProducer<>(
        Map.of("bootstrap.servers", BROKER, "transactional.id", ID), new StringSerializer(), new StringSerializer());
    static final Consumer<String, String> consumer = new KafkaConsumer<>(
        Map.of("bootstrap.servers", BROKER, "group.id", ID, "isolation.level", "read_committed",
            "enable.auto.commit", false, "auto.offset.reset", "earliest", "fetch.max.wait.ms", 100),
        new StringDeserializer(), new StringDeserializer());
    /** Where the open transaction began to copy each partition. */
    static final Map<TopicPartition, Long> starts = new HashMap<>();

    public static void main(String[] arguments) throws IOException {
        var commands = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = commands.readLine()) != null; ) {
            try {
                System.out.println("ok " + String.join(" ", obey(line.split(" "))));
            } catch (Exception error) {
                System.out.println("error " + error + ", from " + error.getCause());
            }
        }
        System.exit(0);
    }

    static List<String> obey(String[] words) throws Exception {
        switch (words[0]) {
            case "init" -> {
                producer.initTransactions();
                if (!SOURCE.isEmpty()) {
                    consumer.subscribe(List.of(SOURCE));
                }
            }
            case "begin" -> {
                producer.beginTransaction();
                starts.clear();
            }
            case "write" -> write(words[1], Arrays.copyOfRange(words, 2, words.length));
            case "copy" -> copy(words[1], words[2]);
            case "commit" -> producer.commitTransaction();
            case "abort" -> {
                producer.abortTransaction();
                starts.forEach(consumer::seek);
            }
            case "read" -> {
                return read(words[1], words[2]);
            }
            default -> throw new IllegalArgumentException(words[0]);
        }
        return List.of();
    }

    static void write(String topic, String[] values) throws Exception {
        var sent = new ArrayList<Future<RecordMetadata>>();
        for (int i = 0; i < values.length; i++) {
            sent.add(producer.send(new ProducerRecord<>(topic, i, null, values[i])));
        }
        for (var future : sent) {
            future.get();
        }
    }

    static void copy(String topic, String tag) {
        var ends = new HashMap<TopicPartition, OffsetAndMetadata>();
        for (var record : consumer.poll(BRIEFLY)) {
            producer.send(new ProducerRecord<>(topic, record.partition(), null, tag + record.value()));
            var source = new TopicPartition(record.topic(), record.partition());
            starts.putIfAbsent(source, record.offset());
            ends.put(source, new OffsetAndMetadata(record.offset() + 1));
        }
        if (!ends.isEmpty()) {
            producer.sendOffsetsToTransaction(ends, consumer.groupMetadata());
            producer.flush();
        }
    }

    static List<String> read(String topic, String last) {
        consumer.assign(List.of(new TopicPartition(topic, 0)));
        var values = new ArrayList<String>();
        while (!values.contains(last)) {
            consumer.poll(BRIEFLY).forEach(record -> values.add(record.value()));
        }
        return values;
    }
}
