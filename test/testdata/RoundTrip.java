import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Produces the lines of stdin (key, tab, value), then prints as many records from the start of the topic.
 * Arguments: address, topic, header key, header value and, optionally, a codec.
 */
public class RoundTrip {
    public static void main(String[] args) throws Exception {
        var common = new Properties();
        common.put("bootstrap.servers", args[0]);
        var producing = (Properties) common.clone();
        if (args.length > 4) {
            producing.put("compression.type", args[4]);
        }
        consume(common, args[1], produce(producing, args[1], args[2], args[3]));
    }

    static int produce(Properties settings, String topic, String headerKey, String headerValue) throws Exception {
        List<Future<?>> acknowledgements = new ArrayList<>();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (String line : input.lines().toList()) {
                String[] keyAndValue = line.split("\t");
                var record = new ProducerRecord<>(topic, keyAndValue[0], keyAndValue[1]);
                record.headers().add(headerKey, headerValue.getBytes(StandardCharsets.UTF_8));
                acknowledgements.add(producer.send(record));
            }
            for (var acknowledgement : acknowledgements) {
                acknowledgement.get();
            }
        }
        return acknowledgements.size();
    }

    static void consume(Properties settings, String topic, int count) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new StringJoiner(",");
                    record.headers().forEach(h -> headers.add(h.key() + "=" + new String(h.value(), StandardCharsets.UTF_8)));
                    System.out.printf("%d\t%d\t%s\t%s\t%s%n", record.partition(), record.offset(), headers, record.key(), record.value());
                    count--;
                }
            }
        }
    }
}
