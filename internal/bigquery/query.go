package bigquery

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// queryWait is how long one request waits for a query to finish, in milliseconds.
const queryWait = 10_000

// Query implements warehouse.Reader. BigQuery runs it where the datasets that it names are.
func (w *Warehouse) Query(ctx context.Context, sql string, args []any, each func(warehouse.Record) error) error {
	request := &bq.QueryRequest{
		Query: sql, UseLegacySql: new(false), TimeoutMs: queryWait,
		RequestId:     rand.Text(), // a repeat does not change data twice
		FormatOptions: &bq.DataFormatOptions{UseInt64Timestamp: true},
	}
	for _, arg := range args {
		p, err := parameter(arg)
		if err != nil {
			return err
		}
		request.ParameterMode, request.QueryParameters = "POSITIONAL", append(request.QueryParameters, p)
	}
	first, err := call(ctx, w, createJobs, func(ctx context.Context, s *bq.Service) (*bq.QueryResponse, error) {
		return s.Jobs.Query(w.project, request).Context(ctx).Do()
	})
	if err != nil {
		return err
	}
	page := &bq.GetQueryResultsResponse{JobComplete: first.JobComplete, Schema: first.Schema, Rows: first.Rows, PageToken: first.PageToken}
	var columns []row.Column
	for {
		if columns == nil {
			if columns, err = columnsOf(page.Schema); err != nil {
				return warehouse.Mark(err, warehouse.ErrRefused)
			}
		}
		if err := emit(columns, page.Rows, each); err != nil || page.JobComplete && page.PageToken == "" {
			return err
		}
		if page, err = w.results(ctx, first.JobReference, page.PageToken); err != nil {
			return err
		}
	}
}

func (w *Warehouse) results(ctx context.Context, ref *bq.JobReference, token string) (*bq.GetQueryResultsResponse, error) {
	page, err := poll(ctx, func() (*bq.GetQueryResultsResponse, error) {
		page, err := call(ctx, w, "bigquery.jobs.get", func(ctx context.Context, s *bq.Service) (*bq.GetQueryResultsResponse, error) {
			return s.Jobs.GetQueryResults(ref.ProjectId, ref.JobId).Location(ref.Location).PageToken(token).
				TimeoutMs(queryWait).FormatOptionsUseInt64Timestamp(true).Context(ctx).Do()
		})
		if err == nil && !page.JobComplete {
			return nil, errRunning
		}
		return page, err
	})
	if ctx.Err() != nil && token == "" {
		w.cancel(ctx, ref)
	}
	return page, err
}

// cancel stops a query that nobody waits for any more, since it is billed. It may fail unnoticed.
func (w *Warehouse) cancel(ctx context.Context, ref *bq.JobReference) {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer stop()
	_, _ = call(ctx, w, "bigquery.jobs.update", func(ctx context.Context, s *bq.Service) (*bq.JobCancelResponse, error) {
		return s.Jobs.Cancel(ref.ProjectId, ref.JobId).Location(ref.Location).Context(ctx).Do()
	})
}

func parameter(arg any) (*bq.QueryParameter, error) {
	var t row.Type
	text := fmt.Sprint(arg)
	switch arg := arg.(type) {
	case string:
		t = row.String
	case int64, int:
		t = row.Int64
	case float64:
		t, text = row.Float64, fmt.Sprint(warehouse.PrintedFloat(arg))
	case bool:
		t = row.Bool
	case []byte:
		t, text = row.Bytes, base64.StdEncoding.EncodeToString(arg)
	case time.Time:
		t, text = row.Timestamp, arg.UTC().Format("2006-01-02 15:04:05.000000-07:00")
	default:
		return nil, warehouse.Refusef("a %T cannot be a query's parameter", arg)
	}
	return &bq.QueryParameter{
		ParameterType:  &bq.QueryParameterType{Type: t.String()},
		ParameterValue: &bq.QueryParameterValue{Value: text, ForceSendFields: []string{"Value"}},
	}, nil
}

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
