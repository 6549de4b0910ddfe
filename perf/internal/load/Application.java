import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The clients of an Application in Java. It takes its orders on the standard input, and java_clients.go describes them.
 * Any failure goes to the standard error and ends the process.
 */
public class Application {
    static final int PREPARE = 1, PLAY = 2, COLLECT = 3, DONE = 4;

    final DataInputStream in = new DataInputStream(new BufferedInputStream(System.in));
    final DataOutputStream out = new DataOutputStream(new BufferedOutputStream(System.out));

    final String bootstrap = in.readUTF();
    final String topic = in.readUTF();
    final int lingerMs = in.readInt();
    final long shortestNap = in.readLong();
    final int valueSize = in.readInt();
    final int fillerShifts = in.readInt();
    final byte[] filler = in.readNBytes(fillerShifts + valueSize);
    final byte[][] keys = new byte[in.readInt()][];
    final String[] groups = new String[in.readInt()];
    final int producerCount = in.readInt();
    final int membersInGroup = in.readInt();

    final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
    final List<Member> members = new ArrayList<>();

    volatile boolean isStable; // while it is set, a rebalance is a failure
    volatile Script script;

    public static void main(String[] args) {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        try {
            new Application().run();
        } catch (Exception error) {
            fail(error);
        }
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    Application() throws IOException {
        for (int partition = 0; partition < keys.length; partition++) {
            keys[partition] = in.readNBytes(in.readUnsignedShort());
        }
        for (int group = 0; group < groups.length; group++) {
            groups[group] = in.readUTF();
        }
    }

    void run() throws IOException, InterruptedException {
        connect();
        while (!isSharedOut()) {
            Thread.sleep(20);
        }
        isStable = true;
        answer();
        for (int order = in.read(); order >= 0; order = in.read()) {
            switch (order) {
                case PREPARE -> {
                    script = new Script();
                    System.gc(); // the young generation then has room for a whole round
                }
                case PLAY -> script.play();
                case COLLECT -> script.writeOutcome();
                default -> throw new IOException("unknown order " + order);
            }
            answer();
        }
        close();
    }

    void answer() throws IOException {
        out.write(DONE);
        out.flush();
    }

    void connect() {
        for (int i = 0; i < producerCount; i++) {
            Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "linger.ms", lingerMs);
            producers.add(new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
        }
        for (int i = 0; i < groups.length * membersInGroup; i++) {
            members.add(new Member(i / membersInGroup));
        }
        members.forEach(Thread::start);
    }

    /** Wants every member to have a partition, and every partition to have a member in each group. */
    boolean isSharedOut() {
        int[] owned = members.stream().mapToInt(member -> member.owned).toArray();
        return Arrays.stream(owned).allMatch(count -> count > 0) && Arrays.stream(owned).sum() == groups.length * keys.length;
    }

    void close() throws InterruptedException {
        isStable = false;
        members.forEach(member -> member.consumer.wakeup());
        producers.forEach(KafkaProducer::close);
        for (Member member : members) {
            member.join();
        }
    }

    byte[] value(long number) {
        return ByteBuffer.allocate(valueSize).putLong(number).put(filler, (int) (number % fillerShifts), valueSize - Long.BYTES).array();
    }

    /** Checks a record's bytes. */
    long numberOf(ConsumerRecord<byte[], byte[]> record) {
        byte[] value = record.value();
        require(value != null && value.length == valueSize && Arrays.equals(record.key(), keys[record.partition()]), record, "is damaged");
        long number = ByteBuffer.wrap(value).getLong();
        int shift = Math.floorMod(number, fillerShifts);
        require(Arrays.equals(value, Long.BYTES, valueSize, filler, shift, shift + valueSize - Long.BYTES), record, "is damaged");
        return number;
    }

    static void require(boolean holds, ConsumerRecord<?, ?> record, String otherwise) {
        if (!holds) {
            throw new IllegalStateException("partition " + record.partition() + ": the record at offset " + record.offset() + " " + otherwise);
        }
    }

    /** A consumer with the thread that polls it. */
    class Member extends Thread implements ConsumerRebalanceListener {
        final int group;
        final KafkaConsumer<byte[], byte[]> consumer;
        volatile int owned; // partitions

        Member(int group) {
            this.group = group;
            Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "group.id", groups[group]);
            consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        }

        @Override
        public void run() {
            try {
                consumer.subscribe(List.of(topic), this);
                while (true) {
                    var records = consumer.poll(Duration.ofMinutes(1));
                    long now = System.nanoTime();
                    for (var record : records) {
                        script.deliver(group, record, now);
                    }
                }
            } catch (WakeupException closing) {
                consumer.close(); // not after a failure, which the rebalance of leaving would hide
            }
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(consumer::position); // a new group starts at the end, which it must find before any record is sent
            changeOwned(partitions.size());
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            changeOwned(-partitions.size());
        }

        void changeOwned(int change) {
            if (isStable) {
                fail(new IllegalStateException("a group rebalanced after it had been stable"));
            }
            owned += change;
        }
    }

    /** One round, as in script.go. Its times are nanoseconds from the start. */
    class Script {
        final long first = in.readLong();
        final int count = in.readInt();
        final long[] due = new long[count];
        final int[] producer = new int[count];
        final int[] partition = new int[count];

        final long[] sentAt = new long[count];
        final long[][] deliveredAt = new long[groups.length][count];
        final long[][] offsets = new long[groups.length][count];
        final CountDownLatch awaited = new CountDownLatch(count * (1 + groups.length)); // acknowledgements and deliveries
        volatile long start;

        Script() throws IOException {
            for (int i = 0; i < count; i++) {
                due[i] = in.readLong();
                producer[i] = in.readInt();
                partition[i] = in.readInt();
            }
        }

        void play() throws InterruptedException {
            Callback onAcknowledged = (metadata, error) -> {
                if (error != null) {
                    fail(error);
                }
                awaited.countDown();
            };
            start = System.nanoTime();
            for (int i = 0; i < count; i++) {
                send(i, onAcknowledged);
            }
            awaited.await();
        }

        void send(int i, Callback onAcknowledged) {
            for (long early = due[i] - elapsed(); early > 0; early = due[i] - elapsed()) {
                LockSupport.parkNanos(Math.max(early, shortestNap));
            }
            sentAt[i] = elapsed();
            producers.get(producer[i]).send(new ProducerRecord<>(topic, keys[partition[i]], value(first + i)), onAcknowledged);
        }

        long elapsed() {
            return System.nanoTime() - start;
        }

        /** Needs no lock, as a partition has one member in each group. */
        void deliver(int group, ConsumerRecord<byte[], byte[]> record, long now) {
            long index = numberOf(record) - first;
            require(index < count, record, "was never sent");
            require(index >= 0 && deliveredAt[group][(int) index] == 0, record, "came twice");
            int i = (int) index;
            require(partition[i] == record.partition(), record, "was sent to another partition");
            deliveredAt[group][i] = now - start;
            offsets[group][i] = record.offset();
            awaited.countDown();
        }

        void writeOutcome() throws IOException {
            for (long time : sentAt) {
                out.writeLong(time);
            }
            for (int group = 0; group < groups.length; group++) {
                for (int i = 0; i < count; i++) {
                    out.writeLong(deliveredAt[group][i]);
                    out.writeLong(offsets[group][i]);
                }
            }
        }
    }
}
