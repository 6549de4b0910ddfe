package admin

import (
	"net/http"
	"strconv"

	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/common/expfmt"
)

const maxScrapesAtOnce = 8

func metricsHandler(node Node) http.Handler {
	underWay := make(chan struct{}, maxScrapesAtOnce)
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case underWay <- struct{}{}:
			defer func() { <-underWay }()
		default:
			http.Error(w, "too many scrapes are under way", http.StatusServiceUnavailable)
			return
		}
		s := scrape{}
		s.node(node.Report())
		s.goRuntime()
		s.collections()
		s.process()
		format := expfmt.NegotiateAccept(r.Header, expfmt.DefaultAcceptedFormats()...)
		w.Header().Set("Content-Type", string(format))
		_ = s.write(w, format) // It fails only if the client has left.
	}))
}

func (s scrape) node(r *Report) {
	s.gauge("ready", "1 if the node is registered, unfenced and serving.")(oneIf(r.NotReady == ""))
	if r.Cluster != "" {
		s.cluster(r)
	}
	if len(r.Handlers) > 0 {
		s.requests(r)
		s.handlers(r.Handlers)
		s.topics(r.Topics)
		s.scrubbing(r.Scrubbing)
	}
	if r.SurveyAge != nil {
		s.gauge("survey_age_seconds", "The age of the figures of disks, groups and log sizes.")(*r.SurveyAge)
		s.disks(r.Disks)
		s.journals(r.Disks)
		s.segments(r.Disks)
		s.groups(r.Groups)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s scrape) cluster(r *Report) {
	fenced := 0.0
	for _, b := range r.Brokers {
		fenced += oneIf(b.Fenced)
	}
	brokers := s.gauge("cluster_brokers", "Registered brokers.", "state")
	brokers(fenced, "fenced")
	brokers(float64(len(r.Brokers))-fenced, "unfenced")
	s.gauge("cluster_offline_partitions", "Partitions of the cluster that have no leader.")(float64(r.Offline))
	s.gauge("recovery_unfinished", "1 from millrace recover until that is finished, while retention and compaction are paused.")(oneIf(r.RecoveryUnfinished))
	s.gauge("active_controller", "1 on the node that leads the metadata quorum.")(oneIf(r.ActiveController))
	if log := r.MetadataLog; log != nil {
		s.gauge("metadata_log_writable", "0 while a write to this controller's metadata log hangs or fails.")(oneIf(log.Writable))
		s.gauge("metadata_log_write_seconds", "The median of the last five writes to the metadata log, up to a second.")(log.WriteSeconds)
	}
	s.gauge("replicas", "Partitions that have a replica on this broker.")(float64(r.Replicas))
	s.gauge("leader_partitions", "Partitions that this broker leads.")(float64(r.Led))
	s.gauge("under_replicated_partitions", "Led partitions that have a replica out of sync.")(float64(r.UnderReplicated))
	s.gauge("under_min_isr_partitions", "Led partitions with too few replicas in sync for acks=all.")(float64(r.UnderMinISR))
}

func (s scrape) requests(r *Report) {
	requests := s.counter("requests_total", "Requests answered.", "api")
	failures := s.counter("request_errors_total", "Responses that carried an error, by the first one.", "api", "error")
	duration := s.histogram("request_duration_seconds", "The time from the start of a request to its response, with any wait that it asked for.", "api")
	for _, api := range r.APIs {
		requests(float64(api.Latencies.Count()), api.Name)
		duration(&api.Latencies, api.Name)
		for name, count := range api.Errors {
			failures(float64(count), api.Name, name)
		}
	}
	connections := s.gauge("connections", "Open connections.", "listener")
	for listener, count := range r.Connections {
		connections(float64(count), printable(listener))
	}
	s.counter("connection_faults_total", "Connections closed for a bad request, a failed login, a limit or a stall.")(float64(r.ConnectionFaults))
	s.counter("connection_moves_total", "Connections handed from one pinned thread to another.")(float64(r.ConnectionMoves))
}

func (s scrape) handlers(handlers []Handler) {
	cpu := s.counter("handler_cpu_seconds_total", "CPU time of a pinned thread. Its rate is the thread's load.", "handler")
	overdue := s.gauge("handler_overdue", "1 if a pinned thread has not answered for a second, so that its counters are old.", "handler")
	ring := s.gauge("ring_depth", "Messages that wait in a pinned thread's rings.", "handler", "ring")
	purgatory := s.gauge("purgatory_requests", "Requests that wait for records, replicas or the disk.", "handler", "api")
	for i, h := range handlers {
		number := strconv.Itoa(i)
		cpu(h.CPU, number)
		overdue(oneIf(h.Overdue), number)
		ring(float64(h.RequestRing), number, "request")
		ring(float64(h.ResponseRing), number, "response")
		purgatory(float64(h.WaitingProduces), number, "Produce")
		purgatory(float64(h.WaitingFetches), number, "Fetch")
	}
}

func (s scrape) topics(topics []Topic) {
	records := s.counter("topic_records_in_total", "Records acknowledged to producers.", "topic")
	in := s.counter("topic_bytes_in_total", "Bytes of batches acknowledged to producers.", "topic")
	out := s.counter("topic_bytes_out_total", "Bytes of batches sent to consumers.", "topic")
	replicated := s.counter("topic_replication_bytes_out_total", "Bytes of batches sent to followers.", "topic")
	size := s.gauge("topic_log_bytes", "Bytes of batches in this broker's replicas.", "topic")
	for _, t := range topics {
		records(float64(t.RecordsIn), t.Name)
		in(float64(t.BytesIn), t.Name)
		out(float64(t.BytesOut), t.Name)
		replicated(float64(t.ReplicationOut), t.Name)
		size(float64(t.LogBytes), t.Name)
	}
}

func (s scrape) disks(disks []Disk) {
	online := s.gauge("disk_online", "0 if a data folder has failed or hangs.", "dir")
	hung := s.gauge("disk_hung", "1 while a data folder's disk does not answer.", "dir")
	hangs := s.counter("disk_hangs_total", "Times that it has stopped answering.", "dir")
	full := s.gauge("disk_full", "1 while producers are refused for want of room.", "dir")
	size := s.gauge("disk_size_bytes", "The size of a data folder's filesystem.", "dir")
	free := s.gauge("disk_free_bytes", "What is free of it.", "dir")
	reserve := s.gauge("disk_reserve_bytes", "What the broker holds back for a full disk.", "dir")
	for _, d := range disks {
		dir := printable(d.Dir)
		online(oneIf(d.Online), dir)
		hung(oneIf(d.Hung), dir)
		hangs(float64(d.Hangs), dir)
		if d.Online {
			full(oneIf(d.Full), dir)
			size(float64(d.TotalBytes), dir)
			free(float64(d.FreeBytes), dir)
			reserve(float64(d.ReserveBytes), dir)
		}
	}
}

func (s scrape) journals(disks []Disk) {
	syncs := s.counter("journal_syncs_total", "Synced writes to a data folder's journal, each shared by all appends that were waiting.", "dir")
	written := s.counter("journal_written_bytes_total", "Bytes of those writes.", "dir")
	refusals := s.counter("journal_refusals_total", "Times that the journal did not take a partition's appends, so that it synced its own segment.", "dir")
	used := s.gauge("journal_used_bytes", "What a recovery would have to read of the journal.", "dir")
	capacity := s.gauge("journal_capacity_bytes", "The most that the journal may hold.", "dir")
	for _, d := range disks {
		if j, dir := d.Journal, printable(d.Dir); j != nil {
			syncs(float64(j.Syncs), dir)
			written(float64(j.WrittenBytes), dir)
			refusals(float64(j.Refusals), dir)
			used(float64(j.UsedBytes), dir)
			capacity(float64(j.CapacityBytes), dir)
		}
	}
}

func (s scrape) segments(disks []Disk) {
	open := s.gauge("segments_open", "Segments that hold a descriptor and three mappings.", "dir")
	openLimit := s.gauge("segments_open_limit", "How many may.", "dir")
	lent := s.gauge("segments_lent", "Open segments from which responses are being sent.", "dir")
	waiting := s.gauge("segments_waiting", "Segments that wait for another to close.", "dir")
	witnesses := s.gauge("segments_closed_unsynced", "Segments that keep one mapping, as they were closed with unsynced records.", "dir")
	witnessLimit := s.gauge("segments_closed_unsynced_limit", "How many may.", "dir")
	evictions := s.counter("segment_evictions_total", "Times that a segment was closed so that another could open.", "dir")
	earlySyncs := s.counter("segment_eviction_syncs_total", "Times that it had to be synced for that.", "dir")
	copies := s.counter("segment_copied_reads_total", "Reads that copied their records, as too many segments were lent.", "dir")
	for _, d := range disks {
		if stats, dir := d.Segments, printable(d.Dir); stats != nil {
			open(float64(stats.Open), dir)
			openLimit(float64(stats.Limit), dir)
			lent(float64(stats.Lent), dir)
			waiting(float64(stats.Waiting), dir)
			witnesses(float64(stats.Witnesses), dir)
			witnessLimit(float64(stats.WitnessLimit), dir)
			evictions(float64(stats.Evictions), dir)
			earlySyncs(float64(stats.EarlySyncs), dir)
			copies(float64(stats.Copies), dir)
		}
	}
}

func (s scrape) groups(groups []Group) {
	members := s.gauge("group_members", "Members of a group that this broker coordinates.", "group")
	records := s.gauge("group_lag_records", "Offsets between a group's commits and the high watermarks.", "group", "topic")
	seconds := s.gauge("group_lag_seconds", "The age of the oldest batch that a group is to read next.", "group", "topic")
	unknown := s.gauge("group_lag_unknown_partitions", "Partitions left out of the lag because their leader did not answer.", "group", "topic")
	for _, g := range groups {
		members(float64(g.Members), g.ID)
		for _, lag := range g.Lags {
			unknown(float64(lag.Unknown), g.ID, lag.Topic)
			if lag.Measured > 0 {
				records(float64(lag.Records), g.ID, lag.Topic)
				seconds(lag.Seconds, g.ID, lag.Topic)
			}
		}
	}
}
