package row

import "time"

// Times are microseconds from the epoch on the proleptic Gregorian calendar. They are parsed here
// because time.Parse allocates for an offset, and takes one layout at a time.
const (
	microsPerSecond = 1_000_000
	microsPerMinute = 60 * microsPerSecond
	microsPerHour   = 60 * microsPerMinute
	microsPerDay    = 24 * microsPerHour
	minMicros       = -719162 * microsPerDay   // 0001-01-01
	maxMicros       = 2932897*microsPerDay - 1 // the end of 9999-12-31
)

func floorDiv(a, b int64) int64 {
	q := a / b
	if a%b < 0 {
		q--
	}
	return q
}

// timeText reads a date or time from left to right. After a fault, bad stays set.
type timeText struct {
	rest []byte
	bad  bool
	// loose is set by any spelling that BigQuery takes for a TIMESTAMP and ISO 8601 does not.
	loose bool
	// short is set by what ISO 8601 takes and RFC 3339 does not.
	short bool
}

func (t *timeText) skip(c byte) bool {
	var found bool
	t.rest, found = cutByte(t.rest, c)
	return found
}

func (t *timeText) expect(c byte) {
	if !t.skip(c) {
		t.bad = true
	}
}

// pair reads two digits, or loosely one, that make at most limit.
func (t *timeText) pair(limit int64) (n int64) {
	switch s := t.rest; {
	case len(s) >= 2 && s[0]-'0' < 10 && s[1]-'0' < 10:
		n, t.rest = int64(s[0]-'0')*10+int64(s[1]-'0'), s[2:]
	case len(s) >= 1 && s[0]-'0' < 10:
		n, t.rest, t.loose = int64(s[0]-'0'), s[1:], true
	default:
		t.bad = true
	}
	t.bad = t.bad || n > limit
	return n
}

var daysBeforeMonth = [...]int64{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365}

func (t *timeText) date() (micros int64) {
	year := t.pair(99)*100 + t.pair(99)
	if t.loose || len(t.rest) == 0 {
		t.bad = true
		return 0
	}
	separator := t.rest[0]
	t.rest, t.loose = t.rest[1:], separator == '/'
	month := t.pair(12)
	t.expect(separator)
	day := t.pair(31)
	if t.bad || separator != '-' && separator != '/' || month == 0 || day == 0 {
		t.bad = true
		return 0
	}
	first, next := daysBeforeMonth[month-1], daysBeforeMonth[month]
	if year%4 == 0 && (year%100 != 0 || year%400 == 0) && month >= 2 {
		if next++; month > 2 {
			first++
		}
	}
	t.bad = first+day > next
	y := year + 399 // whole years before this one, and one 400-year cycle to keep year 0 positive
	return minMicros + (y*365+y/4-y/100+y/400-146097+first+day-1)*microsPerDay
}

// clock reads HH:MM[:SS[.F]], and cuts the fraction at six digits.
func (t *timeText) clock() (micros int64) {
	micros = t.pair(23) * microsPerHour
	t.expect(':')
	micros += t.pair(59) * microsPerMinute
	if !t.skip(':') {
		t.short = true
		return micros
	}
	micros += t.pair(59) * microsPerSecond
	if t.skip('.') {
		micros += t.fraction()
	}
	return micros
}

func (t *timeText) fraction() (micros int64) {
	var digits []byte
	digits, t.rest = cutDigits(t.rest)
	t.bad = t.bad || len(digits) == 0
	for i, c := range digits[:min(len(digits), 6)] {
		micros += int64(c-'0') * powersOfTen[5-i]
	}
	return micros
}

// dateTime reads a date and, if anything follows, a clock.
func (t *timeText) dateTime() int64 {
	micros := t.date()
	if len(t.rest) == 0 {
		t.short = true
		return micros
	}
	if !t.skip('T') && !t.skip('t') {
		t.expect(' ')
		t.short = true
	}
	return micros + t.clock()
}

