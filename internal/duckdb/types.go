//go:build cgo

package duckdb

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/bqferry/bqferry/internal/row"
)

// duckType is a type as DuckDB spells it, taken apart.
type duckType struct {
	// text is the whole of it, as in STRUCT(a DECIMAL(5,2))[].
	text string
	// name is its outermost part, as in BIGINT, DECIMAL, STRUCT or MAP. A list or an array is LIST.
	name string
	// fields are those of a STRUCT, or a MAP's key and value.
	fields       []duckField
	element      *duckType
	width, scale int
}

type duckField struct {
	name string
	*duckType
}

const timestampTZ = "TIMESTAMP WITH TIME ZONE"

// parseType reads a type that DuckDB printed, or storageType.
func parseType(text string) *duckType {
	t := &duckType{text: text}
	if strings.HasSuffix(text, "]") {
		t.name, t.element = "LIST", parseType(text[:strings.LastIndexByte(text, '[')])
		return t
	}
	name, inner, _ := strings.Cut(strings.TrimSuffix(text, ")"), "(")
	parts := splitOutside(inner, ',')
	switch t.name = name; name {
	case "DECIMAL":
		t.width, _ = strconv.Atoi(parts[0])
		t.scale, _ = strconv.Atoi(parts[1])
	case "MAP":
		t.fields = []duckField{{"key", parseType(parts[0])}, {"value", parseType(parts[1])}}
	case "STRUCT":
		for _, part := range parts {
			name := splitOutside(part, ' ')[0]
			field := duckField{name, parseType(strings.TrimSpace(part[len(name):]))}
			if strings.HasPrefix(name, `"`) {
				field.name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
			}
			t.fields = append(t.fields, field)
		}
	}
	return t
}

