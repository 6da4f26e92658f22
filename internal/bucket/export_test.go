package bucket

import (
	"testing"
	"time"
)

// SetStallTimeout holds for the stores that are first opened during the test.
func SetStallTimeout(t *testing.T, d time.Duration) {
	old := stallTimeout
	stallTimeout = d
	t.Cleanup(func() { stallTimeout = old })
}
