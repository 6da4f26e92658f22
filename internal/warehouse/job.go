package warehouse

import "errors"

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
	// Partition is a partition id such as 20220815; empty is the whole table.
	Partition string `json:"partition,omitempty"`
	Replace   bool   `json:"replace,omitempty"`
	Format    Format `json:"format,omitempty"`
	// Files are the URLs of staged objects (gs:// or file://). A job has these or From.
	Files []string `json:"files,omitempty"`
	// From is a scratch table to copy.
	From string `json:"from,omitempty"`
}

// ErrJobFailed means that a job has ended without changing the table, and that its ID is spent.
var ErrJobFailed = errors.New("the job failed")

// ErrBadData comes with ErrJobFailed when the warehouse rejected what the files hold.
var ErrBadData = errors.New("the data was rejected")
