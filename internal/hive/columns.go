package hive

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

var flexibleName = regexp.MustCompile(`^[\pL\pM\pN\p{Pc}\p{Pd} &%=+:'<>#|]+$`)

// badName says why BigQuery would refuse a column's name, or nothing.
func badName(name string) string {
	switch {
	case !flexibleName.MatchString(name) || utf8.RuneCountInString(name) > 300:
		return "has a name that BigQuery does not allow"
	case name[0] == '_' && strings.HasPrefix(row.CleanName(name), "src"):
		return "has a name that BigQuery reserves"
	}
	return ""
}

func keyColumn(k key) string { return row.CleanName(k.name) }

// keyColumns returns the names of the keys' columns, in lower case.
func keyColumns(keys []key) (columns []string) {
	for _, k := range keys {
		columns = append(columns, strings.ToLower(keyColumn(k)))
	}
	return columns
}

// pathKeys returns the keys whose values a file does not hold itself.
func (f *file) pathKeys() []key {
	return slices.DeleteFunc(slices.Clone(f.keys), func(k key) bool { return row.Index(f.columns, k.name) >= 0 })
}

// wanted returns the columns that files need, as a table that lacks them would get them.
func (r *run) wanted(files []*file) []row.Column {
	columns := r.Declared
	for _, untyped := range []bool{false, true} { // a file with only nulls in a column has the last say
		for _, f := range files {
			if len(f.untyped) > 0 == untyped && len(f.columns) > 0 && f.columns[0].Type != 0 {
				columns, _ = row.Merge(columns, r.asNew(f.columns, ""))
			}
		}
	}
	if r.Engine == engineDTS { // it cannot fill them
		return columns
	}
	for _, f := range files {
		for _, k := range f.pathKeys() {
			if row.Index(columns, keyColumn(k)) < 0 {
				columns = append(slices.Clip(columns), row.Column{Name: keyColumn(k), Type: cmp.Or(r.Overrides.Type(k.name), r.keyType(k.name, files))})
			}
		}
	}
	return columns
}

// asNew returns a file's columns as they would be created.
func (r *run) asNew(columns []row.Column, prefix string) []row.Column {
	columns = slices.Clone(columns)
	for i := range columns {
		c := &columns[i]
		c.Fields = r.asNew(c.Fields, prefix+c.Name+".")
		if pinned := r.Overrides.Type(prefix + c.Name); pinned != 0 && c.Type != row.Record {
			c.Type = pinned
		}
		// A bare type leaves room for more digits. But a warehouse with narrow decimals keeps a bare BIGNUMERIC as text.
		if c.Type != row.BigNumeric || r.traits.MaxDigits > 38 {
			c.Precision, c.Scale = 0, 0
		}
	}
	return columns
}

var plainInteger = regexp.MustCompile(`^(0|-?[1-9]\d{0,17})$`)

// keyType returns the type of a key's new column. A key that is not of the time is typed by its
// values only if all of them are in view, which is so in a table of one unit: otherwise zip=10115
// on one day would shut out zip=01067 on the next.
func (r *run) keyType(name string, files []*file) row.Type {
	if k, isTime := r.source.clock.find(name); isTime {
		if k.first == k.last {
			return row.Int64
		}
		return []row.Type{month: row.Date, day: row.Date, hour: row.Timestamp}[k.last]
	}
	var values []string
	for _, f := range files {
		for _, k := range f.keys {
			if strings.EqualFold(k.name, name) && !k.null {
				values = append(values, k.value)
			}
		}
	}
	all := func(match func(string) bool) bool {
		return len(values) > 0 && !slices.ContainsFunc(values, func(v string) bool { return !match(v) })
	}
	switch {
	case len(r.source.clock) > 0 || len(r.source.above) > 0:
	case all(plainInteger.MatchString):
		return row.Int64
	case all(func(v string) bool { _, err := time.Parse(time.DateOnly, v); return err == nil }):
		return row.Date
	}
	return row.String
}

// partitioning returns how a new table with these columns is split: by the time key's column where
// one column holds all of the time, and else by ingestion time, which each job then sets.
func (r *run) partitioning(columns []row.Column) warehouse.Partitioning {
	c := r.source.clock
	if len(c) == 0 {
		return warehouse.Partitioning{}
	}
	i := row.Index(columns, row.CleanName(c[0].name))
	if len(c) == 1 && i >= 0 && columns[i].Mode != row.Repeated && columns[i].Type == r.keyType(c[0].name, nil) && columns[i].Type != row.Int64 {
		return r.Partitioning(c.grain(), columns[i].Name)
	}
	return r.Partitioning(c.grain(), "")
}

// convertible are the pairs of a file's type and another type of a column that holds its values.
var convertible = [][2]row.Type{
	{row.Bytes, row.String}, {row.String, row.JSON}, {row.Timestamp, row.DateTime}, {row.Numeric, row.BigNumeric},
}

