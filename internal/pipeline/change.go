package pipeline

import "github.com/bqferry/bqferry/internal/row"

// Change is one change to a table's schema.
type Change struct {
	Table string `json:"table"`
	// Action is "created", "added" or "widened".
	Action string `json:"action"`
	// Columns are "path TYPE", for each column concerned.
	Columns []string `json:"columns"`
}

// Changed returns the Columns of a Change: the leaves of columns that old lacks.
func Changed(old, columns []row.Column) (lines []string) {
	for _, c := range columns {
		var was row.Column
		if i := row.Index(old, c.Name); i >= 0 {
			was = old[i]
		}
		for _, line := range Changed(was.Fields, c.Fields) {
			lines = append(lines, c.Name+"."+line)
		}
		if c.Type != row.Record && was.Type == 0 {
			lines = append(lines, c.Name+" "+TypeOf(c))
		}
	}
	return lines
}

// TypeOf spells a column's type for a message.
func TypeOf(c row.Column) string {
	if c.Mode == row.Repeated {
		return "ARRAY<" + c.Type.String() + ">"
	}
	return c.Type.String()
}
