package ingest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// A value stands in a table's name as a word. Each value has a hashed word, and most also have a plain one.
// No word belongs to two values, so the name itself records whose table it is, and nothing need be stored:
//
//   - A plain word is the value itself, with "__" for each dot. A value that has "__" has no plain word.
//   - A hashed word has "___", which no plain word has, and then 64 bits of the value's SHA-256.
var (
	plainValue = regexp.MustCompile(`^[A-Za-z0-9]+([-_. ][A-Za-z0-9]+)*$`)
	notInWord  = regexp.MustCompile(`[^a-z0-9]+`)
)

const (
	// maxPlainValue is short since a checkpoint has to name each table of a batch.
	maxPlainValue = 80
	maxHashedStem = 40
)

// plainWord returns "" for a value that has none.
func plainWord(value string) string {
	if len(value) > maxPlainValue || !plainValue.MatchString(value) {
		return ""
	}
	return strings.ReplaceAll(value, ".", "__")
}

func hashedWord(value string) string {
	stem := notInWord.ReplaceAllString(strings.ToLower(value[:min(len(value), maxHashedStem)]), "_")
	stem = strings.TrimPrefix(strings.Trim(stem, "_"), "bqferry") // as scratch tables start so
	return fmt.Sprintf("%s___%.8x", stem, sha256.Sum256([]byte(value)))
}

// Lister is the part of a warehouse that finds tables.
type Lister interface {
	List(ctx context.Context, prefix string) ([]string, error)
	Describe(ctx context.Context, table string) (warehouse.Table, error)
}

// ValueRules say which tables the values of a field may have.
type ValueRules struct {
	// Max is how many tables a template may have, counting those that earlier runs made.
	Max int
	// Reserved are tables that the config names for something else.
	Reserved []string
	// Usable reports whether a table that exists could be a value's.
	Usable func(warehouse.Table) bool
}

// Reserves reports whether a table's name is closed to values. Projects and case are ignored, which errs on
// the safe side: a value whose plain word is refused still gets a table, under its hashed one.
func (r ValueRules) Reserves(table string) bool {
	name, _ := warehouse.ParseName(table)
	return OwnTable(table) || slices.ContainsFunc(r.Reserved, func(reserved string) bool {
		other, err := warehouse.ParseName(reserved)
		return err == nil && strings.EqualFold(other.Dataset, name.Dataset) && strings.EqualFold(other.Table, name.Table)
	})
}

// Words chooses the word that stands for each value in one template's tables. It is safe for concurrent use.
type Words struct {
	// names has the slot of a field, and no other.
	names     Template
	rules     ValueRules
	warehouse Lister

	mu      sync.Mutex
	byValue map[string]string
	// taken has the words of the tables that were listed, and those that values have been given since.
	taken map[string]bool
	// usable has the answers of rules.Usable, by word.
	usable map[string]bool
	// confirmed has the words that have been seen in a listing.
	confirmed map[string]bool
	// fullUntil is how long values are refused without a look at the warehouse.
	fullUntil time.Time
}

// NewWords returns the words of a template that has the slot of a field, and no other.
func NewWords(names Template, rules ValueRules, w Lister) *Words {
	return &Words{
		names: names, rules: rules, warehouse: w,
		byValue: make(map[string]string), usable: make(map[string]bool), confirmed: make(map[string]bool),
	}
}

// For returns a value's word. Its error is a *row.Dead if there is no room for the value's table.
func (w *Words) For(ctx context.Context, value string) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if word, known := w.byValue[value]; known {
		return word, nil
	}
	knownFull := time.Now().Before(w.fullUntil)
	word, err := w.choose(ctx, value)
	// A listing reads the whole dataset, so a value whose table the last one had does not get another.
	if err == nil && !w.taken[word] && !knownFull {
		if err := w.list(ctx); err != nil {
			return "", err
		}
		word, err = w.choose(ctx, value)
	}
	if err != nil {
		return "", err
	}
	if !w.taken[word] {
		if knownFull {
			return "", w.errFull()
		}
		if err := w.checkRoom(ctx); err != nil {
			return "", err
		}
		w.usable[word] = true
	}
	w.byValue[value], w.taken[word] = word, true
	return word, nil
}

