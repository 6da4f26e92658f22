package config

import (
	"github.com/bqferry/bqferry/internal/hive"
	"github.com/bqferry/bqferry/internal/lake"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/stream"
)

// job is a pointer to the keys of one pipeline.
type job interface {
	Resolve(dir string) error
	options() *pipeline.Options
	staleAfter() *pipeline.Duration
	// tables are the tables and views that it writes.
	tables() []string
	open(pipeline.Env) (pipeline.Pipeline, error)
}

func newJob(kind pipeline.Kind) job {
	switch kind {
	case pipeline.Stream:
		return &streamJob{}
	case pipeline.Lake:
		return &lakeJob{}
	default:
		return &tableJob{}
	}
}

// Watched are the keys of a pipeline that its job has no use for.
type Watched struct {
	StaleAfter *pipeline.Duration `yaml:"stale_after"`
}

func (w *Watched) staleAfter() *pipeline.Duration { return w.StaleAfter }

type streamJob struct {
	stream.Config `yaml:",inline"`
	Watched       `yaml:",inline"`
}

func (j *streamJob) options() *pipeline.Options { return &j.Options }
func (j *streamJob) tables() []string           { return j.Tables() }

func (j *streamJob) open(env pipeline.Env) (pipeline.Pipeline, error) {
	return stream.New(j.Config, env)
}

type lakeJob struct {
	lake.Config `yaml:",inline"`
	Watched     `yaml:",inline"`
}

func (j *lakeJob) options() *pipeline.Options { return &j.Options }
func (j *lakeJob) tables() []string           { return []string{j.Table, j.History()} }

func (j *lakeJob) open(env pipeline.Env) (pipeline.Pipeline, error) {
	return lake.New(j.Config, env), nil
}

type tableJob struct {
	hive.Config `yaml:",inline"`
	Watched     `yaml:",inline"`
}

func (j *tableJob) options() *pipeline.Options { return &j.Options }
func (j *tableJob) tables() []string           { return []string{j.Table} }

func (j *tableJob) open(env pipeline.Env) (pipeline.Pipeline, error) {
	return hive.New(j.Config, env), nil
}

func markAdHoc(j job) {
	switch j := j.(type) {
	case *lakeJob:
		j.AdHoc = true
	case *tableJob:
		j.AdHoc = true
	}
}

// mayShare reports whether two pipelines may write a table that both name.
func mayShare(a, b entry) bool {
	if a.kind != b.kind {
		return false
	}
	switch job := a.job.(type) {
	case *streamJob:
		return !job.LatestByKey && !b.job.(*streamJob).LatestByKey
	case *lakeJob:
		// The other way to meet is that one's table is the other's history.
		return len(job.Table) == len(b.options().Table)
	default:
		return false
	}
}

func checkMirror(e entry, earlier []entry, bucketURL string) error {
	own, ok := e.job.(*lakeJob)
	if !ok {
		return nil
	}
	var lakes []lake.Config
	for _, other := range earlier {
		if job, ok := other.job.(*lakeJob); ok {
			lakes = append(lakes, job.Config)
		}
	}
	return lake.CheckMirror(own.Config, lakes, bucketURL)
}
