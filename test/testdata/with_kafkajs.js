// Produces the lines of stdin (key, tab, value), then reads and commits as many records as a member of a group.
// Arguments: address, topic (also the group), header key, header value.
const fs = require('node:fs')
const { Kafka, logLevel } = require('kafkajs')

async function main(address, topic, headerKey, headerValue) {
  const messages = fs.readFileSync(0, 'utf8').trim().split('\n').map(line => {
    const [key, value] = line.split('\t')
    return { key, value, headers: { [headerKey]: headerValue } }
  })
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.WARN }) // it would log INFO to stdout

  const producer = kafka.producer()
  await producer.connect()
  await producer.send({ topic, messages })
  await producer.disconnect()

  const consumer = kafka.consumer({ groupId: topic })
  await consumer.connect()
  await consumer.subscribe({ topic, fromBeginning: true })
  let left = messages.length
  await new Promise((resolve, reject) => consumer.run({
    async eachMessage({ partition, message }) {
      const headers = Object.entries(message.headers).map(([key, value]) => `${key}=${value}`).join(',')
      console.log(`${partition} ${message.offset} ${headers} ${message.key} ${message.value}`)
      if (--left === 0) resolve()
    },
  }).catch(reject))
  await consumer.disconnect()
}

main(...process.argv.slice(2))
