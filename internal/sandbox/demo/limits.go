package demo

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// Limits on the input; docs/reference/sandbox.md states them.
const (
	maxFileBytes = 4 << 20
	// maxExpandedBytes counts a file with its YAML aliases written out.
	maxExpandedBytes = 2 * maxFileBytes
	// maxDepth is above that of the largest CRDs, which a chart's output may hold.
	maxDepth = 200
	// maxListDepth counts objects of the kind List inside each other.
	maxListDepth = 4
	maxClaims    = 100
	// maxObjects counts each other kind that the demo reads.
	maxObjects = 1000
)

// expansion is how large a file's documents are so far, with their aliases written out.
type expansion struct{ bytes int }

// check parses a document without expanding it, so it is safe for any input.
func (e *expansion) check(document []byte) error {
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(document, &root); err != nil {
		return fmt.Errorf("not a Kubernetes object: %w", err)
	}
	return e.add(&root, 0)
}

func (e *expansion) add(node *yamlv3.Node, depth int) error {
	e.bytes += len(node.Value) + 1
	switch {
	case e.bytes > maxExpandedBytes:
		return fmt.Errorf("with its YAML aliases written out, the file is over %d MiB", maxExpandedBytes>>20)
	case depth > maxDepth:
		return fmt.Errorf("line %d is nested more than %d deep", node.Line, maxDepth)
	case node.Alias != nil:
		return e.add(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

var (
	// quantityFields are the fields of PVCs and pods that hold quantities.
	quantityFields = []string{"requests", "limits", "capacity", "allocatedResources", "overhead", "sizeLimit", "divisor"}
	hugeNumber     = regexp.MustCompile(`[eE][-+]?0*[1-9]\d\d|\d{64}`)
)

// checkQuantities refuses a quantity such as 1e999999999, which Kubernetes's parser would work out digit by digit.
func checkQuantities(document []byte) error {
	var object any
	if err := yaml.Unmarshal(document, &object); err != nil {
		return err
	}
	return checkQuantitiesIn(object, false)
}

func checkQuantitiesIn(value any, isQuantity bool) error {
	switch value := value.(type) {
	case string:
		if isQuantity && hugeNumber.MatchString(value) {
			return fmt.Errorf("the quantity %.40q is out of range; write one such as 10Gi", value)
		}
	case []any:
		for _, item := range value {
			if err := checkQuantitiesIn(item, isQuantity); err != nil {
				return err
			}
		}
	case map[string]any:
		for key, field := range value {
			isKey := func(name string) bool { return strings.EqualFold(name, key) }
			if err := checkQuantitiesIn(field, isQuantity || slices.ContainsFunc(quantityFields, isKey)); err != nil {
				return err
			}
		}
	}
	return nil
}
