//go:build cgo

package duckdb

import (
	"fmt"
	"math"
	"strings"

	"github.com/bqferry/bqferry/internal/row"
)

var intervalSchema = row.NewSchema([]row.Column{{Name: "i", Type: row.Interval}}, row.Rules{})

// canonicalInterval returns "Y-M D H:M:S" for any spelling of an interval, or "".
func canonicalInterval(text []byte) string {
	var b row.Builder
	batch := row.Batch{Schema: intervalSchema}
	b.Start(&batch)
	if !b.Put(&intervalSchema.Fields[0], row.Text(text)) || b.Commit() != nil {
		return ""
	}
	c, _ := (&row.Reader{Schema: intervalSchema, Rest: batch.Buf}).Next()
	return string(c.Bytes)
}

func parseInterval(text []byte) (months, days, micros int64, ok bool) {
	parts := strings.Fields(canonicalInterval(text))
	if len(parts) != 3 {
		return 0, 0, 0, false
	}
	var years, hours, minutes int64
	var seconds float64
	_, err := fmt.Sscanf(strings.TrimPrefix(parts[0], "-")+" "+parts[1]+" "+strings.TrimPrefix(parts[2], "-"),
		"%d-%d %d %d:%d:%f", &years, &months, &days, &hours, &minutes, &seconds)
	months, micros = years*12+months, (hours*60+minutes)*60e6+int64(math.Round(seconds*1e6))
	if parts[0][0] == '-' {
		months = -months
	}
	if parts[2][0] == '-' {
		micros = -micros
	}
	return months, days, micros, err == nil
}

func appendInterval(dst []byte, months, days, micros int64) []byte {
	sign := ""
	if micros < 0 {
		sign, micros = "-", -micros
	}
	return append(dst, canonicalInterval(fmt.Appendf(nil, "P%dM%dDT%s%d.%06dS", months, days, sign, micros/1e6, micros%1e6))...)
}
