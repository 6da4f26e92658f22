package bqtest

import (
	"strings"

	bq "google.golang.org/api/bigquery/v2"
)

type datasetID struct{ project, dataset string }

func (d datasetID) String() string { return d.project + ":" + d.dataset }

type tableID struct {
	datasetID
	table string
}

func (t tableID) String() string { return t.datasetID.String() + "." + t.table }

// undecorated splits "t$20260102" into the table and the partition.
func (t tableID) undecorated() (tableID, string) {
	name, partition, _ := strings.Cut(t.table, "$")
	return tableID{t.datasetID, name}, partition
}

func (t tableID) reference() *bq.TableReference {
	return &bq.TableReference{ProjectId: t.project, DatasetId: t.dataset, TableId: t.table}
}

func referenced(ref *bq.TableReference) tableID {
	if ref == nil {
		return tableID{}
	}
	return tableID{datasetID{ref.ProjectId, ref.DatasetId}, ref.TableId}
}

// parseName reads "dataset.table" or "project.dataset.table".
func (s *Server) parseName(name string) tableID {
	parts := strings.Split(name, ".")
	id := tableID{datasetID{project: s.opts.Project}, parts[len(parts)-1]}
	if len(parts) > 1 {
		id.dataset = parts[len(parts)-2]
	}
	if len(parts) > 2 {
		id.project = strings.Join(parts[:len(parts)-2], ".")
	}
	return id
}

// shortName is the inverse of parseName, without any decorator.
func (s *Server) shortName(id tableID) string {
	id, _ = id.undecorated()
	switch {
	case id.table == "":
		return ""
	case id.project == s.opts.Project:
		return id.dataset + "." + id.table
	default:
		return id.project + "." + id.dataset + "." + id.table
	}
}
