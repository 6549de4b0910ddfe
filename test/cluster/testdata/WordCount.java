import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Materialized;

/**
 * Counts the values of a topic exactly once, through a repartition topic and a RocksDB store, and writes out every
 * new count. Arguments: addresses, input topic, output topic, state folder.
 */
public class WordCount {
    public static void main(String[] args) throws Exception {
        var settings = Map.<String, Object>of(
            "application.id", "word-count",
            "bootstrap.servers", args[0],
            "state.dir", args[3],
            "processing.guarantee", "exactly_once_v2",
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class,
            "statestore.cache.max.bytes", 0, // or counts would be skipped
            "repartition.purge.interval.ms", 1000,
            "group.instance.id", "only"); // so that a restart need not wait for the killed member's session

        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
            .groupBy((key, word) -> word)
            .count(Materialized.as("counts"))
            .toStream()
            .mapValues(count -> count.toString())
            .to(args[2]);

        var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings));
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
        streams.start();
        Thread.currentThread().join();
    }
}