func (w *Words) list(ctx context.Context) error {
	prefix, suffix := w.names.Prefix(), w.names.Suffix()
	listed, err := w.warehouse.List(ctx, prefix)
	if err != nil {
		return fmt.Errorf("list the tables %s*: %w", prefix, err)
	}
	w.taken = make(map[string]bool)
	for _, name := range listed {
		if word, ours := strings.CutSuffix(name[len(prefix):], suffix); ours && word != "" {
			w.taken[word], w.confirmed[word] = true, true
		}
	}
	for _, word := range w.byValue {
		w.taken[word] = true
	}
	return nil
}

// choose returns the plain word, unless that names something else or the value has a hashed table already.
func (w *Words) choose(ctx context.Context, value string) (string, error) {
	plain, hashed := plainWord(value), hashedWord(value)
	switch {
	case plain == "" || w.taken[hashed] || w.rules.Reserves(w.names.Fill(Route{Word: plain})):
		return hashed, nil
	case !w.taken[plain] && hasInOtherCase(w.taken, plain): // some warehouses would take the two for one table
		return hashed, nil
	case !w.taken[plain]:
		return plain, nil
	}
	usable, err := w.isUsable(ctx, plain)
	if !usable {
		return hashed, err
	}
	return plain, nil
}

func hasInOtherCase(words map[string]bool, word string) bool {
	for other := range words {
		if other != word && strings.EqualFold(other, word) {
			return true
		}
	}
	return false
}

func (w *Words) isUsable(ctx context.Context, word string) (bool, error) {
	if usable, known := w.usable[word]; known {
		return usable, nil
	}
	name := w.names.Fill(Route{Word: word})
	table, err := w.warehouse.Describe(ctx, name)
	if err != nil && !errors.Is(err, warehouse.ErrNotFound) {
		return false, fmt.Errorf("read table %s: %w", name, err)
	}
	w.usable[word] = err != nil || w.rules.Usable(table)
	return w.usable[word], nil
}

// checkRoom refuses one more table if there are rules.Max. Tables are described only once enough are listed.
func (w *Words) checkRoom(ctx context.Context) error {
	if len(w.taken) < w.rules.Max {
		return nil
	}
	count := 0
	for word := range w.taken {
		if w.rules.Reserves(w.names.Fill(Route{Word: word})) {
			continue
		}
		switch usable, err := w.isUsable(ctx, word); {
		case err != nil:
			return err
		case usable:
			count++
		}
	}
	if count < w.rules.Max {
		return nil
	}
	w.fullUntil = time.Now().Add(refreshInterval)
	return w.errFull()
}

// MaxTablesKey is the Field of a record that is dead because its value would need one table too many.
const MaxTablesKey = "max_tables"

func (w *Words) errFull() error {
	detail := fmt.Sprintf("the record's value needs a new table, and %s has %d already", w.names, w.rules.Max)
	return &row.Dead{Cause: row.Transform, Field: MaxTablesKey, Detail: detail}
}

// Confirm must be called once a word's table exists, and before rows go to it. In a dataset that ignores case,
// two replicas that meet "a" and "A" at the same moment both create "their" table, and only one spelling is
// stored. The other's run fails here, and its next one finds the table and takes the hashed word.
func (w *Words) Confirm(ctx context.Context, word string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.confirmed[word] {
		return nil
	}
	if err := w.list(ctx); err != nil {
		return err
	}
	if !w.confirmed[word] && hasInOtherCase(w.confirmed, word) {
		return fmt.Errorf("another process has just created %s for a value that differs in case",
			w.names.Fill(Route{Word: word}))
	}
	w.confirmed[word] = true
	return nil
}
