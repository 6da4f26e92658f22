package row

// AppendNDJSON appends the batch's rows, one JSON object to a line, as BigQuery's load jobs read
// them. Values are in their printed forms, quoted unless they are a BOOL, a finite FLOAT64 or JSON,
// except that a DATETIME has a space for its T, an INTERVAL is ISO 8601 with every part written
// (P-1Y-2M3DT-4H-5M-6.5S), and a RANGE is an object of "start" and "end". NULLs are left out.
func (b *Batch) AppendNDJSON(dst []byte) []byte {
	for i := range b.Len() {
		dst = append(AppendObject(dst, Reader{b.Schema, b.Row(i)}), '\n')
	}
	return dst
}

// AppendObject appends one row as AppendNDJSON does, with no newline.
func AppendObject(dst []byte, r Reader) []byte {
	dst = append(dst, '{')
	var previous *Field
	for {
		c, ok := r.Next()
		if previous != nil && previous != c.Field && previous.Mode == Repeated {
			dst = append(dst, ']')
		}
		if !ok {
			return append(dst, '}')
		}
		if previous != nil {
			dst = append(dst, ',')
		}
		if previous != c.Field {
			dst, previous = append(dst, c.Field.label...), c.Field
		}
		dst = c.appendJSON(dst)
	}
}

// jsonLabel returns what comes before a column's value, or before its first element.
func jsonLabel(c Column) []byte {
	label := append(AppendJSONString(nil, []byte(c.Name)), ':')
	if c.Mode == Repeated {
		label = append(label, '[')
	}
	return label
}

func (c Cell) appendJSON(dst []byte) []byte {
	switch c.Field.Type {
	case String, Geography:
		return AppendJSONString(dst, c.Bytes)
	case Record, Range:
		return AppendObject(dst, c.Record())
	case Float64:
		return appendJSONFloat(dst, c.Float())
	case Bool, JSON:
		return c.AppendText(dst)
	case Interval:
		parsed, _ := parseInterval(c.Bytes)
		return append(parsed.append(append(dst, '"'), isoFormat), '"')
	case DateTime:
		separator := len(dst) + len(`"2026-01-02`)
		dst = c.AppendText(append(dst, '"'))
		dst[separator] = ' '
		return append(dst, '"')
	default:
		return append(c.AppendText(append(dst, '"')), '"')
	}
}