// zone reads the offset from UTC. None means UTC.
func (t *timeText) zone() (micros int64) {
	if t.skip('Z') || t.skip('z') {
		return 0
	}
	if len(t.rest) == 0 || string(t.rest) == " UTC" {
		t.rest, t.short = nil, true
		return 0
	}
	spaced, sign := t.skip(' '), int64(1)
	if t.skip('-') {
		sign = -1
	} else {
		t.expect('+')
	}
	micros = t.pair(23) * microsPerHour
	colon := t.skip(':')
	if colon || len(t.rest) > 0 {
		t.bad = t.bad || len(t.rest) != 2
		micros += t.pair(59) * microsPerMinute
	}
	t.short = t.short || spaced || !colon
	return sign * micros
}

// parseTime reads text for a column of a time type. rfc3339 is meaningful for a TIMESTAMP.
func parseTime(typ Type, text []byte) (micros int64, rfc3339, ok bool) {
	t := timeText{rest: text}
	switch typ {
	case Date:
		micros = t.date()
	case Time:
		micros = t.clock()
	case DateTime:
		micros = t.dateTime()
	default:
		micros = t.dateTime()
		micros -= t.zone()
	}
	ok = !t.bad && len(t.rest) == 0 && (!t.loose || typ == Timestamp) && micros >= minMicros && micros <= maxMicros
	return micros, ok && !t.loose && !t.short, ok
}

// packTime returns the wire form of a time: micros itself, days, or BigQuery's packed civil form.
func packTime(typ Type, micros int64) int64 {
	switch typ {
	case Timestamp:
		return micros
	case Date:
		return floorDiv(micros, microsPerDay)
	}
	t := time.UnixMicro(micros).UTC()
	hour, minute, second := t.Clock()
	packed := int64(hour)<<32 | int64(minute)<<26 | int64(second)<<20 | int64(t.Nanosecond()/1000)
	if typ == DateTime {
		year, month, day := t.Date()
		packed |= int64(year)<<46 | int64(month)<<42 | int64(day)<<37
	}
	return packed
}

// unpackTime undoes packTime.
func unpackTime(typ Type, wire int64) (micros int64) {
	switch typ {
	case Timestamp:
		return wire
	case Date:
		return wire * microsPerDay
	case DateTime:
		micros = time.Date(int(wire>>46), time.Month(wire>>42&15), int(wire>>37&31), 0, 0, 0, 0, time.UTC).UnixMicro()
	}
	return micros + (wire>>32&31)*microsPerHour + (wire>>26&63)*microsPerMinute + (wire>>20&63)*microsPerSecond + wire&(1<<20-1)
}

// appendMicros appends the printed form of a time, such as 2026-01-02T03:04:05.000000Z.
func appendMicros(dst []byte, typ Type, micros int64) []byte {
	days := floorDiv(micros, microsPerDay)
	if typ != Time {
		year, month, day := time.Unix(days*86400, 0).UTC().Date()
		dst = appendPair(appendPair(dst, int64(year/100)), int64(year%100))
		dst = appendPair(append(dst, '-'), int64(month))
		dst = appendPair(append(dst, '-'), int64(day))
		if typ == Date {
			return dst
		}
		dst = append(dst, 'T')
	}
	n := micros - days*microsPerDay
	dst = appendPair(dst, n/microsPerHour)
	dst = appendPair(append(dst, ':'), n/microsPerMinute%60)
	dst = appendPair(append(dst, ':'), n/microsPerSecond%60)
	dst = appendPair(appendPair(appendPair(append(dst, '.'), n/10000%100), n/100%100), n%100)
	if typ == Timestamp {
		dst = append(dst, 'Z')
	}
	return dst
}

func appendPair(dst []byte, n int64) []byte { return append(dst, '0'+byte(n/10), '0'+byte(n%10)) }
