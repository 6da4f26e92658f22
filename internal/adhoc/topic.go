package adhoc

import (
	"errors"
	"strings"

	"github.com/bqferry/bqferry/internal/pipeline"
)

// IsKafka reports whether a source is a topic.
func IsKafka(source string) bool { return strings.HasPrefix(source, "kafka://") }

// Topic returns the load of kafka://host:port/topic, where hosts and topics may each be a list with commas.
func Topic(source string) (Load, error) {
	brokers, topics, _ := strings.Cut(strings.TrimPrefix(source, "kafka://"), "/")
	topics = strings.TrimSuffix(topics, "/")
	switch {
	case strings.ContainsAny(source, "@?"):
		return Load{}, errors.New("a kafka:// source takes no login or options; give them with --set, or in a config")
	case brokers == "" || topics == "":
		return Load{}, errors.New("write a topic as kafka://HOST:PORT/TOPIC")
	}
	return Load{Kind: pipeline.Stream, Keys: map[string]any{
		"brokers": strings.Split(brokers, ","), "topics": strings.Split(topics, ","),
	}}, nil
}
