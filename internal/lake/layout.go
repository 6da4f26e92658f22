package lake

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
)

const day = 24 * time.Hour

// undated is the unit of the files whose folders name no day.
const undated = "undated"

// span is a stretch of labels. A label is the reading of a clock, as folder names give it, kept as
// a time in UTC; so which unit a file is in does not depend on the time zone. A zero end is open.
type span struct{ from, to time.Time }

func label(t time.Time, zone *time.Location) time.Time {
	_, offset := t.In(zone).Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

func spanOf(p pipeline.Period, zone *time.Location) (s span) {
	if !p.From.IsZero() {
		s.from = label(p.From, zone)
	}
	if !p.To.IsZero() { // by its last instant, for an hour that the clocks repeat
		s.to = label(p.To.Add(-1), zone).Add(1)
	}
	return s
}

func (s span) overlaps(other span) bool {
	return (s.to.IsZero() || other.from.Before(s.to)) && (other.to.IsZero() || s.from.Before(other.to))
}

func (s span) covers(other span) bool {
	return !other.from.Before(s.from) && (s.to.IsZero() || !other.to.IsZero() && !other.to.After(s.to))
}

// The parts of a time, in the order in which each narrows the last.
const (
	yearPart = iota
	monthPart
	dayPart
	hourPart
)

// clock is the parts of a time that some folder names gave. An unknown part is -1.
type clock [4]int

var blankClock = clock{-1, -1, -1, -1}

// known returns how many parts are known, from the year on.
func (c clock) known() (n int) {
	for n < len(c) && c[n] >= 0 {
		n++
	}
	return n
}

// span returns all the times that agree with c, and false if there is no such date.
func (c clock) span() (span, bool) {
	n := c.known()
	if n == 0 {
		return span{}, true
	}
	first := clock{0, 1, 1, 0}
	copy(first[:n], c[:n])
	after := first
	after[n-1]++
	from := first.time()
	return span{from, after.time()}, first[yearPart] > 0 && first == clock{from.Year(), int(from.Month()), from.Day(), from.Hour()}
}

func (c clock) time() time.Time {
	return time.Date(c[yearPart], time.Month(c[monthPart]), c[dayPart], c[hourPart], 0, 0, 0, time.UTC)
}

var partNames = map[string]int{"yyyy": yearPart, "MM": monthPart, "dd": dayPart, "HH": hourPart}

// read adds what a folder's name says, by a pattern whose groups are named for parts. It is false
// if the name does not match, contradicts c, or makes a date that does not exist.
func (c clock) read(pattern *regexp.Regexp, name string) (clock, bool) {
	match := pattern.FindStringSubmatch(name)
	for i, digits := range match {
		part, isPart := partNames[pattern.SubexpNames()[i]]
		if !isPart || digits == "" {
			continue
		}
		n, _ := strconv.Atoi(digits)
		if c[part] >= 0 && c[part] != n {
			return c, false
		}
		c[part] = n
	}
	_, exists := c.span()
	return c, match != nil && exists
}

// usualFolders are the names that are recognised without a layout. They decide the units of
// existing ledgers, so they are a stored format and can never change.
var usualFolders = []*regexp.Regexp{
	regexp.MustCompile(`(?i)^(?:\w*_)?(?:year|yyyy|yr|y)=(?P<yyyy>\d{4})$`),
	regexp.MustCompile(`(?i)^(?:\w*_)?(?:month|mon|mm|m)=(?P<MM>\d\d?)$`),
	regexp.MustCompile(`(?i)^(?:\w*_)?(?:day|dd|d)=(?P<dd>\d\d?)$`),
	regexp.MustCompile(`(?i)^(?:\w*_)?(?:hour|hr|hh|h)=(?P<HH>\d\d?)$`),
	regexp.MustCompile(`^\w+=(?P<yyyy>\d{4})-(?P<MM>\d\d)-(?P<dd>\d\d)(?:[-T_ ](?P<HH>\d\d))?$`),
	regexp.MustCompile(`(?i)^(?:\w*_)?(?:dt|ds|date|day|ymd|hour)=(?P<yyyy>\d{4})(?P<MM>\d\d)(?P<dd>\d\d)(?P<HH>\d\d)?$`),
}

// readUsual adds what a folder's name says, if it is a usual one that narrows c.
func (c clock) readUsual(name string) clock {
	if !strings.Contains(name, "=") {
		return c
	}
	for _, pattern := range usualFolders {
		if next, ok := c.read(pattern, name); ok && next.known() > c.known() {
			return next
		}
	}
	return c
}

// layout says what time the folders below a source stand for.
type layout struct {
	// levels has a pattern for each level of a template.
	levels []*regexp.Regexp
	// usual recognises the usual names instead, in all of a URL, so that a file has the same time
	// whichever folder above it is the source. top is what the source's own URL says.
	usual bool
	top   clock
}

var layoutToken = regexp.MustCompile(`\{[^{}]*\}|.`)

func newLayout(template string, source bucket.Location) (layout, error) {
	l := layout{usual: template == "", top: blankClock}
	if l.usual {
		for name := range strings.SplitSeq(source.Path, "/") {
			l.top = l.top.readUsual(name)
		}
	}
	if l.usual || template == none {
		return l, nil
	}
	named, count := blankClock, 0
	for level := range strings.SplitSeq(strings.Trim(template, "/"), "/") {
		pattern := "^"
		for _, token := range layoutToken.FindAllString(level, -1) {
			name := strings.Trim(token, "{}")
			part, isPart := partNames[name]
			switch {
			case token == "*":
				pattern += ".*"
			case name == token:
				pattern += regexp.QuoteMeta(token)
			case !isPart:
				return l, fmt.Errorf("%s is not one of {yyyy}, {MM}, {dd} and {HH}; * stands for any other text", token)
			case part == yearPart:
				pattern += `(?P<yyyy>\d{4})`
			default:
				pattern += `(?P<` + name + `>\d\d?)`
			}
			if isPart && named[part] < 0 {
				named[part], count = 0, count+1
			}
		}
		l.levels = append(l.levels, regexp.MustCompile(pattern+"$"))
	}
	if count > 0 && named.known() <= dayPart || count == 0 && !strings.Contains(template, "*") {
		return l, errors.New("must name a day, as in year={yyyy}/month={MM}/day={dd}/hour={HH}, or be none")
	}
	return l, nil
}

// place is what a folder's key says.
type place struct {
	// span holds the times of everything in the folder.
	span
	// dated says that the span is a day or an hour, and dayFolder is the key of the folder that names the day.
	dated     bool
	dayFolder string
	// stray says that files directly in the folder are outside the layout.
	stray bool
}

func (l layout) place(folder string) (p place) {
	var names []string
	if folder != "" {
		names = strings.Split(folder, "/")
	}
	c := l.top
	p.dated, p.stray = c.known() > dayPart, len(names) < len(l.levels)
	for i, name := range names {
		if l.usual {
			c = c.readUsual(name)
		} else if i < len(l.levels) {
			next, ok := c.read(l.levels[i], name)
			if !ok {
				p.stray = true
				break
			}
			c = next
		}
		if !p.dated && c.known() > dayPart {
			p.dated, p.dayFolder = true, strings.Join(names[:i+1], "/")
		}
	}
	p.span, _ = c.span()
	return p
}

func (p place) unit() string {
	if !p.dated {
		return undated
	}
	return p.from.Format(time.DateOnly)
}

// name is that of the hour, where the folder names one, and else of its unit.
func (p place) name() string {
	if p.to.Sub(p.from) == time.Hour {
		return p.from.Format("2006-01-02T15")
	}
	return p.unit()
}

// within reports whether a period's runs take the folder's files. Undated files are in no period.
func (p place) within(window span) bool {
	return window == span{} || p.dated && window.overlaps(p.span)
}

// split returns the folder of a key or URL, and its name. The folder of the key /a is "/".
func split(key string) (folder, name string) {
	i := strings.LastIndexByte(key, '/')
	if i == 0 {
		return "/", key[1:]
	}
	return key[:max(i, 0)], key[i+1:]
}

func folderOf(key string) string {
	folder, _ := split(key)
	return folder
}
