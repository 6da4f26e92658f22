package report

import (
	"encoding/json"
	"strings"

	"github.com/bqferry/bqferry/internal/console"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Rows prints the rows that query gives to its callback, as they come.
func (r *Report) Rows(query func(each func(warehouse.Record) error) error) error {
	var table *console.Table
	err := query(func(record warehouse.Record) error {
		if r.json {
			r.out.JSON(record)
			return r.out.Err()
		}
		cells := make([]any, len(record))
		names := make([]string, len(record))
		for i, cell := range record {
			names[i], cells[i] = cell.Name, shown(cell.Value)
		}
		if table == nil {
			table = r.out.Table(names...)
		}
		table.Row(cells...)
		return r.out.Err()
	})
	if table != nil {
		table.Flush()
	} else if err == nil && !r.json {
		r.out.Line("%s", console.Dim.Paint("(no rows)"))
	}
	return err
}

func shown(value any) any {
	switch value := value.(type) {
	case nil:
		return console.Dim.Paint("NULL")
	case string:
		return value
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return strings.TrimSuffix(text.String(), "\n")
}
