package load

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

//go:embed Application.java
var javaSource []byte

// The Java program first reads its setup, and answers once its groups are stable. Then it takes these orders, of a
// byte each, and answers each when it has carried it out. At the end of its input it closes its clients. Numbers are
// big-endian, and a text has its length in 16 bits before it.
const (
	orderPrepare byte = 1 + iota // followed by the script's first number, its count of sends, and the sends
	orderPlay
	orderCollect // before the answer come the script's sentAt and deliveries
	answerDone
)

// javaClients are Kafka's own clients, in a JVM that runs Application.java.
type javaClients struct {
	process *exec.Cmd
	dir     string // holds the source
	input   io.Closer
	orders  *bufio.Writer // on input; a failure to write shows when it is flushed
	answers *bufio.Reader
	log     bytes.Buffer // may be read once the process has ended
	script  *script
}

func startJavaClients(ctx context.Context, app *RunningApplication) (_ clients, err error) {
	c := &javaClients{}
	c.dir, err = os.MkdirTemp("", "millrace-perf-")
	if err != nil {
		return nil, err
	}
	if err := c.launch(ctx, app); err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.dir))
	}
	c.writeSetup(app)
	ctx, cancel := context.WithTimeoutCause(ctx, 3*patience, errUnstable)
	defer cancel()
	if err := c.await(ctx); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *javaClients) launch(ctx context.Context, app *RunningApplication) error {
	source := filepath.Join(c.dir, "Application.java")
	if err := os.WriteFile(source, javaSource, 0o600); err != nil {
		return err
	}
	c.process = app.Java(context.WithoutCancel(ctx), source) // close ends it
	c.process.Stderr = &c.log
	input, err := c.process.StdinPipe()
	if err != nil {
		return err
	}
	output, err := c.process.StdoutPipe()
	if err != nil {
		return err
	}
	c.input, c.orders, c.answers = input, bufio.NewWriter(input), bufio.NewReader(output)
	return c.process.Start()
}

func (c *javaClients) writeSetup(app *RunningApplication) {
	c.writeText([]byte(app.topic.partitions[0].addr))
	c.writeText([]byte(app.topic.Name))
	c.write(int32(linger.Milliseconds()), shortestNap, int32(app.ValueSize), int32(fillerShifts), app.records.filler)
	c.write(int32(len(app.records.keys)), int32(app.Groups), int32(app.Producers), int32(app.Members))
	for _, key := range app.records.keys {
		c.writeText(key)
	}
	for _, group := range app.groupNames() {
		c.writeText([]byte(group))
	}
}

func (c *javaClients) writeText(text []byte) { c.write(uint16(len(text)), text) }

func (c *javaClients) write(values ...any) {
	for _, value := range values {
		_ = binary.Write(c.orders, binary.BigEndian, value) // await reports it
	}
}

// await sends what has been written, reads the results, and then the answer. If the context ends first, so does the
// process.
func (c *javaClients) await(ctx context.Context, results ...any) error {
	defer context.AfterFunc(ctx, c.kill)()
	err := c.orders.Flush()
	var answer byte
	for _, result := range append(results, &answer) {
		if err == nil {
			err = binary.Read(c.answers, binary.BigEndian, result)
		}
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("the Java clients have stopped: %w", err))
	}
	if answer != answerDone {
		c.kill()
		return errors.New("the JVM wrote something of its own among the answers")
	}
	return nil
}

// awaitSoon is await for an order that does not involve the broker.
func (c *javaClients) awaitSoon(results ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return c.await(ctx, results...)
}

func (c *javaClients) kill() { _ = c.process.Process.Kill() } // it may have ended already

func (c *javaClients) prepare(next *script) error {
	c.script = next
	c.write(orderPrepare, next.first, int32(len(next.sends)), next.sends)
	return c.awaitSoon()
}

func (c *javaClients) play(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, c.script.timeLimit(), errUndelivered)
	defer cancel()
	c.write(orderPlay)
	return c.await(ctx)
}

func (c *javaClients) collect() error {
	results := []any{c.script.sentAt}
	for _, deliveries := range c.script.deliveries {
		results = append(results, deliveries)
	}
	c.write(orderCollect)
	return c.awaitSoon(results...)
}

func (c *javaClients) pid() int { return c.process.Process.Pid }

// close tells why the program stopped, if it did.
func (c *javaClients) close() error {
	defer time.AfterFunc(patience, c.kill).Stop()
	_ = c.input.Close() // Wait says how it went
	err := c.process.Wait()
	if err != nil {
		const shown = 4000
		err = fmt.Errorf("the Java clients: %w\n%s", err, c.log.Bytes()[max(0, c.log.Len()-shown):])
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
