package pipeline

import (
	"fmt"
	"time"

	"github.com/prometheus/common/model"
)

// Duration is a length of time in a config, such as 500ms, 1h30m or 7d.
type Duration time.Duration

// UnmarshalText reads a duration.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := model.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a duration; write whole numbers with units, as in 500ms, 5s, 1h30m or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

func (d Duration) String() string { return model.Duration(d).String() }
