//go:build cgo

package duckdb

import (
	"fmt"
	"strings"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// converter writes the SQL that turns what a source gives into what a table stores. DuckDB's own
// casts round, cut and drop fields without a word, so each one that could is checked, and fails the
// statement with the column's name and without its value.
type converter struct {
	t *tx
	// foreign is true of files that someone else wrote, whose times may be out of any range.
	foreign bool
	// file is the SQL for the name of the file that a row is from, or empty.
	file  string
	depth int
}

// refusal starts the errors that converter's SQL raises.
const refusal = "bqferry: "

// raise returns SQL that fails the statement.
func (v converter) raise(format string, args ...any) string {
	message := literal(fmt.Sprintf(format, args...))
	if v.file != "" {
		message = v.file + " || ': ' || " + message
	}
	return "error(" + literal(refusal) + " || " + message + ")"
}

func (v converter) reject(format string, args ...any) string {
	v.t.fail(warehouse.Mark(fmt.Errorf(format, args...), warehouse.ErrBadData))
	return "NULL"
}

// checked returns value where ok holds or x is NULL.
func (v converter) checked(x, ok, value, path, typ string) string {
	return fmt.Sprintf("CASE WHEN %s IS NULL THEN NULL WHEN %s THEN %s ELSE %s END",
		x, ok, value, v.raise("the column %s has a value that %s cannot hold exactly", path, typ))
}

// convert returns x, of type from, as a value of the column c, which is stored as type to.
func (v converter) convert(x string, from *duckType, c row.Column, to *duckType, path string) string {
	switch {
	case from.name == `"NULL"` || from.name == "NULL":
		return "CAST(NULL AS " + to.text + ")"
	case c.Mode == row.Repeated:
		return v.list(x, from, c, to, path)
	case c.Type == row.Record:
		return v.record(x, from, c, to, path)
	}
	exact := parseType(scalarStorage(c))
	return v.narrow(v.scalar(x, from, c, exact, path), exact, to, path)
}

func (v converter) list(x string, from *duckType, c row.Column, to *duckType, path string) string {
	element := from.element
	switch {
	case from.name == "MAP":
		x, element = "map_entries("+x+")", &duckType{name: "STRUCT", fields: from.fields}
	case element == nil:
		return v.reject("the column %s is a list in the table, and %s in the data", path, from.name)
	}
	v.depth++
	item := fmt.Sprint("_bqferry_item", v.depth)
	c.Mode = row.Nullable
	if value := v.convert(item, element, c, to.element, path); value != item {
		x = fmt.Sprintf("list_transform(%s, lambda %s: %s)", x, item, value)
	}
	return x
}

func (v converter) record(x string, from *duckType, c row.Column, to *duckType, path string) string {
	if from.name != "STRUCT" {
		return v.reject("the column %s is a record in the table, and %s in the data", path, from.name)
	}
	values := v.fields(func(name string) string { return field(x, name) }, from, c.Fields, to, path+".")
	same := len(from.fields) == len(values)
	for i, value := range values {
		name := to.fields[i].name
		if same = same && value == field(x, from.fields[i].name) && name == from.fields[i].name; value == "" {
			value = "CAST(NULL AS " + to.fields[i].text + ")"
		}
		values[i] = identifier(name) + " := " + value
	}
	if same {
		return x
	}
	return fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN struct_pack(%s) END", x, strings.Join(values, ", "))
}

func field(x, name string) string { return "struct_extract(" + x + ", " + literal(name) + ")" }

// fields returns a value for each of the columns, which is empty for one that from lacks.
func (v converter) fields(get func(name string) string, from *duckType, columns []row.Column, to *duckType, path string) []string {
	values := make([]string, len(columns))
	for _, f := range from.fields {
		i := row.Index(columns, f.name)
		switch {
		case i < 0:
			v.reject("the table has no column %s%s", path, f.name)
		case values[i] != "":
			v.reject("the data has the column %s%s twice, as names ignore case", path, f.name)
		default:
			values[i] = v.convert(get(f.name), f.duckType, columns[i], to.fields[i].duckType, path+f.name)
		}
	}
	return values
}

// scalar returns x as the type that holds every value of the column.
func (v converter) scalar(x string, from *duckType, c row.Column, to *duckType, path string) string {
	kind := nearest[from.name].Type
	switch {
	case from.name == "VARCHAR":
		return v.text(x, c, to, path)
	case from.name == "JSON" && (c.Type == row.Numeric || c.Type == row.BigNumeric):
		// The reader takes a bare fraction through a double, which keeps 15 digits.
		short := fmt.Sprintf(`json_type(%s) != 'DOUBLE' OR length(regexp_replace(CAST(%[1]s AS VARCHAR), '^[-0.]+|\.0$|\.|e.*', '', 'g')) <= 15`, x)
		return v.text(fmt.Sprintf("CASE WHEN %s IS NULL OR %s THEN %[1]s ->> '$' ELSE %[3]s END", x, short,
			v.raise("the column %s has a number of more than 15 digits, which DuckDB's JSON reader rounds; put it in quotes", path)), c, to, path)
	case c.Type == row.Range && from.name == "STRUCT":
		return v.span(x, from, c, path)
	case (kind == row.Timestamp || kind == row.DateTime) && (c.Type == row.Timestamp || c.Type == row.DateTime):
		return v.instant(x, from, c, to, path)
	case from.name == "DATE" && c.Type == row.Date && v.foreign:
		return v.checked(x, x+" BETWEEN DATE '0001-01-01' AND DATE '9999-12-31'", x, path, "DATE")
	case from.text == to.text:
		return x
	case from.name == "UUID" && c.Type == row.Bytes:
		return "unhex(replace(CAST(" + x + " AS VARCHAR), '-', ''))"
	case from.name == "BLOB" && (c.Type == row.String || c.Type == row.JSON):
		return v.text(v.checked(x, "try(decode("+x+")) IS NOT NULL", "decode("+x+")", path, "STRING"), c, to, path)
	case c.Type == row.BigNumeric && to.name == "VARCHAR" && (from.name == "DECIMAL" || kind == row.Int64 || kind == row.Numeric):
		return trimZeros("CAST(" + x + " AS VARCHAR)")
	case kind == row.Int64 && (c.Type == row.Int64 || to.text == storageTypes[row.Numeric]),
		from.name == "FLOAT" && c.Type == row.Float64,
		from.name == "DECIMAL" && to.name == "DECIMAL" && from.scale <= to.scale && from.width-from.scale <= to.width-to.scale,
		strings.HasPrefix(from.name, "TIME") && c.Type == row.Time && kind != row.Timestamp && kind != row.DateTime:
		return "CAST(" + x + " AS " + to.text + ")"
	case from.element != nil || from.fields != nil:
		return v.reject("the column %s is %s in the table, and a %s in the data", path, c.Type, from.name)
	}
	return v.narrow(x, from, to, path)
}

// narrow casts x, where casting back gives x again.
func (v converter) narrow(x string, from, to *duckType, path string) string {
	if from.text == to.text {
		return x
	}
	cast := fmt.Sprintf("TRY_CAST(%s AS %s)", x, to.text)
	same := fmt.Sprintf("TRY_CAST(%s AS %s) = %s", cast, from.text, x)
	switch to.name {
	case "FLOAT": // 0.1 is kept if it still prints as 0.1
		same += fmt.Sprintf(" OR CAST(CAST(%s AS VARCHAR) AS DOUBLE) = %s", cast, x)
	case "UUID":
		same = cast + " IS NOT NULL"
	}
	return v.checked(x, same, cast, path, to.name)
}

func trimZeros(x string) string {
	return fmt.Sprintf("CASE WHEN contains(%s, '.') THEN rtrim(rtrim(%[1]s, '0'), '.') ELSE %[1]s END", x)
}

// instant converts between times with and without a zone, as UTC. Nanoseconds are cut, not rounded.
func (v converter) instant(x string, from *duckType, c row.Column, to *duckType, path string) string {
	micros := "epoch_us(" + x + ")"
	if from.name == "TIMESTAMP_NS" {
		micros = fmt.Sprintf("((epoch_ns(%s) - (epoch_ns(%[1]s) %% 1000 + 1000) %% 1000) // 1000)", x)
	}
	value := x
	if from.text != to.text {
		value = map[row.Type]string{row.Timestamp: "make_timestamptz(", row.DateTime: "make_timestamp("}[c.Type] + micros + ")"
	}
	if !v.foreign {
		return value
	}
	return v.checked(x, micros+" BETWEEN -62135596800000000 AND 253402300799999999", value, path, c.Type.String())
}

// text reads a value as BigQuery's loads spell it.
func (v converter) text(x string, c row.Column, to *duckType, path string) string {
	value := "TRY_CAST(" + x + " AS " + to.text + ")"
	ok := ""
	switch c.Type {
	case row.String, row.Geography, row.Range:
		return x
	case row.Bytes:
		value = "try(from_base64(" + x + "))"
	case row.Interval:
		value = intervalFunction + "(" + x + ")"
	case row.Int64:
		ok = "regexp_full_match(" + x + `, '\s*[+-]?\d+(\.0*)?\s*') AND `
	case row.Date:
		ok = "length(trim(" + x + ")) <= 10 AND "
	case row.Numeric, row.BigNumeric:
		if to.name == "VARCHAR" {
			return v.checked(x, "regexp_full_match("+x+`, '-?(0|[1-9]\d*)(\.\d+)?')`, trimZeros(x), path, c.Type.String())
		}
		ok = fmt.Sprintf("CASE WHEN contains(lower(%s), 'e') THEN CAST(%s AS DOUBLE) = TRY_CAST(%[1]s AS DOUBLE) "+
			"ELSE length(rtrim(split_part(%[1]s, '.', 2), '0')) <= %[3]d END AND ", x, value, to.scale)
	}
	return v.checked(x, ok+value+" IS NOT NULL", value, path, c.Type.String())
}

var endFormats = map[row.Type]string{row.Date: "%Y-%m-%d", row.DateTime: "%Y-%m-%dT%H:%M:%S.%f", row.Timestamp: "%Y-%m-%dT%H:%M:%S.%fZ"}

// span prints a record of start and end as a RANGE.
func (v converter) span(x string, from *duckType, c row.Column, path string) string {
	ends := []row.Column{{Name: "start", Type: c.Element}, {Name: "end", Type: c.Element}}
	stored := parseType(storageType(row.Column{Type: row.Record, Fields: ends}))
	values := v.fields(func(name string) string { return field(x, name) }, from, ends, stored, path+".")
	for i, value := range values {
		values[i] = "'UNBOUNDED'"
		if value != "" {
			values[i] = fmt.Sprintf("coalesce(strftime(make_timestamp(epoch_us(%s)), '%s'), 'UNBOUNDED')", value, endFormats[c.Element])
		}
	}
	return fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN '[' || %s || ', ' || %s || ')' END", x, values[0], values[1])
}
