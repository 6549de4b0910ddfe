// Package brokerproc runs a broker that reads Kafka's properties files, Apache Kafka or millrace, as a child process.
package brokerproc

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Node is a one-node cluster laid out in a folder, not yet running.
type Node struct {
	Addr       string // the client listener
	SpareAddr  string // one more free loopback address, for an admin listener
	Dir        string
	DataDir    string
	Properties string // path of the properties file
}

// NewNode picks free loopback ports and writes dir/server.properties. The settings add to the least that one
// node needs, or replace it.
func NewNode(dir string, settings map[string]string) (Node, error) {
	if err := CheckSettings(settings); err != nil {
		return Node{}, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Node{}, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Node{}, err
	}
	addrs, err := freeAddrs(3)
	if err != nil {
		return Node{}, err
	}
	node := Node{
		Addr:       addrs[0],
		SpareAddr:  addrs[1],
		Dir:        dir,
		DataDir:    filepath.Join(dir, "data"),
		Properties: filepath.Join(dir, "server.properties"),
	}
	controller := addrs[2]
	listeners := "PLAINTEXT://" + node.Addr + ",CONTROLLER://" + controller
	all := map[string]string{
		"process.roles":                       "broker,controller",
		"node.id":                             "1",
		"log.dirs":                            node.DataDir,
		"listeners":                           listeners,
		"advertised.listeners":                listeners,
		"controller.listener.names":           "CONTROLLER",
		"inter.broker.listener.name":          "PLAINTEXT",
		"listener.security.protocol.map":      "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
		"controller.quorum.bootstrap.servers": controller,

		"offsets.topic.replication.factor":                 "1",
		"transaction.state.log.replication.factor":         "1",
		"transaction.state.log.min.isr":                    "1",
		"share.coordinator.state.topic.replication.factor": "1",
		"share.coordinator.state.topic.min.isr":            "1",
	}
	maps.Copy(all, settings)
	return node, os.WriteFile(node.Properties, encodeProperties(all), 0o644)
}

// CheckSettings refuses the settings that would move a node away from the ports and the folder picked for it.
func CheckSettings(settings map[string]string) error {
	for _, key := range []string{"listeners", "advertised.listeners", "log.dirs", "log.dir"} {
		if _, set := settings[key]; set {
			return fmt.Errorf("%s is chosen anew for each broker start; leave it out", key)
		}
	}
	return nil
}

var propertyEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)

func encodeProperties(settings map[string]string) []byte {
	var file []byte
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		file = fmt.Appendf(file, "%s=%s\n", key, propertyEscaper.Replace(settings[key]))
	}
	return file
}

// freeAddrs holds every port open until it has them all, so that they differ.
func freeAddrs(count int) ([]string, error) {
	var addrs []string
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close() //nolint:errcheck // nothing was accepted
		addrs = append(addrs, listener.Addr().String())
	}
	return addrs, nil
}
