package period

import "time"

// Instant returns when the zone's clocks first show a label's hour, or a later one. A label is the
// reading of a clock, kept as a time in UTC.
//
// time.Date alone may answer with the hour before one that was skipped, or the second of two.
func Instant(label time.Time, zone *time.Location) time.Time {
	y, m, d := label.Date()
	want := time.Date(y, m, d, label.Hour(), 0, 0, 0, time.UTC)
	t := time.Date(y, m, d, label.Hour(), 0, 0, 0, zone).Add(-2 * time.Hour)
	for {
		if _, offset := t.Zone(); !t.Add(time.Duration(offset) * time.Second).Before(want) {
			return t
		}
		t = t.Add(30 * time.Minute)
	}
}

// Earlier returns the earlier of two times, or a if they are equal.
func Earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// Later returns the later of two times, or a if they are equal.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
