import java.time.Duration;
import java.util.*;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a consumer group, as python/members.py describes it. */
public final class Member implements ConsumerRebalanceListener {
    static final Map<String, String> ENV = System.getenv();
    static final boolean BY_HAND = ENV.get("COMMIT").equals("manual");

    public static void main(String[] arguments) {
        var input = new FutureTask<>(System.in::readAllBytes);
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        new Thread(input).start();
        try (var consumer = new KafkaConsumer<>(config(), new StringDeserializer(), new StringDeserializer())) {
            String topic = ENV.get("TOPIC");
            if (topic.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(topic), new Member());
            } else {
                consumer.subscribe(List.of(topic), new Member());
            }
            while (!input.isDone()) {
                var records = consumer.poll(Duration.ofMillis(50));
                for (var r : records) {
                    say("read", r.topic(), r.partition(), r.offset(), r.timestamp(), r.key(), r.value());
                }
                if (BY_HAND && !records.isEmpty()) {
                    consumer.commitSync(records.nextOffsets());
                }
            }
        }
    }

    static Map<String, Object> config() {
        var config = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", ENV.get("BROKER"),
            "group.id", ENV.get("GROUP"),
            "auto.offset.reset", "earliest",
            "enable.auto.commit", !BY_HAND,
            "auto.commit.interval.ms", 100,
            "fetch.max.wait.ms", 50,
            "max.partition.fetch.bytes", ENV.get("FETCH_BYTES")));
        if (!ENV.get("INSTANCE").isEmpty()) {
            config.put("group.instance.id", ENV.get("INSTANCE"));
        }
        config.putAll(switch (ENV.get("PROTOCOL")) {
            case "eager" -> classic(RangeAssignor.class);
            case "cooperative" -> classic(CooperativeStickyAssignor.class);
            default -> Map.of("group.protocol", "consumer");
        });
        return config;
    }

    static Map<String, Object> classic(Class<?> assignor) {
        return Map.of(
            "group.protocol", "classic",
            "partition.assignment.strategy", assignor.getName(),
            "heartbeat.interval.ms", 100);
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> say("assigned", it.topic(), it.partition()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> say("revoked", it.topic(), it.partition()));
    }

    static void say(Object... words) {
        System.out.println(String.join(" ", Arrays.stream(words).map(String::valueOf).toList()));
    }
}
