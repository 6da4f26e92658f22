package warehouse

import (
	"fmt"
	"regexp"
	"strings"
)

// Name is a table's name in its parts. Project is empty for the warehouse's own.
type Name struct{ Project, Dataset, Table string }

// A project may be scoped to a domain, as in example.com:acme. The colon of the older spelling,
// project:dataset.table, is accepted too.
var tableName = regexp.MustCompile(`^(?:([a-z0-9][a-z0-9.:-]*)[.:])?(\w+)\.([\pL\pM\pN\p{Pc}\p{Pd} ]+)$`)

// MaxTableName is BigQuery's limit on a table's own name, in bytes.
const MaxTableName = 1024

// ParseName splits "dataset.table" or "project.dataset.table", and refuses what BigQuery would.
func ParseName(name string) (Name, error) {
	m := tableName.FindStringSubmatch(name)
	switch {
	case m != nil && len(m[3]) <= MaxTableName:
		return Name{m[1], m[2], m[3]}, nil
	case !strings.Contains(name, "."):
		return Name{}, fmt.Errorf("%q has no dataset; write dataset.table, as in raw.%s", name, name)
	default:
		return Name{}, fmt.Errorf("%q is not a table name: a dataset has letters, digits and _, "+
			"and a table may have - and spaces too, up to %d bytes", name, MaxTableName)
	}
}

func (n Name) String() string {
	return strings.TrimPrefix(n.Project+"."+n.Dataset+"."+n.Table, ".")
}
