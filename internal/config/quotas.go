package config

import "time"

// QuotaWindow is the time over which a client's byte rate is measured.
type QuotaWindow struct {
	Samples int
	Sample  time.Duration
}

// Burst returns how much of its quota, in time, an idle client may use at once. Kafka's newest sample has only just begun.
func (w QuotaWindow) Burst() time.Duration { return time.Duration(w.Samples-1) * w.Sample }

var quotaSettings = []setting{
	{
		name: "quota.window.num", kind: integer{min: 1, max: 10_000}, byDefault: "11",
		doc:   "An idle client may use its quota of this many windows, less one, at once.",
		store: func(b *Broker, v value) { b.QuotaWindow.Samples = int(v.number) },
	},
	{
		name: "quota.window.size.seconds", kind: integer{1, 86_400, "seconds"}, byDefault: "1",
		doc:   "The length of such a window.",
		store: func(b *Broker, v value) { b.QuotaWindow.Sample = time.Duration(v.number) * time.Second },
	},
}
