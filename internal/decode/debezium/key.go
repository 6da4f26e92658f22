package debezium

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
)

// KeyReader reads the keys of messages by value. It is not safe for concurrent use.
//
// A key becomes a JSON list of its fields' values as strings, such as ["42","eu"], in the order of the fields' names.
// So it does not change with the format, the schema's id, the order of the fields or the width of a number.
// Histories hold this text, so it must never change.
type KeyReader struct {
	resolver   decode.KeyResolver
	primaryKey [][]byte
	header     decode.ConnectJSON
	fields     []decode.Field
	text       []byte
	// names are those of the fields of the latest key, in order.
	names [][]byte
	// picker is a shortcut for the keys that pickerOf decodes, or nil. While there is one, names are theirs.
	picker   decode.Picker
	pickerOf decode.Splitter
}

// NewKeyReader returns a KeyReader. If primaryKey names any fields, a key is made of only those.
func NewKeyReader(format decode.Format, primaryKey []string) *KeyReader {
	k := &KeyReader{resolver: withConnect(format).NewResolver().(decode.KeyResolver)}
	for _, name := range primaryKey {
		k.primaryKey = append(k.primaryKey, []byte(name))
	}
	slices.SortFunc(k.primaryKey, compareNames)
	return k
}

// compareNames orders names whatever the case of their ASCII letters.
func compareNames(a, b []byte) int {
	for i := range min(len(a), len(b)) {
		if x, y := a[i]|0x20, b[i]|0x20; x != y {
			return int(x) - int(y)
		}
	}
	return len(a) - len(b)
}

// Resolve returns the decoder of a message's key, and the record to pass to it. If the key is not a record, the
// decoder is nil. Its error is as that of decode.Resolver.
func (k *KeyReader) Resolve(ctx context.Context, message *kgo.Record) (decode.Splitter, []byte, error) {
	return k.resolver.ResolveKey(ctx, message.Topic, message.Key, Header(message, decode.KeySchemaIDHeader))
}

// Append appends a message's key to dst, or nothing if it has none. Its error is as that of decode.Resolver.
func (k *KeyReader) Append(ctx context.Context, dst []byte, message *kgo.Record) ([]byte, error) {
	record, body, err := k.Resolve(ctx, message)
	if err == nil && k.picker != nil && record == k.pickerOf {
		if key := k.appendPicked(dst, k.picker.Pick(body)); key != nil {
			return key, nil
		}
	}
	k.names, k.picker = k.names[:0], nil
	hasKey := message.Key != nil && (record != nil || string(body) != "null")
	switch {
	case err != nil:
		return dst, inKey(err)
	case record != nil:
		return k.appendRecord(dst, record, body)
	case hasKey && len(k.primaryKey) <= 1:
		v := k.BareValue(body)
		if v.Kind == row.KindNumber { // it may be text, in which 1.10 is not 1.1
			v.Kind = row.KindText
		}
		return append(k.appendValue(append(dst, '['), &v), ']'), nil
	case len(k.primaryKey) > 0:
		return dst, lacking(k.primaryKey[0])
	default:
		return dst, nil
	}
}

func (k *KeyReader) appendRecord(dst []byte, record decode.Splitter, body []byte) (_ []byte, err error) {
	if k.fields, err = record.Split(k.fields[:0], body); err != nil {
		return dst, inKey(err)
	}
	dst, err = k.appendFields(dst, record, k.fields)
	if len(k.primaryKey) > 0 {
		return dst, err
	}
	for i := range k.fields {
		k.names = append(k.names, k.fields[i].Name)
	}
	if record != k.pickerOf {
		k.pickerOf, k.picker = record, newKeyPicker(record, k.names)
	}
	return dst, err
}

// newKeyPicker returns a picker of all of a key's fields, or nil if its format or its types have none.
func newKeyPicker(record decode.Splitter, names [][]byte) decode.Picker {
	pickable, ok := record.(decode.Pickable)
	if !ok || len(names) == 0 {
		return nil
	}
	paths := make([][]string, len(names))
	for i, name := range names {
		paths[i] = []string{string(name)}
	}
	return pickable.NewPicker(paths, true)
}

