//go:build cgo

package simulation

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

// object is a JSON object whose numbers are json.Number.
type object = map[string]any

// record is one message or line. Its fields are nil if it is blank or cannot become a row.
type record struct {
	text   string
	fields object
}

func (r record) dead() bool { return r.fields == nil && r.text != "" }

// steady starts the name of a field that keeps its type. Its values may never be rescued.
const steady = "steady"

// maker makes the values of one type.
type maker func(*rand.Rand) any

func number(format string, args ...any) any { return json.Number(fmt.Sprintf(format, args...)) }

func moment(r *rand.Rand) time.Time {
	return time.UnixMicro(r.Int64N(2e15)).In(time.FixedZone("", pick(r, 0, 3600, -19800)))
}

func integer(r *rand.Rand) any {
	return number("%d", pick(r, r.Int64N(100), -r.Int64N(1e6), r.Int64()))
}

func fraction(r *rand.Rand) any { return number("%d.%d", r.IntN(2000)-1000, r.IntN(1000)) }

func text(r *rand.Rand) any {
	return fmt.Sprint(pick(r, "plain", `a "quote" \ `, "größe 주문 🚢", "two\nlines\t", "<&>'`$"), r.IntN(100))
}

func listOf(element maker) maker {
	return func(r *rand.Rand) any {
		list := []any{}
		for range r.IntN(4) {
			list = append(list, element(r))
		}
		return list
	}
}

// steadyMakers give values that fit whichever column any of them would make.
var steadyMakers = []maker{
	integer, fraction, text, listOf(integer),
	func(r *rand.Rand) any { return r.IntN(2) == 0 },
	func(r *rand.Rand) any { return moment(r).Format(time.RFC3339Nano) },
	func(r *rand.Rand) any { return moment(r).Format(time.DateOnly) },
	func(r *rand.Rand) any { return object{"n": integer(r), "in": object{"text": text(r)}} },
}

// anyMaker returns a maker of any type, with objects whose own fields drift.
func anyMaker(r *rand.Rand, depth int) maker {
	switch r.IntN(8 - 2*depth) {
	case 0:
		return pick(r, integer, fraction)
	case 1:
		return pick[maker](r,
			func(r *rand.Rand) any { return fmt.Sprint(pick(r, "", "00"), r.IntN(100)) },
			func(r *rand.Rand) any { return number("%d%018d", 10+r.IntN(90), r.Int64N(1e18)) },
			func(r *rand.Rand) any { return pick[any](r, nil, object{}, []any{}, "") })
	case 4:
		return listOf(anyMaker(r, depth+1))
	case 5:
		usual, other := anyMaker(r, depth+1), anyMaker(r, depth+1)
		return func(r *rand.Rand) any {
			return object{"a": usual(r), pick(r, "b", "c"): pick(r, usual, usual, other)(r)}
		}
	default:
		return pick(r, steadyMakers...)
	}
}

// producer makes records whose fields come, go and change their types. Each has an id of its own.
type producer struct {
	random *rand.Rand
	fields []field
	made   int
}

type field struct {
	key  string
	make maker
}

// drift changes the schema a little.
func (p *producer) drift() {
	r := p.random
	for range 1 + r.IntN(3) {
		switch i := r.IntN(len(p.fields) + 1); {
		case i < len(p.fields) && !strings.HasPrefix(p.fields[i].key, steady):
			p.fields[i].make = anyMaker(r, 0)
		case r.IntN(3) == 0:
			p.fields = append(p.fields, field{fmt.Sprint(steady, len(p.fields)), pick(r, steadyMakers...)})
		default:
			p.fields = append(p.fields, field{fmt.Sprint(pick(r, "f", "Camel", "with-dash", "größe"), len(p.fields)), anyMaker(r, 0)})
		}
	}
}

// good returns a record that becomes a row.
func (p *producer) good() record {
	if p.random.IntN(25) == 0 {
		p.drift()
	}
	p.made++
	fields := object{"id": number("%d", p.made)}
	for _, f := range p.fields {
		if p.random.IntN(5) > 0 {
			fields[f.key] = f.make(p.random)
		}
	}
	line, err := json.Marshal(fields)
	if err != nil {
		panic(err)
	}
	return record{string(line), fields}
}

// next returns a record that is now and then dead or blank.
func (p *producer) next() record {
	r := p.good()
	switch p.random.IntN(40) {
	case 0:
		return record{text: r.text[:len(r.text)-1]}
	case 1:
		return record{text: strconv.Itoa(p.made)}
	case 2:
		return record{}
	default:
		return r
	}
}
