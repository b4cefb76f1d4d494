package placement

import (
	"hash/fnv"
	"strconv"
	"strings"
)

// spread picks zones as the in-tree provisioner did, so that a StatefulSet
// that grows after a switch keeps its pattern. zones is sorted and not empty.
func spread(name string, zones []string, replicas uint32) []string {
	text, ordinal := splitOrdinal(name)
	hash := fnv.New32()
	hash.Write([]byte(text))
	chosen := make([]string, replicas)
	for k := range replicas {
		chosen[k] = zones[(hash.Sum32()+ordinal*replicas+k)%uint32(len(zones))]
	}
	return chosen
}

// splitOrdinal reduces a StatefulSet's claim, TEMPLATE-SET-ORDINAL, to the end
// of the set's name, which all the claims of one pod share.
func splitOrdinal(name string) (text string, ordinal uint32) {
	dash := strings.LastIndexByte(name, '-')
	number, err := strconv.ParseUint(name[dash+1:], 10, 32)
	if dash < 0 || err != nil {
		return name, 0
	}
	name = name[:dash]
	return name[strings.LastIndexByte(name, '-')+1:], uint32(number)
}
