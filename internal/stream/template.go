package stream

import (
	"cmp"
	"regexp"
	"strings"
)

const (
	topicSlot     = "{topic}"
	schemaSlot    = "{schema}"
	historySuffix = "_history"
)

// template is a table's name that may hold {topic} and {schema}.
type template string

var (
	// As the Kafka Connect sink spells a topic, and Dataflow's template a schema, so that their tables carry on.
	notInTopic  = regexp.MustCompile(`\W`)
	notInSchema = regexp.MustCompile(`[^\w -]+`)
)

// fill returns the table for a topic and a schema's full name. A schema with no name goes by its topic.
func (t template) fill(topic, schema string) string {
	return t.withSchema(topic, notInSchema.ReplaceAllString(cmp.Or(schema, topic), "-"))
}

func (t template) withSchema(topic, schema string) string {
	return strings.NewReplacer(topicSlot, notInTopic.ReplaceAllString(topic, "_"), schemaSlot, schema).Replace(string(t))
}

func (t template) bySchema() bool { return strings.Contains(string(t), schemaSlot) }

// prefix returns what all of the template's tables start with.
func (t template) prefix() string {
	prefix, _, _ := strings.Cut(string(t), "{")
	return prefix
}
