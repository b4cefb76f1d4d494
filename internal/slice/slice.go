// Package slice has two helpers on lists of names.
package slice

import (
	"slices"
	"strings"
)

// And joins the items for a message.
func And(items []string) string { return strings.Join(items, " and ") }

// SortedSet returns the distinct items in order.
func SortedSet(items []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
