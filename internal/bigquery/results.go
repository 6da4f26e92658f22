package bigquery

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// emit passes on a page of results, with each value in its printed form.
func emit(columns []row.Column, rows []*bq.TableRow, each func(warehouse.Record) error) error {
	for _, r := range rows {
		record, err := printRecord(columns, len(r.F), func(i int) any { return r.F[i].V })
		if err != nil {
			return err
		}
		if err := each(record); err != nil {
			return err
		}
	}
	return nil
}

func printRecord(columns []row.Column, n int, value func(i int) any) (warehouse.Record, error) {
	if n != len(columns) {
		return nil, fmt.Errorf("BigQuery sent %d values for %d columns", n, len(columns))
	}
	record := make(warehouse.Record, n)
	for i, c := range columns {
		printed, err := printValue(c, value(i))
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", c.Name, err)
		}
		record[i] = warehouse.Cell{Name: c.Name, Value: printed}
	}
	return record, nil
}

// member reads the REST form of a value, {"v": value}, or of a record, {"f": [values]}.
func member(object any, name string) any {
	members, _ := object.(map[string]any)
	return members[name]
}

func printValue(c row.Column, v any) (_ any, err error) {
	switch {
	case c.Mode == row.Repeated:
		elements, _ := v.([]any)
		list := make([]any, len(elements))
		c.Mode = row.Nullable
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], err = printValue(c, member(elements[i], "v"))
		}
		return list, err
	case v == nil:
		return nil, nil
	case c.Type == row.Record:
		fields, _ := member(v, "f").([]any)
		return printRecord(c.Fields, len(fields), func(i int) any { return member(fields[i], "v") })
	}
	text, _ := v.(string)
	switch c.Type {
	case row.Bool:
		return strconv.ParseBool(text)
	case row.Float64:
		f, err := strconv.ParseFloat(text, 64)
		return warehouse.PrintedFloat(f), err
	case row.Numeric, row.BigNumeric:
		return warehouse.PrintedDecimal(text), nil
	case row.JSON:
		return json.RawMessage(text), nil
	case row.Range:
		return printRange(c.Element, text)
	}
	return printText(c.Type, text)
}

func printText(t row.Type, text string) (string, error) {
	var at time.Time
	var err error
	switch t {
	case row.Timestamp:
		var micros int64
		micros, err = strconv.ParseInt(text, 10, 64)
		at = time.UnixMicro(micros)
	case row.DateTime:
		at, err = time.Parse("2006-01-02T15:04:05", strings.Replace(text, " ", "T", 1))
	case row.Time:
		at, err = time.Parse(time.DateTime, "1970-01-01 "+text)
	default:
		return text, nil
	}
	return string(row.AppendTime(nil, t, at)), err
}

func printRange(element row.Type, text string) (string, error) {
	start, end, _ := strings.Cut(strings.Trim(text, "[)"), ", ")
	printEnd := func(text string) (string, error) {
		if strings.EqualFold(text, "UNBOUNDED") || strings.EqualFold(text, "NULL") {
			return "UNBOUNDED", nil
		}
		return printText(element, text)
	}
	start, startErr := printEnd(start)
	end, endErr := printEnd(end)
	return "[" + start + ", " + end + ")", cmp.Or(startErr, endErr)
}
