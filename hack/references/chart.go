package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func readYAML(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(text, into)
}

// value is a row of the table. Values of different programs share one if they differ only in the program.
type value struct {
	names                []string
	key, preset, meaning string
}

func valuesAndFlags(ctx context.Context) (string, error) {
	var document yaml.Node
	if err := readYAML("deploy/chart/values.yaml", &document); err != nil {
		return "", err
	}
	var values []value
	if err := addValues(&values, "", document.Content[0]); err != nil {
		return "", err
	}
	rows := newTable("Value", "Meaning")
	for _, v := range values {
		if v.preset != "" {
			v.meaning += " Default: " + code(v.preset) + "."
		}
		rows.row(code(v.names...), v.meaning)
	}
	flags, err := programFlags(ctx)
	return rows.String() + "\n## Flags\n\n" + flags, err
}

// addValues adds each key with a comment above it. A key without one must be a group of others.
func addValues(values *[]value, prefix string, group *yaml.Node) error {
	for pair := range slices.Chunk(group.Content, 2) {
		key, comment, node := pair[0].Value, pair[0].HeadComment, pair[1]
		if comment == "" {
			if node.Kind != yaml.MappingNode || len(node.Content) == 0 {
				return fmt.Errorf("values.yaml has no comment above %s", prefix+key)
			}
			if err := addValues(values, prefix+key+".", node); err != nil {
				return err
			}
			continue
		}
		// Value is empty for a list or a map, whose default the page leaves to values.yaml.
		preset, meaning := node.Value, strings.ReplaceAll(strings.TrimPrefix(comment, "# "), "\n#", "")
		i := slices.IndexFunc(*values, func(v value) bool {
			return v.key == key && v.preset == preset && v.meaning == meaning
		})
		if i < 0 {
			i, *values = len(*values), append(*values, value{key: key, preset: preset, meaning: meaning})
		}
		(*values)[i].names = append((*values)[i].names, prefix+key)
	}
	return nil
}
