package hive

import (
	"cmp"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/secret"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Config is one entry of `tables:`.
type Config struct {
	pipeline.Options `yaml:",inline"`

	Source         string   `yaml:"source"`
	PartitionField []string `yaml:"partition_field"`
	LookbackDays   int      `yaml:"lookback_days"`
	Start          string   `yaml:"start"`
	// Mode stays empty unless it was given: only then may rows from elsewhere be replaced.
	Mode        string             `yaml:"mode"`
	Engine      string             `yaml:"engine"`
	Format      string             `yaml:"format"`
	QuietPeriod *pipeline.Duration `yaml:"quiet_period"`
	Schedule    string             `yaml:"schedule"`
	CSV         CSV                `yaml:"csv"`
	DTS         DTS                `yaml:"dts"`

	// AdHoc is for the command `load`, which takes every partition, as it is now.
	AdHoc bool `yaml:"-"`

	source bucket.Location
	// start is the label of the first day, or zero.
	start time.Time
}

// CSV says how to read CSV files. What is left out is taken from each file's first line.
type CSV struct {
	Delimiter string `yaml:"delimiter"`
	Header    *bool  `yaml:"header"`
	Null      string `yaml:"null_marker"`
}

// DTS is what the Data Transfer Service reads S3 with. The keys default to AWS's usual variables.
type DTS struct {
	AccessKeyID     secret.Secret `yaml:"access_key_id"`
	SecretAccessKey secret.Secret `yaml:"secret_access_key"`
	ServiceAccount  string        `yaml:"service_account"`
}

const (
	modeReplace, modeAppend = "replace", "append"
	engineLoad, engineDTS   = "load", "dts"
	// maxLookback is BigQuery's limit on a table's partitions.
	maxLookback = 10_000
)

var formats = []warehouse.Format{warehouse.Parquet, warehouse.ORC, warehouse.Avro, warehouse.NDJSON, warehouse.CSV}

// Resolve fills in defaults and validates, without touching the network. Paths are relative to dir.
func (c *Config) Resolve(dir string) (err error) {
	if c.Source == "" {
		return pipeline.BadKey("source", "is required, as in s3://lake/mart/daily_sales")
	}
	if c.source, err = bucket.Parse(c.Source, dir); err != nil {
		return &pipeline.KeyError{Key: "source", Err: err}
	}
	if c.Table == "" {
		if c.Table = tableOf(c.source); c.Table == "" {
			return pipeline.BadKey("table", "is required, since the source does not end in /DATASET/TABLE")
		}
	}
	c.Engine, c.Schedule = cmp.Or(c.Engine, engineLoad), cmp.Or(c.Schedule, "0 3 * * *")
	if c.Format = strings.ToLower(c.Format); c.Format == "ndjson" || c.Format == "jsonl" {
		c.Format = string(warehouse.NDJSON)
	}
	if c.QuietPeriod == nil {
		c.QuietPeriod = new(pipeline.Duration(10 * time.Minute))
	}
	return cmp.Or(c.Options.Resolve(dir), c.validate(), c.resolveDTS(dir))
}

func (c *Config) validate() (err error) {
	if c.start, err = pipeline.StartDay(c.Start); err != nil {
		return err
	}
	if err := pipeline.CheckSchedule(c.Schedule); err != nil {
		return err
	}
	if c.CSV.Delimiter == `\t` {
		c.CSV.Delimiter = "\t"
	}
	switch {
	case c.Mode != "" && c.Mode != modeReplace && c.Mode != modeAppend:
		return pipeline.BadKey("mode", "%q is neither replace nor append", c.Mode)
	case c.Engine != engineLoad && c.Engine != engineDTS:
		return pipeline.BadKey("engine", "%q is neither load nor dts", c.Engine)
	case c.Format != "" && !slices.Contains(formats, warehouse.Format(c.Format)):
		return pipeline.BadKey("format", "%q is not one of parquet, orc, avro, json and csv", c.Format)
	case c.LookbackDays < 0 || c.LookbackDays > maxLookback:
		return pipeline.BadKey("lookback_days", "must be from 0 to %d", maxLookback)
	case len(c.PartitionField) > 4 || slices.Contains(c.PartitionField, ""):
		return pipeline.BadKey("partition_field", "is a key of the path, such as dt, or a list such as [dt, hour] or [year, month, day]")
	case len(c.CSV.Delimiter) > 1 || strings.ContainsAny(c.CSV.Delimiter, "\"\r\n"):
		return pipeline.BadKey("csv.delimiter", "must be one ASCII character, other than a quote or a line's end")
	}
	return nil
}

func (c *Config) resolveDTS(dir string) error {
	if c.Engine != engineDTS {
		return nil
	}
	if c.source.Scheme != bucket.S3 {
		return pipeline.BadKey("engine", "dts reads only from s3://; use load for %s", c.source)
	}
	if c.DTS.AccessKeyID.IsZero() != c.DTS.SecretAccessKey.IsZero() {
		return pipeline.BadKey("dts", "needs both access_key_id and secret_access_key, or neither")
	}
	if c.DTS.AccessKeyID.IsZero() && os.Getenv("AWS_SESSION_TOKEN") == "" {
		c.DTS.AccessKeyID, c.DTS.SecretAccessKey = secret.New(os.Getenv("AWS_ACCESS_KEY_ID")), secret.New(os.Getenv("AWS_SECRET_ACCESS_KEY"))
	}
	if err := c.DTS.AccessKeyID.Resolve(dir); err != nil {
		return &pipeline.KeyError{Key: "dts.access_key_id", Err: err}
	}
	if err := c.DTS.SecretAccessKey.Resolve(dir); err != nil {
		return &pipeline.KeyError{Key: "dts.secret_access_key", Err: err}
	}
	return nil
}

var notInName = regexp.MustCompile(`[^\pL\pN_]+`)

// tableOf names a table after the last two elements of its root, as in mart.db/daily_sales.
func tableOf(source bucket.Location) string {
	root, _ := splitKeys(path.Join(source.Host, source.Path))
	dataset, table := path.Split(root)
	if dataset == "" {
		return ""
	}
	if formatOfName(table) != "" {
		table, _, _ = strings.Cut(table, ".")
	}
	dataset = strings.TrimSuffix(path.Base(dataset), ".db")
	return notInName.ReplaceAllString(dataset, "_") + "." + notInName.ReplaceAllString(table, "_")
}
