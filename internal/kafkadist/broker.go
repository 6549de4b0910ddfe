package kafkadist

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"

	"millrace/internal/brokerproc"
)

// BrokerOptions describes a one-node Kafka.
type BrokerOptions struct {
	Dir      string            // a fresh folder for the properties file, the data and the logs
	Settings map[string]string // on top of the least that one node needs
	CPUs     []int             // empty means those of this process
}

// Broker is a running Kafka, with its Addr and PID. End it with Stop.
type Broker = brokerproc.Process

// StartBroker formats a data folder, starts Kafka on free loopback ports with its official JVM flags, and waits
// until it answers. The context bounds only the start.
func (d *Dist) StartBroker(ctx context.Context, options BrokerOptions) (*Broker, error) {
	if options.Dir == "" {
		return nil, errors.New("a Kafka broker needs a folder; set BrokerOptions.Dir")
	}
	node, err := brokerproc.NewNode(options.Dir, options.Settings)
	if err != nil {
		return nil, err
	}
	format := d.Command(ctx, "kafka.tools.StorageTool",
		"format", "--standalone", "--cluster-id="+newClusterID(), "--config", node.Properties)
	if output, err := format.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("format Kafka's data folder: %w\n%s", err, output)
	}
	flags := []string{
		"-Xmx1G", "-Xms1G",
		"-Xlog:gc*:file=" + filepath.Join(node.Dir, "kafkaServer-gc.log") + ":time,tags:filecount=10,filesize=100M",
		"-Dkafka.logs.dir=" + node.Dir,
	}
	return node.Launch(ctx, options.CPUs, d.argv(flags, "INFO", "kafka.Kafka", node.Properties)...)
}

func newClusterID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	id[0] &= 0x7f           // Kafka avoids ids that begin with a dash
	return base64.RawURLEncoding.EncodeToString(id[:])
}
