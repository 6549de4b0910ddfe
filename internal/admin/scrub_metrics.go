package admin

import "millrace/internal/kafka/scrubbing"

func (s scrape) scrubbing(folders []scrubbing.Folder) {
	read := s.counter("scrub_read_bytes_total", "Bytes read for scrubbing, by this broker's passes and for those of others.", "dir")
	compared := s.counter("scrub_compared_bytes_total", "Bytes of batches compared with another replica.", "dir")
	progress := s.gauge("scrub_pass_progress_ratio", "How much of the latest pass is done.", "dir")
	ended := s.gauge("scrub_last_pass_timestamp_seconds", "When the latest complete pass ended, or 0.", "dir")
	found := s.counter("scrub_findings_total", "Damage found, by a pass or by a reader.", "dir")
	repaired := s.counter("scrub_repairs_total", "Findings repaired.", "dir")
	unrepaired := s.gauge("scrub_unrepaired_findings", "Findings that wait for a repair, or for an operator.", "dir")
	unreadable := s.gauge("scrub_unreadable_offsets", "Offsets of which no replica had a sound copy.", "dir")
	for _, f := range folders {
		dir := printable(f.Dir)
		read(float64(f.ReadBytes), dir)
		compared(float64(f.ComparedBytes), dir)
		if f.Running {
			progress(float64(f.DoneBytes)/float64(max(f.TotalBytes, 1)), dir)
		} else {
			progress(oneIf(!f.Ended.IsZero()), dir)
		}
		ended(float64(max(f.Ended.Unix(), 0)), dir)
		found(float64(f.Found), dir)
		repaired(float64(f.Repaired), dir)
		unrepaired(float64(f.Unrepaired), dir)
		unreadable(float64(f.UnreadableOffsets), dir)
	}
}
