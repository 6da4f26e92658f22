package avro

// render reads a value as JSON, in place of the one last rendered. depth values are open around it.
func (in *input) render(n *node, depth int) {
	in.JSON = in.JSON[:0]
	in.appendJSON(n, depth)
}

// appendJSON writes a map as an object, and a union of several types as an object whose one key
// names the branch, as its column would.
func (in *input) appendJSON(n *node, depth int) {
	if !in.Render(depth) {
		return
	}
	switch n.kind {
	case kindNull:
		in.JSON = append(in.JSON, "null"...)
	case kindRecord:
		in.appendObject(n.fields, depth)
	case kindArray:
		in.appendBlocks(n, "[]", depth)
	case kindMap:
		in.appendBlocks(n, "{}", depth)
	case kindUnion:
		switch i, ok := in.index(len(n.fields)); {
		case !ok:
		case n.only != nil || n.fields[i].kind == kindNull:
			in.appendJSON(n.fields[i].node, depth)
		default:
			in.appendObject(n.fields[i:i+1], depth)
		}
	default:
		in.JSON = in.scalar(n).AppendJSON(in.JSON)
	}
}

func (in *input) appendObject(fields []field, depth int) {
	in.JSON = append(in.JSON, '{')
	for i := 0; i < len(fields) && in.Fault == nil; i++ {
		in.Key(fields[i].name)
		in.appendJSON(fields[i].node, depth+1)
	}
	in.JSON = append(in.JSON, '}')
}

func (in *input) appendBlocks(n *node, brackets string, depth int) {
	in.JSON = append(in.JSON, brackets[0])
	for count := in.block(n.item); count > 0; count = in.block(n.item) {
		for ; count > 0 && in.Fault == nil; count-- {
			in.Comma()
			item := n.item
			if n.kind == kindMap {
				in.JSON = append(in.scalar(item.fields[0].node).AppendJSON(in.JSON), ':')
				item = item.fields[1].node
			}
			in.appendJSON(item, depth+1)
		}
	}
	in.JSON = append(in.JSON, brackets[1])
}
