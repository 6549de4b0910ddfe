package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"

	"millrace/server"
)

const (
	maxDevBrokers = 16
	maxDevVoters  = 3
)

// devCluster is a cluster in this process. Its brokers take the first ports, and its controllers the next.
type devCluster struct {
	brokers, firstPort int
	folder             string
}

func devCommand() *cobra.Command {
	var cluster devCluster
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster",
		Long: `Run a cluster on 127.0.0.1 until SIGTERM or Ctrl-C, or until its terminal is closed.

The brokers listen on consecutive ports, and the controllers of the first three on the ports after
those. Topics get up to three replicas by default. The data stays for the next run.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := cluster.check(); err != nil {
				return err
			}
			stopping, restoreSignals := untilSignal(command.Context())
			defer restoreSignals()
			logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			// A cluster that outlived its window would hold the ports against the next one.
			stopping, stop := context.WithCancel(stopping)
			defer stop()
			hadTerminal := printsToTerminal()
			surviveHangUps(func() {
				if hadTerminal && !printsToTerminal() {
					stop()
				} else {
					logger.Warn(hangUpNotice)
				}
			})
			return cluster.run(stopping, command.OutOrStdout(), logger)
		},
	}
	command.Flags().IntVar(&cluster.brokers, "brokers", 3, "how many brokers to run")
	command.Flags().IntVar(&cluster.firstPort, "port", 9092, "the first broker's port")
	command.Flags().StringVar(&cluster.folder, "dir", "./millrace-dev", "the `folder` for all nodes' data")
	return command
}

func (c devCluster) voters() int { return min(c.brokers, maxDevVoters) }

func (c devCluster) check() error {
	if c.brokers < 1 || c.brokers > maxDevBrokers {
		return fmt.Errorf("--brokers %d is not valid; write a number from 1 to %d", c.brokers, maxDevBrokers)
	}
	if highest := math.MaxUint16 + 1 - c.brokers - c.voters(); c.firstPort < 1 || c.firstPort > highest {
		return fmt.Errorf("--port %d is not valid; write a number from 1 to %d", c.firstPort, highest)
	}
	// With other voters than before, the quorum would wait for ever.
	existing, _ := filepath.Glob(filepath.Join(c.folder, "node-*", "metadata", "snapshots")) // A name that is no pattern matches nothing.
	if len(existing) > c.voters() {
		return fmt.Errorf("%s holds a cluster with %d controllers; use --brokers %[2]d or more, or another --dir", c.folder, len(existing))
	}
	return nil
}

func (c devCluster) brokerAddress(id int) string {
	return "127.0.0.1:" + strconv.Itoa(c.firstPort+id-1)
}

func (c devCluster) controllerAddress(id int) string { return c.brokerAddress(c.brokers + id) }

func (c devCluster) settings(id int) map[string]string {
	var voters []string
	for voter := 1; voter <= c.voters(); voter++ {
		voters = append(voters, fmt.Sprintf("%d@%s", voter, c.controllerAddress(voter)))
	}
	roles, listeners := "broker", "PLAINTEXT://"+c.brokerAddress(id)
	if id <= c.voters() {
		roles, listeners = "broker,controller", listeners+",CONTROLLER://"+c.controllerAddress(id)
	}
	replicas, minISR := strconv.Itoa(min(c.brokers, 3)), "1"
	if c.brokers >= 3 {
		minISR = "2"
	}
	return map[string]string{
		"node.id": strconv.Itoa(id), "process.roles": roles, "listeners": listeners, "admin.listener": "",
		"controller.listener.names": "CONTROLLER", "controller.quorum.voters": strings.Join(voters, ","),
		"log.dirs": filepath.Join(c.folder, "node-"+strconv.Itoa(id)),
		// The number of brokers is known here, so no topic need wait to see how many come.
		"default.replication.factor": replicas, "offsets.topic.replication.factor": replicas, "transaction.state.log.replication.factor": replicas,
		"min.insync.replicas": minISR,
		// All stop together, so there is nobody to hand over to; and after a start, leaders should soon spread out.
		"controlled.shutdown.enable": "false", "leader.imbalance.check.interval.seconds": "5",
	}
}

// run stops every node when one fails.
func (c devCluster) run(ctx context.Context, out io.Writer, logger *slog.Logger) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var addresses []string
	for id := 1; id <= c.brokers; id++ {
		addresses = append(addresses, c.brokerAddress(id))
	}
	var readyCount atomic.Int32
	ready := func() {
		readyBrokers := int(readyCount.Add(1))
		if readyBrokers == c.brokers {
			_, _ = fmt.Fprintf(out, "The cluster is ready, with its data in %s. Ctrl-C stops it.\nbootstrap.servers=%s\n", c.folder, strings.Join(addresses, ","))
		}
	}
	failures := make(chan error, c.brokers)
	var nodes sync.WaitGroup
	for id := 1; id <= c.brokers; id++ {
		nodes.Go(func() {
			defer stop()
			if err := runNode(ctx, server.Config{Settings: c.settings(id), Logger: logger.With("node", id)}, ready); err != nil {
				failures <- fmt.Errorf("node %d: %w", id, err)
			}
		})
	}
	nodes.Wait()
	close(failures)
	return <-failures
}
