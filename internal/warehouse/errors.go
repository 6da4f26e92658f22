package warehouse

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// The errors that callers act on.
var (
	ErrNotFound   = errors.New("not found")
	ErrStreamGone = errors.New("the write stream has expired")
	ErrTooLarge   = errors.New("the request is too large")
	// ErrRefused marks an answer that waiting will not change, such as a missing permission or
	// an invalid table. Any unmarked error may be an outage.
	ErrRefused = errors.New("refused")
)

// RowErrors lists rows that the warehouse will not take. The list may be cut short.
type RowErrors struct{ Rows []RowError }

// RowError is one refused row. Message may quote its values, so it is never logged.
type RowError struct {
	Index   int
	Message string
}

func (e *RowErrors) Error() string { return fmt.Sprintf("the warehouse refused %d rows", len(e.Rows)) }

var (
	// ErrJobFailed means that a job has ended without changing the table, and that its ID is spent.
	ErrJobFailed = errors.New("the job failed")
	// ErrBadData comes with ErrJobFailed when the warehouse rejected what the files hold.
	ErrBadData = errors.New("the data was rejected")
	// ErrThrottled marks a quota or a rate limit, which clears by itself. It may come with ErrJobFailed.
	ErrThrottled = errors.New("a quota or rate limit was reached")
)

// Mark returns err with the same text, for which errors.Is finds each of marks too.
func Mark(err error, marks ...error) error { return &marked{err, marks} }

// Refusef returns an error that is ErrRefused.
func Refusef(format string, args ...any) error { return Mark(fmt.Errorf(format, args...), ErrRefused) }

type marked struct {
	error
	marks []error
}

func (m *marked) Unwrap() []error { return append([]error{m.error}, m.marks...) }

// quotedValue matches the ways in which both warehouses' readers repeat a value that they refuse.
var quotedValue = regexp.MustCompile(`(?is)(\b(?:value|string|parse|convert|format:|range:|invalid \w+:?) )(?:'.*'|".*")|` +
	`(\b(?:Value|Original Line|Input): ).*|(\bwith value )\S+`)

// WithoutValues takes the data out of a reader's complaint, so that it can be logged.
func WithoutValues(message string) string {
	return strings.TrimSpace(quotedValue.ReplaceAllString(message, "$1$2$3..."))
}
