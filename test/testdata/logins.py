"""For each line of stdin, produces a record, reads it back in a group, and prints it.

The argument is confluent-kafka or kafka-python. A line is a name, for the topic, the group and the
record, and then librdkafka's settings, with tabs between.
"""

import sys


def with_confluent_kafka(name, settings):
    from confluent_kafka import Consumer, KafkaException, Producer

    producer = Producer(settings)
    producer.produce(name, name)
    producer.flush()
    consumer = Consumer(settings | {"group.id": name, "auto.offset.reset": "earliest"})
    consumer.subscribe([name])
    record = consumer.poll()
    if record.error():
        raise KafkaException(record.error())
    consumer.close()
    return record.value()


def with_kafka_python(name, settings):
    from kafka import KafkaConsumer, KafkaProducer

    renamed = {
        "ssl.ca.location": "ssl_cafile",
        "ssl.certificate.location": "ssl_certfile",
        "ssl.key.location": "ssl_keyfile",
        "sasl.username": "sasl_plain_username",
        "sasl.password": "sasl_plain_password",
    }
    settings = {renamed.get(key, key.replace(".", "_")): value for key, value in settings.items()}
    producer = KafkaProducer(**settings)
    producer.send(name, name.encode()).get()
    producer.close()
    consumer = KafkaConsumer(name, group_id=name, auto_offset_reset="earliest", **settings)
    record = next(consumer)
    consumer.close()
    return record.value


round_trip = {"confluent-kafka": with_confluent_kafka, "kafka-python": with_kafka_python}[sys.argv[1]]
for line in sys.stdin:
    name, *settings = line.rstrip("\n").split("\t")
    print(round_trip(name, dict(setting.split("=", 1) for setting in settings)).decode())
