package decode

import "github.com/bqferry/bqferry/internal/row"

// Picker finds a few values of a record in one pass, and only steps over the others. It is a fast path for formats
// with a schema: whatever it cannot read, a Splitter or the Decoder still can.
type Picker interface {
	// Pick returns the value at each of the picker's paths, which is valid until the next call. It returns nil if
	// the record is malformed in the part that it has read, or needs a closer look.
	Pick(record []byte) []Picked
	// Release lets go of the latest record.
	Release()
}

// RowPicker is a Picker that can decode one of the records that it finds.
type RowPicker interface {
	// PickInto is Pick, and also writes the record at one of the paths into the row that b has started. It returns
	// nil if that record is absent or gives an error too, and then the row is of no use.
	PickInto(b *row.Builder, path int, record []byte) []Picked
}

// Pickable is a Decoder that has Pickers.
type Pickable interface {
	// NewPicker returns a picker for some paths of keys, none of which leads through another's end. If whole is
	// false, the picker reads no further than the last of them. The result is nil if a path leads to anything but
	// text, a whole number or a record, or could be taken for another that differs only in case.
	NewPicker(paths [][]string, whole bool) Picker
}

// Picked is a value that a Picker has found.
type Picked struct {
	Kind PickedKind
	Int  int64
	// Bytes is text, which may not be UTF-8, or for a PickedRecord what Record reads.
	Bytes  []byte
	Record Splitter
}

// PickedKind says which members of a Picked are set.
type PickedKind uint8

// The kinds. A field that is null or not in the schema is PickedNothing.
const (
	PickedNothing PickedKind = iota
	PickedInt
	PickedText
	PickedRecord
)

// Pickers has the picker of each decoder, for one set of paths. It is not safe for concurrent use.
type Pickers struct {
	Paths [][]string
	Whole bool

	last       Decoder
	lastPicker Picker
	byDecoder  map[Decoder]Picker
}

// maxPickers bounds Pickers, which is emptied when it is full.
const maxPickers = 256

// Pick is Picker.Pick. It also returns nil if the decoder has no picker for the paths.
func (p *Pickers) Pick(d Decoder, record []byte) []Picked {
	if d != p.last {
		p.last, p.lastPicker = d, p.pickerOf(d)
	}
	if p.lastPicker == nil {
		return nil
	}
	return p.lastPicker.Pick(record)
}

// Last returns the picker of the latest Pick, or nil.
func (p *Pickers) Last() Picker { return p.lastPicker }

func (p *Pickers) pickerOf(d Decoder) Picker {
	pickable, ok := d.(Pickable)
	if !ok {
		return nil
	}
	picker, known := p.byDecoder[d]
	if !known {
		if p.byDecoder == nil || len(p.byDecoder) >= maxPickers {
			p.byDecoder = make(map[Decoder]Picker)
		}
		picker = pickable.NewPicker(p.Paths, p.Whole)
		p.byDecoder[d] = picker
	}
	return picker
}

// Release lets go of the latest records, each of which is part of a much larger buffer.
func (p *Pickers) Release() {
	for _, picker := range p.byDecoder {
		if picker != nil {
			picker.Release()
		}
	}
}
