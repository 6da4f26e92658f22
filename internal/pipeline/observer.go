package pipeline

import "time"

// Observer hears what a pipeline does while it runs, for progress bars and metrics.
// It is called from many goroutines, and must not block.
type Observer interface {
	// Progress says how far the current run has come, in "messages", "bytes" or "partitions".
	// The total may grow.
	Progress(done, total int64, unit string)
	// Landed counts records once they are visible. newest is their latest source time, or zero.
	Landed(counts Counts, newest time.Time)
	Backlog(Backlog)
	SchemaChanged(Change)
	// JobStarted counts a load, copy or transfer against the table's daily quota.
	JobStarted(table string)
	// Retrying reports an attempt of a Follower that failed and will be made again.
	// A nil error says that it works again.
	Retrying(err error)
}

// Unobserved is an Observer that ignores everything.
type Unobserved struct{}

// Progress does nothing.
func (Unobserved) Progress(int64, int64, string) {}

// Landed does nothing.
func (Unobserved) Landed(Counts, time.Time) {}

// Backlog does nothing.
func (Unobserved) Backlog(Backlog) {}

// SchemaChanged does nothing.
func (Unobserved) SchemaChanged(Change) {}

// JobStarted does nothing.
func (Unobserved) JobStarted(string) {}

// Retrying does nothing.
func (Unobserved) Retrying(error) {}