// splitOutside splits at each separator that is in neither quotes nor parentheses.
func splitOutside(text string, separator rune) (parts []string) {
	var quote rune
	depth, start := 0, 0
	for i, r := range text {
		switch {
		case quote != 0:
			if r == quote {
				quote = 0
			}
		case r == '"' || r == '\'':
			quote = r
		case r == '(':
			depth++
		case r == ')':
			depth--
		case r == separator && depth == 0:
			parts, start = append(parts, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return append(parts, strings.TrimSpace(text[start:]))
}

func (t *duckType) field(name string) *duckType {
	for _, f := range t.fields {
		if strings.EqualFold(f.name, name) {
			return f.duckType
		}
	}
	return nil
}

// structOf spells a STRUCT of n fields.
func structOf(n int, field func(i int) (name, typ string)) string {
	fields := make([]string, n)
	for i := range fields {
		name, typ := field(i)
		fields[i] = identifier(name) + " " + typ
	}
	return "STRUCT(" + strings.Join(fields, ", ") + ")"
}

var storageTypes = map[row.Type]string{
	row.String: "VARCHAR", row.Bytes: "BLOB", row.Int64: "BIGINT", row.Float64: "DOUBLE", row.Numeric: "DECIMAL(38,9)",
	row.Bool: "BOOLEAN", row.Timestamp: timestampTZ, row.Date: "DATE", row.Time: "TIME", row.DateTime: "TIMESTAMP",
	row.JSON: "JSON", row.Interval: "INTERVAL",
	// These are kept in their printed forms.
	row.BigNumeric: "VARCHAR", row.Geography: "VARCHAR", row.Range: "VARCHAR",
}

// storageType returns the type that holds every value of a column exactly.
func storageType(c row.Column) string { return spell(c, scalarStorage) }

func scalarStorage(c row.Column) string {
	if c.Precision > 0 && c.Precision <= maxDigits {
		return fmt.Sprintf("DECIMAL(%d,%d)", c.Precision, c.Scale)
	}
	return storageTypes[c.Type]
}

// spell returns the type that has a column's records and lists, and within them what scalar says.
func spell(c row.Column, scalar func(row.Column) string) string {
	var text string
	if c.Type == row.Record {
		text = structOf(len(c.Fields), func(i int) (string, string) { return c.Fields[i].Name, spell(c.Fields[i], scalar) })
	} else {
		text = scalar(c)
	}
	if c.Mode == row.Repeated {
		text += "[]"
	}
	return text
}

// nearest has the column that best takes the values of each type that is not made of others.
var nearest = map[string]row.Column{
	"VARCHAR": {Type: row.String}, "BLOB": {Type: row.Bytes}, "BOOLEAN": {Type: row.Bool}, "JSON": {Type: row.JSON},
	"BIGINT": {Type: row.Int64}, "DOUBLE": {Type: row.Float64}, "FLOAT": {Type: row.Float64},
	"TINYINT":   {Type: row.Int64, Min: math.MinInt8, Max: math.MaxInt8},
	"SMALLINT":  {Type: row.Int64, Min: math.MinInt16, Max: math.MaxInt16},
	"INTEGER":   {Type: row.Int64, Min: math.MinInt32, Max: math.MaxInt32},
	"UTINYINT":  {Type: row.Int64, Max: math.MaxUint8},
	"USMALLINT": {Type: row.Int64, Max: math.MaxUint16},
	"UINTEGER":  {Type: row.Int64, Max: math.MaxUint32},
	"UBIGINT":   {Type: row.Numeric, Precision: 20},
	"HUGEINT":   {Type: row.BigNumeric, Precision: 38}, "UHUGEINT": {Type: row.BigNumeric, Precision: 38},
	"DATE": {Type: row.Date}, "TIME": {Type: row.Time}, "TIME_NS": {Type: row.Time}, "INTERVAL": {Type: row.Interval},
	timestampTZ: {Type: row.Timestamp}, "TIMESTAMP": {Type: row.DateTime}, "TIMESTAMP_S": {Type: row.DateTime},
	"TIMESTAMP_MS": {Type: row.DateTime}, "TIMESTAMP_NS": {Type: row.DateTime},
	"MAP": {Type: row.JSON}, "LIST": {Type: row.JSON}, "VARIANT": {Type: row.JSON},
}

// reconcile describes a column that DuckDB has as type t. noted is what we recorded of it, if
// anything; that holds as far as it agrees with t.
func reconcile(name string, t *duckType, noted row.Column) row.Column {
	mode := row.Nullable
	if t.name == "LIST" && t.element.name != "LIST" {
		mode, t = row.Repeated, t.element
	}
	c, known := nearest[t.name]
	switch {
	case t.name == "STRUCT":
		c = row.Column{Type: row.Record}
		for _, f := range t.fields {
			c.Fields = append(c.Fields, reconcile(f.name, f.duckType, noteOf(noted.Fields, f.name)))
		}
	case noted.Type != 0 && noted.Type != row.Record && scalarStorage(noted) == t.text:
		c = noted
	case t.name == "DECIMAL":
		c = decimalColumn(t.width, t.scale)
	case !known: // UUID, ENUM and the like are cast from their text
		c.Type = row.String
	}
	c.Name, c.Mode, c.Description, c.Extra = name, mode, noted.Description, noted.Extra
	if mode == row.Nullable && noted.Mode == row.Required {
		c.Mode = row.Required
	}
	return c
}

func noteOf(noted []row.Column, name string) row.Column {
	if i := row.Index(noted, name); i >= 0 {
		return noted[i]
	}
	return row.Column{}
}

// storesExactly reports whether t holds every value of the column.
func storesExactly(c row.Column, t *duckType) bool {
	if c.Mode == row.Repeated {
		if !strings.HasSuffix(t.text, "[]") {
			return false
		}
		t = t.element
	}
	for i, f := range c.Fields {
		if !storesExactly(f, t.fields[i].duckType) {
			return false
		}
	}
	return c.Type == row.Record || scalarStorage(c) == t.text
}

// decimalColumn returns the narrowest column for decimals of this precision and scale.
func decimalColumn(precision, scale int) row.Column {
	switch {
	case precision == maxDigits && scale == 9:
		return row.Column{Type: row.Numeric}
	case scale <= 9 && precision-scale <= 29:
		return row.Column{Type: row.Numeric, Precision: precision, Scale: scale}
	}
	return row.Column{Type: row.BigNumeric, Precision: precision, Scale: scale}
}
