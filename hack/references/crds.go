package main

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

type crd struct {
	Spec struct {
		Names    struct{ Kind string }
		Versions []struct {
			Schema struct {
				Root schema `yaml:"openAPIV3Schema"`
			}
		}
	}
}

type schema struct {
	Description string
	Required    []string
	Properties  map[string]schema
	Items       *schema
}

func crdFields(context.Context) (string, error) {
	files, err := filepath.Glob("deploy/chart/files/crds/*.yaml")
	if err != nil {
		return "", err
	}
	var sections []string
	for _, file := range files {
		var definition crd
		if err := readYAML(file, &definition); err != nil {
			return "", err
		}
		root := definition.Spec.Versions[0].Schema.Root
		sections = append(sections, fmt.Sprintf("## %s\n\n%s\n\n%s",
			definition.Spec.Names.Kind, oneLine(root.Description), fieldItems("", root.Properties["spec"])))
	}
	return strings.Join(sections, "\n"), nil
}

// fieldItems does not go into a label selector, whose fields are Kubernetes's.
func fieldItems(prefix string, parent schema) string {
	var items strings.Builder
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		// A description is a Go comment, and so begins with the field's name in Go.
		_, rest, _ := strings.Cut(oneLine(field.Description), " ")
		if slices.Contains(parent.Required, name) {
			rest += " It is required."
		}
		fmt.Fprintf(&items, "- %s %s\n", code(prefix+name), rest)
		if field.Items != nil {
			items.WriteString(fieldItems(prefix+name+"[].", *field.Items))
		} else if _, isSelector := field.Properties["matchLabels"]; !isSelector {
			items.WriteString(fieldItems(prefix+name+".", field))
		}
	}
	return items.String()
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
