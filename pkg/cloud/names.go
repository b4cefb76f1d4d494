package cloud

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const hashLength = 20

// LegalName returns name if Compute Engine accepts it, and otherwise a
// readable stand-in that a hash of the original keeps distinct.
func LegalName(name string) string { return fitName(name, MaxNameLength) }

// DiskName returns <cluster>-dynamic-<volume>. As in the in-tree provisioner,
// the prefix is cut to make room. An empty cluster gives the bare name.
func DiskName(cluster, volume string) string {
	if cluster == "" {
		return LegalName(volume)
	}
	// A dash and at least one letter of the prefix stay.
	fitted := fitName(volume, MaxNameLength-2)
	prefix := cluster + "-dynamic"
	cut := min(len(prefix), MaxNameLength-1-len(fitted))
	name := prefix[:cut] + "-" + fitted
	for longer := cut + 1; longer <= len(prefix); longer++ {
		if strings.HasPrefix(name, prefix[:longer]+"-") {
			// The volume's name spells the part that was cut, so a shorter volume name gives this name too.
			return fitName(name+"/"+volume, MaxNameLength)
		}
	}
	return name
}

func fitName(name string, limit int) string {
	if len(name) <= limit && ValidName(name) {
		return name
	}
	readable := strings.Map(func(r rune) rune {
		if (r >= 'a' && r <= 'z') || (r >= '0' && r <= '9') {
			return r
		}
		return '-'
	}, strings.ToLower(name))
	if readable == "" || readable[0] < 'a' {
		readable = "v" + readable
	}
	sum := sha256.Sum256([]byte(name))
	return readable[:min(len(readable), limit-1-hashLength)] + "-" + hex.EncodeToString(sum[:])[:hashLength]
}
