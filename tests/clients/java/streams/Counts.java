import java.io.FileReader;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;

/** Counts the values of the topic "words" into "counts", with Kafka Streams. The argument is a file of settings. */
public final class Counts {
    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        try (var file = new FileReader(arguments[0])) {
            settings.load(file);
        }
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream("words", Consumed.with(text, text))
            .groupBy((key, word) -> word, Grouped.with(text, text))
            .count()
            .toStream()
            .mapValues((word, count) -> word + "=" + count)
            .to("counts", Produced.with(text, text));
        new KafkaStreams(builder.build(), settings).start();
    }
}
