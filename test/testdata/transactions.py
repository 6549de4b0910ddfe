"""Plays the part that transactions_interop_test.go describes. Arguments: address, record count, group protocol."""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

address, count, protocol = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def new_producer():
    producer = Producer({"bootstrap.servers": address, "transactional.id": "copier"})
    producer.init_transactions()
    return producer


def new_consumer(group, topic):
    consumer = Consumer({
        "bootstrap.servers": address, "group.id": group, "group.protocol": protocol,
        "isolation.level": "read_committed", "enable.auto.commit": False, "auto.offset.reset": "earliest",
    })
    consumer.subscribe([topic])
    return consumer


def next_record(consumer):
    record = consumer.poll()
    if record.error():
        raise KafkaException(record.error())
    return record


def begin(producer, value):
    producer.begin_transaction()
    for partition in range(2):
        producer.produce("output", value, partition=partition)
    producer.flush()


def send_offset(producer, consumer, partition, offset):
    producer.send_offsets_to_transaction([TopicPartition("input", partition, offset)], consumer.consumer_group_metadata())


zombie, consumer = new_producer(), new_consumer("copiers", "input")
for _ in range(count):
    record = next_record(consumer)
    begin(zombie, "aborted")
    send_offset(zombie, consumer, record.partition(), 1000)
    zombie.abort_transaction()
    begin(zombie, record.value())
    send_offset(zombie, consumer, record.partition(), record.offset() + 1)
    zombie.commit_transaction()

begin(zombie, "zombie")
send_offset(zombie, consumer, 0, 2000)
successor = new_producer()
try:
    zombie.commit_transaction()
except KafkaException as refusal:
    if refusal.args[0].code() != KafkaError._FENCED:
        raise
    print("fenced")
begin(successor, "last")
successor.commit_transaction()
consumer.close()

consumer, ended = new_consumer("readers", "output"), 0
while ended < 2:
    record = next_record(consumer)
    print(record.partition(), record.value().decode())
    ended += record.value() == b"last"
consumer.close()
