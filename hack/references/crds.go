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
	Type, Description string
	Required          []string
	Properties        map[string]schema
	Items             *schema
}

func crdTables(context.Context) (string, error) {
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
		root, fields := definition.Spec.Versions[0].Schema.Root, newTable("Field", "Type", "Meaning")
		addFields(fields, "spec", root.Properties["spec"])
		addFields(fields, "status", root.Properties["status"])
		sections = append(sections,
			fmt.Sprintf("## %s\n\n%s\n\n%s", definition.Spec.Names.Kind, oneLine(root.Description), fields))
	}
	return strings.Join(sections, "\n"), nil
}

// addFields goes into the parts of a spec, but not into those of a status or of a label selector.
func addFields(fields *table, path string, parent schema) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		kind, inner, innerPath := field.Type, field, path+"."+name
		if field.Items != nil {
			kind, inner, innerPath = "list of "+field.Items.Type+"s", *field.Items, innerPath+"[]"
		}
		if path != "status" && slices.Contains(parent.Required, name) {
			kind += ", required"
		}
		fields.row(code(path+"."+name), kind, oneLine(field.Description))
		if _, isSelector := inner.Properties["matchLabels"]; path != "status" && !isSelector {
			addFields(fields, innerPath, inner)
		}
	}
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