// fitting holds one file against one table.
type fitting struct {
	*file
	traits warehouse.Traits
	// allBigNumeric is warehouse.AllBigNumeric of the table.
	allBigNumeric bool
}

// misfit returns why the file's columns cannot go into the table's, or nil.
func (f fitting) misfit(have, columns []row.Column, prefix string) error {
	for _, c := range columns {
		path, i := prefix+c.Name, row.Index(have, c.Name)
		if i < 0 {
			return fmt.Errorf("the table has no column %s, and `evolve: false` keeps it from being added", path)
		}
		h := have[i]
		untyped, sameMode := f.untyped[strings.ToLower(path)], (h.Mode == row.Repeated) == (c.Mode == row.Repeated)
		switch {
		case c.Type == 0 || untyped && f.traits.Converts:
		case untyped && (!sameMode || h.Type != c.Type):
			return fmt.Errorf("the column %s has only nulls and no type here, which %s reads as %s, and is %s in the table; write it with its type, or leave it out",
				path, f.traits.Name, pipeline.TypeOf(c), pipeline.TypeOf(h))
		case !sameMode, h.Type != c.Type && !slices.Contains(convertible, [2]row.Type{c.Type, h.Type}):
			return fmt.Errorf("the column %s is %s here, and %s in the table; write it as it was, or drop the table to load it all anew", path, pipeline.TypeOf(c), pipeline.TypeOf(h))
		case h.Type != c.Type && !f.traits.Converts && (c.Type != row.Numeric || !f.allBigNumeric):
			return fmt.Errorf("the column %s is %s here, and %s in the table, which %s's Parquet loads do not convert; %s",
				path, pipeline.TypeOf(c), pipeline.TypeOf(h), f.traits.Name, withoutConverting(c.Type, h.Type))
		case c.Scale > scaleOf(h):
			return fmt.Errorf("the column %s has %d decimal places here, and the table would round them to %d", path, c.Scale, scaleOf(h))
		}
		if err := f.misfit(h.Fields, c.Fields, path+"."); err != nil {
			return err
		}
	}
	return nil
}

// withoutConverting says how to load a convertible pair where nothing is converted.
func withoutConverting(inFile, inTable row.Type) string {
	fix := fmt.Sprintf("load it into a table in which it is %s", inFile)
	switch inTable {
	case row.String:
		return "write it as text, or " + fix
	case row.BigNumeric:
		return "write it with more than 9 decimal places, make the table's NUMERIC columns BIGNUMERIC too, or " + fix
	}
	return fix // no Parquet type is read as JSON or DATETIME
}

func scaleOf(c row.Column) int {
	if c.Precision > 0 {
		return c.Scale
	}
	return map[row.Type]int{row.Numeric: 9, row.BigNumeric: 38}[c.Type]
}

// keyValue returns a key's value in the printed form of its column, by the rules for any other text.
func (r *run) keyValue(k key, c row.Column) (string, error) {
	text := k.value
	if tk, isTime := r.source.clock.find(k.name); isTime && tk.first == year && c.Type != row.String && c.Type != row.Int64 {
		at, _ := clock{tk}.spanOf([]key{k})
		if text = at.start.Format(time.DateTime); c.Type == row.Date {
			text = at.start.Format(time.DateOnly)
		}
	} else if n, err := strconv.ParseInt(text, 10, 64); err == nil && c.Type == row.Int64 { // hour=03
		text = strconv.FormatInt(n, 10)
	}
	c.Mode = row.Nullable
	batch := &row.Batch{Schema: row.NewSchema([]row.Column{c}, row.Rules{})}
	var b row.Builder
	b.Start(batch)
	if !slices.Contains(keyTypes, c.Type) || !b.Put(&batch.Schema.Fields[0], row.Text([]byte(text))) || b.Commit() != nil {
		return "", fmt.Errorf("%s=%s does not fit the column %s, which is %s", k.name, k.value, c.Name, c.Type)
	}
	cell, _ := (&row.Reader{Schema: batch.Schema, Rest: batch.Row(0)}).Next()
	return string(cell.AppendText(nil)), nil
}

// keyTypes are those that a key's column may have. BigQuery reads the first three from a path.
var keyTypes = []row.Type{
	row.String, row.Int64, row.Date,
	row.Timestamp, row.DateTime, row.Time, row.Bool, row.Float64, row.Numeric,
}

var pathSafe = regexp.MustCompile(`^[\pL\pN]([\pL\pM\pN_. -]*[\pL\pM\pN])?$|^-\d+$`)

// plainName matches the column names that BigQuery is known to take as a path's keys.
var plainName = regexp.MustCompile(`^\w+$`)

// inPath reports whether a value can go in a staged file's path. Whether BigQuery undoes escapes
// there is not documented, so a value that would need one does not.
func inPath(value string, c row.Column) bool {
	return slices.Contains(keyTypes[:3], c.Type) && plainName.MatchString(c.Name) &&
		pathSafe.MatchString(value) && !strings.EqualFold(value, "null") && len(value) < 128
}
