package report

// Headline is a row of BENCHMARKS.md: the one measure that stands for a workload.
type Headline struct {
	Workload string // its name
	Label    string
	Measure  string
}

const (
	recordCost  = "broker CPU, µs/record"
	requestCost = "broker CPU, µs/request"
	byteCost    = "broker CPU, s/GiB"
	costGrowth  = "growth of the cost, times"

	// tailLatency is shown beside the headline of each workload that has a goal for it.
	tailLatency = "p99, µs"
)

// Comparisons are the rows that set millrace beside Kafka. A label names its measure unless that is CPU time.
var Comparisons = []Headline{
	{"services", "Services, franz-go", recordCost},
	{"services-java", "Services, Java client", recordCost},
	{"pipeline", "Pipeline, franz-go", recordCost},
	{"pipeline-java", "Pipeline, Java client", recordCost},
	{"services-replicated", "Replicated services, franz-go", recordCost},
	{"services-replicated-java", "Replicated services, Java client", recordCost},
	{"small", "Small requests, pipelined", requestCost},
	{"small-serial", "Small requests, one at a time", requestCost},
	{"keyed", "Keyed records, 1,000 partitions", "records per broker CPU-second"},
	{"tailing", "1,000 tailing consumers", "deliveries per broker CPU-second"},
	{"produce-16k", "Bulk produce, 16 KiB batches", byteCost},
	{"fetch", "Bulk fetch", byteCost},
	{"transactions-paced", "Transactions: p99 of EndTxn", "EndTxn alone p99, ms"},
	{"memory", "Memory under load", "process memory under load, MiB"},
}

// Growths are the rows that set millrace beside itself, at the same work in a larger cluster.
var Growths = []Headline{
	{"idle-partitions", "Replicated services over 2,000 partitions, against 48", costGrowth},
	{"tenfold-partitions", "Small requests over 1,000 partitions, against 100", costGrowth},
	{"topic-churn", "Creating and deleting a topic among 10,000, against 1,000", costGrowth},
}
