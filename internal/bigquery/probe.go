package bigquery

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bqferry/bqferry/internal/row"
)

// A NUMERIC and a BIGNUMERIC have the same descriptor. So for some time after a column is widened
// from one to the other, the service takes its values without complaint, and rounds them to nine
// places. No call says which type a connection has. A probe finds out: a request that can never be
// appended, whose first refused row tells.
const (
	probeControl = iota // a real row, with zeros in those columns
	probeWide           // the same, with numbers that only a BIGNUMERIC holds
	probeInvalid        // the same, with no numbers at all
)

var probeValues = [...]string{probeControl: "0", probeWide: "1" + strings.Repeat("0", 30), probeInvalid: "x"}

// maybeWidened returns the numbers of the fields that may have been NUMERIC a moment ago.
func maybeWidened(schema *row.Schema) (fields []protowire.Number) {
	for _, f := range schema.Fields {
		if f.Type == row.BigNumeric && f.Mode != row.Repeated && f.Precision == 0 && f.Inferred() {
			fields = append(fields, protowire.Number(f.Index+1))
		}
	}
	return fields
}

func newProbe(r *request, fields []protowire.Number) *request {
	var others []byte
	for rest := r.batch.Row(0); len(rest) > 0; {
		number, _, n := protowire.ConsumeField(rest)
		if !slices.Contains(fields, number) {
			others = append(others, rest[:n]...)
		}
		rest = rest[n:]
	}
	if len(others) > maxRequest/4 { // three copies would not fit; REQUIRED columns then leave it undecided
		others = nil
	}
	probe := &row.Batch{}
	for _, value := range probeValues {
		wire := slices.Clone(others)
		for _, field := range fields {
			wire = protowire.AppendString(protowire.AppendTag(wire, field, protowire.BytesType), value)
		}
		probe.Add(wire)
	}
	return newRequest(r.stream, r.offset, probe)
}
