package lake

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/bqferry/bqferry/internal/row"
)

const (
	isArray  = "it is one JSON array, not one object on each line; convert it with jq -c '.[]'"
	isPretty = "it is pretty-printed JSON, not one object on each line; convert it with jq -c ."
)

func firstText(start []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(start, []byte("\ufeff")), " \t\r\n")
}

// wrongFormat looks at the start of a file for JSON whose values run over several lines. Some of
// its lines may be objects, and loading just those would be a wrong result.
func wrongFormat(start []byte, whole bool) *row.Dead {
	text := firstText(start)
	line, _, _ := bytes.Cut(text, newline)
	if len(line) == 0 || line[0] != '{' && line[0] != '[' || line[0] == '{' && bytes.HasSuffix(bytes.TrimSpace(line), []byte("}")) {
		return nil
	}
	// NDJSON with a broken first line soon stops being valid, or goes on with a value on one line.
	values := json.NewDecoder(bytes.NewReader(text))
	for i := range 2 {
		var value json.RawMessage
		err := values.Decode(&value)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) && (i > 0 || bytes.Count(text, newline) > 2 && (!whole || text[0] == '[')) {
			break
		}
		if err != nil || !bytes.Contains(value, newline) {
			return nil
		}
	}
	if text[0] == '[' {
		return &row.Dead{Cause: row.NotObject, Detail: isArray}
	}
	return &row.Dead{Cause: row.InvalidJSON, Detail: isPretty}
}

// startSize is how much of a file is kept for likelyFormat.
const startSize = 1 << 10

// likelyFormat says what a file is, given its start, once none of its lines could be read.
func likelyFormat(start []byte) string {
	for magic, what := range map[string]string{
		"PAR1": "it is Parquet, which belongs under `tables:`", "Obj\x01": "it is Avro, which belongs under `tables:`",
		"ORC": "it is ORC, which belongs under `tables:`", "PK\x03\x04": "it is a zip archive; unpack it first",
		"BZh": "it is compressed with bzip2; use gzip or zstd", "\xfd7zXZ": "it is compressed with xz; use gzip or zstd",
		"\x1f\x8b": "it is compressed twice; unpack it once",
	} {
		if bytes.HasPrefix(start, []byte(magic)) {
			return what
		}
	}
	line, _, _ := bytes.Cut(firstText(start), newline)
	switch {
	case len(line) < 2:
		return ""
	case line[0] == 0 || line[1] == 0:
		return "it looks like UTF-16 with no byte order mark; save it as UTF-8"
	case line[0] == '[':
		return isArray
	case bytes.Contains(line, []byte("}\r{")):
		return `its lines end in a bare carriage return; convert it with tr '\r' '\n'`
	case bytes.Contains(line, []byte("}{")):
		return "its objects have no newlines between them; convert it with jq -c ."
	case line[0] != '{' && bytes.ContainsAny(line, ",;\t|"):
		return "it looks like CSV, not one JSON object on each line; convert it, or load it under `tables:` with `format: csv`"
	}
	return ""
}
