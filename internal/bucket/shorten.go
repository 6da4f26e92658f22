package bucket

import (
	"crypto/sha256"
	"fmt"
)

// Shorten makes an escaped name fit one part of a key, which in a folder may have 255 bytes, with
// room for an extension. Names that differ stay different. The result is part of stored keys.
func Shorten(escaped string) string {
	const longest, kept = 240, 200
	if len(escaped) <= longest {
		return escaped
	}
	return fmt.Sprintf("%s~%.12x", escaped[:kept], sha256.Sum256([]byte(escaped)))
}
