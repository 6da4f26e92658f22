package bqtest

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// decodeRow reads one serialized row. wantsDefault says whether an unset field takes its column's default.
func (p *messagePlan) decodeRow(encoded []byte, now time.Time, wantsDefault func(column string) bool) (Row, error) {
	message := dynamicpb.NewMessage(p.message)
	if err := proto.Unmarshal(encoded, message); err != nil {
		return nil, fmt.Errorf("the row cannot be parsed: %w", err)
	}
	return p.read(message, func(column *field, described bool) any {
		if column.DefaultValueExpression == "" || described && !wantsDefault(column.Name) {
			return nil
		}
		return defaultValue(column, now)
	})
}

// read converts a message. unset gives the value of a column that it leaves out, or that its descriptor does.
func (p *messagePlan) read(message protoreflect.Message, unset func(column *field, described bool) any) (Row, error) {
	// BigQuery may well drop such bytes in silence. Either way they are a value that did not land.
	if len(message.GetUnknown()) > 0 {
		return nil, errors.New("the row has a field number or a wire type that its descriptor lacks")
	}
	row := Row{}
	for _, f := range p.fields {
		var value any
		if message.Has(f.proto) || f.proto.HasDefault() {
			var err error
			if value, err = f.read(message.Get(f.proto)); err != nil {
				return nil, fmt.Errorf("field %s: %w", f.column.Name, err)
			}
		} else {
			value = unset(f.column, true)
		}
		if err := row.set(f.column, value); err != nil {
			return nil, err
		}
	}
	for _, column := range p.absent {
		if err := row.set(column, unset(column, false)); err != nil {
			return nil, err
		}
	}
	return row, nil
}

// set stores a column's value, which is nil for NULL.
func (r Row) set(column *field, value any) error {
	if list, ok := value.([]any); ok && len(list) == 0 {
		return nil
	}
	if value != nil {
		r[column.Name] = value
	} else if column.Mode == required {
		return fmt.Errorf("missing required field: %s", column.Name)
	}
	return nil
}

func (f fieldPlan) read(v protoreflect.Value) (any, error) {
	if !f.proto.IsList() {
		return f.readOne(v)
	}
	list := make([]any, v.List().Len())
	for i := range list {
		var err error
		if list[i], err = f.readOne(v.List().Get(i)); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func (f fieldPlan) readOne(v protoreflect.Value) (any, error) {
	if f.nested == nil {
		return protoScalar(f.column, f.proto, v)
	}
	row, err := f.nested.read(v.Message(), func(*field, bool) any { return nil })
	if err != nil {
		return nil, err
	}
	if f.column.Type == typeRange {
		return rangeValue(row["start"], row["end"])
	}
	return row, nil
}

// protoScalar converts a value whose proto type the column accepts.
func protoScalar(column *field, fd protoreflect.FieldDescriptor, v protoreflect.Value) (any, error) {
	switch value := v.Interface().(type) {
	case protoreflect.Message:
		return protoWellKnown(column, value)
	case protoreflect.EnumNumber:
		if column.Type == typeInt {
			return int64(value), nil
		}
		if member := fd.Enum().Values().ByNumber(value); member != nil {
			return parseText(column, string(member.Name()))
		}
		return nil, fmt.Errorf("the enum has no value %d", value)
	case string:
		if column.Type == typeBytes {
			return bytesValue(column, []byte(value))
		}
		return parseText(column, value)
	case []byte:
		return protoBytes(column, value)
	case int32, int64:
		return protoInteger(column, v.Int())
	case uint32:
		return protoInteger(column, int64(value))
	case uint64:
		if column.Type == typeBool {
			return value != 0, nil
		}
		return decimalValue(column, new(big.Rat).SetUint64(value))
	case float32, float64:
		if column.Type == typeFloat {
			return v.Float(), nil
		}
		return parseText(column, fmt.Sprint(v.Float()))
	}
	return v.Bool(), nil
}

func protoWellKnown(column *field, message protoreflect.Message) (any, error) {
	fields := message.Descriptor().Fields()
	first := message.Get(fields.ByNumber(1))
	if column.Type != typeTimestamp && column.Type != typeInterval {
		return protoScalar(column, fields.ByNumber(1), first)
	}
	seconds, nanos := first.Int(), message.Get(fields.ByNumber(2)).Int()
	if column.Type == typeInterval {
		return intervalValue(0, 0, seconds*1e6+nanos/1e3)
	}
	return timeValue(column, time.Unix(seconds, nanos))
}

// protoBytes reads a decimal as the value times 10^9 or 10^38, in little-endian two's complement.
func protoBytes(column *field, b []byte) (any, error) {
	if column.Type == typeBytes {
		return bytesValue(column, b)
	}
	if len(b) == 0 || len(b) > 32 || column.Type == typeNumeric && len(b) > 16 {
		return nil, fmt.Errorf("%d bytes are no %s value", len(b), column.Type)
	}
	b = slices.Clone(b)
	slices.Reverse(b)
	return decimalValue(column, new(big.Rat).SetFrac(twosComplement(b), pow10(decimalLimits[column.Type].scale)))
}

func protoInteger(column *field, n int64) (any, error) {
	switch column.Type {
	case typeBool:
		return n != 0, nil
	case typeDate:
		return dateValue(column, n)
	case typeTimestamp:
		return timeValue(column, time.UnixMicro(n))
	case typeTime, typeDateTime:
		return unpackCivil(column, n)
	case typeNumeric, typeBigNumeric:
		return decimalValue(column, big.NewRat(n, 1))
	}
	return n, nil
}

// unpackCivil reads the bit fields of a packed TIME or DATETIME.
func unpackCivil(column *field, n int64) (any, error) {
	text := fmt.Sprintf("%02d:%02d:%02d.%06d", n>>32&31, n>>26&63, n>>20&63, n&(1<<20-1))
	if column.Type == typeDateTime || n>>37 != 0 {
		text = fmt.Sprintf("%04d-%02d-%02d %s", n>>46, n>>42&15, n>>37&31, text)
	}
	return parseCivil(column, text)
}
