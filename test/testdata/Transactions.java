import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Plays the part that transactions_interop_test.go describes. Arguments: address, record count, group protocol. */
public class Transactions {
    static String address;

    public static void main(String[] args) {
        address = args[0];
        int count = Integer.parseInt(args[1]);
        try (var zombie = producer(); var consumer = consumer("copiers", args[2])) {
            consumer.subscribe(List.of("input"));
            for (int copied = 0; copied < count;) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var partition = new TopicPartition("input", record.partition());
                    begin(zombie, "aborted");
                    zombie.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(1000)), consumer.groupMetadata());
                    zombie.abortTransaction();
                    begin(zombie, record.value());
                    zombie.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(record.offset() + 1)), consumer.groupMetadata());
                    zombie.commitTransaction();
                    copied++;
                }
            }
            begin(zombie, "zombie");
            zombie.sendOffsetsToTransaction(Map.of(new TopicPartition("input", 0), new OffsetAndMetadata(2000)), consumer.groupMetadata());
            try (var successor = producer()) {
                try {
                    zombie.commitTransaction();
                } catch (ProducerFencedException | InvalidProducerEpochException expected) {
                    System.out.println("fenced");
                }
                begin(successor, "last");
                successor.commitTransaction();
            }
        }
        try (var consumer = consumer("readers", args[2])) {
            consumer.subscribe(List.of("output"));
            for (int ended = 0; ended < 2;) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(record.partition() + " " + record.value());
                    ended += record.value().equals("last") ? 1 : 0;
                }
            }
        }
    }

    static void begin(KafkaProducer<String, String> producer, String value) {
        producer.beginTransaction();
        for (int partition = 0; partition < 2; partition++) {
            producer.send(new ProducerRecord<>("output", partition, null, value));
        }
        producer.flush();
    }

    static KafkaProducer<String, String> producer() {
        var settings = Map.<String, Object>of("bootstrap.servers", address, "transactional.id", "copier");
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    static KafkaConsumer<String, String> consumer(String group, String protocol) {
        var settings = Map.<String, Object>of("bootstrap.servers", address, "group.id", group, "group.protocol", protocol,
            "isolation.level", "read_committed", "enable.auto.commit", false, "auto.offset.reset", "earliest");
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }
}
