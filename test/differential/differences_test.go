//go:build interop

package differential

// What follows from refusing a batch that Kafka stores.
const notStored = "*.BaseOffset|* stored: *"

// intendedDifferences lists every way in which millrace's replies differ from Kafka's on purpose. An entry
// that excuses nothing in a whole run fails the test.
var intendedDifferences = []intendedDifference{
	// What millrace does not have.
	{
		reason:   "Only the APIs that work are advertised.",
		scenario: "ApiVersions/*", path: "*.ApiKeys[*]", kafka: present, ours: absent,
	},
	{
		reason:   "Feature flags govern upgrades of a Kafka cluster, and group protocols that are not served.",
		scenario: "ApiVersions/*", path: "*.SupportedFeatures[*]|*.FinalizedFeatures[*]", kafka: present, ours: absent,
		consequences: "*.FinalizedFeaturesEpoch",
	},
	{
		reason:   "The feature level of a millrace cluster, and the hold on it, have names of their own.",
		scenario: "ApiVersions/*", path: "*.SupportedFeatures[millrace.*]|*.FinalizedFeatures[millrace.*]", kafka: absent, ours: present,
	},
	{
		reason:   "A feature has one level. Kafka's begin at 0, which it hides from versions that take that for an error.",
		scenario: "ApiVersions/*", path: "*.SupportedFeatures[*].MinVersion|*.SupportedFeatures[*.version]", kafka: "0|" + absent, ours: "1|2|" + present,
	},
	{
		reason:   "An update that succeeds has no message.",
		scenario: "UpdateFeatures/*|Connection/edges of UpdateFeatures", path: "*.Results[*].ErrorMessage", kafka: "some text", ours: "null",
	},
	{
		reason:   "A node that is alone needs no controller listener.",
		scenario: "DescribeQuorum/*|Connection/edges of DescribeQuorum", path: "*.Nodes[1].Listeners[CONTROLLER]", kafka: present, ours: absent,
		consequences: "*.Nodes[1].Listeners",
	},
	{
		reason:   "write.caching is a setting of our own.",
		scenario: "CreateTopics/*|DescribeConfigs/*", path: "*.Configs[write.caching]", kafka: absent, ours: present,
	},

	// Groups.
	{
		reason:   "A refusal says why.",
		scenario: "ClassicGroup/*", path: "*deletion*.ErrorMessage", kafka: "null", ours: "some text",
	},

	// Transactions and the deletion of records.
	{
		reason:   "A request waits up to 100 ms for markers, which spares the client a round of backing off.",
		scenario: "Transactions/a new epoch within", path: "*first try: reply.ErrorCode", kafka: "CONCURRENT_TRANSACTIONS", ours: "0",
		consequences: "*first try: *",
	},
	{
		reason:   "A fenced producer cannot abort its successor's transaction.",
		scenario: "Transactions/a fenced producer wants a new epoch", path: "*bump: reply.ErrorCode", kafka: "CONCURRENT_TRANSACTIONS", ours: "PRODUCER_FENCED",
		consequences: "*transaction: *",
	},
	{
		reason:   "The partition refuses an old epoch by itself, and names its start as it does in other refusals. Kafka asks the coordinator first.",
		scenario: "Transactions/*", path: "*write: *.LogStartOffset", kafka: "-1", ours: "0",
	},
	{
		reason:   "DescribeProducers has no message that would only repeat its code.",
		scenario: "Transactions/odd descriptions", path: "*.Partitions[0].ErrorMessage", kafka: "some text", ours: "null",
	},
	{
		reason:   "A deletion is confirmed once no restart can undo it, which takes a write to the disk.",
		scenario: "DeleteRecords/no time to wait", path: "*.ErrorCode", kafka: "0", ours: "REQUEST_TIMED_OUT", consequences: "*.LowWatermark",
	},

	// Settings.
	{
		reason:   "Segments are always preallocated.",
		scenario: "CreateTopics/*|DescribeConfigs/a whole topic", path: "*[preallocate].Value", kafka: `"false"`, ours: `"true"`,
	},
	{
		reason:   "A topic setting with fixed behaviour has no default among the broker's.",
		scenario: "DescribeConfigs/a whole topic", path: "*[preallocate].ConfigSynonyms*|*[local.retention.*].ConfigSynonyms*|*[remote.copy.lag.*].ConfigSynonyms*", kafka: "*", ours: absent + "|null",
	},
	{
		reason:   "Kafka stores this default as a cluster-wide dynamic setting; here it is a plain default.",
		scenario: "CreateTopics/*|DescribeConfigs/a whole topic", path: "*[min.insync.replicas].Source", kafka: "3", ours: "5",
		consequences: "*[min.insync.replicas].ConfigSynonyms*",
	},
	{
		reason:   "The cluster's min.insync.replicas can be deleted, as the brokers then agree on the highest of their own.",
		scenario: "IncrementalAlterConfigs/a broker's values", path: "no default for the minimum: *.ErrorCode", kafka: "INVALID_CONFIG", ours: "0",
		consequences: "no default for the minimum: *.ErrorMessage",
	},
	{
		reason:   "Every setting names its default among its synonyms, in its own unit. Kafka has some only in hours, and some not at all.",
		scenario: "DescribeConfigs/*|IncrementalAlterConfigs/a topic's values", kafka: "*", ours: "*",
		path: "*[flush.ms].ConfigSynonyms*|*[retention.ms].ConfigSynonyms*|*[segment.ms].ConfigSynonyms*|*[segment.jitter.ms].ConfigSynonyms*|" +
			"*[log.retention.ms].ConfigSynonyms*|*[log.retention.hours].ConfigSynonyms*|*[broker.rack].ConfigSynonyms*|*.rate].ConfigSynonyms*",
	},
	{
		reason:   "A broker's setting shows the value in force, under whichever synonym that was given.",
		scenario: "DescribeConfigs/a broker", path: "*[log.retention.ms].Value", kafka: "null", ours: `"604800000"`,
	},
	{
		reason:   "A number's type follows from its range.",
		scenario: "DescribeConfigs/a broker", path: "*[log.retention.hours].ConfigType|*[default.replication.factor].ConfigType", kafka: "3", ours: "4|5",
	},
	{
		reason:   "node.id has a default.",
		scenario: "DescribeConfigs/a broker", path: "*[node.id].Source", kafka: "4", ours: "5",
	},
	{
		reason:   "A resource is described once, so that repeats cannot swell the response.",
		scenario: "DescribeConfigs/a resource twice", path: "*.Resources[a#2]", kafka: present, ours: absent, consequences: "*.Resources",
	},
	{
		reason:   "A broker's setting is refused if it is unknown, acts only at the start, or puts the compaction lags out of order.",
		scenario: "IncrementalAlterConfigs/a broker's values", kafka: "0|null", ours: "INVALID_CONFIG|INVALID_REQUEST|some text",
		path: "no.such.setting=1 *|log.cleaner.threads=2 *|log.cleaner.max.compaction.lag.ms=9 *",
	},
	{
		reason:   "There are no Java loggers to set.",
		scenario: "ListConfigResources/types", path: "[]: *[1].Type", kafka: "8", ours: "4", consequences: "[]: *[1#2]",
	},

	// Where millrace says more, or is more lenient.
	{
		reason:   "The versions that Kafka 4 dropped are served, for clients from 0.10.0 on.",
		scenario: "ApiVersions/*", path: "*.ApiKeys[*].MinVersion", kafka: "1|2|4", ours: "0",
	},
	{
		reason:   "A refused change comes with its cause.",
		scenario: "CreatePartitions/*|AlterPartitionReassignments/*|Connection/edges of AlterPartitionAssignments",
		path:     "*].ErrorMessage", kafka: "null", ours: "some text",
	},
	{
		reason:   "An unknown topic is named.",
		scenario: "DescribeConfigs/unknown topic", path: "*.ErrorMessage", kafka: `""`, ours: "some text",
	},
	{
		reason:   "No message is always null. Kafka sends an empty one in some replies.",
		scenario: "*Configs/*|DescribeQuorum/*|AlterPartitionReassignments/no topics|Connection/edges of DescribeQuorum",
		path:     "*.ErrorMessage", kafka: `""`, ours: "null",
	},
	{
		reason:   "A throttle can be lifted from a broker that has since been unregistered.",
		scenario: "IncrementalAlterConfigs/brokers", path: `delete on "7": *.ErrorCode`, kafka: "INVALID_REQUEST", ours: "0",
		consequences: `delete on "7": *.ErrorMessage`,
	},
	{
		reason:   "Every negative epoch is unknown. Kafka treats only -1 so, and echoes the others.",
		scenario: "OffsetForLeaderEpoch/every version", path: "* epoch -2*.LeaderEpoch", kafka: "-2", ours: "-1",
		consequences: "* epoch -2*.EndOffset",
	},
	{
		reason:   "A refused batch comes with its cause.",
		scenario: "Produce/*|Batch/*|Idempotence/*|Transactions/*|DeleteRecords/*", path: "*.Partitions[*].ErrorMessage", kafka: "null", ours: "some text",
	},
	{
		reason:   "Values are kept in their canonical spelling.",
		scenario: "CreateTopics/settings *", path: "*[segment.ms].Value", kafka: `" 1000 "|"+1000"`, ours: `"1000"`,
	},
	{
		reason:   "Words in settings are read in any case.",
		scenario: "CreateTopics/settings [message.timestamp.type=createtime]",
		path:     "*.ErrorCode", kafka: "INVALID_CONFIG", ours: "0", consequences: "*",
	},

	// Where an exception escapes in Kafka.
	{
		reason:   "An illegal name is an invalid topic, and does not fail the whole request.",
		scenario: "DescribeTopicPartitions/illegal names", path: "*.ErrorCode", kafka: "UNKNOWN_SERVER_ERROR", ours: "INVALID_TOPIC_EXCEPTION",
		consequences: "*.AuthorizedOperations|*.Topics",
	},
	{
		reason:   "An operation that does not exist makes the request invalid.",
		scenario: "IncrementalAlterConfigs/operations", path: "4 on a list: *.ErrorCode", kafka: "UNKNOWN_SERVER_ERROR", ours: "INVALID_REQUEST",
		consequences: "4 on a list: *.ErrorMessage",
	},
	{
		reason:   "A batch that cannot be read is named as such. Like Kafka's code, this one is not retried.",
		scenario: "Batch/*", path: "*.ErrorCode", kafka: "UNKNOWN_SERVER_ERROR", ours: "INVALID_RECORD",
		consequences: "*.LogStartOffset",
	},
	{
		reason:   "A topic without a name is an invalid topic, and does not fail the whole request.",
		scenario: "Metadata/neither name nor id", path: "*].ErrorCode", kafka: "UNKNOWN_SERVER_ERROR", ours: "INVALID_TOPIC_EXCEPTION",
		consequences: "*reply.Brokers*|*reply.ClusterID|*reply.ControllerID|*reply.ErrorCode",
	},
	{
		reason:   "A negative byte limit counts as zero.",
		scenario: "Fetch/negative limits", path: "*.ErrorCode", kafka: "UNKNOWN_SERVER_ERROR", ours: "0",
		consequences: "*.HighWatermark|*.LastStableOffset|*.LogStartOffset|*.RecordBatches*",
	},
	{
		reason:   "An isolation level that does not exist makes the request malformed.",
		scenario: "Fetch/unknown isolation level|ListOffsets/unknown isolation level", path: "*: reply", kafka: present, ours: closed,
	},

	// Where Kafka stores what consumers would misread.
	{
		reason:   "Kafka checks offset deltas only in compressed batches. Wrong ones give records offsets that repeat or go back.",
		scenario: "Batch/offset delta*", path: "none: *.ErrorCode", kafka: "0", ours: "INVALID_RECORD", consequences: notStored,
	},
	{
		reason:   "Kafka checks record lengths only in uncompressed batches. Consumers rely on them in all.",
		scenario: "Batch/record length *", path: "*.ErrorCode", kafka: "0", ours: "INVALID_RECORD", consequences: notStored,
	},
	{
		reason:   "Kafka overlooks a bad LZ4 checksum and whatever follows a gzip or LZ4 stream. Other clients' decoders do not.",
		scenario: "Batch/stream with its last byte flipped|Batch/stream with bytes after it|Batch/stream twice",
		path:     "gzip: *.ErrorCode|lz4: *.ErrorCode", kafka: "0", ours: "INVALID_RECORD", consequences: notStored,
	},

	// Produce and Fetch replies mirror their requests entry by entry, where Kafka passes them through a map.
	{
		reason:   "Both batches are stored and answered. Kafka drops the first without a word.",
		scenario: "Produce/a partition twice", path: "*.Partitions[0#2]", kafka: absent, ours: present,
		consequences: "*.BaseOffset|log a-0: *",
	},
	{
		reason:   "Two entries for one topic are not merged.",
		scenario: "Produce/a topic twice", path: "*.Topics[a#2]", kafka: absent, ours: present, consequences: "*.Topics[a].Partitions[1]",
	},
	{
		reason:   "Both entries are answered. Kafka answers only the last.",
		scenario: "Fetch/a partition twice", path: "*.Partitions[0#2]", kafka: absent, ours: present,
		consequences: "*.Partitions|*.Partitions[0].RecordBatches*",
	},
	{
		reason:   "An unknown partition keeps its place. Kafka moves it to the end.",
		scenario: "Fetch/unknown partition first", path: "*.Partitions", kafka: "[0 4]", ours: "[4 0]",
	},

	// Fetch sessions keep less than Kafka's.
	{
		reason:   "A session without partitions is not kept. A broker may always decline one.",
		scenario: "FetchSession/opened without partitions", path: "*SessionID", kafka: "session *", ours: "0",
	},
	{
		reason:   "A session knows a topic by its id alone. All these codes make a client refresh its metadata.",
		scenario: "FetchSession/*its topic is *", path: "*.ErrorCode", kafka: "UNKNOWN_TOPIC_OR_PARTITION|INCONSISTENT_TOPIC_ID", ours: "UNKNOWN_TOPIC_ID",
		consequences: "*.AbortedTransactions",
	},

	// Only whole batches are sent.
	{
		reason:   "The bytes that Kafka spends on a cut batch go to the next partition.",
		scenario: "Fetch/room left by a batch that does not fit", path: "*.Partitions[0].RecordBatches", kafka: "[]", ours: "[0]",
		consequences: "*.Partitions[0].RecordBatches[0]",
	},
}
