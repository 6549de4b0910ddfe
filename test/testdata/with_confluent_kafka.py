"""Produces the lines of stdin (key, tab, value), then reads and commits as many records as a member of a group.

Arguments: address, topic (also the group), header key, header value.
"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer

address, topic, header_key, header_value = sys.argv[1:]
messages = [line.split() for line in sys.stdin]

producer = Producer({"bootstrap.servers": address})
for key, value in messages:
    producer.produce(topic, value, key, headers={header_key: header_value})
producer.flush()

consumer = Consumer({"bootstrap.servers": address, "group.id": topic, "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
for _ in messages:
    record = consumer.poll()
    if record.error():
        raise KafkaException(record.error())
    headers = ",".join(f"{key}={value.decode()}" for key, value in record.headers())
    print(record.partition(), record.offset(), headers, record.key().decode(), record.value().decode())
consumer.close()
