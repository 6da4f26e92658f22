package row

// Batch is a run of encoded rows of one Schema.
type Batch struct {
	Schema *Schema
	Buf    []byte
	// Ends[i] is where row i ends in Buf; it starts where row i-1 ends.
	Ends []int
}

// Len returns the number of rows.
func (b *Batch) Len() int { return len(b.Ends) }

// Row returns row i, as a slice of Buf.
func (b *Batch) Row(i int) []byte {
	if i == 0 {
		return b.Buf[:b.Ends[0]]
	}
	return b.Buf[b.Ends[i-1]:b.Ends[i]]
}

// Add appends a row that is already encoded.
func (b *Batch) Add(row []byte) {
	b.Buf = append(b.Buf, row...)
	b.Ends = append(b.Ends, len(b.Buf))
}

// Reset empties the batch for rows of schema, and keeps its memory.
func (b *Batch) Reset(schema *Schema) {
	b.Schema, b.Buf, b.Ends = schema, b.Buf[:0], b.Ends[:0]
}
