import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** What tests/clients/cluster asks of Kafka's Java client. The arguments are BROKERS VERB TOPIC. */
public final class ClusterChecks {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0]);
        String topic = arguments[2];
        switch (arguments[1]) {
            case "produce" -> produceUntilInputEnds(config, topic);
            case "read-nearby" -> readFromAFollower(config, topic);
            default -> throw new IllegalArgumentException(arguments[1]);
        }
    }

    static void produceUntilInputEnds(Map<String, Object> config, String topic) throws Exception {
        var input = new FutureTask<>(System.in::readAllBytes);
        new Thread(input).start();
        var failures = new AtomicInteger();
        int sent = 0;
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, "first", "first")).get();
            System.out.println("producing");
            for (sent++; !input.isDone(); sent++) {
                producer.send(new ProducerRecord<>(topic, "key-" + sent, "value-" + sent), (place, error) -> {
                    if (error != null && failures.getAndIncrement() == 0) {
                        error.printStackTrace();
                    }
                });
                Thread.sleep(1);
            }
        }
        System.out.println(sent + " sent, " + failures + " failed");
    }

    static void readFromAFollower(Map<String, Object> config, String topic) throws Exception {
        var partition = new TopicPartition(topic, 0);
        Node follower;
        try (var admin = Admin.create(config)) {
            var state = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().get(0);
            follower = state.isr().stream().filter(node -> node.id() != state.leader().id()).findAny().orElseThrow();
        }
        var nearby = new HashMap<>(config);
        nearby.put("client.rack", follower.rack());
        try (var consumer = new KafkaConsumer<>(nearby, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                consumer.poll(Duration.ofMillis(100));
            }
            // The node that sent the most bytes is the one that sent the records.
            var busiest = consumer.metrics().values().stream()
                .filter(it -> it.metricName().name().equals("incoming-byte-total"))
                .filter(it -> it.metricName().tags().containsKey("node-id"))
                .max(Comparator.comparingDouble(it -> (Double) it.metricValue()));
            String source = busiest.orElseThrow().metricName().tags().get("node-id");
            System.out.println("read from " + (source.equals("node-" + follower.id()) ? "the follower" : source));
        }
    }
}
