package hive

import (
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// key is one key=value folder of a path.
type key struct {
	name, value string
	null        bool
}

var escape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

// parseKey splits a folder's name at its first =, and undoes Hive's escapes once.
func parseKey(folder string) (key, bool) {
	name, value, ok := strings.Cut(folder, "=")
	unescape := func(text string) string {
		return escape.ReplaceAllStringFunc(text, func(code string) string {
			char, _ := url.PathUnescape(code)
			return char
		})
	}
	return key{unescape(name), unescape(value), value == "__HIVE_DEFAULT_PARTITION__" || value == ""}, ok && name != ""
}

// keysOf returns the keys among a path's folders.
func keysOf(folders string) (keys []key) {
	for folder := range strings.SplitSeq(folders, "/") {
		if k, ok := parseKey(folder); ok {
			keys = append(keys, k)
		}
	}
	return keys
}

func names(keys []key) []string {
	list := make([]string, len(keys))
	for i, k := range keys {
		list[i] = k.name
	}
	return list
}

// splitKeys cuts the key=value folders off the end of a source that points into a table. A file
// that comes after them goes with them.
func splitKeys(source string) (root string, keys []key) {
	root = source
	if _, ok := parseKey(path.Base(path.Dir(root))); ok && formatOfName(root) != "" {
		root = path.Dir(root)
	}
	for {
		k, ok := parseKey(path.Base(root))
		if !ok || root == source && formatOfName(root) != "" {
			return root, keys
		}
		root, keys = path.Dir(root), slices.Insert(keys, 0, k)
	}
}

// hidden reports whether a file or folder holds no data by its name.
func hidden(name string, isFolder bool) bool {
	_, isKey := parseKey(name)
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") && (!isKey || !isFolder) || strings.HasSuffix(name, "_$folder$")
}

// The parts of a time, from the coarsest.
const (
	year = iota
	month
	day
	hour
)

var grains = [...]string{year: "YEAR", month: "MONTH", day: "DAY", hour: "HOUR"}

// timeKey is a key that holds the parts of a partition's time from first to last.
type timeKey struct {
	name        string
	first, last int
}

// clock says which keys of a path make up its time, from the coarsest. It is empty for a table that has none.
type clock []timeKey

func (c clock) grain() string {
	if len(c) == 0 {
		return ""
	}
	return grains[c[len(c)-1].last]
}

func (c clock) find(name string) (timeKey, bool) {
	i := slices.IndexFunc(c, func(k timeKey) bool { return strings.EqualFold(k.name, name) })
	if i < 0 {
		return timeKey{}, false
	}
	return c[i], true
}

var (
	compactTime   = regexp.MustCompile(`^(\d{4})(?:(\d\d)(?:(\d\d)(?:[-_T ]?(\d\d))?)?)?$`)
	separatedTime = regexp.MustCompile(`^(\d{4})[-_./](\d\d?)(?:[-_./](\d\d?)(?:[-_T ](\d\d?)(?::00(?::00(?:\.0+)?)?Z?)?)?)?$`)
	smallNumber   = regexp.MustCompile(`^(\d\d?)$`)
)

// parts returns the numbers in a value that starts with the part first, or nil.
func parts(value string, first int) (numbers []int) {
	m := smallNumber.FindStringSubmatch(value)
	if first == year {
		if m = compactTime.FindStringSubmatch(value); m == nil {
			m = separatedTime.FindStringSubmatch(value)
		}
	}
	for i := 1; i < len(m) && m[i] != ""; i++ {
		n, _ := strconv.Atoi(m[i])
		numbers = append(numbers, n)
	}
	return numbers
}

// span is the time that a path's keys leave open, as labelled: its zone is UTC, whatever the pipeline's.
// The zero span is all time.
type span struct {
	start, end time.Time
	// null is true of the partition of rows that have no time.
	null bool
}

// spanOf reads the time keys among keys, of which the finer ones may be missing.
func (c clock) spanOf(keys []key) (span, error) {
	var numbers []int
	var read []string
	for _, want := range c {
		i := slices.IndexFunc(keys, func(k key) bool { return strings.EqualFold(k.name, want.name) })
		if i < 0 {
			break
		}
		if keys[i].null {
			return span{null: true}, nil
		}
		read = append(read, keys[i].name+"="+keys[i].value)
		if numbers = append(numbers, parts(keys[i].value, want.first)...); len(numbers) != want.last+1 {
			return span{}, fmt.Errorf("%s is not a time like those of the other partitions", strings.Join(read, "/"))
		}
	}
	if len(numbers) == 0 {
		return span{}, nil
	}
	at := func(n []int) time.Time {
		return time.Date(n[year], time.Month(n[month]), n[day], n[hour], 0, 0, 0, time.UTC)
	}
	n := append(slices.Clone(numbers), []int{0, 1, 1, 0}[len(numbers):]...)
	start := at(n)
	if !slices.Equal(n, []int{start.Year(), int(start.Month()), start.Day(), start.Hour()}) || start.Year() < 1 {
		return span{}, fmt.Errorf("%s is not in the calendar", strings.Join(read, "/"))
	}
	n[len(numbers)-1]++
	return span{start: start, end: at(n)}, nil
}

var (
	partNames = [...]*regexp.Regexp{
		year:  regexp.MustCompile(`(?i)(^|_)(year|yyyy|yr|y)$`),
		month: regexp.MustCompile(`(?i)(^|_)(month|mon|mm|m)$`),
		day:   regexp.MustCompile(`(?i)(^|_)(day|dd|d)$`),
		hour:  regexp.MustCompile(`(?i)(^|_)(hour|hh|hr|h)$`),
	}
	// Digits alone are a time only under a name that says so: store=20220815 is not one.
	timeName  = regexp.MustCompile(`(?i)date|day|time|hour|month|ymd|yyyy|(^|_)(dt|ds|d|dh|dth|ts|ym|pt|part|partition)($|_)`)
	onlyDigit = regexp.MustCompile(`^\d+$`)
)

// recognize finds the time among the keys of a data file's path. fields is the option partition_field.
func recognize(keys []key, fields []string) (clock, error) {
	if len(fields) > 0 {
		return named(keys, fields)
	}
	var best clock
	for _, k := range keys {
		numbers := parts(k.value, year)
		switch {
		case len(numbers) == 0,
			len(numbers) == 1 && !partNames[year].MatchString(k.name),
			len(numbers) == 2 && !timeName.MatchString(k.name),
			len(numbers) > 2 && onlyDigit.MatchString(k.value) && !timeName.MatchString(k.name):
			continue
		}
		c := withFinerKeys(clock{{k.name, year, len(numbers) - 1}}, keys)
		// A year alone is a key like any other. Of the rest, the first that reaches the day wins.
		if _, err := c.spanOf(keys); err == nil && c.grain() != grains[year] && (best == nil || best.grain() == grains[month] && c.grain() != grains[month]) {
			best = c
		}
	}
	return best, nil
}

func withFinerKeys(c clock, keys []key) clock {
	for part := c[0].last + 1; part <= hour; part++ {
		i := slices.IndexFunc(keys, func(k key) bool { return partNames[part].MatchString(k.name) && parts(k.value, part) != nil })
		if i < 0 {
			break
		}
		c = append(c, timeKey{keys[i].name, part, part})
	}
	return c
}

func named(keys []key, fields []string) (c clock, err error) {
	next := year
	for _, field := range fields {
		i := slices.IndexFunc(keys, func(k key) bool { return strings.EqualFold(k.name, field) })
		if i < 0 {
			return nil, fmt.Errorf("partition_field: the path has no key %s; its keys are [%s]", field, strings.Join(names(keys), ", "))
		}
		n := len(parts(keys[i].value, next))
		if n == 0 || next > hour {
			return nil, fmt.Errorf("partition_field: %s=%s is not a date or the next part of one; "+
				"list keys from the coarsest, as in [dt, hour] or [year, month, day]", keys[i].name, keys[i].value)
		}
		c, next = append(c, timeKey{keys[i].name, next, next + n - 1}), next+n
	}
	_, err = c.spanOf(keys)
	return c, err
}

var numberOrNot = regexp.MustCompile(`\d+|\D+`)

// spell returns the folders in which a day would be, spelled as those of sample are.
func (c clock) spell(sample []key, t time.Time) string {
	var folders []string
	for _, k := range sample {
		tk, isTime := c.find(k.name)
		value := "*"
		if isTime && tk.first <= day {
			value = respell(k.value, tk.first, t)
		}
		folders = append(folders, k.name+"="+value)
		if isTime && tk.last >= min(day, c[len(c)-1].last) {
			break
		}
	}
	return strings.Join(folders, "/")
}

func respell(sample string, first int, t time.Time) string {
	texts := strings.Fields(t.Format("2006 01 02 * 00 00 0"))[first:]
	if first == year && compactTime.MatchString(sample) {
		return strings.Join(texts[:len(parts(sample, year))], "")
	}
	return numberOrNot.ReplaceAllStringFunc(sample, func(run string) string {
		if !onlyDigit.MatchString(run) || len(texts) == 0 {
			return run
		}
		text := texts[0]
		if texts = texts[1:]; len(run) == 1 && text != "0" {
			return strings.TrimPrefix(text, "0")
		}
		return text
	})
}
