package lake

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"

	"github.com/bqferry/bqferry/internal/bucket"
)

// checksum sums up a set of names with their versions, in any order. Its text is a stored format.
type checksum [12]byte

func (c *checksum) add(name, version string) {
	sum := sha256.Sum256([]byte(name + "\x00" + version))
	subtle.XORBytes(c[:], c[:], sum[:len(c)])
}

func (c *checksum) addObjects(objects []bucket.Object) {
	for _, o := range objects {
		c.add(o.Key, o.Version)
	}
}

func (c *checksum) String() string { return hex.EncodeToString(c[:]) }

// digest returns the checksum of one name and version.
func digest(name, version string) string {
	var c checksum
	c.add(name, version)
	return c.String()
}
