// Package slice has two helpers on lists of names.
package slice

import (
	"slices"
	"strings"
)

func And(items []string) string { return strings.Join(items, " and ") }

func SortedSet(items []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
