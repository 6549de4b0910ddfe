"""Produces the lines of stdin (key, tab, value), then reads and commits as many records as a member of a group.

Arguments: address, topic (also the group), header key, header value.
"""

import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer

address, topic, header_key, header_value = sys.argv[1:]
messages = [line.split() for line in sys.stdin.buffer]

producer = KafkaProducer(bootstrap_servers=address)
for sent in [producer.send(topic, value, key, [(header_key, header_value.encode())]) for key, value in messages]:
    sent.get()
producer.close()

consumer = KafkaConsumer(topic, bootstrap_servers=address, group_id=topic, auto_offset_reset="earliest")
for record in itertools.islice(consumer, len(messages)):
    headers = ",".join(f"{key}={value.decode()}" for key, value in record.headers)
    print(record.partition, record.offset, headers, record.key.decode(), record.value.decode())
consumer.close()
