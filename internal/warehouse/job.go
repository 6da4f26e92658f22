package warehouse

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/row"
)

// Format is the file format of a load job.
type Format string

// The formats that a job can load.
const (
	NDJSON  Format = "json"
	Parquet Format = "parquet"
	ORC     Format = "orc"
	Avro    Format = "avro"
	CSV     Format = "csv"
)

// Job is one load or copy into a table that exists. It is stored whole in the ledger, so that
// any process can submit it: the JSON names are a stored format.
type Job struct {
	ID    string `json:"id"`
	Table string `json:"table"`
	// Partition is a partition id such as 20220815, or NullPartition; empty is the whole table.
	// A row that belongs to another partition fails the job.
	Partition string `json:"partition,omitempty"`
	Replace   bool   `json:"replace,omitempty"`
	Format    Format `json:"format,omitempty"`
	// Files are the URLs of staged objects (gs:// or file://). A job has these or From.
	// Parquet files of one job have one schema.
	Files []string `json:"files,omitempty"`
	// From is a scratch table to copy, shaped like Table.
	From string `json:"from,omitempty"`

	// Keys name the columns whose values are in the path: every file is in Prefix/KEY=VALUE/...,
	// in this order. Values are taken as they are written, and no key is also in the files.
	Keys   []string `json:"keys,omitempty"`
	Prefix string   `json:"prefix,omitempty"`

	CSV CSVLayout `json:"csv,omitzero"`
}

// CSVLayout says how to read CSV files. An empty field is NULL.
type CSVLayout struct {
	// Columns name the fields of a line, in order.
	Columns   []string `json:"columns"`
	Header    bool     `json:"header,omitempty"`
	Delimiter string   `json:"delimiter"`
	// Null is the text that stands for NULL instead, such as \N.
	Null string `json:"null,omitempty"`
}

// Traits are what a warehouse's own file readers can do.
type Traits struct {
	// Name is for messages.
	Name string
	// Scheme is that of the URLs that a job can load.
	Scheme  string
	Formats []Format
	// MaxDigits is the precision of the widest Parquet decimal that is read exactly.
	MaxDigits int
	// Nanoseconds is true if Parquet times in nanoseconds load, cut to microseconds.
	Nanoseconds bool
	// HalfFloats is true if Parquet's FLOAT16 loads as a number.
	HalfFloats bool
	// NullElements is true if a Parquet list keeps its nulls.
	NullElements bool
}

var (
	// ErrJobFailed means that a job has ended without changing the table, and that its ID is spent.
	ErrJobFailed = errors.New("the job failed")
	// ErrBadData comes with ErrJobFailed when the warehouse rejected what the files hold.
	ErrBadData = errors.New("the data was rejected")
	// ErrThrottled marks a quota or a rate limit, which clears by itself. It may come with ErrJobFailed.
	ErrThrottled = errors.New("a quota or rate limit was reached")
)

// Mark returns err with the same text, for which errors.Is finds each of marks too.
func Mark(err error, marks ...error) error { return &marked{err, marks} }

// Refusef returns an error that is ErrRefused.
func Refusef(format string, args ...any) error { return Mark(fmt.Errorf(format, args...), ErrRefused) }

type marked struct {
	error
	marks []error
}

func (m *marked) Unwrap() []error { return append([]error{m.error}, m.marks...) }

// quotedValue matches the ways in which both warehouses' readers repeat a value that they refuse.
var quotedValue = regexp.MustCompile(`(?is)(\b(?:value|string|parse|convert|format:|range:|invalid \w+:?) )(?:'.*'|".*")|` +
	`(\b(?:Value|Original Line|Input): ).*|(\bwith value )\S+`)

// WithoutValues takes the data out of a reader's complaint, so that it can be logged.
func WithoutValues(message string) string {
	return strings.TrimSpace(quotedValue.ReplaceAllString(message, "$1$2$3..."))
}

// NullPartition is the id of the partition whose column is NULL.
const NullPartition = "__NULL__"

// IngestionTime is the column that holds the partition of a table that has no partition column.
// It is not among the table's Columns.
const IngestionTime = "_PARTITIONTIME"

var partitionLayouts = map[string]string{"HOUR": "2006010215", "DAY": "20060102", "MONTH": "200601", "YEAR": "2006"}

// ID returns the id of the partition that t's own clock reading falls in.
func (p Partitioning) ID(t time.Time) string { return t.Format(partitionLayouts[p.Grain]) }

// Bounds returns where a partition starts, and where the next does, in UTC.
func (p Partitioning) Bounds(id string) (start, end time.Time, err error) {
	start, err = time.Parse(partitionLayouts[p.Grain], id)
	if err != nil || p.Grain == "" {
		return start, end, fmt.Errorf("%q is not a partition of this table", id)
	}
	switch p.Grain {
	case "HOUR":
		end = start.Add(time.Hour)
	case "DAY":
		end = start.AddDate(0, 0, 1)
	case "MONTH":
		end = start.AddDate(0, 1, 0)
	default:
		end = start.AddDate(1, 0, 0)
	}
	return start, end, nil
}

// Pick returns the columns that a job names, in its order.
func Pick(columns []row.Column, names []string) ([]row.Column, error) {
	picked := make([]row.Column, len(names))
	for i, name := range names {
		at := row.Index(columns, name)
		if at < 0 {
			return nil, Mark(fmt.Errorf("the table has no column %s", name), ErrRefused, ErrBadData)
		}
		picked[i] = columns[at]
	}
	return picked, nil
}
