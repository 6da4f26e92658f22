package bqtest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

var orcTypes = map[string]string{
	"tinyint": "INTEGER", "smallint": "INTEGER", "int": "INTEGER", "bigint": "INTEGER",
	"float": "FLOAT", "double": "FLOAT", "boolean": "BOOLEAN", "string": "STRING", "date": "DATE",
}

// readORC reads files of plain columns, with Apache ORC's own programs from PATH.
func (l *load) readORC(data []byte, _ *loadConfig) (fields []*field, rows []Row, _ error) {
	file, err := os.CreateTemp("", "*.orc")
	if err != nil {
		return nil, nil, err
	}
	defer os.Remove(file.Name())
	if _, err := file.Write(data); errors.Join(err, file.Close()) != nil {
		return nil, nil, fmt.Errorf("cannot write %s", file.Name())
	}
	var metadata struct{ Type string }
	text, err := exec.Command("orc-metadata", file.Name()).Output()
	if err := errors.Join(err, json.Unmarshal(text, &metadata)); err != nil {
		return nil, nil, fmt.Errorf("the Apache Orc library failed to parse metadata: %w", err)
	}
	for column := range strings.SplitSeq(strings.TrimSuffix(strings.TrimPrefix(metadata.Type, "struct<"), ">"), ",") {
		name, typ, _ := strings.Cut(column, ":")
		if orcTypes[typ] == "" {
			return nil, nil, unsupported("ORC's %s", typ)
		}
		fields = append(fields, &field{Name: name, Type: orcTypes[typ], Mode: "NULLABLE"})
	}
	if text, err = exec.Command("orc-contents", file.Name()).Output(); err != nil {
		return nil, nil, fmt.Errorf("the Apache Orc library failed to read the rows: %w", err)
	}
	for line := range bytes.Lines(text) {
		row, err := l.jsonRecord(fields, line)
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, row)
	}
	return fields, rows, nil
}
