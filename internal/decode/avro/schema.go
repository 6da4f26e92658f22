// Package avro decodes Avro's binary encoding into rows.
//
// A writer's schema becomes a graph of nodes, and the graph, with one table's columns, a plan.
// The plan hands each value to a row.Builder. One that does not fit is read again, as JSON, and rescued.
package avro

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// kind is how a value is encoded and what it means: an Avro type or a logical type.
type kind uint8

const (
	kindNull kind = iota
	kindBoolean
	kindLong // int too
	kindFloat
	kindDouble
	kindString
	kindBytes // fixed and duration too
	kindEnum
	kindDecimal
	kindBigDecimal
	kindUUID // on a fixed; on a string it is a string
	kindDate
	kindTime
	kindTimestamp
	kindLocalTimestamp
	kindRecord
	kindArray
	kindMap
	kindUnion
)

// maxPrecision bounds a decimal's digits. One that declares more is plain bytes.
const maxPrecision = 1000

// node is one type of a schema. Named types are shared, so the graph may have cycles.
type node struct {
	kind kind
	// name is the full name of a named type, and else the name of the Avro type.
	name string
	// size is the length of a fixed, and -1 where the length is written before the bytes.
	size int
	// scale is the digits after the point: a decimal's, or those of the second in a time.
	scale, precision int
	symbols          [][]byte
	// hollow is true of a type whose values take no bytes.
	hollow bool
	// fields are a record's fields or a union's branches.
	fields []field
	// item is an array's element, or a map's entry as a record of key and value.
	item *node
	// only is the single branch of a union that is not null, or nil if there are several.
	only *node
}

type field struct {
	name string
	*node
}

// Schema is a writer's schema. It is safe for concurrent use.
type Schema struct{ root *node }

// Parse reads a schema, after those that it refers to, which are in dependency order.
func Parse(text string, references ...string) (*Schema, error) {
	var cache avro.SchemaCache
	// Producers exist that do not check names, and every name gets a column somehow.
	lax := avro.WithLaxNames(nil)
	c := converter{named: map[string]*node{}}
	var root *node
	for _, text := range append(references[:len(references):len(references)], text) {
		parsed, err := cache.Parse(strings.TrimPrefix(text, "\ufeff"), lax)
		if err != nil {
			return nil, err
		}
		if root, err = c.convert(parsed.Root(), ""); err != nil {
			return nil, err
		}
	}
	return &Schema{root}, nil
}

type converter struct{ named map[string]*node }

var primitives = map[string]kind{
	"null": kindNull, "boolean": kindBoolean, "int": kindLong, "long": kindLong, "float": kindFloat,
	"double": kindDouble, "string": kindString, "bytes": kindBytes,
}

func (c *converter) convert(s *avro.SchemaNode, namespace string) (n *node, err error) {
	n = &node{name: s.Type, size: -1}
	if k, ok := primitives[s.Type]; ok {
		n.kind, n.hollow = k, k == kindNull
		n.applyLogical(s)
		return n, nil
	}
	switch {
	case s.Type == "array" && s.Items != nil:
		n.kind = kindArray
		n.item, err = c.convert(s.Items, namespace)
	case s.Type == "map" && s.Values != nil:
		var value *node
		value, err = c.convert(s.Values, namespace)
		n.kind = kindMap
		n.item = &node{kind: kindRecord, fields: []field{{"key", &node{kind: kindString, size: -1}}, {"value", value}}}
	case s.Type == "union" && s.Branches != nil:
		err = c.union(n, s, namespace)
	case s.Name != "" && (s.Type == "record" || s.Type == "error" || s.Type == "enum" || s.Type == "fixed"):
		err = c.define(n, s)
	default:
		return c.lookUp(s.Type, namespace)
	}
	return n, err
}

func fullName(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (c *converter) lookUp(name, namespace string) (*node, error) {
	for _, full := range []string{fullName(namespace, name), name} {
		if n := c.named[full]; n != nil {
			return n, nil
		}
	}
	return nil, fmt.Errorf("the type %q is used before it is defined", name)
}

func (c *converter) define(n *node, s *avro.SchemaNode) error {
	n.name = fullName(s.Namespace, s.Name)
	c.named[n.name] = n
	switch s.Type {
	case "enum":
		n.kind = kindEnum
		for _, symbol := range s.Symbols {
			n.symbols = append(n.symbols, []byte(symbol))
		}
	case "fixed":
		n.kind, n.size, n.hollow = kindBytes, s.Size, s.Size == 0
		n.applyLogical(s)
	default:
		n.kind = kindRecord
		namespace := n.name[:max(0, strings.LastIndexByte(n.name, '.'))]
		for i := range s.Fields {
			child, err := c.convert(&s.Fields[i].Type, namespace)
			if err != nil {
				return err
			}
			n.fields = append(n.fields, field{s.Fields[i].Name, child})
		}
		n.hollow = !slices.ContainsFunc(n.fields, func(f field) bool { return !f.hollow })
	}
	return nil
}

func (n *node) shortName() string { return n.name[strings.LastIndexByte(n.name, '.')+1:] }

const memberSuffix = "_value"

// union names each branch after its type, as in string_value. Named types that share a short name
// keep their namespaces.
func (c *converter) union(n *node, s *avro.SchemaNode, namespace string) error {
	n.kind = kindUnion
	uses, values := map[string]int{}, 0
	for i := range s.Branches {
		branch, err := c.convert(&s.Branches[i], namespace)
		if err != nil {
			return err
		}
		n.fields = append(n.fields, field{node: branch})
		uses[strings.ToLower(branch.shortName())]++
		if branch.kind != kindNull {
			n.only = branch
			values++
		}
	}
	if values > 1 {
		n.only = nil
	} else if values == 0 {
		n.only = &node{kind: kindNull}
	}
	for i, branch := range n.fields {
		name := branch.shortName()
		if uses[strings.ToLower(name)] > 1 {
			name = strings.ReplaceAll(branch.node.name, ".", "_")
		}
		n.fields[i].name = name + memberSuffix
	}
	return nil
}

var logicalTypes = map[string]struct {
	kind  kind
	scale int
}{
	"date": {kindDate, 0}, "big-decimal": {kindBigDecimal, 0},
	"time-millis": {kindTime, 3}, "time-micros": {kindTime, 6},
	"timestamp-millis": {kindTimestamp, 3}, "timestamp-micros": {kindTimestamp, 6}, "timestamp-nanos": {kindTimestamp, 9},
	"local-timestamp-millis": {kindLocalTimestamp, 3}, "local-timestamp-micros": {kindLocalTimestamp, 6},
	"local-timestamp-nanos": {kindLocalTimestamp, 9},
}

// applyLogical ignores a logical type that is unknown or misplaced, as the specification demands.
func (n *node) applyLogical(s *avro.SchemaNode) {
	if !s.OkLogicalType() {
		return
	}
	switch logical, ok := logicalTypes[s.LogicalType]; {
	case ok:
		n.kind, n.scale = logical.kind, logical.scale
	case s.LogicalType == "decimal" && s.Precision <= maxPrecision:
		n.kind, n.precision, n.scale = kindDecimal, s.Precision, s.Scale
	case s.LogicalType == "uuid" && n.size == 16:
		n.kind = kindUUID
	}
}
