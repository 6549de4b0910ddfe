//go:build interop

package test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

var retakeScreenshot = flag.Bool("update", false, "retake the manual's picture of the status page")

// browser is a tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu        sync.Mutex
	requested []string
}

func openBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-lcd-text", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, release := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(release)
	b := &browser{t: t}
	var closeTab context.CancelFunc
	b.ctx, closeTab = chromedp.NewContext(allocator, chromedp.WithListener(func(event any) {
		if sent, ok := event.(*network.EventRequestWillBeSent); ok {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.requested = append(b.requested, sent.Request.URL)
		}
	}))
	t.Cleanup(closeTab)
	b.do(chromedp.EmulateViewport(1200, 800))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// await waits until a JavaScript condition holds. In it, text(selector) is what a user sees of an element.
func (b *browser) await(condition string) {
	b.t.Helper()
	script := "(text => Boolean(" + condition + "))(selector => document.querySelector(selector)?.innerText ?? '')"
	for deadline := time.Now().Add(kafkatest.Patience); ; time.Sleep(100 * time.Millisecond) {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](script))
		if holds {
			return
		}
		if err != nil || time.Now().After(deadline) {
			page, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.t.Fatalf("%s does not hold (%v) on:\n%s", condition, err, page)
		}
	}
}

// runClient gives work a franz-go client, and calls it over and over until stop is called.
func runClient(t *testing.T, broker *harness.Broker, work func(context.Context, *kgo.Client), options ...kgo.Opt) (stop func()) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(broker.Addr))...)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			work(ctx, client)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		client.Close()
	})
	t.Cleanup(stop)
	return stop
}

func keepProducing(t *testing.T, broker *harness.Broker, topic string, recordsAtOnce int) (stop func()) {
	value := kafkatest.Noise(200)
	return runClient(t, broker, func(ctx context.Context, client *kgo.Client) {
		records := make([]*kgo.Record, recordsAtOnce)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Value: value}
		}
		client.ProduceSync(ctx, records...)
		time.Sleep(2 * time.Millisecond)
	}, kgo.ProducerBatchCompression(kgo.NoCompression()))
}

func keepConsuming(t *testing.T, broker *harness.Broker, topic, group, clientID string) (stop func()) {
	return runClient(t, broker, func(ctx context.Context, client *kgo.Client) { client.PollFetches(ctx) },
		kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.ClientID(clientID), kgo.AutoCommitInterval(200*time.Millisecond))
}

func TestTheStatusPageInChromium(t *testing.T) {
	screenshotPath, err := filepath.Abs("../docs/status-page.png")
	if err != nil {
		t.Fatal(err)
	}
	const adminToken = "0123456789abcdef"
	adminAddr := kafkatest.ClaimAddr(t)
	launch := harness.Standalone(t, "admin.listener="+adminAddr, "admin.token="+adminToken, "offsets.topic.num.partitions=2", "group.initial.rebalance.delay.ms=0",
		"log.dirs=millrace-data") // a short path for the page
	page, broker := openBrowser(t), launch.Start(t)
	conn := kafkatest.Dial(t, broker.Addr)
	conn.CreateTopic("clicks", 12)
	orders := conn.CreateTopic("orders", 6)
	conn.AwaitCoordinator("archive")
	kafkatest.Eventually(t, "the commit is taken", func() bool {
		return conn.Do(kafkatest.OffsetCommitRequest(8, "archive", orders, 0, 0)).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode == 0
	})
	clients := []func(){
		keepProducing(t, broker, "clicks", 200), keepProducing(t, broker, "orders", 30),
		keepConsuming(t, broker, "clicks", "analytics", "sessionizer"),
		keepConsuming(t, broker, "orders", "billing", "invoicer"), keepConsuming(t, broker, "orders", "shipping", "dispatcher"),
	}

	page.do(chromedp.Navigate("http://operator:" + adminToken + "@" + adminAddr + "/"))
	page.await(`text('#state') === 'Ready' && /clicks\s+In sync\s+12\s+[1-9]/.test(text('#topics')) && /^[1-9]/.test(text('#records'))`)
	page.await(`['#throughput', '#latency'].every(chart => /^[1-9]/.test(text(chart + ' .second b')) && document.querySelector(chart + ' path').getTotalLength() > 0)`)
	page.await(`/analytics\s+clicks\s+Stable\s+sessionizer\s+1\s/.test(text('#groups')) && /archive\s+orders\s+Empty\s+–\s+0\s+[1-9]/.test(text('#groups'))`)
	page.await(fmt.Sprintf(`text('#brokers').includes(%q) && /millrace-data\s+Online/.test(text('#disks'))`, broker.Addr))
	page.await(`/millrace-data\s+[\d.]+k?\/s\s+[\d.]+ \w+\/s\s+0\/s\s+[\d.]+ \w+ of \d/.test(text('#journals'))`)
	if *retakeScreenshot {
		time.Sleep(24 * time.Second) // fills the charts
		picture, err := chromedp.Run(page.ctx, chromedp.FullScreenshot(100))
		if err == nil {
			err = os.WriteFile(screenshotPath, picture, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, stopClient := range clients {
		stopClient()
	}

	const markup = `<img id=injected src=/injected onerror="document.title='injected'">`
	stopHostile := keepConsuming(t, broker, "orders", "g"+markup, "c"+markup)
	page.await(fmt.Sprintf(`text('#groups').includes(%q) && text('#groups').includes(%q) && !document.getElementById('injected')`, "g"+markup, "c"+markup))
	stopHostile()

	many := &kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 30_000}
	for i := range 40 {
		many.Topics = append(many.Topics, kmsg.CreateTopicsRequestTopic{Topic: fmt.Sprint("extra-", i), NumPartitions: 1, ReplicationFactor: 1})
	}
	conn.Do(many)
	page.await(`text('#topics .note').includes('25 of 43')`)
	page.do(chromedp.SendKeys(chromedp.CSS("#topics input"), "EXTRA-39"))
	page.await(`document.querySelectorAll('#topics tbody tr').length === 1 && text('#topics td') === 'extra-39'`)

	broker.Stop()
	page.await(`text('#state') === 'Unreachable' && text('#alert').includes('does not answer')`)
	launch.Start(t)
	page.await(`text('#state') === 'Ready' && document.getElementById('alert').hidden`)

	page.mu.Lock()
	defer page.mu.Unlock()
	for _, url := range page.requested {
		if _, path, ours := strings.Cut(url, adminAddr+"/"); !ours || path != "" && !strings.HasPrefix(path, "page/") {
			t.Errorf("the page asked for %s", url)
		}
	}
	if len(page.requested) == 0 {
		t.Error("no request was seen")
	}
}
