// Package period turns the days and hours that a command, a request or a folder names into instants.
package period

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/pipeline"
)

// Spec is a period as people write it: one Date, or From and To, both included and both optional.
// Each is a day or an hour. An RFC 3339 instant stands for the day (in Date) or hour that holds it.
type Spec struct {
	Date string `json:"date"`
	From string `json:"from"`
	To   string `json:"to"`
}

// In returns the period that s names in a time zone.
func (s Spec) In(zone *time.Location) (p pipeline.Period, err error) {
	if s.Date != "" {
		if s.From != "" || s.To != "" {
			return p, errors.New("date: give either a date, or from and to")
		}
		at, isHour, err := parse(s.Date, zone)
		if err != nil {
			return p, fmt.Errorf("date: %w", err)
		}
		if _, err := time.Parse(time.RFC3339, s.Date); isHour && err != nil {
			return p, fmt.Errorf("date: %q is an hour; give it as both from and to", s.Date)
		}
		return span(at, false, zone), nil
	}
	if s.From != "" {
		at, isHour, err := parse(s.From, zone)
		if err != nil {
			return p, fmt.Errorf("from: %w", err)
		}
		p.From = span(at, isHour, zone).From
	}
	if s.To != "" {
		at, isHour, err := parse(s.To, zone)
		if err != nil {
			return p, fmt.Errorf("to: %w", err)
		}
		if p.To = span(at, isHour, zone).To; !p.From.Before(p.To) {
			return p, fmt.Errorf("from: %s is after the period's end, %s", s.From, s.To)
		}
	}
	return p, nil
}

// parse returns a time whose wall clock is the one that text names in zone.
func parse(text string, zone *time.Location) (wall time.Time, isHour bool, err error) {
	switch text {
	case "today":
		return time.Now().In(zone), false, nil
	case "yesterday":
		y, m, d := time.Now().In(zone).Date()
		return time.Date(y, m, d-1, 0, 0, 0, 0, time.UTC), false, nil
	}
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t.In(zone), true, nil
	}
	for _, layout := range []string{time.DateOnly, "20060102", "2006-01-02T15", "2006-01-02T15:04", "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil && t.Year() > 1 {
			return t, strings.Contains(layout, "T"), nil
		}
	}
	return wall, false, fmt.Errorf("%q is not a day or an hour; write 2026-03-01, 2026-03-01T04, today or yesterday", text)
}

func span(wall time.Time, isHour bool, zone *time.Location) pipeline.Period {
	hour, length := 0, 24*time.Hour
	if isHour {
		hour, length = wall.Hour(), time.Hour
	}
	label := time.Date(wall.Year(), wall.Month(), wall.Day(), hour, 0, 0, 0, time.UTC)
	return pipeline.Period{From: Instant(label, zone), To: Instant(label.Add(length), zone)}
}
