// Package params reads the parameters of StorageClasses, VolumeAttributesClasses
// and VolumeSnapshotClasses, and says what disk a class makes. Each parameter is
// declared once; docs/reference/parameters.md is generated from the declarations.
package params

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Limits on a class, above the longest legal list of labels or tags.
const (
	maxParameters = 64
	maxKeyBytes   = 253
	maxValueBytes = 32 << 10
)

// sidecarPrefix marks the keys that belong to the Kubernetes sidecars, which
// check them. A newer sidecar may send keys that this version has not heard of.
const sidecarPrefix = "csi.storage.k8s.io/"

// parameter declares one key of a class that is read into a T.
type parameter[T any] struct {
	key     string
	aliases []string
	// preset is what applies when the key is absent or blank.
	preset string
	doc    string
	// set gets a value that is trimmed and not blank.
	set func(into *T, value string) error
}

type table[T any] struct {
	kind       string
	parameters []parameter[T]
}

// into adapts a parser of one value to the field that keeps its result.
func into[T, V any](parse func(string) (V, error), field func(*T) *V) func(*T, string) error {
	return func(target *T, value string) (err error) {
		*field(target), err = parse(value)
		return err
	}
}

func (t table[T]) parse(values map[string]string) (T, error) {
	var result T
	given, err := t.match(values)
	if err != nil {
		return result, err
	}
	for _, p := range t.parameters {
		key := cmp.Or(given[p.key], p.key)
		if value := cmp.Or(strings.TrimSpace(values[key]), p.preset); value != "" {
			if err := p.set(&result, value); err != nil {
				return result, driver.Invalid("%s parameter %s: %v", t.kind, strings.TrimSpace(key), err)
			}
		}
	}
	return result, nil
}

// match returns, for each declared key that has a value, the spelling that the user chose.
func (t table[T]) match(values map[string]string) (map[string]string, error) {
	if len(values) > maxParameters {
		return nil, driver.Invalid("the %s has %d parameters; the limit is %d", t.kind, len(values), maxParameters)
	}
	given := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if len(key) > maxKeyBytes || len(values[key]) > maxValueBytes {
			return nil, driver.Invalid("%s parameter %.60q is too long; the limits are %d bytes for a key and %d for a value",
				t.kind, key, maxKeyBytes, maxValueBytes)
		}
		plain := strings.ToLower(strings.TrimSpace(key))
		i := slices.IndexFunc(t.parameters, func(p parameter[T]) bool {
			return p.key == plain || slices.Contains(p.aliases, plain)
		})
		if i < 0 && !strings.HasPrefix(plain, sidecarPrefix) {
			return nil, driver.Invalid("%q is not a %s parameter; the nearest valid key is %q", key, t.kind, t.nearest(plain))
		}
		if i < 0 || strings.TrimSpace(values[key]) == "" {
			continue
		}
		declared := t.parameters[i].key
		if earlier, ok := given[declared]; ok && (!strings.EqualFold(earlier, key) || values[earlier] != values[key]) {
			return nil, driver.Invalid("%s parameters %q and %q set the same thing; keep only %s",
				t.kind, earlier, key, declared)
		}
		given[declared] = key
	}
	return given, nil
}

// nearest prefers a key that is a typo away, then one that is
// a longer or shorter form, since the kinds of class name the same rates differently.
func (t table[T]) nearest(key string) string {
	const typo, unrelated = 2, 1000
	best, bestScore := "", 0
	for _, p := range t.parameters {
		if strings.HasPrefix(p.key, sidecarPrefix) {
			continue
		}
		for _, spelling := range append([]string{p.key}, p.aliases...) {
			score := editDistance(key, spelling)
			if score > typo && !strings.Contains(key, spelling) && !strings.Contains(spelling, key) {
				score += unrelated
			}
			if best == "" || score < bestScore {
				best, bestScore = p.key, score
			}
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// metadata declares a key by which a sidecar names the Kubernetes object behind a request.
func metadata[T any](key, doc string, field func(*T) *string) parameter[T] {
	return parameter[T]{
		key: sidecarPrefix + key, doc: "Added by the sidecar: " + doc + ".", set: into(parseObjectName, field),
	}
}

func claimMetadata[T any](tags func(*T) *cloud.Tags) []parameter[T] {
	return []parameter[T]{
		metadata("pvc/name", "the PVC's name", func(t *T) *string { return &tags(t).ClaimName }),
		metadata("pvc/namespace", "the PVC's namespace", func(t *T) *string { return &tags(t).ClaimNamespace }),
		metadata("pv/name", "the PV's name", func(t *T) *string { return &tags(t).VolumeName }),
	}
}