// appendPicked gives what appendFields would, or else nil.
func (k *KeyReader) appendPicked(dst []byte, picked []decode.Picked) []byte {
	if picked == nil {
		return nil
	}
	separator := byte('[')
	for i := range picked {
		dst, separator = append(dst, separator), ','
		switch p := &picked[i]; p.Kind {
		case decode.PickedInt:
			dst = append(strconv.AppendInt(append(dst, '"'), p.Int, 10), '"')
		case decode.PickedText:
			v := row.Text(p.Bytes)
			dst = k.appendValue(dst, &v)
		case decode.PickedNothing:
			dst = append(dst, "null"...)
		default:
			return nil
		}
	}
	return append(dst, ']')
}

// inKey says of a message's own fault that it is in the key.
func inKey(err error) error {
	if outage(err) != nil {
		return err
	}
	return &row.Dead{Cause: row.Undecodable, Field: row.KeyColumn, Detail: err.Error()}
}

func lacking(name []byte) error {
	return &row.Dead{
		Cause: row.MissingRequired, Field: string(name),
		Detail: "primary_key names this field, and neither the row nor the message's key has a value for it",
	}
}

// BareValue returns a key that is not a record: a JSON scalar, other text, or bytes.
func (k *KeyReader) BareValue(body []byte) row.Value {
	if utf8.Valid(body) && json.Valid(body) {
		v, _ := k.header.Value(&decode.Field{Data: body})
		return v
	}
	return row.Text(body)
}

// appendHeader appends the key that a header holds, as JSON. It appends nothing if that cannot be read, or is
// the same as the message's own key.
func (k *KeyReader) appendHeader(dst, header, own []byte) []byte {
	var err error
	if k.fields, err = k.header.Split(k.fields[:0], header); err != nil {
		return dst
	}
	if i := slices.IndexFunc(k.fields, isPayload); i >= 0 && len(k.fields) == 2 && hasFields(k.fields, "schema") {
		return k.appendHeader(dst, k.fields[i].Data, own) // the header's converter is JsonConverter
	}
	key, err := k.appendFields(dst, &k.header, k.fields)
	if err != nil || bytes.Equal(key[len(dst):], own) {
		return dst
	}
	return key
}

func isPayload(f decode.Field) bool { return string(f.Name) == "payload" && f.Data[0] == '{' }

// appendFields appends the key of a record that has been split. Its error is a *row.Dead.
func (k *KeyReader) appendFields(dst []byte, record decode.Splitter, fields []decode.Field) ([]byte, error) {
	key := append(dst, '[') // dst is returned as it was if a field is lacking
	for _, name := range k.primaryKey {
		i := slices.IndexFunc(fields, func(f decode.Field) bool { return bytes.EqualFold(f.Name, name) })
		if i < 0 || fields[i].Omit {
			return dst, lacking(name)
		}
		v, ok := record.Value(&fields[i])
		if !ok {
			return dst, lacking(name)
		}
		key = append(k.appendValue(key, &v), ',')
	}
	if len(k.primaryKey) == 0 {
		if len(fields) > 1 {
			slices.SortFunc(fields, func(a, b decode.Field) int { return compareNames(a.Name, b.Name) })
		}
		for i := range fields {
			if v, ok := record.Value(&fields[i]); ok {
				key = append(k.appendValue(key, &v), ',')
			} else {
				key = append(key, "null,"...)
			}
		}
	}
	return append(bytes.TrimSuffix(key, []byte(",")), ']'), nil
}

// appendValue appends one value of a key, as a JSON string.
func (k *KeyReader) appendValue(dst []byte, v *row.Value) []byte {
	switch v.Kind {
	case row.KindText, row.KindJSON:
		return row.AppendJSONString(dst, v.Bytes)
	case row.KindBytes:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), v.Bytes), '"')
	case row.KindNumber:
		return append(row.AppendPlainNumber(append(dst, '"'), v.Bytes), '"')
	case row.KindInt, row.KindDate, row.KindTime, row.KindTimestamp, row.KindDateTime: // a time is a number in JSON
		return append(strconv.AppendInt(append(dst, '"'), v.Int, 10), '"')
	default:
		k.text = v.AppendJSON(k.text[:0])
		return row.AppendJSONString(dst, k.text)
	}
}
