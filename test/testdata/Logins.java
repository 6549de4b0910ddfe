import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.tools.ConfigCommand;

/** Does what each line of stdin says, so that one JVM serves all cases. A line is a verb and its arguments, with tabs between. */
public class Logins {
    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t", 3);
            var settings = new Properties();
            settings.load(new StringReader(words[2].replace('\t', '\n')));
            switch (words[0]) {
                case "trip" -> roundTrip(words[1], settings);
                case "renew" -> produceThroughRenewals(words[1], settings);
                default -> ConfigCommand.main(line.substring(line.indexOf('\t') + 1).split("\t"));
            }
        }
    }

    static void roundTrip(String name, Properties settings) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(name, name)).get();
        } catch (ExecutionException e) {
            if (!(e.getCause() instanceof AuthenticationException)) throw e;
            System.out.println(name + " is refused");
            return;
        }
        settings.put("group.id", name);
        settings.put("auto.offset.reset", "earliest");
        settings.put("fetch.max.wait.ms", "10");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(name));
            System.out.println(consumer.poll(Duration.ofMinutes(1)).iterator().next().value());
        }
    }

    static void produceThroughRenewals(String name, Properties settings) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (long offset = 0; metric(producer, "successful-reauthentication-total") < 2; offset++) {
                if (producer.send(new ProducerRecord<>(name, name)).get().offset() != offset) throw new AssertionError("a record is lost or repeated");
                Thread.sleep(50);
            }
            System.out.println("failed renewals: " + metric(producer, "failed-reauthentication-total"));
        }
    }

    static long metric(KafkaProducer<?, ?> producer, String name) {
        return producer.metrics().values().stream().filter(m -> m.metricName().name().equals(name))
            .mapToLong(m -> ((Number) m.metricValue()).longValue()).sum();
    }
}
