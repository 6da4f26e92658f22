package pipeline

import "hash/fnv"

// Shard is one of Count processes that split a run. Index counts from 0; the zero Shard takes everything.
type Shard struct{ Index, Count int }

// Takes reports whether the unit with this name is this shard's to load.
func (s Shard) Takes(unit string) bool {
	if s.Count <= 1 {
		return true
	}
	h := fnv.New32a()
	h.Write([]byte(unit))
	return int(h.Sum32()%uint32(s.Count)) == s.Index
}
